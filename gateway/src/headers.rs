//! The headers that a proxy must not pass on, and those that it adds.

use std::net::IpAddr;

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

const HOP_BY_HOP: [&str; 6] = ["connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "upgrade"];

/// Prepares a caller's headers for an instance. What the caller claims about itself is replaced.
pub(crate) fn for_instance(headers: &mut HeaderMap, caller: IpAddr, prefix: &str) {
    remove_hop_by_hop(headers);
    // The server has answered it already, by the time the body is read.
    headers.remove(header::EXPECT);
    headers.remove(header::FORWARDED);
    let host = headers.entry(header::HOST).or_insert(HeaderValue::from_static("localhost")).clone();
    headers.insert("x-forwarded-host", host);
    headers.insert("x-forwarded-proto", HeaderValue::from_static("http"));
    for (name, value) in
        [("x-forwarded-for", caller.to_canonical().to_string().as_str()), ("x-forwarded-prefix", prefix)]
    {
        if let Ok(value) = HeaderValue::from_str(value) {
            headers.insert(name, value);
        }
    }
}

/// Prepares an instance's headers for the caller, whose connection has a framing of its own.
pub(crate) fn for_caller(headers: &mut HeaderMap) {
    remove_hop_by_hop(headers);
    if headers.remove(header::TRANSFER_ENCODING).is_some() {
        headers.remove(header::CONTENT_LENGTH);
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<HeaderName> =
        listed.flat_map(|list| list.split(',')).filter_map(|name| name.trim().parse().ok()).collect();
    for name in named {
        // Dropping these would change where the message ends.
        if name != header::CONTENT_LENGTH && name != header::TRANSFER_ENCODING {
            headers.remove(name);
        }
    }
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}
