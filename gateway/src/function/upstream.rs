//! Sends calls to one instance. Keeping our own connections tells exactly whether anything of a call was sent.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use hyper::body::Body;
use hyper::client::conn::http2;
use hyper::{Method, Uri, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use preheat_backends::is_alive;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::connections::{Connections, Reuse};
use super::{Answer, SharedConnections};
use crate::failure::Failure;
use crate::http1::{Connection, Fault};
use crate::message::{Request, Response};
use crate::proxy::headers::NO_HOST;
use crate::proxy::{CallerId, Upload};
use crate::{Front, Protocol};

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
    /// Replies and tunnels that have begun and not ended. Each is cut once it has been silent for `stream_timeout`.
    pub(crate) open_replies: AtomicU32,
}

/// Whom a call comes from, and what has become of it so far.
#[derive(Default)]
pub(crate) struct Sender {
    /// Not set where the caller's connection carries the calls of many, as a proxy's does.
    pub(crate) caller: Option<CallerId>,
    pub(crate) has_left: Arc<AtomicBool>,
    /// Whether the call has been sent a second time.
    pub(crate) has_retried: bool,
}

pub(crate) enum SendError {
    /// The instance takes no connections. The request is whole, and it is safe to send it elsewhere.
    Unsent(Box<Request<Upload>>),
    /// The request may have been acted on.
    Failed(Failure),
}

impl Upstream {
    pub(super) fn new(address: SocketAddr, front: Arc<Front>, shared: &SharedConnections) -> Self {
        let connections = front.remote.as_ref().map(|_| shared.to(address)).unwrap_or_default();
        Self { address, connections, front, retired: CancellationToken::new(), open_replies: AtomicU32::new(0) }
    }

    pub(crate) fn version_for(&self, is_grpc: bool, is_upgrade: bool) -> Version {
        match self.front.protocol {
            Protocol::Auto if is_grpc => Version::HTTP_2,
            Protocol::H2c if !is_upgrade => Version::HTTP_2,
            _ => Version::HTTP_11,
        }
    }

    /// Sends it in the version of HTTP that it has.
    pub(crate) async fn send(
        &self,
        mut request: Box<Request<Upload>>,
        sender: &mut Sender,
    ) -> Result<Response<Answer>, SendError> {
        if request.version == Version::HTTP_2 {
            return Box::pin(self.send_multiplexed(request)).await;
        }
        let reuse_after_body = (!request.body.is_end_stream()).then(|| self.reuse_after_body(&request, sender));
        // RFC 9112, section 9.3.1.
        let may_retry = reuse_after_body.is_none() && request.method.is_idempotent() && !sender.has_retried;
        // A caller's next call is likely to be of the same kind, and could then use only a connection of its own.
        let reuse_of_new = sender.caller.filter(|_| !may_retry).map_or(Reuse::Anyone, Reuse::Only);
        let mut idle = self.connections.take(sender.caller, may_retry);
        loop {
            let is_reused = idle.is_some();
            let (connection, reuse) = match idle.take() {
                Some(idle) => idle,
                None => match Box::pin(self.connect()).await {
                    Ok(stream) => (Connection::new(stream), reuse_of_new),
                    Err(error) => return Err(unconnected(&error, request)),
                },
            };
            // So that the server does not go on to read an unread body as a request that we never checked.
            if reuse_after_body == Some(Reuse::Nobody) && request.headers.get("connection").is_none() {
                request.headers.add("connection", "close");
            }
            self.address_to_remote(&mut request);
            let sent = tokio::select! {
                biased;
                sent = connection.send(&mut request, &sender.has_left) => sent,
                never = async { Box::pin(self.connections.make_way()).await }, if !is_reused => never,
            };
            let fault = match sent {
                Ok(response) => {
                    // A handler that refuses a request often has not read its body.
                    let is_refused = reuse_after_body.is_some() && !response.status.is_success();
                    let reuse = if is_refused { Reuse::Nobody } else { reuse_after_body.unwrap_or(reuse) };
                    return Ok(response.map(|download| Answer::Http1(download, reuse)));
                }
                Err(fault) => fault,
            };
            if !matches!(fault, Fault::Body) {
                self.doubt();
            }
            if !(matches!(fault, Fault::NoReply) && is_reused && may_retry) || sender.has_left.load(Relaxed) {
                return Err(broken(fault));
            }
            sender.has_retried = true;
            request.target.drain(..self.front.remote.as_ref().map_or(0, |remote| remote.base_path.len()));
        }
    }

    /// Handlers for methods such as GET do not look for a body. A remote service may also have other functions' paths.
    fn reuse_after_body(&self, request: &Request<Upload>, sender: &Sender) -> Reuse {
        let takes_body = matches!(request.method, Method::POST | Method::PUT | Method::PATCH);
        sender.caller.filter(|_| takes_body && self.front.remote.is_none()).map_or(Reuse::Nobody, Reuse::Only)
    }

    /// The instance has broken a call off, so it may be dying. It gets no further call until it has been probed.
    pub(crate) fn doubt(&self) {
        self.connections.is_in_doubt.store(true, Relaxed);
        self.connections.close_idle();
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

    /// Takes back the connection of an answer, if that has been read to its end.
    pub(crate) fn take_back(&self, answer: Answer) {
        if let Answer::Http1(download, reuse) = answer
            && let Some(connection) = download.finish()
        {
            self.connections.put(connection, reuse);
        }
    }

    pub(super) fn close_stale(&self) {
        self.connections.close_stale();
    }

    /// Closes the unused connections, which some servers would wait for before they exit.
    pub(super) fn retire(&self) {
        self.retired.cancel();
        if self.front.remote.is_none() {
            self.connections.close_idle();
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
        let connecting = async {
            if self.connections.is_in_doubt.load(Relaxed) {
                if !is_alive(self.address).await {
                    return Err(ErrorKind::ConnectionRefused.into());
                }
                self.connections.is_in_doubt.store(false, Relaxed);
            }
            TcpStream::connect(self.address).await
        };
        let connected = self.retired.run_until_cancelled(connecting).await;
        let stream = connected.ok_or(ErrorKind::ConnectionRefused)??;
        stream.set_nodelay(true)?;
        Ok(stream)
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
