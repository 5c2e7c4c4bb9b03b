//! Changes and inspects what a running gateway serves.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use preheat_core::{PoolStatus, Time};
use serde::{Deserialize, Serialize};

use crate::function::{Function, Role};
use crate::peers::{self, Handover, Question};
use crate::routes::{Route, Routes};
use crate::{Definition, Line, Member, Rules, Shared};

/// A handle to a gateway, cheap to clone.
#[derive(Clone)]
pub struct Control {
    shared: Arc<Shared>,
    applying: Arc<Mutex<()>>,
}

/// How a function stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// Its pool.
    pub pool: PoolStatus,
    /// Its calls that have ended since its gateway got it.
    pub calls: u64,
}

impl Control {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, applying: Arc::default() }
    }

    /// Makes these the functions that exist, without failing a call to any that stays. One with a backend of
    /// another version is rolled over to it. Unless they are complete, other names get a 503 and not a 404.
    ///
    /// A function that comes back from another gateway needs a new backend.
    pub fn apply(&self, definitions: Vec<Definition>, rules: Rules, is_complete: bool) {
        let _one_at_a_time = self.applying.lock();
        if self.shared.draining.is_cancelled() {
            return;
        }
        let before = self.shared.routes();
        let owner = |definition: &Definition| rules.peers.as_ref()?.other_owner(&definition.name);
        let owners: Vec<Option<&Member>> = definitions.iter().map(owner).collect();
        let staying =
            |definition: &Definition| before.own(&definition.name).filter(|function| function.can_become(definition));

        let may_be_held = |(definition, owner): &(&Definition, &Option<&Member>)| {
            let is_shared = rules.peers.is_some() || definition.backend.rolls_out_itself();
            is_shared && owner.is_none() && definition.settings.concurrency > 0 && staying(definition).is_none()
        };
        let (held, handover) =
            Handover::of(definitions.iter().zip(&owners).filter(may_be_held).map(|pair| pair.0.name.clone()));

        let mut ending: HashMap<_, _> =
            before.pools().map(|function| (function.name.clone(), function.clone())).collect();
        let mut links = HashMap::<Member, Arc<Function>>::new();
        let route = |(definition, owner): (Definition, Option<&Member>)| {
            let (function, is_kept) = match (owner, staying(&definition)) {
                (Some(owner), _) => {
                    let kept = before.links.get(owner).cloned();
                    let (is_kept, start) =
                        (kept.is_some(), || Function::start(&owner.link(), Role::Link, self.shared.clone()));
                    (links.entry(owner.clone()).or_insert_with(|| kept.unwrap_or_else(start)).clone(), is_kept)
                }
                (None, Some(function)) => (function.redefine(&definition), true),
                (None, None) => (Function::start(&definition, Role::Own(handover.clone()), self.shared.clone()), false),
            };
            if is_kept {
                ending.remove(&function.name);
            }
            let Definition { name, settings, front, .. } = definition;
            let settings = if owner.is_some() { peers::forwarded(settings) } else { settings };
            Arc::new(Route { prefix: format!("/function/{name}"), name, function, settings, front })
        };
        let all = definitions.into_iter().zip(owners).map(route).collect();
        let leaving =
            before.leaving.iter().filter(|function| !function.is_over()).chain(ending.values()).cloned().collect();
        self.shared.has_peers.fetch_or(rules.peers.is_some(), Ordering::Relaxed);
        *self.shared.routes.write() = Arc::new(Routes::new(all, links, leaving, rules, is_complete));
        // Calls that wait in these find their new routes.
        ending.values().for_each(Function::close);
        self.shared.redefined.notify_one();
        self.shared.rerouted.notify_waiters();
        tokio::spawn(peers::watch_over(self.shared.clone(), held));
    }

    /// Has every function take over the instances that someone else has started.
    pub fn adopt_found(&self) {
        self.shared.routes().functions.iter().for_each(Function::adopt_found);
    }

    /// How a function stands, if this gateway has it.
    pub fn standing(&self, name: &str) -> Option<Standing> {
        self.shared.routes().own(name).map(|function| function.standing())
    }

    /// How the functions stand that the other gateways have, as far as those answer.
    pub async fn standings_elsewhere(&self) -> HashMap<Arc<str>, Standing> {
        let routes = self.shared.routes();
        let Some(peers) = &routes.rules.peers else { return HashMap::new() };
        let answers = join_all(routes.links.keys().map(|owner| peers::ask(peers, owner, &Question::Standings))).await;
        answers.into_iter().flatten().flat_map(|answer| answer.standings).collect()
    }

    /// Has a function go to this size, and keep it for its `idle` period. Returns whether it exists.
    pub async fn scale(&self, name: &str, count: u32) -> std::io::Result<bool> {
        let routes = self.shared.routes();
        let Some(route) = routes.named(name) else { return Ok(false) };
        match routes.rules.peers.as_ref().and_then(|peers| Some((peers, peers.other_owner(&route.name)?))) {
            Some((peers, owner)) => {
                drop(peers::ask(peers, owner, &Question::Scale(route.name.to_string(), count)).await?)
            }
            None => route.function.scale_to(count),
        }
        Ok(true)
    }

    /// The last `tail` lines that a function has printed since then, and with `follow` those still to come.
    pub fn logs(&self, name: &str, since: Time, tail: usize, follow: bool) -> Option<impl Stream<Item = Line> + use<>> {
        let lines = self.shared.routes().named(name)?.function.log.clone().read(since, tail, follow);
        Some(lines.take_until(self.until_draining()))
    }

    /// Completes when responses without end must stop.
    pub fn until_draining(&self) -> impl Future<Output = ()> + use<> {
        self.shared.draining.clone().cancelled_owned()
    }
}
