//! Connections to one instance. Keeping our own tells exactly whether anything of a call was sent.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::header::HOST;
use hyper::{Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;
use crate::proxy::{Upload, headers};
use crate::{Front, Protocol};

/// Shorter than any common server's keep-alive. A call sent just as the server closes cannot be repeated.
const LONGEST_REUSE: Duration = Duration::from_secs(1);
/// A connection that has just been handed back may need a moment to finish its last exchange.
const SETTLING: Duration = Duration::from_millis(50);
/// Bounds what is held for a slow caller, and the headers of an answer.
const BUFFER: usize = 128 << 10;
/// So wide that no slow caller's stream holds up the others.
const CONNECTION_WINDOW: u32 = 1 << 30;

pub(crate) type Connection = http1::SendRequest<Upload>;

pub(crate) struct Upstream {
    pub(crate) address: SocketAddr,
    connections: Arc<Connections>,
    /// Of its own version, whatever has been deployed since.
    pub(super) front: Arc<Front>,
    pub(crate) retired: CancellationToken,
}

#[derive(Default)]
struct Connections {
    /// The most recently used last.
    unused: Mutex<Vec<(Instant, Connection)>>,
    multiplexed: tokio::sync::Mutex<Option<http2::SendRequest<Upload>>>,
}

/// Functions that are paths or hosts of one remote service use the same connections.
#[derive(Default)]
pub(crate) struct SharedConnections(Mutex<HashMap<SocketAddr, Weak<Connections>>>);

pub(crate) struct Answer {
    pub(crate) response: Response<Incoming>,
    /// To be kept once the body has been read.
    pub(crate) connection: Option<Connection>,
}

pub(crate) enum SendError {
    /// The instance takes no connections, so the request is whole and can go elsewhere.
    Unsent(Box<Request<Upload>>),
    /// The request may have been acted on.
    Failed(Failure),
}

impl Upstream {
    pub(super) fn new(address: SocketAddr, front: Arc<Front>, shared: &SharedConnections) -> Self {
        let connections = front.remote.as_ref().map(|_| shared.to(address)).unwrap_or_default();
        Self { address, connections, front, retired: CancellationToken::new() }
    }

    pub(crate) fn version_for(&self, is_grpc: bool, is_upgrade: bool) -> Version {
        match self.front.protocol {
            Protocol::Auto if is_grpc => Version::HTTP_2,
            Protocol::H2c if !is_upgrade => Version::HTTP_2,
            _ => Version::HTTP_11,
        }
    }

    /// Sends it in the version of HTTP that it has.
    pub(crate) async fn send(&self, mut request: Box<Request<Upload>>) -> Result<Answer, SendError> {
        let (target, host) = (request.uri().clone(), request.headers().get(HOST).cloned());
        headers::address(&mut request, self.front.remote.as_ref());
        let mut sent = self.send_addressed(request).await;
        if let Err(SendError::Unsent(request)) = &mut sent {
            *request.uri_mut() = target;
            request.headers_mut().extend(host.map(|host| (Some(HOST), host)));
        }
        sent
    }

    async fn send_addressed(&self, mut request: Box<Request<Upload>>) -> Result<Answer, SendError> {
        if request.version() == Version::HTTP_2 {
            return Box::pin(self.send_multiplexed(request)).await;
        }
        loop {
            let unused = self.connections.unused.lock().pop();
            let (mut connection, is_new) = match unused {
                Some((since, _)) if since.elapsed() > LONGEST_REUSE => continue,
                Some((_, connection)) if connection.is_ready() => (connection, false),
                Some((_, mut connection)) => match Box::pin(timeout(SETTLING, connection.ready())).await {
                    Ok(Ok(())) => (connection, false),
                    _ => continue,
                },
                None => match Box::pin(self.open()).await {
                    Ok(connection) => (connection, true),
                    Err(error) => return Err(unconnected(&error, request)),
                },
            };
            request = match connection.try_send_request(*request).await {
                Ok(response) => return Ok(Answer { response, connection: Some(connection) }),
                Err(error) => unsent(error, is_new)?,
            };
        }
    }

    async fn send_multiplexed(&self, mut request: Box<Request<Upload>>) -> Result<Answer, SendError> {
        loop {
            let mut kept = self.connections.multiplexed.lock().await;
            let (mut connection, is_new) = match kept.clone().filter(|connection| !connection.is_closed()) {
                Some(connection) => (connection, false),
                None => match self.open_multiplexed().await {
                    Ok(connection) => (kept.insert(connection).clone(), true),
                    Err(error) => return Err(unconnected(&error, request)),
                },
            };
            drop(kept);
            request = match connection.try_send_request(*request).await {
                Ok(response) => return Ok(Answer { response, connection: None }),
                Err(error) => unsent(error, is_new)?,
            };
        }
    }

    /// Takes back a connection whose response has been read to its end.
    pub(crate) fn keep(&self, connection: Connection) {
        if !connection.is_closed() {
            self.connections.unused.lock().push((Instant::now(), connection));
        }
    }

    /// A server with a worker per connection may have other calls waiting behind one that is unused.
    pub(super) fn close_stale(&self) {
        let mut unused = self.connections.unused.lock();
        let stale = unused.iter().take_while(|(since, _)| since.elapsed() > LONGEST_REUSE).count();
        unused.drain(..stale);
    }

    /// Closes the unused connections, which some servers would wait for before they exit.
    pub(super) fn retire(&self) {
        self.retired.cancel();
        if self.front.remote.is_none() {
            self.connections.unused.lock().clear();
            drop(self.connections.multiplexed.try_lock().map(|mut kept| kept.take()));
        }
    }

    async fn open(&self) -> io::Result<Connection> {
        let mut http = http1::Builder::new();
        let handshake =
            http.preserve_header_case(true).writev(false).max_buf_size(BUFFER).handshake(self.connect().await?);
        let (connection, driver) = handshake.await.map_err(io::Error::other)?;
        tokio::spawn(driver.with_upgrades());
        Ok(connection)
    }

    async fn open_multiplexed(&self) -> io::Result<http2::SendRequest<Upload>> {
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.initial_stream_window_size(2 * BUFFER as u32).initial_connection_window_size(CONNECTION_WINDOW);
        // Until the instance has named its limit. Calls beyond that would be refused, and could not be repeated.
        http.initial_max_send_streams(1);
        http.max_send_buf_size(BUFFER).max_header_list_size(BUFFER as u32);
        let (connection, driver) = http.handshake(self.connect().await?).await.map_err(io::Error::other)?;
        tokio::spawn(driver);
        Ok(connection)
    }

    /// The address of a container that has died answers nothing at all, so its end must cut the wait short.
    async fn connect(&self) -> io::Result<TokioIo<TcpStream>> {
        let connected = self.retired.run_until_cancelled(TcpStream::connect(self.address)).await;
        let stream = connected.ok_or(ErrorKind::ConnectionRefused)??;
        stream.set_nodelay(true)?;
        Ok(TokioIo::new(stream))
    }
}

impl SharedConnections {
    fn to(&self, address: SocketAddr) -> Arc<Connections> {
        let mut all = self.0.lock();
        all.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let connections = Arc::default();
            all.retain(|_, connections| connections.strong_count() > 0);
            all.insert(address, Arc::downgrade(&connections));
            connections
        })
    }
}

/// Other errors, such as having no descriptor left, are the gateway's own, and another instance would not help.
fn unconnected(error: &io::Error, request: Box<Request<Upload>>) -> SendError {
    use ErrorKind::{ConnectionRefused, ConnectionReset, HostUnreachable, NetworkUnreachable, TimedOut};
    match error.kind() {
        ConnectionRefused | ConnectionReset | HostUnreachable | NetworkUnreachable | TimedOut => {
            SendError::Unsent(request)
        }
        _ => SendError::Failed(Failure::Broken(error.to_string())),
    }
}

/// The request, if it is worth another connection to the same instance.
fn unsent(mut error: TrySendError<Request<Upload>>, was_new: bool) -> Result<Box<Request<Upload>>, SendError> {
    match error.take_message().map(Box::new) {
        Some(request) if was_new => Err(SendError::Unsent(request)),
        Some(request) => Ok(request),
        None => Err(SendError::Failed(Failure::Broken(error.into_error().to_string()))),
    }
}
