//! Q-learning on one node, from that node's own observations.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::table::{MAX_VALUE, MIN_VALUE};
use super::{Action, Delta, State, Table};
use crate::{NodeInfo, Qos, Usage, largest};

const DISCOUNT: f32 = 0.7;
/// The learning rate is 1 / visits, which makes a value the mean of its targets, until it falls to this minimum.
const MIN_LEARNING_RATE: f32 = 0.05;
/// With this weight, slowing a critical container by 1% costs more than a full node gains over an empty one.
const LATENESS_WEIGHT: f32 = 1200.0;
const MIGRATION_PENALTY: f32 = 0.6;

/// What happened on a node during one round.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    /// The node's info at the end of the round.
    pub info: &'a NodeInfo,
    /// The node's measured usage.
    pub usage: Usage,
    /// The share of time that the node's work lost to contention.
    pub slowdown: f32,
    /// Whether a container was placed on the node.
    pub has_placement: bool,
    /// Whether a container was moved off the node.
    pub has_migration: bool,
}

/// The Q-learner of one node.
#[derive(Clone, Debug, Default)]
pub struct Learner {
    /// The table to which the deltas are relative. If it is replaced, deltas that have not been taken are kept.
    pub base: Arc<Table>,
    /// The changes made since [`Self::take_deltas`] was last called.
    deltas: BTreeMap<usize, Delta>,
    /// The previous state, and whether a placement caused it.
    last: Option<(State, bool)>,
}

impl Learner {
    /// Learns from a round and returns its reward, or `None` if the node holds nothing but daemons.
    pub fn observe(&mut self, observation: Observation<'_>) -> Option<f32> {
        let (last, NodeInfo { node, highest_qos, .. }) = (self.last.take(), observation.info);
        let (highest_qos, fill) = ((*highest_qos)?, observation.info.fill());
        let state = State::new(highest_qos, fill, largest(node.shares(observation.usage)));
        self.last = Some((state, observation.has_placement));
        let reward = reward(highest_qos, fill, observation);
        if let Some((before, was_placed)) = last {
            let action = match (observation.has_migration, was_placed) {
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

    /// Removes and returns the deltas learned since the last call, so that they can be sent to an aggregator.
    pub fn take_deltas(&mut self) -> Vec<Delta> {
        std::mem::take(&mut self.deltas).into_values().collect()
    }

    /// Applies the deltas to the learner's own table. This is for a node that learns without an aggregator.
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
        delta.change += MIN_LEARNING_RATE.max(1.0 / (visits as f32 + 1.0)) * (target - value);
        delta.visits = delta.visits.saturating_add(1);
    }
}

/// A fuller node earns a higher reward, because more containers share its idle power.
fn reward(highest_qos: Qos, fill: f32, observation: Observation<'_>) -> f32 {
    let moving = if observation.has_migration { MIGRATION_PENALTY } else { 0.0 };
    (fill - LATENESS_WEIGHT * observation.slowdown / highest_qos.deadline() - moving).clamp(MIN_VALUE, MAX_VALUE)
}
