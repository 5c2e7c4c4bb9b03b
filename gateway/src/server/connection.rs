//! One caller's connection: TLS, which HTTP it speaks, its deadlines, and how it ends.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Method, Request};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::descriptors::ExtraCall;
use super::relay::relay;
use super::{Inbound, http1};
use crate::failure::Failure;
use crate::proxy::{Peer, Reply};
use crate::router::{Router, refuse};
use crate::{Limits, Shared};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
const MOST_STREAMS: u32 = 128;
/// What is held of one upload while its call waits.
const BUFFER: u32 = 128 << 10;
/// How long a connection that has sent nothing yet may hold up a drain.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(1);

/// Counts as open from this call on, not from when its task first runs.
pub(super) fn serve(
    stream: TcpStream,
    peer: Peer,
    tls: Option<TlsAcceptor>,
    limits: Limits,
    router: Arc<Router>,
) -> impl Future<Output = ()> {
    let place = Place::new(router.shared.clone());
    async move {
        // A token of its own, as it is polled on every request.
        let draining = router.shared.draining.child_token();
        let Some((stream, is_http2)) = Box::pin(greet(stream, tls, limits, &draining)).await else { return };
        let stream = Counted { stream, _place: place };
        if is_http2 {
            Box::pin(serve_http2(TokioIo::new(stream), peer, limits, router, draining)).await;
        } else {
            http1::serve(stream, peer, limits, router, draining).await;
        }
    }
}

type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Finds out whether it speaks HTTP/2.
async fn greet(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    limits: Limits,
    draining: &CancellationToken,
) -> Option<(Stream, bool)> {
    stream.set_nodelay(true).ok()?;
    // A caller that reads nothing for this long, or has vanished, must not hold an instance.
    let stall_millis = (limits.client_timeout.as_micros() / 1000).try_into().unwrap_or(0);
    rustix::net::sockopt::set_tcp_user_timeout(&stream, stall_millis).ok()?;
    let greeting = async {
        if let Some(tls) = tls {
            let mut stream = tls.accept(stream).await.ok()?;
            stream.fill_buf().await.ok()?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            return Some((Either::Right(Box::new(stream)), is_http2));
        }
        let mut first = [0; HTTP2_PREFACE.len()];
        loop {
            let length = stream.peek(&mut first).await.ok().filter(|length| *length > 0)?;
            if length == first.len() || !HTTP2_PREFACE.starts_with(&first[..length]) {
                return Some((Either::Left(stream), first == HTTP2_PREFACE));
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        greeted = timeout(limits.client_timeout.into(), greeting) => greeted.ok().flatten(),
        () = draining.cancelled().then(|()| sleep(FIRST_REQUEST_GRACE)) => None,
    }
}

async fn serve_http2(
    io: TokioIo<Counted>,
    peer: Peer,
    limits: Limits,
    router: Arc<Router>,
    draining: CancellationToken,
) {
    let patience = Duration::from(limits.client_timeout);
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.timer(TokioTimer::new()).keep_alive_interval(patience).keep_alive_timeout(patience);
    http.max_concurrent_streams(MOST_STREAMS).max_header_list_size(limits.header_kb * 1024);
    // Calls that wait with a full window must leave room for those that run.
    http.initial_stream_window_size(BUFFER).initial_connection_window_size(BUFFER * MOST_STREAMS);
    http.max_send_buf_size(BUFFER as usize);
    let (requests, alive) = (AtomicU64::new(0), Arc::new(()));
    let service = service_fn(|request: Request<Incoming>| {
        requests.fetch_add(1, Relaxed);
        let is_head = request.method() == Method::HEAD;
        let request = request.map(Inbound::Multiplexed).into();
        // The connection's own share of descriptors covers one call at a time.
        let extra_call = (Arc::strong_count(&alive) > 1).then(|| ExtraCall::take(&router.shared));
        let work = match extra_call {
            Some(None) => refuse(&Failure::TooManyConnections, None, request),
            _ => router.route(&peer, request),
        };
        let alive = (alive.clone(), extra_call);
        // Unlike in HTTP/1.1, the server would send the body of a reply to HEAD.
        let pass_on =
            move |body: Reply| if is_head { Reply::Own(Default::default()) } else { relay(body, patience, alive) };
        work.answer().map(|response| Ok::<_, Infallible>(response.map(pass_on).into_hyper()))
    });
    let mut connection = pin!(http.serve_connection(io, service));
    let until_unused = async {
        let mut before = u64::MAX;
        while std::mem::replace(&mut before, requests.load(Relaxed)) != before {
            sleep(patience).await;
        }
    };
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = draining.cancelled() => {}
        () = until_unused => {}
    }
    connection.as_mut().graceful_shutdown();
    // Calls go on. A caller that has stopped reading, or never began, would keep the connection for ever.
    let mut wait = if requests.load(Relaxed) == 0 { FIRST_REQUEST_GRACE } else { patience };
    loop {
        let had_calls = Arc::strong_count(&alive) > 1;
        if timeout(wait, &mut connection).await.is_ok() || (!had_calls && Arc::strong_count(&alive) == 1) {
            return;
        }
        wait = patience;
    }
}

struct Place(Arc<Shared>);

impl Place {
    fn new(shared: Arc<Shared>) -> Self {
        shared.open_connections.fetch_add(1, Relaxed);
        Self(shared)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.open_connections.fetch_sub(1, Relaxed);
    }
}

/// A stream that keeps its place among the open connections through an upgrade.
pub(crate) struct Counted {
    stream: Stream,
    _place: Place,
}

impl Counted {
    /// Ends the connection with a reset.
    pub(super) fn reset(self) {
        let socket = match &self.stream {
            Either::Left(plain) => plain,
            Either::Right(secure) => secure.get_ref().0,
        };
        let _ = rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO));
    }
}

impl AsyncRead for Counted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Counted {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
