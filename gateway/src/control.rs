//! Changes and inspects what a running gateway serves.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use preheat_core::{Duration, Settings, Time, start_order};

use crate::config::{Definition, GatewayConfig, Member};
use crate::function::{Command, Function, FunctionStatus, Handover, LogLine, Role};
use crate::peers::{self, PeerRequest};
use crate::routes::{Route, Routes};
use crate::state::State;

/// A handle to a gateway, cheap to clone.
#[derive(Clone)]
pub struct Control {
    state: Arc<State>,
    applying: Arc<Mutex<()>>,
}

impl Control {
    pub(crate) fn new(state: Arc<State>) -> Self {
        Self { state, applying: Arc::default() }
    }

    /// Replaces the set of functions, without failing a call to any function that stays. A function whose backend has a
    /// new version is rolled over to that version. Unless `is_complete`, an unknown name gets a 503 instead of a 404.
    ///
    /// A function that comes back from another gateway needs a new backend.
    pub fn apply(&self, mut definitions: Vec<Definition>, config: GatewayConfig, is_complete: bool) {
        let _one_at_a_time = self.applying.lock();
        if self.state.context.draining.is_cancelled() {
            return;
        }
        definitions.iter_mut().for_each(|definition| config.limit_memory(definition));
        prepare_stacks(&mut definitions);
        self.state.context.access_log.open(config.access_log.as_deref());
        let before = self.state.routes();
        let owner = |definition: &Definition| config.peers.as_ref()?.other_owner(&definition.name);
        let owners: Vec<Option<&Member>> = definitions.iter().map(owner).collect();
        let staying =
            |definition: &Definition| before.own(&definition.name).filter(|function| function.can_become(definition));

        let may_be_held = |(definition, owner): &(&Definition, &Option<&Member>)| {
            let is_shared = config.peers.is_some() || definition.backend.rolls_out_itself();
            is_shared && owner.is_none() && definition.settings.concurrency > 0 && staying(definition).is_none()
        };
        let (held, handover) =
            Handover::channel(definitions.iter().zip(&owners).filter(may_be_held).map(|pair| pair.0.name.clone()));

        let mut ending: HashMap<_, _> =
            before.pools().map(|function| (function.name.clone(), function.clone())).collect();
        let mut links = HashMap::<Member, Arc<Function>>::new();
        let route = |(definition, owner): (Definition, Option<&Member>)| {
            let (function, is_kept) = match (owner, staying(&definition)) {
                (Some(owner), _) => {
                    let kept = before.links.get(owner).cloned();
                    let (is_kept, start) =
                        (kept.is_some(), || Function::start(&owner.link(), Role::Link, self.state.context.clone()));
                    (links.entry(owner.clone()).or_insert_with(|| kept.unwrap_or_else(start)).clone(), is_kept)
                }
                (None, Some(function)) => (function.redefine(&definition), true),
                (None, None) => {
                    (Function::start(&definition, Role::Own(handover.clone()), self.state.context.clone()), false)
                }
            };
            if is_kept {
                ending.remove(&function.name);
            }
            let Definition { name, settings, http, .. } = definition;
            let settings = if owner.is_some() { peers::forwarded(settings) } else { settings };
            let prefix = format!("/function/{name}").try_into().expect("the name of a function is ASCII");
            Arc::new(Route { prefix, name, function, settings, http })
        };
        let all = definitions.into_iter().zip(owners).map(route).collect();
        let leaving = before
            .leaving
            .iter()
            .filter(|function| !function.is_terminated())
            .chain(ending.values())
            .cloned()
            .collect();
        self.state.replace_routes(Routes::new(all, links, leaving, config, is_complete));
        let routes = self.state.routes();
        for route in routes.all.iter().filter(|route| !route.function.is_link()) {
            route.function.set_dependencies(
                route.settings.depends_on.iter().filter_map(|name| routes.own(name)).cloned().collect(),
            );
        }
        // Calls that are queued in the closed pools move to their new routes.
        ending.values().for_each(|function| function.close_after_dependants(|name| ending.contains_key(name)));
        self.state.context.memory.changed.notify_one();
        self.state.needs_registration.notify_one();
        tokio::spawn(peers::watch_handover(self.state.clone(), held));
    }

