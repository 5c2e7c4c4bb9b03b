//! Finds out what a request is for, and hands it to the module that deals with that.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use hyper::Request;
use hyper::header::{HeaderName, HeaderValue, SET_COOKIE, VARY};

use crate::admission::{Admission, Entry, Outcome};
use crate::async_calls::AsyncQueue;
use crate::client::Client;
use crate::endpoints::Endpoints;
use crate::error::{CallError, Format};
use crate::models::{self, ModelRouter, Routed};
use crate::peers::{self, ForwardedRequest, PEER_HEADER};
use crate::routes::{Route, Routes};
use crate::state::State;
use crate::upload::Upload;
use crate::{headers, proxy};

const CALLS: &str = "/function/";
const ASYNC_CALLS: &str = "/async-function/";
/// A proxy in front sets this, so that an app's host does not lead to the gateway's own paths once the app is removed.
const HOSTS_ONLY_HEADER: HeaderName = HeaderName::from_static("x-preheat-hosts-only");
/// How long a forwarded call waits for this gateway to hear of a change that its sender already knows.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Router {
    pub(crate) state: Arc<State>,
    pub(crate) endpoints: Endpoints,
    admission: Admission,
    models: ModelRouter,
    async_queue: Arc<AsyncQueue>,
}

enum Destination {
    Function(Arc<Route>, Entry),
    /// One side of a split, with the cookie that keeps a new visitor on that side.
    Split(Arc<Route>, Entry, Option<HeaderValue>),
    /// A path under `/v1/`, whose function depends on the body.
    Model,
    /// One of the gateway's own paths, such as `/metrics`.
    Endpoint,
    /// A request from another gateway that is not a call.
    Peer,
}

impl Router {
    /// `system` answers `/system/*`.
    pub(crate) fn new(state: Arc<State>, async_queue: Arc<AsyncQueue>, system: axum::Router) -> Self {
        Self {
            endpoints: Endpoints::new(state.clone(), system),
            admission: Admission::new(),
            models: ModelRouter::new(),
            state,
            async_queue,
        }
    }

    /// Only calls are common, so the other futures are boxed to keep this one small.
    pub(crate) async fn handle(&self, client: &Client, mut request: Request<Upload>) -> Response {
        let mut split = None;
        let (route, entry) = match self.find(&mut request).await {
            Ok(Destination::Function(route, entry)) => (route, entry),
            Ok(Destination::Split(route, entry, cookie)) => {
                split = Some(cookie);
                (route, entry)
            }
            Ok(Destination::Model) => match Box::pin(self.models.route(&self.state.routes(), &mut request)).await {
                Ok(Routed::To(route)) => (route, Entry::WholePath),
                Ok(Routed::Answered(response)) => return *response,
                Err(error) => return error.response_as(None, Format::OpenAi),
            },
            Ok(Destination::Endpoint) => return Box::pin(self.endpoints.handle(request)).await,
            Ok(Destination::Peer) => return Box::pin(peers::answer(&self.state, request.into_body())).await,
            Err(error) => return error.response(headers::is_grpc(request.headers())),
        };
        let admitted = self.admission.check(&self.state.routes(), &route, entry, client, &mut request);
        let mut response = match admitted {
            Ok(Outcome::Call(options)) => proxy::call(&self.state, route, request, options).await,
            Ok(Outcome::AsyncCall) => Box::pin(self.async_queue.accept(&route, request)).await,
            Ok(Outcome::Answered(response)) => *response,
            Err(error) => route.error_response(&error, headers::is_grpc(request.headers())),
        };
        if let Some(cookie) = split {
            response.headers_mut().append(VARY, HeaderValue::from_static("Cookie"));
            cookie.map(|cookie| response.headers_mut().append(SET_COOKIE, cookie));
        }
        response
    }

    async fn find(&self, request: &mut Request<Upload>) -> Result<Destination, CallError> {
        headers::normalise_host(request).map_err(CallError::BadRequest)?;
        if headers::has_unknown_transfer_coding(request.headers()) {
            return Err(CallError::BadRequest("its Transfer-Encoding can only be chunked"));
        }
        let routes = self.state.routes();
        if let Some(peers) = &routes.config.peers
            && let Some(header) = request.headers().get(PEER_HEADER)
        {
            let forwarding = header.to_str().ok().and_then(|header| peers.verify(header));
            return Box::pin(self.find_forwarded(forwarding.ok_or(CallError::BadSignature)?)).await;
        }
        let path = request.uri().path();
        if let Some(mut mounts) = routes.hosts.mounts(request.headers()) {
            // The gateway's own paths, such as `/metrics`, are not served on a function's host.
            let mount = mounts.find(|mount| mount.has(path)).ok_or(CallError::NotMounted)?;
            let (route, cookie) = mount.choose(request.headers());
            let is_whole = mount.path.is_empty() || route.http.keep_path;
            let entry = if is_whole { Entry::WholePath } else { Entry::Mounted(mount.path.clone()) };
            return Ok(match mount.is_split() {
                true => Destination::Split(route.clone(), entry, cookie),
                false => Destination::Function(route.clone(), entry),
            });
        }
        if request.headers().contains_key(HOSTS_ONLY_HEADER) {
            return Err(CallError::NotMounted);
        }
        let Some(prefix) = [CALLS, ASYNC_CALLS].into_iter().find(|prefix| path.starts_with(prefix)) else {
            let is_for_model = !routes.by_model.is_empty() && path.starts_with(models::PREFIX);
            return Ok(if is_for_model { Destination::Model } else { Destination::Endpoint });
        };
        let name = path[prefix.len()..].split('/').next().unwrap_or_default();
        let entry = Entry::Path { prefix_length: prefix.len() + name.len(), is_async: prefix == ASYNC_CALLS };
        Ok(Destination::Function(named(&routes, name)?, entry))
    }

    async fn find_forwarded(&self, forwarding: ForwardedRequest) -> Result<Destination, CallError> {
        if forwarding.function.is_empty() {
            return Ok(Destination::Peer);
        }
        let has_caught_up = |routes: &Routes| {
            let is_behind = routes.config.peers.as_ref().is_some_and(|peers| forwarding.epoch > peers.epoch);
            routes.named(&forwarding.function).is_some_and(|route| !(route.function.is_link() && is_behind))
        };
        self.state.wait_for_routes(CATCH_UP_TIMEOUT, has_caught_up).await;
        Ok(Destination::Function(
            named(&self.state.routes(), &forwarding.function)?,
            Entry::Forwarded(forwarding.into()),
        ))
    }
}

fn named(routes: &Routes, name: &str) -> Result<Arc<Route>, CallError> {
    routes.named(name).cloned().ok_or(if routes.is_complete {
        CallError::UnknownFunction
    } else {
        CallError::NotLoaded
    })
}
