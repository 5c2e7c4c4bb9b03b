//! Answers two kinds of browser request on a function's behalf, without waking the function.

use axum::response::{IntoResponse, Redirect, Response};
use hyper::header::{self, HeaderMap, HeaderValue, ORIGIN, VARY};
use hyper::{Method, Request, StatusCode};

use crate::headers::{FORWARDED_PREFIX, wants_page};

/// How long a browser may remember the answer to a preflight.
const PREFLIGHT_MAX_AGE_SECONDS: u32 = 600;

/// Sends a browser from `/function/NAME` to `/function/NAME/`, so that the page's relative links stay in the function.
/// A trusted proxy may have taken a prefix off the path, which the browser needs back.
pub(super) fn add_slash<B>(request: &Request<B>, is_from_trusted_proxy: bool) -> Option<Response> {
    if !wants_page(request.method(), request.headers()) {
        return None;
    }
    // A browser would take a second slash or a backslash at the start for the name of another site.
    let is_path = |prefix: &&str| prefix.starts_with('/') && !prefix.contains("//") && !prefix.contains(['\\', '\t']);
    let prefix = request.headers().get(FORWARDED_PREFIX).and_then(|prefix| prefix.to_str().ok());
    let prefix = prefix.filter(|_| is_from_trusted_proxy).filter(is_path).unwrap_or_default().trim_end_matches('/');
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    Some(Redirect::temporary(&format!("{prefix}{}/{query}", request.uri().path())).into_response())
}

/// Answers a CORS preflight, which never carries a token, for a function that needs one.
///
/// Every origin may ask, since the call itself needs the token. Cookies are not allowed, so a page that knows the
/// token cannot act as the person who views it.
pub(super) fn allow_preflight<B>(request: &Request<B>) -> Option<Response> {
    if request.method() != Method::OPTIONS {
        return None;
    }
    let asked = request.headers();
    let mut allowed = HeaderMap::from_iter([
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, asked.get(ORIGIN)?.clone()),
        (header::ACCESS_CONTROL_ALLOW_METHODS, asked.get(header::ACCESS_CONTROL_REQUEST_METHOD)?.clone()),
        (header::ACCESS_CONTROL_MAX_AGE, PREFLIGHT_MAX_AGE_SECONDS.into()),
        (VARY, HeaderValue::from_static("Origin, Access-Control-Request-Method, Access-Control-Request-Headers")),
    ]);
    for names in asked.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        allowed.append(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    Some((StatusCode::NO_CONTENT, allowed).into_response())
}
