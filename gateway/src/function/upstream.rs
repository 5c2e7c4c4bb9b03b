//! Connections to one instance. Keeping our own tells exactly whether anything of a call was sent.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hyper::client::conn::http2;
use hyper::{Uri, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::Answer;
use crate::failure::Failure;
use crate::http1::Connection;
use crate::message::{Request, Response};
use crate::proxy::Upload;
use crate::proxy::headers::NO_HOST;
use crate::{Front, Protocol};

/// Shorter than any common server's keep-alive. A call sent just as the server closes cannot be repeated.
const LONGEST_REUSE: Duration = Duration::from_secs(1);
/// Bounds what is held for a slow caller, and the headers of an answer.
const BUFFER: usize = 128 << 10;
/// So wide that no slow caller's stream holds up the others.
const CONNECTION_WINDOW: u32 = 1 << 30;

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
    pub(crate) async fn send(&self, mut request: Box<Request<Upload>>) -> Result<Response<Answer>, SendError> {
        if request.version == Version::HTTP_2 {
            return Box::pin(self.send_multiplexed(request)).await;
        }
        let connection = match self.take_unused() {
            Some(connection) => connection,
            None => match Box::pin(self.connect()).await {
                Ok(stream) => Connection::new(stream),
                Err(error) => return Err(unconnected(&error, request)),
            },
        };
        self.address_to_remote(&mut request);
        let sent = connection.send(request).await;
        sent.map(|response| response.map(Answer::Http1)).map_err(broken)
    }

    fn take_unused(&self) -> Option<Connection> {
        let mut unused = self.connections.unused.lock();
        let is_usable =
            |(since, connection): &(Instant, Connection)| since.elapsed() <= LONGEST_REUSE && connection.is_quiet();
        std::iter::from_fn(|| unused.pop()).find(is_usable).map(|(_, connection)| connection)
    }

    fn address_to_remote<B>(&self, request: &mut Request<B>) {
        if let Some(remote) = &self.front.remote {
            request.headers.set("host", remote.authority.as_str());
            request.target.insert_str(0, &remote.base_path);
        }
    }

    async fn send_multiplexed(&self, mut request: Box<Request<Upload>>) -> Result<Response<Answer>, SendError> {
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
            let Request { method, target, version, headers, body } = *request;
            let head = Request { method, target, version, headers, body: () };
            let sent = self.for_http2(head.clone()).ok_or(SendError::Failed(Failure::BadPath))?.map(|()| body);
            let unsent = match connection.try_send_request(sent).await {
                Ok(response) => return Ok(response.map(Answer::Http2).into()),
                Err(mut error) => error.take_message().ok_or_else(|| broken(error.into_error()))?,
            };
            *request = head.map(|()| unsent.into_body());
            if is_new {
                return Err(SendError::Unsent(request));
            }
        }
    }

    fn for_http2(&self, mut head: Request<()>) -> Option<hyper::Request<()>> {
        self.address_to_remote(&mut head);
        let at = |host: &[u8]| Uri::builder().scheme("http").authority(host).path_and_query(&head.target).build().ok();
        let uri = head.headers.get("host").and_then(at).or_else(|| at(NO_HOST.as_bytes()))?;
        head.headers.remove("host");
        Some(head.into_hyper(uri))
    }

    /// Takes back a connection whose response has been read to its end.
    pub(crate) fn keep(&self, connection: Connection) {
        self.connections.unused.lock().push((Instant::now(), connection));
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

    async fn open_multiplexed(&self) -> io::Result<http2::SendRequest<Upload>> {
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.initial_stream_window_size(2 * BUFFER as u32).initial_connection_window_size(CONNECTION_WINDOW);
        // Until the instance has named its limit. Calls beyond that would be refused, and could not be repeated.
        http.initial_max_send_streams(1);
        http.max_send_buf_size(BUFFER).max_header_list_size(BUFFER as u32);
        let (connection, driver) =
            http.handshake(TokioIo::new(self.connect().await?)).await.map_err(io::Error::other)?;
        tokio::spawn(driver);
        Ok(connection)
    }

    /// The address of a container that has died answers nothing at all, so its end must cut the wait short.
    async fn connect(&self) -> io::Result<TcpStream> {
        let connected = self.retired.run_until_cancelled(TcpStream::connect(self.address)).await;
        let stream = connected.ok_or(ErrorKind::ConnectionRefused)??;
        stream.set_nodelay(true)?;
        Ok(stream)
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
        _ => broken(error),
    }
}

fn broken(cause: impl ToString) -> SendError {
    SendError::Failed(Failure::Broken(cause.to_string()))
}
