//! The headers that a proxy must not pass on, and those that it adds.

use std::net::{IpAddr, SocketAddr};
use std::time::{SystemTime, UNIX_EPOCH};

use hyper::{StatusCode, Version};
use preheat_core::Span;

use crate::Rules;
use crate::message::{Headers, Request, Response, is_among};

const FORWARDED_FOR: &str = "x-forwarded-for";
const FORWARDED_HOST: &str = "x-forwarded-host";
const FORWARDED_PROTO: &str = "x-forwarded-proto";
const FORWARDED_PREFIX: &str = "x-forwarded-prefix";
const START_WAIT: &str = "x-preheat-start-wait-ms";
const CALL_ID: &str = "x-call-id";
const START_TIME: &str = "x-start-time";
pub(crate) const NO_HOST: &str = "localhost";

/// The other end of a connection.
pub(crate) struct Peer {
    pub(crate) address: IpAddr,
    as_text: String,
    scheme: &'static str,
}

impl Peer {
    pub(crate) fn new(address: IpAddr, is_tls: bool) -> Self {
        let address = address.to_canonical();
        Self { address, as_text: address.to_string(), scheme: if is_tls { "https" } else { "http" } }
    }

    /// The nearest address that is no trusted proxy. What stands before that is the caller's own claim.
    pub(crate) fn caller(&self, headers: &Headers, rules: &Rules) -> IpAddr {
        let parse = |text: &str| text.parse().ok().or_else(|| Some(text.parse::<SocketAddr>().ok()?.ip()));
        let mut earlier = headers.tokens(FORWARDED_FOR).rev().map_while(|hop| parse(str::from_utf8(hop).ok()?));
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
pub(crate) fn for_instance<B>(request: &mut Request<B>, peer: &Peer, is_trusted: bool, prefix: Option<&str>) -> bool {
    let Request { version, headers, .. } = request;
    let is_claim =
        |name: &[u8]| is_among(name, ["forwarded", FORWARDED_FOR, FORWARDED_HOST, FORWARDED_PROTO, FORWARDED_PREFIX]);
    let mut is_upgrade = false;
    if headers.iter().any(|(name, _)| is_hop_by_hop(name) || is_claim(name)) {
        let takes_trailers = headers.has_token("te", "trailers");
        // A tunnel of HTTP/2 would carry requests past the gateway's checks.
        let may_upgrade = *version == Version::HTTP_11
            && headers.has_token("connection", "upgrade")
            && !headers.has_token("upgrade", "h2c");
        is_upgrade = remove_hop_by_hop(headers, may_upgrade);
        if takes_trailers {
            headers.add("te", "trailers");
        }
        headers.retain(|name| is_trusted || !is_claim(name));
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
    is_upgrade
}

/// Prepares an instance's headers for the caller. Another gateway has told of the wait itself.
pub(super) fn for_caller<B>(response: &mut Response<B>, start_wait: Option<Span>) {
    let Response { status, headers, .. } = response;
    if headers.iter().any(|(name, _)| is_hop_by_hop(name)) {
        remove_hop_by_hop(headers, *status == StatusCode::SWITCHING_PROTOCOLS);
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
