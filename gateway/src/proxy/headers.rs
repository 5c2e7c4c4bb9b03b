//! The headers that a proxy must not pass on, and those that it adds.

use std::net::{IpAddr, SocketAddr};
use std::time::{SystemTime, UNIX_EPOCH};

use hyper::header::{self, Entry, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Response, StatusCode, Uri, Version};
use preheat_core::Span;

use super::Upload;
use crate::{RemoteTarget, Rules};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
const START_WAIT: HeaderName = HeaderName::from_static("x-preheat-start-wait-ms");
const CALL_ID: HeaderName = HeaderName::from_static("x-call-id");
const START_TIME: HeaderName = HeaderName::from_static("x-start-time");
const NO_HOST: HeaderValue = HeaderValue::from_static("localhost");

/// The other end of a connection.
pub(crate) struct Peer {
    pub(crate) address: IpAddr,
    as_text: HeaderValue,
    scheme: HeaderValue,
}

impl Peer {
    pub(crate) fn new(address: IpAddr, is_tls: bool) -> Self {
        let address = address.to_canonical();
        let as_text = address.to_string().try_into().unwrap_or(HeaderValue::from_static("unknown"));
        Self { address, as_text, scheme: HeaderValue::from_static(if is_tls { "https" } else { "http" }) }
    }

    /// The nearest address that is no trusted proxy. What stands before that is the caller's own claim.
    pub(crate) fn caller(&self, headers: &HeaderMap, rules: &Rules) -> IpAddr {
        let lists = headers.get_all(FORWARDED_FOR).into_iter().rev().map(|list| list.to_str().unwrap_or_default());
        let parse = |text: &str| text.parse().ok().or_else(|| Some(text.parse::<SocketAddr>().ok()?.ip()));
        let mut earlier = lists.flat_map(|list| list.rsplit(',')).map_while(|hop| parse(hop.trim()));
        let mut caller = self.address;
        while rules.trusts(caller)
            && let Some(hop) = earlier.next()
        {
            caller = IpAddr::to_canonical(&hop);
        }
        caller
    }
}

