//! The headers that a proxy must not pass on, and those that it adds.

use std::time::{SystemTime, UNIX_EPOCH};

use hyper::http::uri::Authority;
use hyper::{StatusCode, Version};
use preheat_core::Span;

use super::{CallerId, Peer};
use crate::message::{Headers, Request, Response, is_among};

pub(super) const FORWARDED_FOR: &str = "x-forwarded-for";
const FORWARDED_HOST: &str = "x-forwarded-host";
const FORWARDED_PROTO: &str = "x-forwarded-proto";
const FORWARDED_PREFIX: &str = "x-forwarded-prefix";
const FORWARDED_PORT: &str = "x-forwarded-port";
const REAL_IP: &str = "x-real-ip";
const HOPS: &str = "x-preheat-hops";
pub(crate) const MAX_HOPS: u32 = 9;
const START_WAIT: &str = "x-preheat-start-wait-ms";
const CALL_ID: &str = "x-call-id";
const START_TIME: &str = "x-start-time";
pub(crate) const NO_HOST: &str = "localhost";

/// What a request's headers showed on their way to an instance.
pub(crate) struct Prepared {
    pub(crate) is_upgrade: bool,
    /// Not set if the request came through a proxy, whose connection carries the calls of many.
    pub(crate) caller: Option<CallerId>,
}

/// Whether a header tells an app what a proxy has seen or done, which only a trusted proxy may. CGI and WSGI servers
/// read an underscore in a name as a hyphen.
fn is_claim(name: &[u8]) -> bool {
    let begins_with = |start: &str| {
        let plain = |byte: &u8| if *byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
        name.iter().take(start.len()).map(plain).eq(start.bytes())
    };
    let others = ["forwarded", REAL_IP, "x-client-ip", "true-client-ip", "x-original-url", "x-rewrite-url"];
    begins_with("x-forwarded-") || others.into_iter().any(|other| name.len() == other.len() && begins_with(other))
}

fn replace_claims(headers: &mut Headers, peer: &Peer) {
    let [has_real_ip, has_port] = [REAL_IP, FORWARDED_PORT].map(|name| headers.get(name).is_some());
    headers.retain(|name| !is_claim(name));
    if has_real_ip {
        headers.add(REAL_IP, &peer.as_text);
    }
    if has_port {
        headers.add(FORWARDED_PORT, peer.local_port.to_string());
    }
}

/// Counts one more pass through a gateway, and returns whether that is still too few to be a loop.
pub(crate) fn count_hop(headers: &mut Headers) -> bool {
    let Some(before) = headers.text(HOPS) else {
        headers.add(HOPS, "1");
        return true;
    };
    let hops = before.parse::<u32>().unwrap_or(0).saturating_add(1);
    headers.set(HOPS, hops.to_string());
    hops <= MAX_HOPS
}

/// Whether the `Host`, if there is one, is a name or an address with at most a port.
pub(crate) fn has_valid_host(headers: &Headers) -> bool {
    let Some(host) = headers.get("host") else { return true };
    Authority::try_from(host).is_ok_and(|authority| {
        let after_name = authority.as_str().strip_prefix(authority.host()).filter(|_| !authority.host().is_empty());
        matches!(after_name, Some("" | ":")) || (after_name.is_some() && authority.port().is_some())
    }) && !host.contains(&b'@')
}

