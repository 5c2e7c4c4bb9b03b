//! The headers that a proxy must not pass on, and those that it adds.

use std::net::{IpAddr, SocketAddr};
use std::time::{SystemTime, UNIX_EPOCH};

use hyper::body::Body;
use hyper::header::{
    ACCEPT, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, EXPECT, HOST, HeaderMap, HeaderName, HeaderValue,
    PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE, USER_AGENT, VIA,
};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode, Version};
use preheat_core::{CallSource, Duration};

use crate::client::Client;
use crate::config::GatewayConfig;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub(crate) const FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
const FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
const HOPS: HeaderName = HeaderName::from_static("x-preheat-hops");
const START_WAIT: HeaderName = HeaderName::from_static("x-preheat-start-wait-ms");
const CALL_ID: HeaderName = HeaderName::from_static("x-call-id");
const START_TIME: HeaderName = HeaderName::from_static("x-start-time");

const MAX_SHOWN_BYTES: usize = 256;
pub(crate) const MAX_HOPS: u32 = 9;
/// The `Host` for a request that has none, which HTTP/1.0 allows.
pub(crate) const DEFAULT_HOST: &str = "localhost";

/// Returns the items of a header that holds a comma-separated list.
pub(crate) fn tokens(headers: &HeaderMap, name: HeaderName) -> impl DoubleEndedIterator<Item = &[u8]> {
    let lists = headers.get_all(name).into_iter();
    lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

pub(crate) fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}

/// Whether a media type, with any parameters, has this name.
pub(crate) fn is_media_type(kind: &[u8], name: &str) -> bool {
    kind.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii().eq_ignore_ascii_case(name.as_bytes())
}

/// Whether a request is a GET that names HTML among the types that it accepts.
pub(crate) fn wants_page(method: &Method, headers: &HeaderMap) -> bool {
    method == Method::GET && tokens(headers, ACCEPT).any(|kind| is_media_type(kind, "text/html"))
}

/// Returns a caller's text in a form that is safe to store, and to print in a terminal.
pub(crate) fn printable(text: &[u8]) -> String {
    text[..text.len().min(MAX_SHOWN_BYTES)].iter().fold(String::new(), |mut shown, &byte| {
        match byte {
            b' '..=b'~' => shown.push(byte.into()),
            _ => shown.push_str(percent_encoding::percent_encode_byte(byte)),
        }
        shown
    })
}

/// Describes a call for the record. The query is left out, because it often holds a secret.
pub(crate) fn source(head: &Parts, caller: Option<IpAddr>) -> CallSource {
    CallSource {
        method: printable(head.method.as_str().as_bytes()),
        path: printable(head.uri.path().as_bytes()),
        caller,
        user_agent: head.headers.get(USER_AGENT).map(|agent| printable(agent.as_bytes())),
    }
}

/// This is false for gRPC-Web, which is plain HTTP.
pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers.get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// hyper removes only the `chunked` coding, so a body with any other would be passed on without its label.
pub(crate) fn has_unknown_transfer_coding(headers: &HeaderMap) -> bool {
    let is_known = |coding: &[u8]| coding.eq_ignore_ascii_case(b"chunked") || coding.eq_ignore_ascii_case(b"identity");
    !tokens(headers, TRANSFER_ENCODING).all(is_known)
}

/// Leaves the request with one valid `Host` header, or says what is wrong with it.
pub(crate) fn normalise_host<B>(request: &mut Request<B>) -> Result<(), &'static str> {
    // HTTP/2, and an absolute target in HTTP/1.1, carry the host outside the headers.
    if let Some(host) = request.uri().authority().and_then(|host| host.as_str().parse().ok()) {
        request.headers_mut().insert(HOST, host);
    }
    let mut hosts = request.headers().get_all(HOST).into_iter();
    match (hosts.next(), hosts.next()) {
        (Some(host), None) if is_valid_host(host.as_bytes()) => Ok(()),
        (Some(_), None) => Err("its Host is not valid"),
        (Some(_), Some(_)) => Err("it has two Hosts"),
        (None, _) if request.version() == Version::HTTP_11 => Err("it has no Host"),
        (None, _) => Ok(()),
    }
}

