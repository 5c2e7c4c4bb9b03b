//! The other end of a connection to the gateway.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::headers::FORWARDED_FOR;
use crate::Rules;
use crate::message::Headers;

/// Names one caller's connection. It is never used twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CallerId(u64);

impl CallerId {
    /// For all calls that go to another gateway, which never mistakes a body for a request.
    pub(super) const GATEWAY: Self = Self(u64::MAX);
}

pub(crate) struct Peer {
    pub(super) id: CallerId,
    pub(crate) address: IpAddr,
    pub(super) as_text: String,
    pub(super) scheme: &'static str,
    /// Our own port, which it connected to.
    pub(super) local_port: u16,
}

impl Peer {
    pub(crate) fn new(address: IpAddr, local_port: u16, is_tls: bool) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, address) = (CallerId(NEXT_ID.fetch_add(1, Relaxed)), address.to_canonical());
        Self { id, address, as_text: address.to_string(), scheme: if is_tls { "https" } else { "http" }, local_port }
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
