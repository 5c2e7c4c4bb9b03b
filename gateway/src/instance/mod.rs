//! Sends requests to one instance.
//!
//! The gateway keeps its own pool of connections, because it has to know whether any of a request was sent, and
//! which callers may share a connection.

mod connection;
mod connection_pool;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::client::conn::http2;
use hyper::header::{CONNECTION, CONTENT_LENGTH, HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use preheat_backends::is_alive;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::connection::{Connection, Http1Error, SMALL_BODY};
use self::connection_pool::{ConnectionPool, Reuse};
use crate::client::CallerId;
use crate::config::{HttpConfig, Protocol};
use crate::error::CallError;
use crate::upload::{Stage, Upload};

pub(crate) use self::connection_pool::RemotePools;

/// Limits what is buffered for a slow caller, and the size of a response's headers.
const BUFFER_SIZE: usize = 128 << 10;
/// The window is this large so that the stream of one slow caller cannot hold up the others.
const HTTP2_CONNECTION_WINDOW: u32 = 1 << 30;
/// This leaves time for the kernel to send its first packet three times.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) struct Instance {
    pub(crate) address: SocketAddr,
    connections: Arc<ConnectionPool>,
    /// The config of the instance's own version, even if another has been deployed since.
    pub(crate) http: Arc<HttpConfig>,
    pub(crate) retired: CancellationToken,
    /// Cancelled when the instance is parked or retired, and replaced for each resume.
    pub(crate) serving: Mutex<CancellationToken>,
    /// How many responses and tunnels have begun and not ended.
    pub(crate) open_responses: AtomicU32,
    /// The request that wakes the server, while it is in its own sleep mode.
    pub(crate) wake_path: Mutex<Option<String>>,
}

/// What the instance needs to know about the origin of a call.
pub(crate) struct Caller<'a> {
    /// `None` if the caller's connection carries the calls of many callers, as a proxy's connection does.
    pub(crate) id: Option<CallerId>,
    pub(crate) has_left: &'a AtomicBool,
    /// Whether the call has already been sent a second time.
    pub(crate) has_retried: bool,
}

/// The HTTP/1.1 connection that a response is arriving on. Give it to [`Instance::release`] when the body has ended.
pub(crate) struct UsedConnection {
    connection: Connection,
    /// `None` if the response came before the upload had ended.
    reuse: Option<Reuse>,
}

pub(crate) enum SendError {
    /// The instance refused the connection. It is safe to send the request, with this body, to another.
    Unsent(Upload),
    /// The instance may have acted on the request.
    Failed(CallError),
}

pub(crate) type Sent = (Response<Incoming>, Option<UsedConnection>);

impl Instance {
    pub(crate) fn new(address: SocketAddr, http: Arc<HttpConfig>, remote_pools: &RemotePools) -> Self {
        let connections = http.remote.as_ref().map(|_| remote_pools.to(address)).unwrap_or_default();
        let retired = CancellationToken::new();
        Self {
            address,
            connections,
            http,
            serving: retired.child_token().into(),
            retired,
            open_responses: AtomicU32::new(0),
            wake_path: Mutex::default(),
        }
    }

    pub(crate) fn version_for(&self, is_grpc: bool, is_upgrade: bool) -> Version {
        match self.http.protocol {
            Protocol::Auto if is_grpc => Version::HTTP_2,
            Protocol::H2c if !is_upgrade => Version::HTTP_2,
            _ => Version::HTTP_11,
        }
    }

