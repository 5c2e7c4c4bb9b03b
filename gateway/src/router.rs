//! Decides what a request is: a call by host or by path, or one for the gateway itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use hyper::StatusCode;
use tower::ServiceExt;

use crate::failure::{Failure, text};
use crate::message::{Request, Response};
use crate::peers::{self, PASS_HEADER, Pass};
use crate::proxy::headers::Prepared;
use crate::proxy::{Call, Peer, Reply, headers};
use crate::routes::{Route, Routes};
use crate::server::Inbound;
use crate::{Shared, browser, guard, later, metrics};

const CALLS: &str = "/function/";
const ASYNC_CALLS: &str = "/async-function/";
/// For a gateway to hear of a change that another has heard of, or to have started.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);
/// A call is forwarded once, unless its function changes hands on the way.
const MOST_HOPS: u8 = 4;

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
        if !headers::has_valid_host(&request.headers) {
            return refuse(&Failure::BadRequest("its Host is not valid"), None, request);
        }
        let routes = self.shared.routes.read();
        if let Some(peers) = &routes.rules.peers
            && let Some(header) = request.headers.get(PASS_HEADER)
        {
            return match str::from_utf8(header).ok().and_then(|header| peers.verify(header)) {
                None => refuse(&Failure::BadPass, None, request),
                Some(pass) if pass.function.is_empty() => {
                    Work::Other(Box::pin(peers::answer(self.shared.clone(), request.body)))
                }
                Some(pass) if is_ahead(&pass, &routes) => {
                    Work::Other(Box::pin(once_caught_up(self.shared.clone(), pass, request)))
                }
                Some(pass) => forwarded(&routes, pass, request),
            };
        }
        if let Some(route) = routes.hosted(&request.headers) {
            return self.call(&routes, route, peer, request, 0, false);
        }

        let path = request.path();
        let Some(kind) = [CALLS, ASYNC_CALLS].into_iter().find(|kind| path.starts_with(kind)) else {
            return self.own(&routes, request);
        };
        let name = path[kind.len()..].split('/').next().unwrap_or_default();
        let prefix_length = kind.len() + name.len();
        match routes.named(name) {
            Some(_)
                if (kind, path.len()) == (CALLS, prefix_length)
                    && let Some(redirect) = browser::add_slash(&request, routes.rules.trusts(peer.address)) =>
            {
                Work::done(redirect)
            }
            Some(route) => self.call(&routes, route, peer, request, prefix_length, kind == ASYNC_CALLS),
            None if routes.is_complete => refuse(&Failure::UnknownFunction, None, request),
            None => refuse(&Failure::NotLoaded, None, request),
        }
    }

    /// The answer, if a request is a check of the gateway's own health.
    pub(crate) fn check_health<B>(&self, request: &Request<B>) -> Option<Response<Reply>> {
        let routes = self.shared.routes.read();
        self.health(&routes, request.path()).filter(|_| routes.hosted(&request.headers).is_none())
    }

    fn health(&self, routes: &Routes, path: &str) -> Option<Response<Reply>> {
        Some(match path {
            "/readyz" if self.shared.is_leaving.load(Relaxed) => text(StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
            "/readyz" if !routes.is_complete => Failure::NotLoaded.response(None, false),
            "/healthz" | "/readyz" => text(StatusCode::OK, "ok\n"),
            _ => return None,
        })
    }

    fn own(&self, routes: &Routes, request: Request<Inbound>) -> Work {
        match request.path() {
            path if let Some(health) = self.health(routes, path) => Work::done(health),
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
        if let Some(remote) = &route.front.remote
            && !routes.protected_paths.allow(remote, route.front.token, request.path())
        {
            return refuse(&Failure::OutsideUrl, Some(route), request);
        }
        if let Some(allowed) = route.front.token.and_then(|_| browser::allow_preflight(&request)) {
            return Work::done(allowed);
        }
        if !headers::count_hop(&mut request.headers) {
            return refuse(&Failure::Loop, Some(route), request);
        }
        let caller = route.front.rate_limit.map(|_| peer.caller(&request.headers, &routes.rules));
        // A function's owner keeps its rate limit. The token comes first, so that strangers cannot use that up.
        let pass = (route.function.is_link() && !is_async).then(|| Pass { caller, ..Pass::default() });
        let check_rate =
            |()| caller.filter(|_| pass.is_none()).map_or(Ok(()), |caller| guard::check_rate(route, caller));
        if let Err(failure) = guard::check_token(route, &mut request.headers).and_then(check_rate) {
            return refuse(&failure, Some(route), request);
        }
        let prefix = (prefix_length > 0).then_some(&*route.prefix);
        let Prepared { is_upgrade, caller } =
            headers::for_instance(&mut request, peer, routes.rules.trusts(peer.address), prefix);
        if is_async {
            Work::Other(Box::pin(later::accept(route.clone(), request)))
        } else {
            let call =
                Call::from_caller(route.clone(), caller, request, is_upgrade, routes.rules.limits.client_timeout);
            Work::Call(call.with_pass(pass))
        }
    }
}

/// Whether its sender knows of a function, or of a change among the gateways, that we do not yet.
fn is_ahead(pass: &Pass, routes: &Routes) -> bool {
    let is_later = routes.rules.peers.as_ref().is_some_and(|peers| pass.epoch > peers.epoch);
    routes.named(&pass.function).is_none_or(|route| route.function.is_link() && is_later)
}

async fn once_caught_up(shared: Arc<Shared>, pass: Pass, request: Request<Inbound>) -> Response<Reply> {
    shared.until_routes(CATCH_UP_TIMEOUT, |routes| !is_ahead(&pass, routes)).await;
    let work = forwarded(&shared.routes(), pass, request);
    work.answer().await
}

/// Its first gateway has checked its token and prepared its headers.
fn forwarded(routes: &Routes, mut pass: Pass, request: Request<Inbound>) -> Work {
    let Some(route) = routes.named(&pass.function) else {
        return refuse(if routes.is_complete { &Failure::UnknownFunction } else { &Failure::NotLoaded }, None, request);
    };
    let admitted = match pass.caller.take_if(|_| !route.function.is_link()) {
        Some(caller) => guard::check_rate(route, caller),
        None if route.function.is_link() && pass.hops >= MOST_HOPS => Err(Failure::NoOwner),
        None => Ok(()),
    };
    if let Err(failure) = admitted {
        return refuse(&failure, Some(route), request);
    }
    let is_upgrade = request.headers.get("upgrade").is_some();
    let call = Call::from_caller(route.clone(), None, request, is_upgrade, routes.rules.limits.client_timeout);
    Work::Call(call.with_pass(Some(pass)))
}

pub(crate) fn refuse(failure: &Failure, route: Option<&Arc<Route>>, request: Request<Inbound>) -> Work {
    let response = failure.response(route.map(|route| &**route), headers::is_grpc(&request.headers));
    request.body.discard();
    Work::done(response)
}
