//! One connection to an instance, driven by the task of the call that has it.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use hyper::body::{Body, Frame};
use hyper::{Method, StatusCode};
use rustix::io::Errno;
use rustix::net::{RecvFlags, sockopt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::task::AbortOnDropHandle;

use super::head::{has_no_body, parse_response};
use super::{Decoder, Fault, Message, Reader, Sequel};
use crate::message::{Request, Response};

const LARGEST_HEAD: usize = 128 << 10;
/// A socket takes this much at once. A larger body needs a task, since the instance may answer while it reads.
const SMALL_BODY: u64 = 16 << 10;
/// For an instance that has answered, and then reads no more of the upload.
const LONGEST_STALL_MILLIS: u32 = 75_000;

pub(crate) struct Connection {
    pub(crate) reader: Reader<OwnedReadHalf>,
    pub(crate) writer: OwnedWriteHalf,
}

/// The body of a response. Dropping it closes the connection.
pub(crate) struct Download {
    reader: Reader<OwnedReadHalf>,
    decoder: Decoder,
    sending: Sending,
    keeps_alive: bool,
}

enum Sending {
    UnderWay(AbortOnDropHandle<Result<OwnedWriteHalf, Fault>>),
    Done(OwnedWriteHalf),
    /// The writing half has been dropped, which shuts it down.
    Closed,
}

impl Connection {
    pub(crate) fn new(stream: TcpStream) -> Self {
        let (reader, writer) = stream.into_split();
        Self { reader: Reader::new(reader), writer }
    }

    /// Whether the instance has neither closed it nor sent anything unasked, as far as the runtime has heard.
    pub(crate) fn seems_quiet(&self) -> bool {
        self.reader.stream.try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// The same, at the price of a system call.
    pub(crate) fn is_quiet(&self) -> bool {
        rustix::net::recv(self.reader.stream.as_ref(), &mut [0], RecvFlags::DONTWAIT) == Err(Errno::WOULDBLOCK)
    }

    /// The server sees an orderly end, and then a reset frees our port. That would otherwise be held for a minute,
    /// and a few hundred calls a second would use up all ports.
    pub(crate) fn close(self) {
        let _ = sockopt::set_socket_linger(self.reader.stream.as_ref(), Some(Duration::ZERO));
        drop(self.writer);
    }

    /// Takes the request's body, and leaves its head. Once `has_caller_left` is set, the instance is told so by a
    /// half-close, and is still waited for.
    pub(crate) async fn send<B>(
        self,
        request: &mut Request<B>,
        has_caller_left: &AtomicBool,
    ) -> Result<Response<Download>, Fault>
    where
        B: Body<Data = Bytes, Error: Send> + Default + Send + Unpin + 'static,
    {
        let Self { mut reader, mut writer } = self;
        let (message, body) = (Message::request(request), std::mem::take(&mut request.body));
        let mut sending = if body.size_hint().exact().is_some_and(|length| length <= SMALL_BODY) {
            message.write(body, &mut writer).await.map_err(Fault::before_any_reply)?;
            Sending::Done(writer)
        } else {
            let upload = async move { message.write(body, &mut writer).await.map(|()| writer) };
            Sending::UnderWay(AbortOnDropHandle::new(tokio::spawn(upload)))
        };
        let (is_head, mut has_heard) = (request.method == Method::HEAD, false);
        loop {
            let until_broken = poll_fn(|context| {
                let broken = sending.poll_broken(context);
                if !has_caller_left.load(Relaxed) {
                    return broken;
                }
                if matches!(sending, Sending::Done(_)) {
                    sending = Sending::Closed;
                }
                Poll::Pending
            });
            let head = tokio::select! {
                biased;
                fault = until_broken => return Err(fault),
                head = reader.head(LARGEST_HEAD, |bytes| parse_response(bytes, is_head)) => head,
            };
            let response = match head {
                Err(fault) if !has_heard && reader.unread.is_empty() => return Err(fault.before_any_reply()),
                head => head?,
            };
            has_heard = true;
            if !response.status.is_informational() || response.status == StatusCode::SWITCHING_PROTOCOLS {
                let Sequel { body: decoder, keeps_alive } = response.body;
                let keeps_alive = keeps_alive && is_clean(&request.method, &response, &sending);
                return Ok(response.map(|_| Download { reader, decoder, sending, keeps_alive }));
            }
        }
    }
}

/// Whether an exchange surely leaves its connection fit for another.
fn is_clean<B>(method: &Method, response: &Response<B>, sending: &Sending) -> bool {
    // Many servers close after an error without saying so, or after a reply that they gave before the request ended.
    let may_close = response.status.is_server_error() || !matches!(sending, Sending::Done(_));
    // Some handlers send a body where HTTP allows none, and it would be taken for the next reply.
    let may_send_more = *method == Method::HEAD
        || (has_no_body(response.status) && response.headers.content_length().is_some_and(|length| length > 0));
    // After a CONNECT the instance may take the connection for a tunnel.
    !may_close && !may_send_more && *method != Method::CONNECT
}

impl Sending {
    /// Only for a body that broke off. An instance that has stopped reading may still answer.
    fn poll_broken(&mut self, context: &mut Context<'_>) -> Poll<Fault> {
        let Self::UnderWay(upload) = self else { return Poll::Pending };
        let ended = ready!(upload.poll_unpin(context)).unwrap_or_else(|error| Err(io::Error::from(error).into()));
        let is_broken = matches!(ended, Err(Fault::Body));
        *self = ended.map_or(Self::Closed, Self::Done);
        if is_broken { Poll::Ready(Fault::Body) } else { Poll::Pending }
    }
}

impl Download {
    /// The connection, if it can carry another call. An upload that the instance has not waited for goes on.
    pub(crate) fn finish(self) -> Option<Connection> {
        let is_reusable = self.keeps_alive && self.reader.unread.is_empty();
        self.into_connection().filter(|_| is_reusable)
    }

    /// The connection, once both messages have ended.
    pub(crate) fn into_connection(self) -> Option<Connection> {
        let writer = match self.sending {
            _ if !self.decoder.is_done() => None,
            Sending::Done(writer) => Some(writer),
            Sending::UnderWay(upload) => {
                sockopt::set_tcp_user_timeout(self.reader.stream.as_ref(), LONGEST_STALL_MILLIS).ok()?;
                upload.detach().now_or_never()?.ok()?.ok()
            }
            Sending::Closed => None,
        };
        Some(Connection { reader: self.reader, writer: writer? })
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        let Self { reader, decoder, sending, .. } = self.get_mut();
        if let Poll::Ready(fault) = sending.poll_broken(context) {
            return Poll::Ready(Some(Err(fault)));
        }
        decoder.poll_frame(reader, context).map(Result::transpose)
    }

    fn is_end_stream(&self) -> bool {
        self.decoder.is_done()
    }
}