    /// Sends a request in the version of HTTP that its head names, and waits for the head of the response.
    pub(crate) async fn send(
        &self,
        head: &Parts,
        mut body: Upload,
        caller: &mut Caller<'_>,
    ) -> Result<Sent, SendError> {
        if head.version == Version::HTTP_2 {
            return Ok((Box::pin(self.send_http2(head, body)).await?, None));
        }
        let (has_body, progress) = (!body.is_end_stream(), body.progress());
        // RFC 9112, section 9.3.1, says which requests a proxy may repeat.
        let may_retry = !has_body && head.method.is_idempotent() && !caller.has_retried;
        let mut idle = self.connections.take(caller.id, may_retry);
        loop {
            let is_reused = idle.is_some();
            let (mut connection, reuse) = match idle.take() {
                Some(idle) => idle,
                None => match Box::pin(self.connect_http1()).await {
                    // The caller's next call is likely to be of the same kind, and would need a connection of its own.
                    Ok(connection) => (connection, caller.id.filter(|_| !may_retry).map_or(Reuse::Anyone, Reuse::Only)),
                    Err(error) => return Err(connect_error(&error, body)),
                },
            };
            let reuse = if has_body { self.reuse_after_body(&head.method, caller.id) } else { reuse };
            if self.may_go_silent() && body.size_hint().upper().is_none_or(|bytes| bytes > SMALL_BODY) {
                connection.allow_stalls();
            }
            let mut request = self.request(head, body)?;
            if reuse == Reuse::Nobody && !request.headers().contains_key(CONNECTION) {
                // Otherwise the server might read an unread body as a request that the gateway never checked.
                request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                connection.reset_on_close();
            }
            let sent = tokio::select! {
                biased;
                sent = connection.send(request, caller.has_left) => sent,
                never = async { Box::pin(self.connections.make_way()).await }, if !is_reused => never,
            };
            body = match sent {
                Ok(response) => {
                    let reuse =
                        if spoils_connection(&head.method, has_body, &response) { Reuse::Nobody } else { reuse };
                    let is_uploaded = progress.is_none_or(|progress| progress.stage() == Stage::Done);
                    return Ok((response, Some(UsedConnection { connection, reuse: is_uploaded.then_some(reuse) })));
                }
                Err(Http1Error::BadUpload) => return Err(SendError::Failed(CallError::BadUpload)),
                Err(Http1Error::Unsent(body)) if is_reused => body,
                Err(error) => {
                    self.require_probe();
                    match error {
                        Http1Error::NoResponse if is_reused && may_retry && !caller.has_left.load(Relaxed) => {}
                        Http1Error::Other(error) => return Err(broken(error)),
                        _ => return Err(broken("the connection closed before any reply")),
                    }
                    caller.has_retried = true;
                    Upload::EMPTY
                }
            };
        }
    }

    /// A handler for a method such as GET does not look for a body, and a remote service may also serve the paths of
    /// other functions. In both cases an unread body could do harm.
    fn reuse_after_body(&self, method: &Method, caller: Option<CallerId>) -> Reuse {
        let takes_body = matches!(*method, Method::POST | Method::PUT | Method::PATCH);
        caller.filter(|_| takes_body && self.http.remote.is_none()).map_or(Reuse::Nobody, Reuse::Only)
    }

    /// Builds the request for this instance. The head is copied, since hyper keeps it and a retry needs it again.
    fn request(&self, head: &Parts, body: Upload) -> Result<Request<Upload>, SendError> {
        let (mut head, bad_path) = (head.clone(), || SendError::Failed(CallError::BadPath));
        if let Some(remote) = &self.http.remote {
            head.headers.insert(HOST, remote.host.clone());
            if !remote.base_path.is_empty() {
                head.uri = format!("{}{}", remote.base_path, head.uri).try_into().map_err(|_| bad_path())?;
            }
        }
        if head.version == Version::HTTP_2 {
            let host = head.headers.remove(HOST).ok_or_else(bad_path)?;
            let uri = Uri::builder().scheme("http").authority(host.as_bytes()).path_and_query(head.uri.to_string());
            head.uri = uri.build().map_err(|_| bad_path())?;
        }
        Ok(Request::from_parts(head, body))
    }

    async fn send_http2(&self, head: &Parts, mut body: Upload) -> Result<Response<Incoming>, SendError> {
        loop {
            let mut kept = self.connections.http2.lock().await;
            let (mut connection, is_new) = match kept.clone().filter(|connection| !connection.is_closed()) {
                Some(connection) => (connection, false),
                None => match self.connect_http2().await {
                    Ok(connection) => (kept.insert(connection).clone(), true),
                    Err(error) => return Err(connect_error(&error, body)),
                },
            };
            drop(kept);
            body = match connection.try_send_request(self.request(head, body)?).await {
                Ok(response) => return Ok(response),
                Err(mut error) => error.take_message().ok_or_else(|| broken(error.into_error()))?.into_body(),
            };
            if is_new {
                return Err(SendError::Unsent(body));
            }
        }
    }

    /// Takes back the connection of a response that has been read to its end.
    pub(crate) fn release(&self, used: UsedConnection) {
        match used.reuse {
            Some(reuse) => self.connections.put(used.connection, reuse),
            None => used.connection.finish_upload(),
        }
    }