/// A valid host is a name or an address, and at most a port after it.
fn is_valid_host(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let after_name = authority.as_str().strip_prefix(authority.host()).filter(|_| !authority.host().is_empty());
        matches!(after_name, Some("" | ":")) || (after_name.is_some() && authority.port().is_some())
    }) && !host.contains(&b'@')
}

/// Returns the nearest address that is not a trusted proxy. Earlier entries of `X-Forwarded-For` may be forged.
pub(crate) fn caller_address(headers: &HeaderMap, client: &Client, config: &GatewayConfig) -> IpAddr {
    let parse = |text: &str| text.parse().ok().or_else(|| Some(text.parse::<SocketAddr>().ok()?.ip()));
    let mut earlier = tokens(headers, FORWARDED_FOR).rev().map_while(|hop| parse(str::from_utf8(hop).ok()?));
    let mut caller = client.address;
    while config.trusts(caller)
        && let Some(hop) = earlier.next()
    {
        caller = IpAddr::to_canonical(&hop);
    }
    caller
}

/// Counts one more pass through a gateway, and returns the total.
pub(crate) fn count_hop(headers: &mut HeaderMap) -> u32 {
    let mut hops = 1;
    if let Some(before) = headers.insert(HOPS, HeaderValue::from_static("1")) {
        hops = before.to_str().ok().and_then(|hops| hops.parse::<u32>().ok()).unwrap_or(0).saturating_add(1);
        headers.insert(HOPS, hops.into());
    }
    hops
}

/// Prepares a caller's headers for an instance, and returns whether the request has come through a proxy.
///
/// An `Upgrade` header is left only if the gateway will carry the upgrade.
pub(crate) fn prepare_request<B: Body>(
    request: &mut Request<B>,
    client: &Client,
    is_trusted: bool,
    prefix: Option<&HeaderValue>,
) -> bool {
    let (version, length, is_empty) =
        (request.version(), request.body().size_hint().exact(), request.body().is_end_stream());
    let headers = request.headers_mut();
    // Make room for all the forwarding headers at once. If that fails, the map grows as they are added.
    let _ = headers.try_reserve(5);
    let has_proxy_headers = headers.keys().any(|name| is_forwarding(name) || name == VIA);
    if headers.keys().any(|name| is_hop_by_hop(name) || name == EXPECT) {
        let takes_trailers = has_token(headers, TE, "trailers");
        // A tunnel that speaks HTTP/2 would carry requests past the gateway's checks.
        let may_upgrade = version == Version::HTTP_11
            && has_token(headers, CONNECTION, "upgrade")
            && !has_token(headers, UPGRADE, "h2c");
        remove_hop_by_hop(headers, may_upgrade);
        headers.remove(EXPECT);
        if takes_trailers {
            headers.insert(TE, HeaderValue::from_static("trailers"));
        }
    }
    if has_proxy_headers && !is_trusted {
        replace_forwarding(headers, client);
    }
    if version == Version::HTTP_2 {
        join(headers, COOKIE, b"; ");
        // HTTP/2 frames a body without this header, so it may be repeated or wrong.
        if let (Some(_), Some(length)) = (headers.remove(CONTENT_LENGTH), length) {
            headers.insert(CONTENT_LENGTH, length.into());
        }
    }
    if length.is_none() && !is_empty {
        // Without this, hyper would drop the body of a GET.
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }

    let host = headers.entry(HOST).or_insert(HeaderValue::from_static(DEFAULT_HOST)).clone();
    headers.entry(FORWARDED_HOST).or_insert(host);
    headers.entry(FORWARDED_PROTO).or_insert_with(|| client.scheme.clone());
    if headers.append(FORWARDED_FOR, client.address_header.clone()) {
        join(headers, FORWARDED_FOR, b", ");
    }
    if prefix.is_some_and(|prefix| headers.append(FORWARDED_PREFIX, prefix.clone())) {
        join(headers, FORWARDED_PREFIX, b"");
    }
    is_trusted || has_proxy_headers
}

