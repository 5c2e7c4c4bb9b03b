//! Keeps a call to a `url` function inside that function's part of the remote service.
//!
//! Several functions may be paths of one service, and only some of them may have a token. Servers differ in how
//! they read a path, so it is checked here in the most lenient reading that any of them has.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use percent_encoding::percent_decode;

use super::Route;
use crate::config::{RemoteTarget, TokenHash};

/// Each proxy on the way may decode a path once more.
const MAX_DECODINGS: usize = 4;

type Segments = Vec<Vec<u8>>;

/// The paths that need a token, for each remote address.
#[derive(Default)]
pub(crate) struct ProtectedPaths(HashMap<String, TokensByPath>);

#[derive(Default)]
struct TokensByPath {
    tokens: HashMap<Segments, TokenHash>,
    deepest: usize,
}

impl ProtectedPaths {
    pub(crate) fn new(routes: &[Arc<Route>]) -> Self {
        let mut all = HashMap::<_, TokensByPath>::new();
        for (remote, token) in routes.iter().filter_map(|route| route.http.remote.as_ref().zip(route.http.token)) {
            let (service, path) = (all.entry(address(remote)).or_default(), segments(remote.base_path()));
            service.deepest = service.deepest.max(path.len());
            service.tokens.insert(path, token);
        }
        Self(all)
    }

    /// Whether a path neither climbs out of the function's `url` nor leads into one that has another token.
    pub(crate) fn allow(&self, remote: &RemoteTarget, token: Option<TokenHash>, path: &str) -> bool {
        // Decoding costs a call several allocations, and most paths can be seen to be harmless without it.
        if self.0.is_empty() && path.starts_with('/') && !path.contains('%') && !path.contains("..") {
            return true;
        }
        let (mut whole, rest) = (segments(remote.base_path()), segments(path));
        if rest.iter().any(|segment| segment == b"..") || !(path.starts_with('/') || whole.is_empty()) {
            return false;
        }
        let Some(service) = self.0.get(&address(remote)) else { return true };
        let own_depth = whole.len();
        whole.extend(rest);
        let depths = own_depth + 1..=service.deepest.min(whole.len());
        depths.filter_map(|depth| service.tokens.get(&whole[..depth])).all(|needed| Some(*needed) == token)
    }
}

/// Returns the service's `host:port`, with every loopback or unspecified address written as `localhost`.
fn address(remote: &RemoteTarget) -> String {
    let address = remote.address().to_ascii_lowercase();
    let Some((host, port)) = address.rsplit_once(':') else { return address };
    let host = host.trim_matches(['[', ']', '.']);
    let is_local = host.parse().is_ok_and(|host: IpAddr| host.is_loopback() || host.is_unspecified());
    format!("{}:{port}", if is_local { "localhost" } else { host })
}

/// Splits a path into decoded, lower-case segments, without parameters, blanks, empty segments or `.` segments.
pub(super) fn segments(path: &str) -> Segments {
    let decoded = (0..MAX_DECODINGS).fold(path.as_bytes().to_vec(), |path, _| percent_decode(&path).collect());
    let plain = |segment: &[u8]| {
        let name = segment.iter().take_while(|byte| !b";?#\0".contains(byte));
        Vec::from_iter(name.filter(|byte| **byte > b' ').map(u8::to_ascii_lowercase))
    };
    let all = decoded.split(|byte| b"/\\".contains(byte)).map(plain);
    all.filter(|segment| !matches!(segment[..], [] | [b'.'])).collect()
}
