//! Follows the `depends_on` labels that Compose puts on containers.

use std::collections::HashSet;
use std::sync::Arc;

use preheat_backends::{Container, ListedContainer, Runtime};
use preheat_core::{PolicySpec, Settings};
use preheat_gateway::{HttpConfig, Protocol};

use super::Functions;
use super::discovery::{default_name, own_labels};
use crate::FunctionSpec;

/// Compose puts 12 hexadecimal digits and `_` before the name of a new container until the old one has been removed.
const TEMPORARY_PREFIX: usize = 13;

/// Keeps the containers that may matter, under the names that they will have. The list is oldest first.
pub(super) fn relevant(mut containers: Vec<ListedContainer>) -> Vec<ListedContainer> {
    containers.retain(|container| container.service().is_some() || !own_labels(container).is_empty());
    for container in containers.iter_mut().filter(|container| container.service().is_some()) {
        if let Some((prefix, name)) = container.name.split_at_checked(TEMPORARY_PREFIX)
            && prefix.strip_suffix('_').is_some_and(|id| id.chars().all(|c| c.is_ascii_hexdigit()))
        {
            container.name = name.into();
        }
    }
    let mut names = HashSet::new();
    containers.retain(|container| names.insert(container.name.clone()));
    containers
}

/// Adds what each container's label names to its function's `depends_on`. A container that is no function yet becomes
/// one that takes no calls.
pub(super) fn add_dependencies(functions: &mut Functions, containers: &[ListedContainer], defaults: &Settings) {
    let mut pending = Vec::from_iter(functions.values().filter_map(|function| {
        let own = containers.iter().find(|listed| container_of(function) == Some(&listed.name))?;
        Some((function.name.clone(), own))
    }));
    while let Some((name, container)) = pending.pop() {
        for needed in needed_by(container, containers) {
            let existing = functions.values().find(|function| container_of(function) == Some(&needed.name));
            let dependency = existing.map(|function| function.name.clone()).unwrap_or_else(|| {
                let function = implied(needed, functions, defaults);
                pending.push((function.name.clone(), needed));
                functions.entry(function.name.clone()).or_insert(function).name.clone()
            });
            let depends_on = functions.get_mut(&name).map(|function| &mut function.settings.depends_on);
            if let Some(depends_on) = depends_on.filter(|names| !names.iter().any(|name| **name == *dependency)) {
                depends_on.push(dependency.to_string());
            }
        }
    }
}

/// Closes a discovered dependency to callers, unless its labels say how it is called. A database that was only labelled
/// so that it may be stopped must not be reachable through the gateway.
pub(super) fn close_dependencies(
    functions: &mut Functions,
    containers: &[ListedContainer],
    is_discovered: impl Fn(&str) -> bool,
) {
    let dependencies: HashSet<_> = functions.values().flat_map(|one| one.settings.depends_on.clone()).collect();
    for function in functions.values_mut().filter(|one| is_discovered(&one.name)) {
        let Some(own) = containers.iter().find(|listed| container_of(function) == Some(&listed.name)) else { continue };
        let is_needed = dependencies.contains(&*function.name) || containers.iter().any(|other| other.names(own));
        let labels = own_labels(own);
        if is_needed && !["hosts", "models", "protocol"].iter().any(|key| labels.contains_key(key)) {
            Arc::make_mut(&mut function.http).protocol = Protocol::Tcp;
            function.settings.policy = PolicySpec::KEEP_ALIVE;
        }
    }
}

pub(super) fn container_of(function: &FunctionSpec) -> Option<&String> {
    if let Runtime::Container(container) = &function.runtime { Some(&container.name) } else { None }
}

/// The containers that must run for this one. A job, such as a migration, has run already, so its own needs count
/// instead.
fn needed_by<'a>(container: &'a ListedContainer, containers: &'a [ListedContainer]) -> Vec<&'a ListedContainer> {
    let (mut needed, mut pending, mut seen) = (Vec::new(), vec![container], HashSet::new());
    while let Some(container) = pending.pop() {
        let Some((project, _)) = container.service() else { continue };
        for (service, is_job) in container.depends_on().filter(|(service, _)| seen.insert(*service)) {
            let replicas = containers.iter().filter(|other| other.service() == Some((project, service)));
            if is_job { &mut pending } else { &mut needed }.extend(replicas);
        }
    }
    needed
}

fn implied(container: &ListedContainer, functions: &Functions, defaults: &Settings) -> FunctionSpec {
    let wanted = default_name(container);
    let others = (2..).map(|number: u32| format!("{wanted:.56}-{number}"));
    let name = [wanted.clone()].into_iter().chain(others).find(|name| !functions.contains_key(&**name));
    let Settings { idle, start_timeout, stop_timeout, .. } = *defaults;
    FunctionSpec {
        name: name.unwrap_or_default().into(),
        settings: Settings {
            policy: PolicySpec::KEEP_ALIVE,
            max: 1,
            idle,
            start_timeout,
            stop_timeout,
            ..Settings::default()
        },
        http: Arc::new(HttpConfig { protocol: Protocol::Tcp, ..HttpConfig::default() }),
        runtime: Runtime::Container(Container { name: container.name.clone(), port: None, is_implied: true }),
        release: String::new(),
    }
}