/// Prepares an instance's headers for the caller. `start_wait` is `None` if another gateway has reported it already.
pub(crate) fn prepare_response<B>(response: &mut Response<B>, start_wait: Option<Duration>) {
    let status = response.status();
    *response.version_mut() = Version::HTTP_11;
    let headers = response.headers_mut();
    if headers.keys().any(is_hop_by_hop) {
        if headers.contains_key(TRANSFER_ENCODING) {
            headers.remove(CONTENT_LENGTH);
        }
        remove_hop_by_hop(headers, matches!(status, StatusCode::SWITCHING_PROTOCOLS | StatusCode::UPGRADE_REQUIRED));
    }
    // HTTP/2 clients treat a length on a 204 as a protocol error.
    if status == StatusCode::NO_CONTENT {
        headers.remove(CONTENT_LENGTH);
    }
    match start_wait.map(|wait| wait.as_micros().div_ceil(1000)) {
        None => {}
        Some(0) => drop(headers.insert(START_WAIT, HeaderValue::from_static("0"))),
        Some(millis) => {
            headers.insert(START_WAIT, millis.into());
            if let Ok(timing) = format!("cold-start;dur={millis}").try_into() {
                headers.append("server-timing", timing);
            }
        }
    }
}

/// The two headers that OpenFaaS adds to a request and to its response.
pub(crate) struct CallId {
    pub(crate) id: HeaderValue,
    start_time: HeaderValue,
}

impl CallId {
    /// Keeps the id that the request has, or else makes one.
    pub(crate) fn assign(headers: &mut HeaderMap) -> Self {
        let random = || uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string();
        let id = headers.get(CALL_ID).cloned().unwrap_or_else(|| random().try_into().expect("a UUID is ASCII"));
        let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let call_id = Self { id, start_time: nanos.into() };
        call_id.add_to(headers);
        call_id
    }

    pub(crate) fn add_to(&self, headers: &mut HeaderMap) {
        headers.insert(CALL_ID, self.id.clone());
        headers.insert(START_TIME, self.start_time.clone());
    }
}

/// Whether a header tells an app what a proxy has seen. Only a trusted proxy may send one.
pub(crate) fn is_forwarding(name: &HeaderName) -> bool {
    const OTHERS: [&str; 6] =
        ["forwarded", "x-real-ip", "x-client-ip", "true-client-ip", "x-original-url", "x-rewrite-url"];
    let is_listed = |name: &str| name.starts_with("x-forwarded-") || OTHERS.contains(&name);
    // CGI and WSGI servers read an underscore in a name as a hyphen.
    let name = name.as_str();
    is_listed(name) || (name.contains('_') && is_listed(&name.replace('_', "-")))
}

fn replace_forwarding(headers: &mut HeaderMap, client: &Client) {
    for name in Vec::from_iter(headers.keys().filter(|name| is_forwarding(name)).cloned()) {
        match name {
            _ if name == REAL_IP => headers.insert(name, client.address_header.clone()),
            _ if name == FORWARDED_PORT => headers.insert(name, client.local_port.into()),
            _ => headers.remove(name),
        };
    }
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(*name, CONNECTION | PROXY_AUTHORIZATION | TE | TRANSFER_ENCODING | UPGRADE)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

fn remove_hop_by_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
    let keep_upgrade = keep_upgrade && headers.contains_key(UPGRADE);
    let is_named = |name: &HeaderName| has_token(headers, CONNECTION, name.as_str());
    let must_stay = |name: &HeaderName| name == CONTENT_LENGTH || name == HOPS || (keep_upgrade && name == UPGRADE);
    let removed = headers.keys().filter(|name| (is_hop_by_hop(name) || is_named(name)) && !must_stay(name));
    for name in Vec::from_iter(removed.cloned()) {
        headers.remove(name);
    }
    if keep_upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

/// Joins the values of a repeated header into one.
fn join(headers: &mut HeaderMap, name: HeaderName, separator: &[u8]) {
    let values = Vec::from_iter(headers.get_all(&name).into_iter().map(HeaderValue::as_bytes));
    if values.len() > 1
        && let Ok(joined) = values.join(separator).try_into()
    {
        headers.insert(name, joined);
    }
}
