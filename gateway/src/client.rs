//! The other end of a connection to the gateway.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hyper::header::HeaderValue;

/// Identifies one caller's connection. No two connections get the same id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CallerId(u64);

impl CallerId {
    /// Used for every call that goes to another gateway, since a gateway never mistakes a body for a request.
    pub(crate) const GATEWAY: Self = Self(u64::MAX);
}

pub(crate) struct Client {
    pub(crate) id: CallerId,
    pub(crate) address: IpAddr,
    /// The address again, as the value of a header.
    pub(crate) address_header: HeaderValue,
    pub(crate) scheme: HeaderValue,
    /// The gateway's port that the client connected to.
    pub(crate) local_port: u16,
}

impl Client {
    pub(crate) fn new(address: IpAddr, local_port: u16, is_tls: bool) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let address = address.to_canonical();
        Self {
            id: CallerId(NEXT_ID.fetch_add(1, Relaxed)),
            address,
            address_header: address.to_string().try_into().expect("an IP address is ASCII"),
            scheme: HeaderValue::from_static(if is_tls { "https" } else { "http" }),
            local_port,
        }
    }
}
