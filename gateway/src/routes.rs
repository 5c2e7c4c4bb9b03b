//! Which function a name or a host stands for. A table is never changed, only replaced.

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use preheat_core::Settings;
use serde::Deserialize;

use crate::function::Function;
use crate::message::Headers;
use crate::remote_paths::ProtectedPaths;
use crate::{Front, Member, Rules, Standing, without_namespace};

#[derive(Default)]
pub(crate) struct Routes {
    /// In order of name.
    pub(crate) all: Vec<Arc<Route>>,
    /// Those that this gateway has, in the same order.
    pub(crate) functions: Vec<Arc<Function>>,
    /// To the gateways that have the others.
    pub(crate) links: HashMap<Member, Arc<Function>>,
    by_name: HashMap<Arc<str>, Arc<Route>>,
    by_host: HashMap<String, Arc<Route>>,
    pub(crate) protected_paths: ProtectedPaths,
    /// Removed, with instances or calls that may not have ended.
    pub(crate) leaving: Vec<Arc<Function>>,
    /// Until then a name that is not listed may still exist.
    pub(crate) is_complete: bool,
    pub(crate) rules: Rules,
}

pub(crate) struct Route {
    pub(crate) name: Arc<str>,
    /// Its pool, or the link to the gateway that has that.
    pub(crate) function: Arc<Function>,
    pub(crate) settings: Settings,
    pub(crate) front: Arc<Front>,
    /// `/function/NAME`.
    pub(crate) prefix: String,
}

impl Routes {
    pub(crate) fn new(
        mut all: Vec<Arc<Route>>,
        links: HashMap<Member, Arc<Function>>,
        leaving: Vec<Arc<Function>>,
        rules: Rules,
        is_complete: bool,
    ) -> Self {
        all.sort_by(|one, other| one.name.cmp(&other.name));
        let functions = all.iter().map(|route| route.function.clone()).filter(|function| !function.is_link()).collect();
        let by_name = all.iter().map(|route| (route.name.clone(), route.clone())).collect();
        let by_host =
            all.iter().flat_map(|route| route.front.hosts.iter().map(|host| (host.0.clone(), route.clone()))).collect();
        let protected_paths = ProtectedPaths::new(&all);
        Self { all, functions, links, by_name, by_host, protected_paths, leaving, is_complete, rules }
    }

    /// Links too.
    pub(crate) fn pools(&self) -> impl Iterator<Item = &Arc<Function>> {
        self.functions.iter().chain(self.links.values())
    }

    pub(crate) fn own(&self, name: &str) -> Option<&Arc<Function>> {
        self.named(name).map(|route| &route.function).filter(|function| !function.is_link())
    }

    pub(crate) fn standings(&self) -> HashMap<Arc<str>, Standing> {
        self.functions.iter().map(|function| (function.name.clone(), function.standing())).collect()
    }

    /// The instances that pools which have been closed still have calls on.
    pub(crate) fn draining(&self) -> Vec<(Arc<str>, SocketAddr)> {
        let of = |function: &Arc<Function>| {
            Vec::from_iter(function.addresses().into_iter().map(|address| (function.name.clone(), address)))
        };
        self.leaving.iter().flat_map(of).collect()
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Arc<Route>> {
        self.by_name.get(without_namespace(name))
    }

    /// An exact name comes before a wildcard, which stands for one label.
    pub(crate) fn hosted(&self, headers: &Headers) -> Option<&Arc<Route>> {
        let authority = if self.by_host.is_empty() { None } else { headers.text("host") }?;
        let host = authority.split(':').next()?.trim_end_matches('.').to_ascii_lowercase();
        self.by_host.get(&host).or_else(|| self.by_host.get(&format!("*.{}", host.split_once('.')?.1)))
    }
}

/// `shop.example` or `*.shop.example`, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct HostName(String);

impl HostName {
    /// A name that it matches.
    pub(crate) fn example(&self) -> String {
        self.0.replace('*', "www")
    }
}

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim_end_matches('.').to_ascii_lowercase();
        let is_label =
            |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if name.strip_prefix("*.").unwrap_or(&name).split('.').all(is_label) {
            Ok(Self(name))
        } else {
            Err(format!(r#"expected a host name with no port, such as "shop.example" or "*.example", found {text:?}"#))
        }
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