    /// Makes every function adopt the instances that something other than this gateway has started.
    pub fn adopt_external_instances(&self) {
        self.state.routes().functions.iter().for_each(Function::adopt_external_instances);
    }

    /// Returns a function's status, or `None` if this gateway does not own the function.
    pub fn status(&self, name: &str) -> Option<FunctionStatus> {
        self.state.routes().own(name).map(|function| function.summary())
    }

    /// Returns the statuses of the functions that other gateways own. A gateway that does not answer is left out.
    pub async fn peer_statuses(&self) -> HashMap<Arc<str>, FunctionStatus> {
        let routes = self.state.routes();
        let Some(peers) = &routes.config.peers else { return HashMap::new() };
        let answers = join_all(routes.links.keys().map(|owner| peers::ask(peers, owner, &PeerRequest::Statuses))).await;
        answers.into_iter().flatten().flat_map(|answer| answer.statuses).collect()
    }

    /// Scales a function to `count` instances, which it keeps for its `idle` period. Returns whether it exists.
    pub async fn scale(&self, name: &str, count: u32) -> std::io::Result<bool> {
        self.tell_owner(name, |name| PeerRequest::Scale(name, count), |function| function.scale_to(count)).await
    }

    /// Begins to carry out an operator's command. Returns whether the function exists.
    pub async fn command(&self, name: &str, command: Command) -> std::io::Result<bool> {
        self.tell_owner(name, |name| PeerRequest::Command(name, command), |function| function.obey_command(command))
            .await
    }

    async fn tell_owner(
        &self,
        name: &str,
        request: impl FnOnce(String) -> PeerRequest,
        if_ours: impl FnOnce(&Arc<Function>),
    ) -> std::io::Result<bool> {
        let routes = self.state.routes();
        let Some(route) = routes.named(name) else { return Ok(false) };
        match routes.config.peers.as_ref().and_then(|peers| Some((peers, peers.other_owner(&route.name)?))) {
            Some((peers, owner)) => drop(peers::ask(peers, owner, &request(route.name.to_string())).await?),
            None => if_ours(&route.function),
        }
        Ok(true)
    }

    /// Returns a function's settings, whichever gateway owns it.
    pub fn settings(&self, name: &str) -> Option<Settings> {
        self.state.routes().named(name).map(|route| route.settings.clone())
    }

    /// Counts an attempt to reload the config file.
    pub fn count_reload(&self, was_refused: bool) {
        let counters = &self.state.counters;
        if was_refused { &counters.refused_reloads } else { &counters.reloads }.fetch_add(1, Relaxed);
        counters.was_last_reload_refused.store(was_refused, Relaxed);
    }

    /// Streams the last `tail` lines that a function has printed since `since`, and with `follow` also later lines.
    pub fn logs(
        &self,
        name: &str,
        since: Time,
        tail: usize,
        follow: bool,
    ) -> Option<impl Stream<Item = LogLine> + use<>> {
        let lines = self.state.routes().named(name)?.function.log.clone().read(since, tail, follow);
        Some(lines.take_until(self.until_draining()))
    }

    /// Completes when the gateway begins to drain, which is when endless responses must stop.
    pub fn until_draining(&self) -> impl Future<Output = ()> + use<> {
        self.state.context.draining.clone().cancelled_owned()
    }
}

/// Marks the dependencies, and adds the time that they may take to start to their dependants' `start_timeout`.
fn prepare_stacks(definitions: &mut [Definition]) {
    if definitions.iter().all(|definition| definition.settings.depends_on.is_empty()) {
        return;
    }
    let indexes: HashMap<_, _> = definitions.iter().map(|definition| definition.name.clone()).zip(0..).collect();
    let order = start_order(definitions.iter().map(|one| (&*one.name, &one.settings.depends_on[..])));
    let order = order.inspect_err(|bad| tracing::error!("{} cannot start: {}", bad.function, bad.cause));
    for index in Vec::<usize>::from_iter(order.into_iter().flatten().map(|name| indexes[name])) {
        let mut longest = Duration::ZERO;
        for name in definitions[index].settings.depends_on.clone() {
            let dependency = &mut definitions[indexes[&*name]].settings;
            (dependency.is_dependency, longest) = (true, longest.max(dependency.start_timeout));
        }
        definitions[index].settings.start_timeout += longest;
    }
}