    /// Has the instance probed before it gets another call. It has broken off a call, so it may be dying.
    pub(crate) fn require_probe(&self) {
        self.connections.needs_probe.store(true, Relaxed);
        self.connections.close_idle();
    }

    pub(crate) fn close_stale_connections(&self) {
        self.connections.close_stale();
    }

    /// Closes the idle connections, since some servers wait for them before they exit.
    pub(crate) fn retire(&self) {
        self.retired.cancel();
        if self.http.remote.is_none() {
            self.close_connections();
        }
    }

    /// Closes the connections that carry no call.
    pub(crate) fn close_connections(&self) {
        self.connections.close_idle();
        drop(self.connections.http2.try_lock().map(|mut kept| kept.take()));
    }

    async fn connect_http1(&self) -> io::Result<Connection> {
        Connection::handshake(self.connect().await?).await.map_err(io::Error::other)
    }

    async fn connect_http2(&self) -> io::Result<http2::SendRequest<Upload>> {
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.initial_stream_window_size(2 * BUFFER_SIZE as u32).initial_connection_window_size(HTTP2_CONNECTION_WINDOW);
        // This holds until the instance has sent its own limit. Calls beyond that would be refused and lost.
        http.initial_max_send_streams(1);
        http.max_send_buf_size(BUFFER_SIZE).max_header_list_size(BUFFER_SIZE as u32);
        let (connection, driver) =
            http.handshake(TokioIo::new(self.connect().await?)).await.map_err(io::Error::other)?;
        tokio::spawn(driver);
        Ok(connection)
    }

    /// The address of a dead container does not answer at all, so the attempt ends when the instance is retired.
    async fn connect(&self) -> io::Result<TcpStream> {
        let connecting = async {
            if self.connections.needs_probe.load(Relaxed) {
                if !is_alive(self.address).await {
                    return Err(ErrorKind::ConnectionRefused.into());
                }
                self.connections.needs_probe.store(false, Relaxed);
            }
            if self.may_go_silent() {
                return timeout(CONNECT_TIMEOUT, TcpStream::connect(self.address)).await?;
            }
            TcpStream::connect(self.address).await
        };
        let connected = self.retired.run_until_cancelled(connecting).await;
        let stream = connected.ok_or(ErrorKind::ConnectionRefused)??;
        stream.set_nodelay(true)?;
        if self.may_go_silent() {
            connection::detect_silence(&stream)?;
        }
        Ok(stream)
    }

    /// Whether the instance is a container or a gateway, whose machine may fail without closing any connection. A
    /// remote service is left out, because the way to it may be slow, and there is no other instance to turn to.
    fn may_go_silent(&self) -> bool {
        !self.address.ip().is_loopback() && self.http.remote.is_none()
    }
}

/// Whether the connection may be unfit for another request, even though the server has not said so.
fn spoils_connection(method: &Method, has_body: bool, response: &Response<Incoming>) -> bool {
    let (status, length) = (response.status(), response.headers().get(CONTENT_LENGTH));
    // Many servers close after an error, and a handler that refuses a request often has not read its body.
    let is_refused = status.is_server_error() || (has_body && !status.is_success());
    // Some handlers send a body where HTTP allows none, and it would be taken for the next response.
    let allows_no_body = matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    let may_send_more = *method == Method::HEAD || (allows_no_body && length.is_some_and(|length| length != "0"));
    let has_two_lengths = length.is_some() && response.headers().contains_key(TRANSFER_ENCODING);
    // After a CONNECT, the instance may treat the connection as a tunnel.
    is_refused || may_send_more || has_two_lengths || *method == Method::CONNECT
}

/// Returns `Unsent` if the instance was unreachable. Any other error, such as running out of file descriptors, is the
/// gateway's own, and another instance would not help.
fn connect_error(error: &io::Error, body: Upload) -> SendError {
    use ErrorKind::{ConnectionRefused, ConnectionReset, HostUnreachable, NetworkUnreachable, TimedOut};
    match error.kind() {
        ConnectionRefused | ConnectionReset | HostUnreachable | NetworkUnreachable | TimedOut => {
            SendError::Unsent(body)
        }
        _ => broken(error),
    }
}

fn broken(cause: impl ToString) -> SendError {
    SendError::Failed(CallError::Broken(cause.to_string()))
}
