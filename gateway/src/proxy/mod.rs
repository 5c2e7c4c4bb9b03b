//! Carries one call: gets it an instance from the pool, sends the request, and streams the response back.

mod detachable;
mod event_stream;
mod ignored;
mod record;
mod response_body;
mod sleep;
mod tunnel;
mod waiting_page;

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Body;
use axum::response::Response;
use hyper::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST, SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_PROTOCOL, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode, Version};
use preheat_core::{Duration, Refusal};
use tokio::time::{Instant, sleep_until};

use self::detachable::{Detachable, Detachment};
use self::record::CallRecord;
use self::response_body::ResponseBody;
use self::tunnel::Handshake;
use crate::access_log::LoggedRequest;
use crate::client::CallerId;
use crate::error::CallError;
use crate::function::CallOutcome;
use crate::headers::{self, CallId};
use crate::instance::{Caller, Instance, SendError, Sent};
use crate::peers::{ForwardedRequest, PEER_HEADER};
use crate::routes::Route;
use crate::state::State;
use crate::upload::{Progress, Stage, Upload, deadline};

/// What the admission has found out about a call.
pub(crate) struct ProxyOptions {
    /// `None` if the call must not share a connection to the instance with its caller's other calls.
    pub(crate) caller: Option<CallerId>,
    /// The caller's own address, behind any trusted proxies.
    pub(crate) address: Option<IpAddr>,
    /// How long the caller may pause in its upload.
    pub(crate) client_timeout: Duration,
    /// Set if the call has come from another gateway, or is on its way to one.
    pub(crate) forwarding: Option<Box<ForwardedRequest>>,
}

/// Makes a call whose headers have been prepared for the instance.
pub(crate) fn call(
    state: &Arc<State>,
    route: Arc<Route>,
    request: Request<Upload>,
    options: ProxyOptions,
) -> impl Future<Output = Response> {
    let (mut head, body) = request.into_parts();
    if route.http.heartbeat_bytes.is_some() {
        // Compression hides the size of a message, and has a state that another instance could not take over.
        head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    }
    let mut record = CallRecord::new(route);
    if state.context.access_log.is_on() {
        let host = head.headers.get(HOST).map(|host| headers::printable(host.as_bytes()));
        record.request = Some(Box::new(LoggedRequest { host, source: headers::source(&head, options.address) }));
    }
    let call = Call {
        state: state.clone(),
        options,
        progress: body.progress(),
        id: record.route.http.openfaas_headers.then(|| CallId::assign(&mut head.headers)),
        is_grpc: head.version == Version::HTTP_2 && headers::is_grpc(&head.headers),
        upgrade: head.headers.contains_key(UPGRADE).then(|| head.extensions.remove()).flatten(),
        record,
        head,
    };
    Detachable::new(|detachment| call.run(body, detachment), &state.context.cut_calls)
}

struct Call {
    state: Arc<State>,
    head: Parts,
    options: ProxyOptions,
    record: CallRecord,
    progress: Option<Arc<Progress>>,
    id: Option<CallId>,
    is_grpc: bool,
    /// The caller's connection, if the caller has asked for an upgrade.
    upgrade: Option<OnUpgrade>,
}

impl Call {
    async fn run(mut self, body: Upload, detachment: Arc<Detachment>) -> Response {
        // The gateway that owns a function deals with its robots and its waiting page.
        let Route { http, function, .. } = &*self.record.route;
        let own_answer = if function.is_link() {
            None
        } else if ignored::is_ignored(http, &self.head) {
            Box::pin(ignored::admit(&mut self.record)).await
        } else if waiting_page::is_wanted(http, &self.head) {
            Box::pin(waiting_page::admit(&mut self.record, headers::source(&self.head, self.options.address))).await
        } else {
            None
        };
        if let Some(response) = own_answer {
            self.progress.inspect(|progress| progress.end_call());
            return response;
        }
        let sent = self.send(body, &detachment).await;
        if detachment.has_caller_left.load(Relaxed) {
            self.progress.inspect(|progress| progress.end_call());
            return Response::default();
        }
        let id = self.id.take();
        let mut response = match sent {
            Ok(sent) => self.respond(sent),
            Err(error) => self.fail(&error),
        };
        if let Some(id) = id {
            id.add_to(response.headers_mut());
        }
        response
    }

