//! Signs the requests that gateways send to each other, so that the shared key itself is never sent.

use std::net::IpAddr;
use std::time::SystemTime;

use preheat_core::{Duration, Time};
use ring::hmac::{self, HMAC_SHA256};

use crate::config::Peers;

pub(crate) const PEER_HEADER: &str = "x-preheat-peer";
const VALIDITY: Duration = Duration::from_secs(60);

/// What a gateway tells another about a request that it sends there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ForwardedRequest {
    /// The function that is called. It is empty if the request is not a call.
    pub(crate) function: String,
    /// The epoch of the sender's list of gateways.
    pub(crate) epoch: u64,
    /// The caller's address. It is set until the function's owner has applied the rate limit.
    pub(crate) caller: Option<IpAddr>,
    /// How many times the request has been forwarded.
    pub(crate) hops: u8,
}

impl Peers {
    pub(crate) fn sign(&self, function: &str, caller: Option<IpAddr>, hops: u8) -> String {
        let (now, caller) = (Time::from(SystemTime::now()).as_micros(), caller.map(|caller| caller.to_string()));
        let text = format!("{now},{function},{},{},{hops}", self.epoch, caller.unwrap_or_default());
        let signature = hmac::sign(&self.signing_key(), text.as_bytes());
        format!("{text},{}", hex::encode(signature))
    }

    pub(crate) fn verify(&self, header: &str) -> Option<ForwardedRequest> {
        let (text, signature) = header.rsplit_once(',')?;
        hmac::verify(&self.signing_key(), text.as_bytes(), &hex::decode(signature).ok()?).ok()?;
        let [signed, function, epoch, caller, hops] = Vec::from_iter(text.split(','))[..] else { return None };
        let (signed, now) = (Time::from_micros(signed.parse().ok()?), Time::from(SystemTime::now()));
        let forwarding = ForwardedRequest {
            function: function.into(),
            epoch: epoch.parse().ok()?,
            caller: caller.parse().ok(),
            hops: hops.parse().ok()?,
        };
        ((now - signed).max(signed - now) < VALIDITY).then_some(forwarding)
    }

    fn signing_key(&self) -> hmac::Key {
        hmac::Key::new(HMAC_SHA256, self.key.expose())
    }
}
