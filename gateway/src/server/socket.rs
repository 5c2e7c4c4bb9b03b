//! A caller's socket, and the two ways in which it closes with more care than hyper takes.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::state::State;

const LINGER_TIMEOUT: Duration = Duration::from_secs(1);

type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// What the socket must know about its requests. The connection counts as open for as long as this exists.
pub(super) struct CloseOptions {
    state: Arc<State>,
    pub(super) is_http10: AtomicBool,
    pub(super) is_upgraded: AtomicBool,
}

impl CloseOptions {
    pub(super) fn new(state: Arc<State>) -> Arc<Self> {
        state.counters.open_connections.fetch_add(1, Relaxed);
        Arc::new(Self { state, is_http10: false.into(), is_upgraded: false.into() })
    }
}

impl Drop for CloseOptions {
    fn drop(&mut self) {
        self.state.counters.open_connections.fetch_sub(1, Relaxed);
    }
}

pub(super) struct CallerSocket {
    stream: Stream,
    options: Arc<CloseOptions>,
    /// Set once the socket has been shut down in good order.
    linger: Option<Pin<Box<Sleep>>>,
}

impl CallerSocket {
    pub(super) fn new(stream: Stream, options: Arc<CloseOptions>) -> Self {
        Self { stream, options, linger: None }
    }
}

impl AsyncRead for CallerSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for CallerSocket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// Reads on for a moment after the shutdown, as nginx's lingering close does. Closing a socket with unread bytes
    /// sends a reset, which can destroy the response before the caller has read it.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, options, linger } = self.get_mut();
        if linger.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(context))?;
        }
        let timer = linger.get_or_insert_with(|| Box::pin(sleep(LINGER_TIMEOUT)));
        let lingers = !options.is_upgraded.load(Relaxed) && !options.state.context.draining.is_cancelled();
        while lingers && timer.as_mut().poll(context).is_pending() {
            let mut discarded = [0; 4096];
            let mut discarded = ReadBuf::new(&mut discarded);
            if ready!(Pin::new(&mut *stream).poll_read(context, &mut discarded)).is_err()
                || discarded.filled().is_empty()
            {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for CallerSocket {
    /// In HTTP/1.0 a close marks the end of the body, so a response that was interrupted must end with a reset.
    fn drop(&mut self) {
        if self.options.is_http10.load(Relaxed) && self.linger.is_none() {
            let socket = match &self.stream {
                Either::Left(plain) => plain,
                Either::Right(tls) => tls.get_ref().0,
            };
            let _ = rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO));
        }
    }
}
