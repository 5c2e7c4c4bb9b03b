//! One HTTP/1.1 connection to an instance. hyper speaks the protocol, and this keeps a handle to the socket under it.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{RecvFlags, Shutdown, sockopt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::BUFFER_SIZE;
use crate::upload::{Stage, Upload};

/// How long an instance that has answered may leave the rest of the upload unread.
const STALL_TIMEOUT_MILLIS: u32 = 75_000;
/// How often a call whose caller has left checks whether its request has been sent.
const SENT_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// A connection ends when the other machine has acknowledged nothing for this long. A live machine acknowledges even
/// while the instance is busy or frozen. Kubernetes would take most of a minute to notice a lost node.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(2);
/// A body of this size fits into the receiver's buffer, whether or not the instance reads it.
pub(super) const SMALL_BODY: u64 = 16 << 10;

/// Makes a connection fail after `SILENCE_TIMEOUT`, whether it is sending or waiting for a reply.
pub(super) fn detect_silence(stream: &TcpStream) -> io::Result<()> {
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(stream, KEEPALIVE_INTERVAL)?;
    Ok(sockopt::set_tcp_user_timeout(stream, SILENCE_TIMEOUT.as_millis() as u32)?)
}

pub(super) struct Connection {
    sender: http1::SendRequest<Upload>,
    /// hyper's task owns the socket, so that it closes as soon as that task ends.
    socket: Weak<Socket>,
}

pub(super) enum Http1Error {
    /// The connection had closed before anything was written, so the body is returned unused.
    Unsent(Upload),
    /// The connection closed without a single byte of response.
    NoResponse,
    BadUpload,
    Other(hyper::Error),
}

struct Socket {
    stream: Mutex<TcpStream>,
    /// Whether anything has been read since the last request was sent.
    has_read: AtomicBool,
}

impl Connection {
    pub(super) async fn handshake(stream: TcpStream) -> hyper::Result<Self> {
        let socket = Arc::new(Socket { stream: stream.into(), has_read: false.into() });
        let mut builder = http1::Builder::new();
        builder.preserve_header_case(true).max_buf_size(BUFFER_SIZE);
        let (sender, driver) = builder.handshake(TokioIo::new(SharedSocket(socket.clone()))).await?;
        let connection = Self { sender, socket: Arc::downgrade(&socket) };
        tokio::spawn(driver.with_upgrades());
        Ok(connection)
    }

    /// Whether the connection can take a request, as far as hyper has noticed.
    pub(super) fn is_ready(&self) -> bool {
        self.sender.is_ready()
    }

    /// The same as `is_ready`, but it also asks the kernel, which costs a system call.
    pub(super) fn is_surely_ready(&self) -> bool {
        self.is_ready() && self.socket.upgrade().is_some_and(|socket| socket.is_quiet())
    }

    /// Makes the connection end with a reset after its orderly shutdown. Otherwise the local port would be held for a
    /// minute, and a few hundred calls a second would use up all ports.
    pub(super) fn reset_on_close(&self) {
        if let Some(socket) = self.socket.upgrade() {
            let _ = sockopt::set_socket_linger(&*socket.stream.lock(), Some(Duration::ZERO));
        }
    }

    /// Lets the instance take its time to read an upload. The kernel would count a full buffer as silence. Keepalive
    /// probes still end the connection if the machine fails while the reply is awaited.
    pub(super) fn allow_stalls(&self) {
        if let Some(socket) = self.socket.upgrade() {
            let _ = sockopt::set_tcp_user_timeout(&*socket.stream.lock(), 0);
        }
    }

    pub(super) fn close(self) {
        self.reset_on_close();
    }

    /// Lets an upload continue after an early response, unless the instance stops reading it.
    pub(super) fn finish_upload(self) {
        if let Some(socket) = self.socket.upgrade() {
            let _ = sockopt::set_tcp_user_timeout(&*socket.stream.lock(), STALL_TIMEOUT_MILLIS);
        }
    }

    /// Sends a request and waits for the head of the response.
    ///
    /// If the caller leaves or its upload breaks, the instance is told by a half-close. It is still waited for,
    /// because its handler may be running.
    pub(super) async fn send(
        &mut self,
        request: Request<Upload>,
        has_caller_left: &AtomicBool,
    ) -> Result<Response<Incoming>, Http1Error> {
        let Some(socket) = self.socket.upgrade() else { return Err(Http1Error::Unsent(request.into_body())) };
        socket.has_read.store(false, Relaxed);
        let progress = request.body().progress();
        let tell_instance = async {
            // The flag needs no waker, since the call is polled again right after it has been set.
            poll_fn(|_| if has_caller_left.load(Relaxed) { Poll::Ready(()) } else { Poll::Pending }).await;
            Box::pin(async {
                sleep(SENT_CHECK_INTERVAL).await;
                while progress.as_ref().is_some_and(|progress| progress.stage() != Stage::Done) {
                    sleep(SENT_CHECK_INTERVAL).await;
                }
            })
            .await;
            socket.half_close();
            std::future::pending().await
        };
        let mut error = tokio::select! {
            biased;
            sent = self.sender.try_send_request(request) => match sent {
                Ok(response) => return Ok(response),
                Err(error) => error,
            },
            never = tell_instance => never,
        };
        if let Some(request) = error.take_message() {
            return Err(Http1Error::Unsent(request.into_body()));
        }
        if progress.is_some_and(|progress| progress.stage() == Stage::Broken) {
            socket.half_close();
            let _ = poll_fn(|context| socket.stream.lock().poll_peek(context, &mut ReadBuf::new(&mut [0]))).await;
            return Err(Http1Error::BadUpload);
        }
        Err(if socket.has_read.load(Relaxed) { Http1Error::Other(error.into_error()) } else { Http1Error::NoResponse })
    }
}

impl Socket {
    fn is_quiet(&self) -> bool {
        let peeked = rustix::net::recv(&*self.stream.lock(), &mut [0], RecvFlags::DONTWAIT | RecvFlags::PEEK);
        peeked == Err(Errno::WOULDBLOCK)
    }

    fn half_close(&self) {
        let _ = rustix::net::shutdown(&*self.stream.lock(), Shutdown::Write);
    }
}

struct SharedSocket(Arc<Socket>);

impl AsyncRead for SharedSocket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut *self.0.stream.lock()).poll_read(context, buffer))?;
        if buffer.filled().len() > before {
            self.0.has_read.store(true, Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SharedSocket {
    /// An instance may answer and close without reading the upload. hyper would drop that response on a write error,
    /// so the error is left for the next read to find, after the response.
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match Pin::new(&mut *self.0.stream.lock()).poll_write(context, bytes) {
            Poll::Ready(Err(_)) => Poll::Pending,
            written => written,
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.half_close();
        Poll::Ready(Ok(()))
    }
}