/// Prepares a caller's headers for an instance.
pub(crate) fn for_instance<B>(
    request: &mut Request<B>,
    peer: &Peer,
    is_trusted: bool,
    prefix: Option<&str>,
) -> Prepared {
    let Request { version, headers, .. } = request;
    let is_proxys = |name: &[u8]| is_claim(name) || is_among(name, ["via"]);
    let (mut is_upgrade, mut is_proxy) = (false, is_trusted);
    if headers.iter().any(|(name, _)| is_hop_by_hop(name) || is_proxys(name)) {
        is_proxy |= headers.iter().any(|(name, _)| is_proxys(name));
        let takes_trailers = headers.has_token("te", "trailers");
        // A tunnel of HTTP/2 would carry requests past the gateway's checks.
        let may_upgrade = *version == Version::HTTP_11
            && headers.has_token("connection", "upgrade")
            && !headers.has_token("upgrade", "h2c");
        is_upgrade = remove_hop_by_hop(headers, may_upgrade);
        if takes_trailers {
            headers.add("te", "trailers");
        }
        if !is_trusted {
            replace_claims(headers, peer);
        }
    }
    if *version == Version::HTTP_2 && headers.all("cookie").count() > 1 {
        headers.set("cookie", Vec::from_iter(headers.all("cookie")).join(&b"; "[..]));
    }

    if headers.get("host").is_none() {
        headers.add("host", NO_HOST);
    }
    if headers.get(FORWARDED_HOST).is_none() {
        headers.add_copy(FORWARDED_HOST, "host");
    }
    if headers.get(FORWARDED_PROTO).is_none() {
        headers.add(FORWARDED_PROTO, peer.scheme);
    }
    extend(headers, FORWARDED_FOR, ", ", &peer.as_text);
    prefix.into_iter().for_each(|prefix| extend(headers, FORWARDED_PREFIX, "", prefix));
    Prepared { is_upgrade, caller: (!is_proxy).then_some(peer.id) }
}

/// Prepares an instance's headers for the caller. Another gateway has told of the wait itself.
pub(super) fn for_caller<B>(response: &mut Response<B>, start_wait: Option<Span>) {
    let Response { status, headers, .. } = response;
    if headers.iter().any(|(name, _)| is_hop_by_hop(name)) {
        remove_hop_by_hop(headers, matches!(*status, StatusCode::SWITCHING_PROTOCOLS | StatusCode::UPGRADE_REQUIRED));
    }
    // HTTP/2 callers take it for a protocol error.
    if *status == StatusCode::NO_CONTENT {
        headers.remove("content-length");
    }
    let Some(start_wait) = start_wait else { return };
    if start_wait == Span::ZERO {
        return headers.set(START_WAIT, "0");
    }
    let millis = start_wait.as_micros().div_ceil(1000);
    headers.set(START_WAIT, millis.to_string());
    headers.add("server-timing", format!("cold-start;dur={millis}"));
}

/// Not gRPC-Web, which is plain HTTP.
pub(crate) fn is_grpc(headers: &Headers) -> bool {
    let rest = headers.get("content-type").and_then(|kind| kind.strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// What OpenFaaS marks a call and its reply with.
pub(crate) struct CallId {
    pub(crate) id: Vec<u8>,
    start_time: String,
}

impl CallId {
    pub(crate) fn add_to(headers: &mut Headers) -> Self {
        let random = || uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string().into();
        let start_time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().to_string();
        let id = Self { id: headers.get(CALL_ID).map_or_else(random, Vec::from), start_time };
        id.mark(headers);
        id
    }

    pub(crate) fn mark(&self, headers: &mut Headers) {
        headers.set(CALL_ID, &self.id);
        headers.set(START_TIME, &self.start_time);
    }
}

fn is_hop_by_hop(name: &[u8]) -> bool {
    is_among(name, ["connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "upgrade"])
}

/// Returns whether an upgrade was kept.
fn remove_hop_by_hop(headers: &mut Headers, keep_upgrade: bool) -> bool {
    let keep_upgrade = keep_upgrade && headers.get("upgrade").is_some();
    let named =
        headers.tokens("connection").filter(|token| !is_among(token, ["keep-alive", "close", "content-length"]));
    let named: Vec<_> = named.map(Vec::from).collect();
    headers.retain(|name| {
        let is_named = named.iter().any(|named| name.eq_ignore_ascii_case(named));
        !(is_named || is_hop_by_hop(name)) || (keep_upgrade && is_among(name, ["upgrade"]))
    });
    if keep_upgrade {
        headers.add("connection", "Upgrade");
    }
    keep_upgrade
}

/// Makes one value of a header's values and `last`.
fn extend(headers: &mut Headers, name: &str, separator: &str, last: &str) {
    if headers.get(name).is_none() {
        return headers.add(name, last);
    }
    headers.set(name, Vec::from_iter(headers.all(name).chain([last.as_bytes()])).join(separator.as_bytes()));
}
