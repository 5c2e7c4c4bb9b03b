//! One call: gets it an instance, and streams both ways.

mod detachable;
mod frames;
pub(crate) mod headers;
mod open_call;
mod peer;
mod progress;
mod reply;
mod tunnel;
mod upload;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::body::{Body, Bytes};
use hyper::{StatusCode, Version};
use preheat_core::{Refusal, Span};
use tokio::time::{Instant, sleep_until};

use self::detachable::Detachable;
use self::headers::CallId;
use self::open_call::OpenCall;
use self::progress::{Progress, Stage};
use self::reply::CallBody;
use crate::failure::Failure;
use crate::function::{Answer, Ending, SendError, Sender, Upstream};
use crate::http1::Download;
use crate::message::{Headers, Request, Response};
use crate::peers::{PASS_HEADER, Pass};
use crate::routes::Route;
use crate::server::Inbound;

pub(crate) use self::peer::{CallerId, Peer};
pub(crate) use self::progress::after;
pub(crate) use self::reply::Reply;
pub(crate) use self::tunnel::Tunnel;
pub(crate) use self::upload::Upload;

/// A request as an instance will get it.
pub(crate) struct Call {
    /// Boxed, as each future that it passes through would hold a copy.
    request: Box<Request<Upload>>,
    manner: Manner,
}

/// How a call is to be carried.
struct Manner {
    route: Arc<Route>,
    caller: Option<CallerId>,
    progress: Option<Arc<Progress>>,
    /// How long its caller may pause in an upload before there is an answer.
    patience: Span,
    is_upgrade: bool,
    id: Option<Box<CallId>>,
    is_grpc: bool,
    awaits_continue: bool,
    /// Set if it has been forwarded, or is to be.
    pass: Option<Box<Pass>>,
}

impl Call {
    pub(crate) fn from_caller(
        route: Arc<Route>,
        caller: Option<CallerId>,
        mut request: Request<Inbound>,
        is_upgrade: bool,
        client_timeout: Span,
    ) -> Self {
        let is_grpc = request.version == Version::HTTP_2 && headers::is_grpc(&request.headers);
        // A gRPC stream may well be silent before its first reply.
        let patience = route.settings.stream_timeout.min(if is_grpc { Span::FOREVER } else { client_timeout });
        // The server answers it when the body is first read.
        let awaits_continue = !request.body.is_end_stream() && request.headers.get("expect").is_some();
        if awaits_continue {
            request.headers.remove("expect");
        }
        let request = request.map(|body| Upload::new(body, patience));
        let progress = request.body.progress();
        Self::new(
            request,
            Manner { route, caller, progress, patience, is_upgrade, id: None, is_grpc, awaits_continue, pass: None },
        )
    }

    pub(crate) fn with_pass(mut self, pass: Option<Pass>) -> Self {
        self.manner.pass = pass.map(Box::new);
        self
    }

    pub(crate) fn stored(route: Arc<Route>, request: Request<Bytes>) -> Self {
        let (patience, is_grpc, awaits_continue) = (Span::FOREVER, false, false);
        let manner = Manner {
            route,
            caller: None,
            progress: None,
            patience,
            is_upgrade: false,
            id: None,
            is_grpc,
            awaits_continue,
            pass: None,
        };
        Self::new(request.map(Upload::whole), manner)
    }

    fn new(mut request: Request<Upload>, mut manner: Manner) -> Self {
        manner.id = manner.route.front.openfaas_headers.then(|| Box::new(CallId::add_to(&mut request.headers)));
        Self { request: Box::new(request), manner }
    }

    /// A call goes to another instance only if that is safe: see [`SendError::Unsent`].
    pub(crate) async fn make(self) -> Response<Reply> {
        let Self { mut request, mut manner } = self;
        let (mut call, mut has_retried) = (OpenCall::new(manner.route.clone()), false);
        loop {
            let function = &manner.route.function;
            let admitted = tokio::select! {
                biased;
                admitted = function.admit(call.permit.take()) => admitted,
                () = request.body.until_broken(), if !manner.awaits_continue => {
                    return manner.fail(call, &Failure::BadUpload);
                }
            };
            let permit = match admitted {
                Ok(permit) => call.permit.insert(permit),
                Err(Refusal::Closed) if let Some(route) = manner.new_route() => {
                    call.has_moved = true;
                    (call, manner.route) = (OpenCall::new(route.clone()), route);
                    continue;
                }
                Err(refusal) => {
                    request.body.discard();
                    return manner.fail(call, &Failure::Refused(refusal));
                }
            };
            let upstream = permit.upstream.clone();
            let version = upstream.version_for(manner.is_grpc, manner.is_upgrade);
            request.version = version;
            if function.shared.has_peers.load(Relaxed) {
                manner.address(&mut request.headers);
            }
            let Manner { patience, ref progress, .. } = manner;
            let caller = if function.is_link() { Some(CallerId::GATEWAY) } else { manner.caller };
            let exchange = |has_left| {
                exchange(call, upstream, request, Sender { caller, has_left, has_retried }, progress.clone(), patience)
            };
            // Over HTTP/2 a handler hears that its caller has left, and stops. Another gateway hears it in any case.
            let cut = (version != Version::HTTP_2 && !function.is_link()).then_some(&function.shared.cut_calls);
            let sent;
            (call, has_retried, sent) = Detachable::new(exchange, cut).await;
            request = match sent {
                Ok(answer) => return manner.pass_on(call, answer),
                Err(SendError::Unsent(request)) => request,
                Err(SendError::Failed(failure)) => return manner.fail(call, &failure),
            };
        }
    }
}

