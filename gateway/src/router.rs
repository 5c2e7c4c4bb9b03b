//! Decides what a request is: a call by host or by path, or one for the gateway itself.

use std::sync::Arc;

use axum::body::Body;
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, Response, StatusCode, Uri};
use tower::ServiceExt;

use crate::failure::{Failure, text};
use crate::proxy::{self, Call, Peer, Reply, headers};
use crate::routes::{Route, Routes};
use crate::{Shared, guard, later, metrics};

const CALLS: &str = "/function/";
const ASYNC_CALLS: &str = "/async-function/";

pub(crate) struct Router {
    pub(crate) shared: Arc<Shared>,
    system: axum::Router,
}

/// What is left to do for a request. Only a call is common, so the rest is boxed to keep connections small.
pub(crate) enum Work {
    Call(Call),
    Other(futures_util::future::BoxFuture<'static, Response<Reply>>),
}

impl Work {
    fn done(response: Response<Reply>) -> Self {
        Self::Other(Box::pin(std::future::ready(response)))
    }

    pub(crate) async fn answer(self) -> Response<Reply> {
        match self {
            Self::Call(call) => call.make().await,
            Self::Other(answer) => answer.await,
        }
    }
}

impl Router {
    pub(crate) fn new(shared: Arc<Shared>, system: axum::Router) -> Self {
        Self { shared, system }
    }

    pub(crate) fn route(&self, peer: &Peer, mut request: Request<Incoming>) -> Work {
        let routes = self.shared.routes.read();
        // HTTP/2, and an absolute target in HTTP/1.1, carry the host apart from the headers.
        if let Some(host) = request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
            request.headers_mut().insert(HOST, host);
        }
        if routes.has_hosts()
            && let Some(route) = request.headers().get(HOST).and_then(|host| routes.hosted(host.to_str().ok()?))
        {
            return self.call(&routes, route, peer, request, 0, false);
        }

        let path = request.uri().path();
        let Some(kind) = [CALLS, ASYNC_CALLS].into_iter().find(|kind| path.starts_with(kind)) else {
            return self.own(request);
        };
        let name = path[kind.len()..].split('/').next().unwrap_or_default();
        let prefix_length = kind.len() + name.len();
        match routes.named(name) {
            Some(route) => self.call(&routes, route, peer, request, prefix_length, kind == ASYNC_CALLS),
            None if routes.is_complete => refuse(&Failure::UnknownFunction, None, request),
            None => refuse(&Failure::NotLoaded, None, request),
        }
    }

    fn own(&self, request: Request<Incoming>) -> Work {
        match request.uri().path() {
            "/healthz" => Work::done(text(StatusCode::OK, "ok\n")),
            "/metrics" => Work::Other(Box::pin(metrics::scrape(self.shared.clone()))),
            path if path.starts_with("/system/") => {
                let answer = self.system.clone().oneshot(request.map(Body::new));
                Work::Other(Box::pin(async { answer.await.unwrap_or_default().map(Reply::Own) }))
            }
            _ => refuse(&Failure::UnknownPath, None, request),
        }
    }

    fn call(
        &self,
        routes: &Routes,
        route: &Arc<Route>,
        peer: &Peer,
        mut request: Request<Incoming>,
        prefix_length: usize,
        is_async: bool,
    ) -> Work {
        let Some(target) = target_after(request.uri(), prefix_length) else {
            return refuse(&Failure::BadPath, Some(route), request);
        };
        if !is_async && route.front.health_paths.iter().any(|path| path.0.path() == target.path()) {
            return Work::done(text(StatusCode::OK, "ok\n"));
        }
        if let Err(failure) = guard::check(route, request.headers_mut(), |sent| peer.caller(sent, &routes.rules)) {
            return refuse(&failure, Some(route), request);
        }
        *request.uri_mut() = target;
        let prefix = route.prefix.as_ref().filter(|_| prefix_length > 0);
        let upgrade = headers::for_instance(&mut request, peer, routes.rules.trusts(peer.address), prefix);
        if is_async {
            Work::Other(Box::pin(later::accept(route.clone(), request)))
        } else {
            Work::Call(Call::from_caller(route.clone(), request, upgrade, routes.rules.limits.client_timeout))
        }
    }
}

fn target_after(uri: &Uri, prefix_length: usize) -> Option<Uri> {
    let whole = uri.path_and_query()?;
    match whole.as_str().get(prefix_length..)? {
        _ if prefix_length == 0 => Some(whole.clone().into()),
        "" | "/" => Some(Uri::default()),
        rest if rest.starts_with('/') => rest.parse().ok(),
        query => format!("/{query}").try_into().ok(),
    }
}

fn refuse(failure: &Failure, route: Option<&Arc<Route>>, request: Request<Incoming>) -> Work {
    let response = failure.response(route.map(|route| &**route), headers::is_grpc(request.headers()));
    proxy::discard(request);
    Work::done(response)
}
