//! The files that are built into the program. They hold no data, and need no token.

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::Response;
use axum::routing::get;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! asset {
    ($name:literal, $kind:literal) => {
        (concat!("/assets/", $name), $kind, include_str!(concat!("../../dashboard/", $name)))
    };
}

const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html", include_str!("../../dashboard/index.html")),
    asset!("style.css", "text/css"),
    asset!("api.js", "text/javascript"),
    asset!("dom.js", "text/javascript"),
    asset!("function.js", "text/javascript"),
    asset!("main.js", "text/javascript"),
    asset!("overview.js", "text/javascript"),
    asset!("placements.js", "text/javascript"),
    asset!("timeline.js", "text/javascript"),
    asset!("wakefulness.js", "text/javascript"),
    asset!("week.js", "text/javascript"),
];

pub(super) fn routes() -> Router {
    FILES.into_iter().fold(Router::new(), |routes, (path, kind, text)| {
        routes.route(path, get(([(CONTENT_TYPE, format!("{kind}; charset=utf-8"))], text)))
    })
}

pub(super) async fn add_security_headers(mut response: Response) -> Response {
    let headers = [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
