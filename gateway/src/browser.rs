//! The two requests of a browser that the gateway answers for a function, without waking it.

use hyper::{Method, StatusCode};

use crate::failure::text;
use crate::message::{Request, Response};
use crate::proxy::Reply;

/// How long a browser may remember the answer to a preflight.
const PREFLIGHT_MAX_AGE_SECONDS: &str = "600";

/// Sends a browser from `/function/NAME` to `/function/NAME/`, so that the page's relative links stay in the function.
/// A trusted proxy may have taken a prefix off the path, which the browser needs back.
pub(crate) fn add_slash<B>(request: &Request<B>, is_from_trusted_proxy: bool) -> Option<Response<Reply>> {
    let is_html = |kind: &[u8]| {
        let name = kind.split(|byte| *byte == b';').next().unwrap_or_default();
        name.trim_ascii().eq_ignore_ascii_case(b"text/html")
    };
    if request.method != Method::GET || !request.headers.tokens("accept").any(is_html) {
        return None;
    }
    // A browser would take a second slash or a backslash at the start for the name of another site.
    let is_path = |prefix: &&str| prefix.starts_with('/') && !prefix.contains("//") && !prefix.contains(['\\', '\t']);
    let prefix = request.headers.text("x-forwarded-prefix").filter(|_| is_from_trusted_proxy).filter(is_path);
    let (path, query) = request.target.split_at(request.path().len());
    let mut response = text(StatusCode::TEMPORARY_REDIRECT, "");
    response.headers.add("location", format!("{}{path}/{query}", prefix.unwrap_or_default().trim_end_matches('/')));
    Some(response)
}

/// Answers a CORS preflight, which never carries a token, for a function that needs one.
///
/// Every origin may ask, since the call itself needs the token. Cookies are not allowed, so a page that knows the
/// token cannot act as the person who views it.
pub(crate) fn allow_preflight<B>(request: &Request<B>) -> Option<Response<Reply>> {
    if request.method != Method::OPTIONS {
        return None;
    }
    let (origin, method) = (request.headers.get("origin")?, request.headers.get("access-control-request-method")?);
    let mut response = text(StatusCode::NO_CONTENT, "");
    let headers = &mut response.headers;
    headers.add("access-control-allow-origin", origin);
    headers.add("access-control-allow-methods", method);
    for names in request.headers.all("access-control-request-headers") {
        headers.add("access-control-allow-headers", names);
    }
    headers.add("access-control-max-age", PREFLIGHT_MAX_AGE_SECONDS);
    headers.add("vary", "Origin, Access-Control-Request-Method, Access-Control-Request-Headers");
    Some(response)
}
