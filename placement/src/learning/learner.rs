//! What one node learns from what happens on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::table::{BEST, WORST};
use super::{Action, Delta, State, Table};
use crate::{Account, Qos, Usage, largest};

const DISCOUNT: f32 = 0.7;
/// Until it falls to this, the rate makes a value the mean of what was seen.
const MIN_RATE: f32 = 0.05;
/// A critical container that runs 1% slower loses more than a full node gains over an empty one.
const LATENESS_WEIGHT: f32 = 1200.0;
const MIGRATION_PRICE: f32 = 0.6;

/// A node over one round.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    /// At the round's end.
    pub account: &'a Account,
    /// Its real use.
    pub usage: Usage,
    /// The share of its time that work lost to contention.
    pub slowdown: f32,
    /// Whether a container was placed on it.
    pub has_gained: bool,
    /// Whether one was moved away.
    pub has_shed: bool,
}

/// One node's.
#[derive(Clone, Debug, Default)]
pub struct Learner {
    base: Arc<Table>,
    /// Since they were last taken.
    deltas: BTreeMap<usize, Delta>,
    /// The last state, and whether a placement brought it about.
    last: Option<(State, bool)>,
}

impl Learner {
    /// Goes on from this table. Deltas that have not been taken are kept.
    pub fn adopt(&mut self, table: Arc<Table>) {
        self.base = table;
    }

    /// What its deltas are changes to.
    pub fn base(&self) -> &Arc<Table> {
        &self.base
    }

    /// Learns from a round, and returns its reward. A node that could sleep has none.
    pub fn observe(&mut self, seen: Observation<'_>) -> Option<f32> {
        let (last, Account { node, strictest, .. }) = (self.last.take(), seen.account);
        let (strictest, fill) = ((*strictest)?, seen.account.fill());
        let state = State::new(strictest, fill, largest(node.shares(seen.usage)));
        self.last = Some((state, seen.has_gained));
        let reward = reward(strictest, fill, seen);
        if let Some((before, was_placed)) = last {
            let action = match (seen.has_shed, was_placed) {
                (true, _) => Action::Migrate,
                (false, true) => Action::Place,
                (false, false) => Action::Wait,
            };
            let next = [Action::Wait, Action::Migrate].map(|action| self.entry(state.entry(action)));
            let best = next.iter().filter(|entry| entry.1 > 0).map(|entry| entry.0).reduce(f32::max);
            self.update(before.entry(action), (1.0 - DISCOUNT) * reward + DISCOUNT * best.unwrap_or(reward));
        }
        Some(reward)
    }

    /// What has been learnt since the last time, for an aggregator.
    pub fn take_deltas(&mut self) -> Vec<Delta> {
        std::mem::take(&mut self.deltas).into_values().collect()
    }

    /// For a node that learns alone: its deltas go into its own table.
    pub fn keep_deltas(&mut self) {
        self.take_deltas().into_iter().for_each(|delta| Arc::make_mut(&mut self.base).apply(delta));
    }

    fn entry(&self, entry: usize) -> (f32, u32) {
        let ((value, visits), delta) = (self.base.entries[entry], self.deltas.get(&entry).copied().unwrap_or_default());
        (value + delta.change, visits.saturating_add(delta.visits))
    }

    fn update(&mut self, entry: usize, target: f32) {
        let (value, visits) = self.entry(entry);
        let delta = self.deltas.entry(entry).or_insert(Delta { entry: entry as u32, change: 0.0, visits: 0 });
        delta.change += MIN_RATE.max(1.0 / (visits as f32 + 1.0)) * (target - value);
        delta.visits = delta.visits.saturating_add(1);
    }
}

/// The fuller a node, the more containers share its idle power.
fn reward(strictest: Qos, fill: f32, seen: Observation<'_>) -> f32 {
    let moving = if seen.has_shed { MIGRATION_PRICE } else { 0.0 };
    (fill - LATENESS_WEIGHT * seen.slowdown / strictest.deadline() - moving).clamp(WORST, BEST)
}