impl Manner {
    /// Where the function is now, if it has changed hands while the call waited.
    fn new_route(&self) -> Option<Arc<Route>> {
        let routes = self.route.function.shared.routes();
        routes.named(&self.route.name).filter(|route| !Arc::ptr_eq(&route.function, &self.route.function)).cloned()
    }

    /// Gives a call its pass if it goes to another gateway, and otherwise takes that away.
    fn address(&self, headers: &mut Headers) {
        let (Route { name, function, .. }, pass) = (&*self.route, self.pass.as_deref());
        headers.remove(PASS_HEADER);
        if function.is_link()
            && let Some(peers) = &function.shared.routes().rules.peers
        {
            headers.add(
                PASS_HEADER,
                peers.sign(name, pass.and_then(|pass| pass.caller), pass.map_or(0, |pass| pass.hops) + 1),
            );
        }
    }

    fn pass_on(self, mut call: OpenCall, mut response: Response<Answer>) -> Response<Reply> {
        let is_switching = response.status == StatusCode::SWITCHING_PROTOCOLS;
        if is_switching && !self.is_upgrade {
            return self.fail(call, &Failure::Broken("it switched protocols unasked".into()));
        }
        call.status = response.status.as_u16();
        headers::for_caller(&mut response, (!self.route.function.is_link()).then(|| call.start_wait()));
        self.id.as_ref().inspect(|id| id.mark(&mut response.headers));
        if !is_switching {
            return response.map(|body| Reply::Call(Box::new(CallBody::new(body, self.progress, call))));
        }
        let is_websocket = response.headers.has_token("upgrade", "websocket");
        let Some(instance) = std::mem::take(&mut response.body).into_http1().and_then(Download::into_connection) else {
            return self.fail(call, &Failure::Broken("it switched protocols before the request had ended".into()));
        };
        response.map(|_| Reply::Tunnel(Box::new(Tunnel { instance, is_websocket, call })))
    }

    fn fail(&self, mut call: OpenCall, failure: &Failure) -> Response<Reply> {
        (call.status, call.outcome) = (failure.status().0.as_u16(), failure.outcome());
        if matches!(failure, Failure::Broken(_)) {
            call.ending = Ending::Failed;
        }
        self.progress.as_ref().inspect(|progress| progress.end_call());
        let mut response = failure.response(Some(&self.route), self.is_grpc);
        self.id.as_ref().inspect(|id| id.mark(&mut response.headers));
        response
    }
}

/// Sends the call and waits for the head of its answer, until the instance or the caller has taken too long.
/// Both deadlines count from when the upload last moved. Also returns whether the call has been sent twice.
async fn exchange(
    mut call: OpenCall,
    upstream: Arc<Upstream>,
    request: Box<Request<Upload>>,
    mut sender: Sender,
    progress: Option<Arc<Progress>>,
    patience: Span,
) -> (OpenCall, bool, Result<Response<Answer>, SendError>) {
    let (began, limit) = (Instant::now(), call.route.settings.response_timeout);
    let stage = || progress.as_ref().map_or(Stage::Moving, |progress| progress.stage());
    let recheck = if progress.is_some() { limit.min(patience) } else { limit };
    let sent = {
        let (mut sending, mut look_at) = (pin!(upstream.send(request, &mut sender)), after(began, recheck));
        loop {
            tokio::select! {
                biased;
                sent = &mut sending => break match sent {
                    Err(SendError::Failed(_)) if stage() == Stage::Broken => Err(SendError::Failed(Failure::BadUpload)),
                    sent => sent,
                },
                () = sleep_until(look_at) => {}
            }
            let (now, is_callers_turn) = (Instant::now(), stage() == Stage::AwaitingCaller);
            let moved = progress.as_ref().map_or(began, |progress| progress.last().max(began));
            look_at = after(moved, if is_callers_turn { patience } else { limit }).min(after(now, recheck));
            if look_at <= now && is_callers_turn {
                break Err(SendError::Failed(Failure::SlowCaller));
            } else if look_at <= now {
                call.time_out();
                break Err(SendError::Failed(Failure::ResponseDeadline(limit)));
            }
        }
    };
    if sent.is_ok() {
        call.begin_reply();
    }
    (call, sender.has_retried, sent)
}