/// Prepares a caller's headers for an instance, and returns whether they ask for an upgrade.
pub(crate) fn for_instance<B>(
    request: &mut Request<B>,
    peer: &Peer,
    is_trusted: bool,
    prefix: Option<&HeaderValue>,
) -> bool {
    let (version, headers) = (request.version(), request.headers_mut());
    let is_claim = |name: &str| {
        matches!(
            name,
            "forwarded" | "x-forwarded-for" | "x-forwarded-host" | "x-forwarded-proto" | "x-forwarded-prefix"
        )
    };
    let mut is_upgrade = false;
    if headers.keys().any(|name| is_hop_by_hop(name.as_str()) || is_claim(name.as_str())) {
        let takes_trailers = tokens(headers, &header::TE).any(|token| token.eq_ignore_ascii_case("trailers"));
        // A tunnel of HTTP/2 would carry requests past the gateway's checks.
        let may_upgrade = version == Version::HTTP_11
            && headers.contains_key(header::UPGRADE)
            && tokens(headers, &header::CONNECTION).any(|token| token.eq_ignore_ascii_case("upgrade"))
            && !tokens(headers, &header::UPGRADE).any(|token| token.eq_ignore_ascii_case("h2c"));
        is_upgrade = remove_hop_by_hop(headers, may_upgrade);
        if takes_trailers {
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        remove_all(headers, |name| !is_trusted && is_claim(name));
    }
    if version == Version::HTTP_2 {
        join(headers, header::COOKIE, b"; ", None);
    }

    headers.reserve(4);
    let host = headers.entry(header::HOST).or_insert(NO_HOST).clone();
    headers.entry(FORWARDED_HOST).or_insert(host);
    headers.entry(FORWARDED_PROTO).or_insert_with(|| peer.scheme.clone());
    join(headers, FORWARDED_FOR, b", ", Some(&peer.as_text));
    if prefix.is_some() {
        join(headers, FORWARDED_PREFIX, b"", prefix);
    }
    is_upgrade
}

/// Puts the target and the host where the instance's protocol has them.
pub(crate) fn address(request: &mut Request<Upload>, remote: Option<&RemoteTarget>) {
    if let Some(RemoteTarget { host, base_path, .. }) = remote {
        request.headers_mut().insert(header::HOST, host.clone());
        if !base_path.is_empty()
            && let Ok(target) = format!("{base_path}{}", request.uri()).try_into()
        {
            *request.uri_mut() = target;
        }
    }
    if request.version() == Version::HTTP_2 {
        let host = request.headers_mut().remove(header::HOST).unwrap_or(NO_HOST);
        let at = |host: &HeaderValue| {
            let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
            Uri::builder().scheme("http").authority(host.as_bytes()).path_and_query(target).build()
        };
        *request.uri_mut() = at(&host).or_else(|_| at(&NO_HOST)).unwrap_or_default();
    } else if matches!(request.body(), Upload::Streamed(_)) && !request.headers().contains_key(header::CONTENT_LENGTH) {
        // Unless told, the client would send a GET without its body.
        request.headers_mut().entry(header::TRANSFER_ENCODING).or_insert(HeaderValue::from_static("chunked"));
    }
}

/// Prepares an instance's headers for the caller, whose connection has a framing of its own.
pub(super) fn for_caller<B>(response: &mut Response<B>, start_wait: Span) {
    // An instance that speaks HTTP/1.0 must not cost the caller its keep-alive.
    *response.version_mut() = Version::HTTP_11;
    let (is_switching, headers) = (response.status() == StatusCode::SWITCHING_PROTOCOLS, response.headers_mut());
    if headers.keys().any(|name| is_hop_by_hop(name.as_str()) || name == header::TRANSFER_ENCODING) {
        remove_hop_by_hop(headers, is_switching);
        if headers.remove(header::TRANSFER_ENCODING).is_some() {
            headers.remove(header::CONTENT_LENGTH);
        }
    }
    if start_wait == Span::ZERO {
        headers.insert(START_WAIT, HeaderValue::from_static("0"));
        return;
    }
    let millis = start_wait.as_micros().div_ceil(1000);
    headers.insert(START_WAIT, millis.into());
    if let Ok(timing) = format!("cold-start;dur={millis}").try_into() {
        headers.append("server-timing", timing);
    }
}

/// Not gRPC-Web, which is plain HTTP.
pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// What OpenFaaS marks a call and its reply with.
pub(crate) struct CallId {
    pub(crate) id: HeaderValue,
    start_time: HeaderValue,
}

impl CallId {
    pub(crate) fn add_to(headers: &mut HeaderMap) -> Self {
        let random = || uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string();
        let id = headers.entry(CALL_ID).or_insert_with(|| random().try_into().unwrap_or(NO_HOST)).clone();
        let start_time = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64).into();
        headers.insert(START_TIME, HeaderValue::clone(&start_time));
        Self { id, start_time }
    }

    pub(crate) fn mark_reply(&self, headers: &mut HeaderMap) {
        headers.insert(CALL_ID, self.id.clone());
        headers.insert(START_TIME, self.start_time.clone());
    }
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(name, "connection" | "keep-alive" | "proxy-connection" | "proxy-authorization" | "te" | "upgrade")
}

/// Returns whether an upgrade was kept.
fn remove_hop_by_hop(headers: &mut HeaderMap, keep_upgrade: bool) -> bool {
    let upgrade = if keep_upgrade { headers.remove(header::UPGRADE) } else { None };
    // Dropping the last two would change where the message ends.
    let is_kept = |token: &str| {
        ["keep-alive", "close", "content-length", "transfer-encoding"]
            .iter()
            .any(|kept| token.eq_ignore_ascii_case(kept))
    };
    let named = tokens(headers, &header::CONNECTION).filter(|token| !is_kept(token));
    for name in named.filter_map(|token| token.parse().ok()).collect::<Vec<HeaderName>>() {
        headers.remove(name);
    }
    remove_all(headers, is_hop_by_hop);
    let Some(protocol) = upgrade else { return false };
    headers.insert(header::UPGRADE, protocol);
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    true
}

fn remove_all(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    while let Some(name) = headers.keys().find(|name| is_unwanted(name.as_str())).cloned() {
        headers.remove(name);
    }
}

fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a str> {
    headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','))
        .map(str::trim)
}

/// Makes one value of a header's values and `last`.
fn join(headers: &mut HeaderMap, name: HeaderName, separator: &[u8], last: Option<&HeaderValue>) {
    match (headers.entry(name), last) {
        (Entry::Vacant(entry), Some(last)) => drop(entry.insert(last.clone())),
        (Entry::Vacant(_), None) => {}
        (Entry::Occupied(mut entry), _) => {
            let values: Vec<_> = entry.iter().chain(last).map(HeaderValue::as_bytes).collect();
            if let Ok(joined) = values.join(separator).try_into() {
                entry.insert(joined);
            }
        }
    }
}
