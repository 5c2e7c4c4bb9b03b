//! Connections to one instance. Keeping our own tells exactly whether anything of a call was sent.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::body::Body;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// Shorter than any common server's keep-alive. A call sent just as the server closes cannot be repeated.
const LONGEST_REUSE: Duration = Duration::from_secs(1);
/// A connection that has just been handed back may need a moment to finish its last exchange.
const SETTLING: Duration = Duration::from_millis(50);

pub(crate) type Connection = SendRequest<Body>;

pub(crate) struct Upstream {
    pub(crate) address: SocketAddr,
    /// The most recently used last.
    unused: Mutex<Vec<(Instant, Connection)>>,
    pub(crate) retired: CancellationToken,
}

pub(crate) enum SendError {
    /// The instance takes no connections, so the request is whole and can go elsewhere.
    Refused(Box<Request<Body>>),
    /// The request may have been acted on.
    Broken(String),
}

impl Upstream {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self { address, unused: Mutex::default(), retired: CancellationToken::new() }
    }

    pub(crate) async fn send(&self, mut request: Request<Body>) -> Result<(Response<Incoming>, Connection), SendError> {
        loop {
            let (mut connection, is_new) = match self.reuse().await {
                Some(connection) => (connection, false),
                None => match self.connect().await {
                    Ok(connection) => (connection, true),
                    Err(error) if is_refusal(&error) => return Err(SendError::Refused(Box::new(request))),
                    Err(error) => return Err(SendError::Broken(error.to_string())),
                },
            };
            let mut error = match connection.try_send_request(request).await {
                Ok(response) => return Ok((response, connection)),
                Err(error) => error,
            };
            match error.take_message() {
                Some(unsent) if is_new => return Err(SendError::Refused(Box::new(unsent))),
                Some(unsent) => request = unsent,
                None => return Err(SendError::Broken(error.into_error().to_string())),
            }
        }
    }

    /// Takes back a connection whose response has been read to its end.
    pub(crate) fn keep(&self, connection: Connection) {
        let mut unused = self.unused.lock();
        if !connection.is_closed() && !self.retired.is_cancelled() {
            unused.push((Instant::now(), connection));
        }
    }

    /// A server with a worker per connection may have other calls waiting behind one that is unused.
    pub(crate) fn close_stale(&self) {
        self.unused.lock().retain(|(since, _)| since.elapsed() <= LONGEST_REUSE);
    }

    /// Closes the unused connections, which some servers would wait for before they exit.
    pub(crate) fn retire(&self) {
        self.retired.cancel();
        self.unused.lock().clear();
    }

    async fn reuse(&self) -> Option<Connection> {
        loop {
            let (since, mut connection) = self.unused.lock().pop()?;
            if since.elapsed() <= LONGEST_REUSE && matches!(timeout(SETTLING, connection.ready()).await, Ok(Ok(()))) {
                return Some(connection);
            }
        }
    }

    async fn connect(&self) -> io::Result<Connection> {
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        let (connection, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(driver);
        Ok(connection)
    }
}

fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset)
}
