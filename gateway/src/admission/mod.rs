//! Decides whether a request may become a call, and prepares it for the instance.
//!
//! A request that is refused or answered here wakes nothing, and does not count as demand.

mod browser;
mod rate_limit;

use std::net::IpAddr;

use axum::response::{IntoResponse, Response};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use hyper::{Request, Uri};

use self::rate_limit::RateLimiter;
use crate::client::Client;
use crate::config::{Protocol, TokenHash};
use crate::error::CallError;
use crate::headers::{self, MAX_HOPS};
use crate::peers::ForwardedRequest;
use crate::proxy::ProxyOptions;
use crate::routes::{Route, Routes};
use crate::upload::Upload;

/// Carries the token for a function that has its own use for `Authorization`.
const TOKEN_HEADER: &str = "x-preheat-token";
/// A call is forwarded only once, unless its function changes owner on the way.
const MAX_FORWARDS: u8 = 4;

/// How a request names its function.
pub(crate) enum Entry {
    /// By its host or its model, so that the whole path goes to the function.
    WholePath,
    /// By a prefix such as `/function/NAME`.
    Path { prefix_length: usize, is_async: bool },
    /// By this path on its host, which is taken off.
    Mounted(HeaderValue),
    /// Another gateway has checked the request and prepared its headers.
    Forwarded(Box<ForwardedRequest>),
}

pub(crate) enum Outcome {
    Call(ProxyOptions),
    AsyncCall,
    /// The gateway has answered on the function's behalf.
    Answered(Box<Response>),
}

pub(crate) struct Admission {
    rate_limiter: RateLimiter,
}

impl Admission {
    pub(crate) fn new() -> Self {
        Self { rate_limiter: RateLimiter::new() }
    }

    pub(crate) fn check(
        &self,
        routes: &Routes,
        route: &Route,
        entry: Entry,
        client: &Client,
        request: &mut Request<Upload>,
    ) -> Result<Outcome, CallError> {
        let (is_trusted, client_timeout) = (routes.config.trusts(client.address), routes.config.limits.client_timeout);
        if route.http.protocol == Protocol::Tcp {
            return Err(CallError::NotHttp);
        }
        let (prefix, prefix_length, is_async) = match entry {
            Entry::WholePath => (None, 0, false),
            Entry::Path { prefix_length, is_async } => (Some(&route.prefix), prefix_length, is_async),
            Entry::Mounted(ref prefix) => (Some(prefix), prefix.len(), false),
            Entry::Forwarded(mut forwarding) => {
                let address = forwarding.caller;
                self.check_forwarded(route, &mut forwarding)?;
                // Over HTTP/2 the target also has a scheme and a host.
                *request.uri_mut() = strip_prefix(request.uri(), 0).ok_or(CallError::BadPath)?;
                return Ok(Outcome::Call(ProxyOptions {
                    caller: None,
                    address,
                    client_timeout,
                    forwarding: Some(forwarding),
                }));
            }
        };
        let lacks_slash = prefix_length > 0 && request.uri().path().len() == prefix_length;
        if lacks_slash
            && !is_async
            && let Some(redirect) = browser::add_slash(request, is_trusted)
        {
            return Ok(Outcome::Answered(redirect.into()));
        }
        *request.uri_mut() = strip_prefix(request.uri(), prefix_length).ok_or(CallError::BadPath)?;

        let (http, path) = (&route.http, request.uri().path());
        if !is_async && http.health_paths.iter().any(|health| health.0.path() == path) {
            return Ok(Outcome::Answered("ok\n".into_response().into()));
        }
        if http.remote.as_ref().is_some_and(|remote| !routes.protected_paths.allow(remote, http.token, path)) {
            return Err(CallError::OutsideUrl);
        }
        if route.is_reserved(path) {
            return Err(CallError::ReservedPath);
        }
        if let Some(preflight) = http.token.and_then(|_| browser::allow_preflight(request)) {
            return Ok(Outcome::Answered(preflight.into()));
        }
        if headers::count_hop(request.headers_mut()) > MAX_HOPS {
            return Err(CallError::Loop);
        }
        // The token is checked first, so that unauthorized callers cannot use up the rate limit.
        if !is_authorized(http.token, request.headers()) {
            return Err(CallError::Unauthorized);
        } else if http.token.is_some() && request.headers_mut().remove(TOKEN_HEADER).is_none() {
            request.headers_mut().remove(AUTHORIZATION);
        }
        let address = Some(if is_trusted {
            headers::caller_address(request.headers(), client, &routes.config)
        } else {
            client.address
        });
        // The gateway that owns a function applies its rate limit.
        let forwarding = (route.function.is_link() && !is_async)
            .then(|| Box::new(ForwardedRequest { caller: address, ..ForwardedRequest::default() }));
        self.check_rate(route, address.filter(|_| forwarding.is_none()))?;

        let is_proxied = headers::prepare_request(request, client, is_trusted, prefix);
        let caller = (!is_proxied).then_some(client.id);
        Ok(if is_async {
            Outcome::AsyncCall
        } else {
            Outcome::Call(ProxyOptions { caller, address, client_timeout, forwarding })
        })
    }

    fn check_forwarded(&self, route: &Route, forwarding: &mut ForwardedRequest) -> Result<(), CallError> {
        match route.function.is_link() {
            true if forwarding.hops >= MAX_FORWARDS => Err(CallError::NoOwner),
            true => Ok(()),
            false => self.check_rate(route, forwarding.caller.take()),
        }
    }

    fn check_rate(&self, route: &Route, caller: Option<IpAddr>) -> Result<(), CallError> {
        let Some((limit, caller)) = route.http.rate_limit.zip(caller) else { return Ok(()) };
        let now = route.function.context.clock.now();
        self.rate_limiter.admit(&route.name, caller, limit, now).map_err(CallError::RateLimited)
    }
}

/// Returns the path and the query that the instance gets.
fn strip_prefix(uri: &Uri, prefix_length: usize) -> Option<Uri> {
    match &uri.path_and_query()?.as_str()[prefix_length..] {
        rest if rest.starts_with('/') || (rest == "*" && prefix_length == 0) => rest.parse().ok(),
        rest => format!("/{rest}").parse().ok(),
    }
}

/// Whether a request has the token that is needed, if one is.
pub(crate) fn is_authorized(needed: Option<TokenHash>, headers: &HeaderMap) -> bool {
    let Some(expected) = needed else { return true };
    if let Some(token) = headers.get(TOKEN_HEADER) {
        return TokenHash::of(token.as_bytes()) == expected;
    }
    let parts = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked("bearer ".len()));
    parts.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case(b"bearer ") && TokenHash::of(token.trim_ascii()) == expected
    })
}
