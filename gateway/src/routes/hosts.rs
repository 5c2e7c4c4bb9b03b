//! Maps a host and a path to a function, or splits its visitors among several by their weights.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use hyper::header::{COOKIE, HOST, HeaderMap, HeaderValue};

use super::Route;

const COOKIE_NAME: &str = "preheat-visitor=";
const COOKIE_ATTRIBUTES: &str = "Path=/; Max-Age=2592000; HttpOnly; SameSite=Lax";
/// 2³² divided by the golden ratio. Steps of this size spread any number of visitors almost evenly over the range.
const VISITOR_STEP: u32 = 0x9e37_79b9;

/// The mounts of each host, longest path first.
#[derive(Default)]
pub(crate) struct Hosts(HashMap<String, Vec<Mount>>);

/// The functions under one path of one host.
pub(crate) struct Mount {
    /// The path, which is empty for the whole host.
    pub(crate) path: HeaderValue,
    /// The functions, sorted by name.
    routes: Vec<Arc<Route>>,
    last_visitor: AtomicU32,
}

impl Hosts {
    pub(super) fn new(routes: &[Arc<Route>]) -> Self {
        let mut hosts = HashMap::<String, Vec<Mount>>::new();
        for (route, host) in routes.iter().flat_map(|route| route.http.hosts.iter().map(move |host| (route, host))) {
            let mounts = hosts.entry(host.name.clone()).or_default();
            match mounts.iter_mut().find(|mount| mount.path == host.path) {
                Some(mount) if mount.routes.iter().any(|other| Arc::ptr_eq(other, route)) => {}
                Some(mount) => mount.routes.push(route.clone()),
                None => mounts.push(Mount {
                    path: host.path.as_str().try_into().expect("a mount's path is ASCII"),
                    routes: vec![route.clone()],
                    last_visitor: rand::random::<u32>().into(),
                }),
            }
        }
        hosts.values_mut().for_each(|mounts| mounts.sort_by_key(|mount| std::cmp::Reverse(mount.path.len())));
        Self(hosts)
    }

    /// Returns the mounts for the `Host` header, or `None` if no function has that host. Those of an exact name come
    /// before those of a wildcard, which matches one label.
    pub(crate) fn mounts(&self, headers: &HeaderMap) -> Option<impl Iterator<Item = &Mount> + use<'_>> {
        let authority = if self.0.is_empty() { None } else { headers.get(HOST)?.to_str().ok() }?;
        let host = authority.split(':').next()?.trim_end_matches('.').to_ascii_lowercase();
        let exact = self.0.get(&host);
        let is_whole = exact.and_then(|mounts| mounts.last()).is_some_and(|mount| mount.path.is_empty());
        let parent = host.split_once('.').filter(|_| !is_whole);
        let wildcard = parent.and_then(|(_, parent)| self.0.get(&format!("*.{parent}")));
        exact.or(wildcard).map(|_| exact.into_iter().chain(wildcard).flatten())
    }

    /// The mounts that several functions share.
    pub(crate) fn splits(&self) -> impl Iterator<Item = &Mount> {
        self.0.values().flatten().filter(|mount| mount.is_split())
    }
}

impl Mount {
    /// Whether a path is the mount's own, or below it.
    pub(crate) fn has(&self, path: &str) -> bool {
        self.path.is_empty() || matches!(path.as_bytes().strip_prefix(self.path.as_bytes()), Some([] | [b'/', ..]))
    }

    pub(crate) fn is_split(&self) -> bool {
        self.routes.len() > 1
    }

    /// Each function with its share of the visitors. If no weight is above zero, the shares are equal.
    pub(crate) fn shares(&self) -> impl Iterator<Item = (&Arc<Route>, f64)> {
        let weight = |route: &Arc<Route>| f64::from(route.http.weight.unwrap_or(0));
        let (total, count) = (self.routes.iter().map(weight).sum::<f64>(), self.routes.len() as f64);
        self.routes.iter().map(move |route| (route, if total > 0.0 { weight(route) / total } else { 1.0 / count }))
    }

    /// Chooses the function for a request. For a new visitor of a split, it also returns the cookie to set.
    ///
    /// The cookie holds a point in the range that the weights divide, and not a function's name. So when the weights
    /// change, only those visitors move who have to.
    pub(crate) fn choose(&self, headers: &HeaderMap) -> (&Arc<Route>, Option<HeaderValue>) {
        if !self.is_split() {
            return (&self.routes[0], None);
        }
        let cookies = headers.get_all(COOKIE).into_iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b';'));
        let own = |cookie: &[u8]| str::from_utf8(cookie).ok()?.trim().strip_prefix(COOKIE_NAME)?.parse().ok();
        let known: Option<u32> = cookies.filter_map(own).next();
        let visitor = known.unwrap_or_else(|| self.last_visitor.fetch_add(VISITOR_STEP, Relaxed));
        let (mut rest, mut chosen) = (f64::from(visitor) / f64::from(u32::MAX), &self.routes[0]);
        for (route, share) in self.shares().filter(|(_, share)| *share > 0.0) {
            chosen = if rest >= 0.0 { route } else { chosen };
            rest -= share;
        }
        let cookie = || format!("{COOKIE_NAME}{visitor}; {COOKIE_ATTRIBUTES}").try_into().ok();
        (chosen, known.is_none().then(cookie).flatten())
    }
}
