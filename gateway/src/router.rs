//! Decides what a request is: a call by host or by path, or one for the gateway itself.

use std::sync::Arc;

use axum::body::Body;
use hyper::StatusCode;
use tower::ServiceExt;

use crate::failure::{Failure, text};
use crate::message::{Request, Response};
use crate::proxy::{Call, Peer, Reply, headers};
use crate::routes::{Route, Routes};
use crate::server::Inbound;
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

    pub(crate) fn route(&self, peer: &Peer, request: Request<Inbound>) -> Work {
        let routes = self.shared.routes.read();
        if routes.has_hosts()
            && let Some(route) = request.headers.text("host").and_then(|host| routes.hosted(host))
        {
            return self.call(&routes, route, peer, request, 0, false);
        }

        let path = request.path();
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

    fn own(&self, request: Request<Inbound>) -> Work {
        match request.path() {
            "/healthz" => Work::done(text(StatusCode::OK, "ok\n")),
            "/metrics" => Work::Other(Box::pin(metrics::scrape(self.shared.clone()))),
            path if path.starts_with("/system/") => {
                let Ok(uri) = request.target.parse() else { return refuse(&Failure::BadPath, None, request) };
                let answer = self.system.clone().oneshot(request.map(Body::new).into_hyper(uri));
                Work::Other(Box::pin(async { answer.await.unwrap_or_default().map(Reply::Own).into() }))
            }
            _ => refuse(&Failure::UnknownPath, None, request),
        }
    }

    fn call(
        &self,
        routes: &Routes,
        route: &Arc<Route>,
        peer: &Peer,
        mut request: Request<Inbound>,
        prefix_length: usize,
        is_async: bool,
    ) -> Work {
        request.target.drain(..prefix_length);
        match request.target.as_bytes() {
            [b'/', ..] => {}
            b"*" if prefix_length == 0 => {}
            _ if prefix_length == 0 => return refuse(&Failure::BadPath, Some(route), request),
            _ => request.target.insert(0, '/'),
        }
        if !is_async && route.front.health_paths.iter().any(|path| path.0.path() == request.path()) {
            return Work::done(text(StatusCode::OK, "ok\n"));
        }
        if let Err(failure) = guard::check(route, &mut request.headers, |sent| peer.caller(sent, &routes.rules)) {
            return refuse(&failure, Some(route), request);
        }
        let prefix = (prefix_length > 0).then_some(&*route.prefix);
        let upgrade = headers::for_instance(&mut request, peer, routes.rules.trusts(peer.address), prefix);
        if is_async {
            Work::Other(Box::pin(later::accept(route.clone(), request)))
        } else {
            Work::Call(Call::from_caller(route.clone(), request, upgrade, routes.rules.limits.client_timeout))
        }
    }
}

fn refuse(failure: &Failure, route: Option<&Arc<Route>>, request: Request<Inbound>) -> Work {
    let response = failure.response(route.map(|route| &**route), headers::is_grpc(&request.headers));
    request.body.discard();
    Work::done(response)
}