    /// Gets the call an instance and sends it there. If that instance refuses the connection, it gets another.
    async fn send(&mut self, mut body: Upload, detachment: &Detachment) -> Result<Sent, CallError> {
        let mut caller = Caller { id: None, has_left: &detachment.has_caller_left, has_retried: false };
        let mut is_admitted = self.record.permit.is_some();
        loop {
            let source = || headers::source(&self.head, self.options.address);
            let admitted = match (self.record.permit.take(), std::mem::take(&mut is_admitted)) {
                (Some(permit), true) => Ok(permit),
                _ if !self.record.is_demand => return Err(CallError::Broken("it refused the connection".into())),
                (refused, _) => tokio::select! {
                    biased;
                    admitted = self.record.route.function.admit(refused, source) => admitted,
                    () = body.until_broken() => return Err(CallError::BadUpload),
                },
            };
            let instance = match admitted {
                Ok(permit) => self.record.permit.insert(permit).instance.clone(),
                Err(Refusal::Closed) if let Some(route) = self.new_route() => {
                    self.record.move_to(route);
                    continue;
                }
                Err(refusal) => return Err(CallError::Refused(refusal)),
            };
            let is_link = self.record.route.function.is_link();
            self.head.version = instance.version_for(self.is_grpc, self.upgrade.is_some());
            if is_link || self.options.forwarding.is_some() {
                self.update_peer_header();
            }
            caller.id = if is_link { Some(CallerId::GATEWAY) } else { self.options.caller };
            // An HTTP/2 handler is told that its caller has left, and stops. Another gateway does the same.
            detachment.is_allowed.store(self.head.version != Version::HTTP_2 && !is_link, Relaxed);
            let sent = self.send_with_timeouts(&instance, body, &mut caller).await;
            detachment.is_allowed.store(false, Relaxed);
            body = match sent {
                Ok(sent) => return Ok(sent),
                Err(SendError::Unsent(body)) if !caller.has_left.load(Relaxed) => body,
                Err(SendError::Unsent(_)) => return Err(CallError::BadUpload),
                Err(SendError::Failed(error)) => return Err(error),
            };
        }
    }

    /// Waits for the head of the response, until the instance or the caller has taken too long. Both timeouts count
    /// from the last activity of the upload.
    async fn send_with_timeouts(
        &mut self,
        instance: &Instance,
        body: Upload,
        caller: &mut Caller<'_>,
    ) -> Result<Sent, SendError> {
        let (began, settings, progress) = (Instant::now(), &self.record.route.settings, self.progress.as_deref());
        let response_timeout = settings.response_timeout;
        // A gRPC stream may well be silent before its first response.
        let client_timeout = if self.is_grpc { Duration::FOREVER } else { self.options.client_timeout };
        let upload_timeout = settings.stream_timeout.min(client_timeout);
        let check_interval = if progress.is_some() { response_timeout.min(upload_timeout) } else { response_timeout };
        let stage = || progress.map_or(Stage::Done, Progress::stage);

        let (mut sending, mut check_at) =
            (pin!(instance.send(&self.head, body, caller)), deadline(began, check_interval));
        loop {
            tokio::select! {
                biased;
                sent = &mut sending => return match sent {
                    Ok(sent) => {
                        self.record.begin_response();
                        Ok(sent)
                    }
                    Err(SendError::Failed(_)) if stage() == Stage::Broken => Err(SendError::Failed(CallError::BadUpload)),
                    Err(error) => Err(error),
                },
                () = sleep_until(check_at) => {}
            }
            let (now, is_callers_turn) = (Instant::now(), stage() == Stage::AwaitingCaller);
            let last_activity = progress.map_or(began, |progress| progress.last_activity().max(began));
            let expires = deadline(last_activity, if is_callers_turn { upload_timeout } else { response_timeout });
            if expires <= now && is_callers_turn {
                return Err(SendError::Failed(CallError::SlowCaller));
            } else if expires <= now {
                self.record.time_out();
                return Err(SendError::Failed(CallError::ResponseDeadline(response_timeout)));
            }
            check_at = expires.min(deadline(now, check_interval));
        }
    }

