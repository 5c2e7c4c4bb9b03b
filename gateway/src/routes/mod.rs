//! Maps names, hosts and models to functions. A routing table is never changed, only replaced.

mod hosts;
mod remote_paths;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use axum::response::Response;
use hyper::header::HeaderValue;
use preheat_core::Settings;

use self::hosts::Hosts;
use self::remote_paths::{ProtectedPaths, segments};
use crate::config::{GatewayConfig, HttpConfig, Member, without_namespace};
use crate::error::{CallError, Format};
use crate::function::{Function, FunctionStatus};

#[derive(Default)]
pub(crate) struct Routes {
    /// All routes, sorted by name.
    pub(crate) all: Vec<Arc<Route>>,
    /// The functions that this gateway owns, sorted by name.
    pub(crate) functions: Vec<Arc<Function>>,
    /// The links to the gateways that own the other functions.
    pub(crate) links: HashMap<Member, Arc<Function>>,
    by_name: HashMap<Arc<str>, Arc<Route>>,
    pub(crate) hosts: Hosts,
    pub(crate) by_model: BTreeMap<String, Arc<Route>>,
    pub(crate) protected_paths: ProtectedPaths,
    /// Pools that have been removed, but may still have instances or calls.
    pub(crate) leaving: Vec<Arc<Function>>,
    /// Whether all functions are known. Until they are, a name that is not listed may still exist.
    pub(crate) is_complete: bool,
    pub(crate) config: GatewayConfig,
}

pub(crate) struct Route {
    pub(crate) name: Arc<str>,
    /// The function's pool, or the link to the gateway that owns the function.
    pub(crate) function: Arc<Function>,
    pub(crate) settings: Settings,
    pub(crate) http: Arc<HttpConfig>,
    /// The path prefix, `/function/NAME`.
    pub(crate) prefix: HeaderValue,
}

impl Route {
    /// Counts an error against the function, and returns the response for it.
    pub(crate) fn error_response(&self, error: &CallError, is_grpc: bool) -> Response {
        self.function.count_error(error.status().1);
        let format = match (is_grpc, self.http.models.is_empty()) {
            (true, _) => Format::Grpc,
            (false, true) => Format::Text,
            (false, false) => Format::OpenAi,
        };
        error.response_as(Some((&self.name, &self.settings)), format)
    }

    /// Whether a path is that of the server's sleep or wake request. A caller could otherwise hang the server's calls,
    /// or take it past the memory limit.
    pub(crate) fn is_reserved(&self, path: &str) -> bool {
        self.settings.park.requests().is_some_and(|requests| {
            let asked = segments(path);
            // A server may resolve `..`, so a path with one counts if it has all the parts.
            let climbs = asked.iter().any(|segment| segment == b"..");
            [&requests.sleep, &requests.wake]
                .into_iter()
                .map(|own| segments(own.split('?').next().unwrap_or_default()))
                .any(|own| own == asked || (climbs && own.iter().all(|segment| asked.contains(segment))))
        })
    }
}

impl Routes {
    pub(crate) fn new(
        mut all: Vec<Arc<Route>>,
        links: HashMap<Member, Arc<Function>>,
        leaving: Vec<Arc<Function>>,
        config: GatewayConfig,
        is_complete: bool,
    ) -> Self {
        all.sort_by(|one, other| one.name.cmp(&other.name));
        let functions = all.iter().map(|route| route.function.clone()).filter(|function| !function.is_link()).collect();
        let by_name = all.iter().map(|route| (route.name.clone(), route.clone())).collect();
        let hosts = Hosts::new(&all);
        let by_model =
            all.iter().flat_map(|route| route.http.models.iter().map(|model| (model.clone(), route.clone()))).collect();
        let protected_paths = ProtectedPaths::new(&all);
        Self { all, functions, links, by_name, hosts, by_model, protected_paths, leaving, is_complete, config }
    }

    /// Returns the pools of this gateway's own functions and of its links.
    pub(crate) fn pools(&self) -> impl Iterator<Item = &Arc<Function>> {
        self.functions.iter().chain(self.links.values())
    }

    pub(crate) fn own(&self, name: &str) -> Option<&Arc<Function>> {
        self.named(name).map(|route| &route.function).filter(|function| !function.is_link())
    }

    pub(crate) fn statuses(&self) -> HashMap<Arc<str>, FunctionStatus> {
        self.functions.iter().map(|function| (function.name.clone(), function.summary())).collect()
    }

    /// Returns the instances on which closed pools still have calls.
    pub(crate) fn draining(&self) -> Vec<(Arc<str>, SocketAddr)> {
        let of = |function: &Arc<Function>| {
            Vec::from_iter(function.addresses().into_iter().map(|address| (function.name.clone(), address)))
        };
        self.leaving.iter().flat_map(of).collect()
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Arc<Route>> {
        self.by_name.get(without_namespace(name))
    }
}
