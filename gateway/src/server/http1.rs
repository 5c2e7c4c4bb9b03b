//! A caller's HTTP/1.1 connection: one request after another, each watched for the caller leaving.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::{Method, Version};
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf, split};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Inbound;
use super::connection::Counted;
use crate::failure::Failure;
use crate::http1::{Asked, Decoder, Fault, Message, Reader, Sequel, parse_request};
use crate::message::{Request, Response};
use crate::proxy::{Peer, Reply, Tunnel, after};
use crate::router::{Router, Work};
use crate::{Limits, Shared};

/// Closing with bytes unread sends a reset, which may destroy the response before the caller has read it.
const LINGER: Duration = Duration::from_secs(1);

enum Next {
    Request,
    Tunnel(Box<Tunnel>),
    Close,
    /// The caller may still be sending.
    Linger,
    /// With no orderly end of TLS, which would make a reply that broke off look whole.
    Abort,
    /// For HTTP/1.0, where an orderly close would do the same.
    Reset,
}

struct Caller {
    reader: Reader<ReadHalf<Counted>>,
    writer: WriteHalf<Counted>,
    peer: Peer,
    router: Arc<Router>,
}

pub(super) async fn serve(
    stream: Counted,
    peer: Peer,
    limits: Limits,
    router: Arc<Router>,
    draining: CancellationToken,
) {
    let (reader, writer) = split(stream);
    let mut caller = Caller { reader: Reader::new(reader), writer, peer, router };
    // One timer for all requests, since putting it off costs far less than setting one.
    let (mut timer, mut drained) = (pin!(sleep(Duration::ZERO)), pin!(draining.cancelled()));
    // Asking a token takes locks. Once asked it wakes this task, so it is not asked again until there is cause.
    let mut is_drained = poll_fn(|context| Poll::Ready(drained.poll_unpin(context).is_ready())).await;
    let last = loop {
        timer.as_mut().reset(after(Instant::now(), limits.client_timeout));
        let until_drained = poll_fn(|context| {
            is_drained =
                is_drained || (caller.router.shared.is_leaving.load(Relaxed) && drained.poll_unpin(context).is_ready());
            if is_drained { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::select! {
            // A request that has arrived is read before the connection is taken for an unused one.
            biased;
            _ = caller.reader.fill() => {}
            () = &mut timer => break Next::Close,
            () = until_drained => break Next::Close,
        }
        let head = tokio::select! {
            biased;
            head = caller.reader.head(limits.header_kb as usize * 1024, parse_request) => head,
            () = &mut timer => break Next::Close,
        };
        let next = match head {
            Ok(head) => caller.exchange(head).await,
            Err(Fault::Malformed(cause)) => Box::pin(caller.refuse(Failure::BadRequest(cause))).await,
            Err(Fault::TooLarge) => Box::pin(caller.refuse(Failure::LargeHead { kilobytes: limits.header_kb })).await,
            Err(_) => Next::Close,
        };
        if !matches!(next, Next::Request) {
            break next;
        }
    };
    match last {
        // In a task that outlasts the connections' end, to say goodbye.
        Next::Tunnel(tunnel) => drop(tokio::spawn(tunnel.carry(caller.reader, caller.writer))),
        Next::Abort => {}
        Next::Reset => caller.reader.into_inner().unsplit(caller.writer).reset(),
        _ => drop(Box::pin(timeout(LINGER, caller.close(matches!(last, Next::Linger)))).await),
    }
}

impl Caller {
    async fn exchange(&mut self, request: Request<Sequel>) -> Next {
        let Self { reader, writer, peer, router } = self;
        let Sequel { body: decoder, keeps_alive } = request.body;
        let asked = Asked { is_head: request.method == Method::HEAD, version: request.version, keeps_alive };
        let whole = if let Decoder::Length(length) = decoder { reader.take(length) } else { None };
        let (body, feed, wanted) = if let Some(bytes) = whole {
            (Inbound::Whole(Some(bytes).filter(|bytes| !bytes.is_empty())), None, None)
        } else {
            let awaits_continue =
                asked.version == Version::HTTP_11 && request.headers.has_token("expect", "100-continue");
            let (want, wanted) = awaits_continue.then(oneshot::channel).unzip();
            let (body, feed) = Inbound::fed(decoder, want);
            (body, Some(feed), wanted)
        };
        let mut answering =
            pin!(answer(router.route(peer, request.map(|_| body)), wanted, asked, &router.shared, writer));

        let mut is_read = true;
        if let Some(feed) = feed {
            let mut feeding = Box::pin(feed.run(reader));
            tokio::select! {
                biased;
                fed = &mut feeding => is_read = fed,
                // An instance may answer before it has read all.
                next = &mut answering => return if feeding.await { next } else { Next::Linger },
            }
        }
        tokio::select! {
            biased;
            next = answering => if is_read { next } else { Next::Linger },
            () = reader.until_closed() => Next::Close,
        }
    }

    async fn refuse(&mut self, failure: Failure) -> Next {
        let asked = Asked { is_head: false, version: Version::HTTP_11, keeps_alive: false };
        respond(failure.response(None, false), asked, &mut self.writer).await;
        Next::Linger
    }

    async fn close(mut self, lingers: bool) {
        let _ = self.writer.shutdown().await;
        while lingers && let Ok(length @ 1..) = self.reader.fill().await.map(<[u8]>::len) {
            self.reader.consume(length);
        }
    }
}

async fn answer(
    work: Work,
    wanted: Option<oneshot::Receiver<()>>,
    mut asked: Asked,
    shared: &Shared,
    writer: &mut WriteHalf<Counted>,
) -> Next {
    let response = 'answered: {
        let mut answer = pin!(work.answer());
        if let Some(wanted) = wanted {
            let early = tokio::select! {
                biased;
                response = &mut answer => Some(response),
                Ok(()) = wanted => None,
            };
            if let Some(response) = early {
                // There is no telling whether the body will come.
                asked.keeps_alive = false;
                break 'answered response;
            }
            if writer.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await.is_err() || writer.flush().await.is_err() {
                return Next::Close;
            }
        }
        answer.await
    };
    asked.keeps_alive &= !shared.is_leaving.load(Relaxed);
    respond(response, asked, writer).await
}

/// Not `async`, so that the head is gone before anything waits.
fn respond(mut response: Response<Reply>, asked: Asked, writer: &mut WriteHalf<Counted>) -> impl Future<Output = Next> {
    let (message, keeps_alive) = Message::response(&mut response, asked);
    let (body, next) = match response.body {
        Reply::Tunnel(tunnel) => (Reply::Own(axum::body::Body::empty()), Next::Tunnel(tunnel)),
        body => (body, if keeps_alive { Next::Request } else { Next::Close }),
    };
    let broken = if asked.version == Version::HTTP_10 { Next::Reset } else { Next::Abort };
    async move { message.write(body, writer).await.map_or(broken, |()| next) }
}