    /// Returns the function's new route, if another gateway or a new pool has taken it over while the call waited.
    fn new_route(&self) -> Option<Arc<Route>> {
        let (routes, old) = (self.state.routes(), &self.record.route);
        routes.named(&old.name).filter(|route| !Arc::ptr_eq(&route.function, &old.function)).cloned()
    }

    /// Signs a call that goes to another gateway, and removes the signature from one that does not.
    fn update_peer_header(&mut self) {
        self.head.headers.remove(PEER_HEADER);
        let (route, forwarding) = (&self.record.route, self.options.forwarding.get_or_insert_default());
        if route.function.is_link()
            && let Some(peers) = &self.state.routes().config.peers
            && let Ok(signed) = peers.sign(&route.name, forwarding.caller, forwarding.hops + 1).try_into()
        {
            self.head.headers.insert(PEER_HEADER, signed);
        }
    }

    fn respond(mut self, (mut response, connection): Sent) -> Response {
        let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_switching && self.upgrade.is_none() {
            return self.fail(&CallError::Broken("it switched protocols without being asked to".into()));
        } else if headers::has_unknown_transfer_coding(response.headers()) {
            return self.fail(&CallError::Broken("its Transfer-Encoding can only be chunked".into()));
        }
        self.record.status = response.status().as_u16();
        let start_wait = (!self.record.route.function.is_link()).then(|| self.record.start_wait());
        headers::prepare_response(&mut response, start_wait);
        let kind = response.headers().get(CONTENT_TYPE);
        let is_event_stream = kind.is_some_and(|kind| headers::is_media_type(kind.as_bytes(), "text/event-stream"));
        if is_switching || is_event_stream {
            self.record.begin_stream(headers::source(&self.head, self.options.address));
        }
        match self.upgrade.filter(|_| is_switching) {
            Some(caller) => {
                let is_websocket = headers::has_token(response.headers(), UPGRADE, "websocket");
                let protocol = response.headers().get(SEC_WEBSOCKET_PROTOCOL).cloned();
                let handshake =
                    is_websocket.then_some(Handshake { request: self.head, caller: self.options.address, protocol });
                // The tunnel has its own task, so that it can still close a WebSocket properly when the connections are
                // cut.
                tokio::spawn(tunnel::run(caller, hyper::upgrade::on(&mut response), handshake, self.record));
                response.map(|_| Body::empty())
            }
            // Heartbeats can be told from messages, and added, only in a plain stream of no fixed length.
            None if is_event_stream
                && self.head.method == Method::GET
                && self.record.may_go_quiet()
                && [CONTENT_ENCODING, CONTENT_LENGTH].iter().all(|name| !response.headers().contains_key(name))
                && let Some(heartbeat_bytes) = self.record.route.http.heartbeat_bytes
                && let Some(serving) =
                    self.record.permit.as_ref().map(|permit| permit.instance.serving.lock().clone()) =>
            {
                response.map(|body| {
                    let mut body = ResponseBody::new(body, connection, self.progress, self.record);
                    body.may_be_silent = true;
                    event_stream::watch(body, serving, heartbeat_bytes)
                })
            }
            None => response.map(|body| Body::new(ResponseBody::new(body, connection, self.progress, self.record))),
        }
    }

    fn fail(mut self, error: &CallError) -> Response {
        (self.record.status, self.record.outcome) = (error.status().0.as_u16(), error.outcome());
        if matches!(error, CallError::Broken(_)) {
            self.record.ending = CallOutcome::Failed;
        }
        self.progress.inspect(|progress| progress.end_call());
        self.record.route.error_response(error, self.is_grpc)
    }
}
