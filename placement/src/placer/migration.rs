//! Chooses the containers to move off nodes that are forecast to be overloaded, or that could sleep without them.

use std::collections::HashMap;

use rand::RngExt;

use crate::learning::{Action, State};
use crate::{Container, ContainerId, NodeId, Placer, Resource, largest};

/// A node is left alone for this long after a move, because its reports may not show the move yet.
const COOLDOWN_SECONDS: f64 = 15.0;
/// The destination must stay this far below the overload threshold, or the container would move again.
const MARGIN: f32 = 0.03;
/// A container that has run for this many rounds is unlikely to end soon by itself.
const SETTLED_ROUNDS: u64 = 24;
/// Each round tries at most this many of a node's heaviest containers, and `MAX_NODES` nodes for each cause.
const MAX_CONTAINERS: usize = 4;
const MAX_NODES: usize = 32;

/// A recommended move. The cluster state does not change until the replacement is placed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Migration {
    /// The container to move.
    pub container: ContainerId,
    /// The node that holds the container now.
    pub from: NodeId,
    /// The reason for the move.
    pub cause: MigrationReason,
}

/// The reason why a container should leave its node.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub enum MigrationReason {
    /// The node is forecast to run short of a resource.
    #[display("whose {} is at {:.0}% and is forecast to reach {:.0}%", resource.name(), 100.0 * now, 100.0 * forecast)]
    Overload {
        /// The resource with the highest forecast load.
        resource: Resource,
        /// The current load of that resource.
        now: f32,
        /// The forecast load of that resource.
        forecast: f32,
    },
    /// The node is nearly empty, and could sleep if its containers moved.
    #[display("which is nearly empty")]
    Underused,
}

#[derive(Clone, Default)]
pub(crate) struct MigrationLimiter {
    /// The time, in seconds, at which the rate limit will have recovered from all moves so far.
    quota_recovers_at: f64,
    cooldown_until: HashMap<NodeId, f64>,
}

impl Placer {
    /// Returns the moves to start now, beginning with the worst overload. `now` is in seconds.
    pub fn migrations(&mut self, now: f64, may_move: impl Fn(&Container) -> bool) -> Vec<Migration> {
        let seconds_per_move = 60.0 / f64::from(self.settings.moves_per_minute);
        if !seconds_per_move.is_finite() {
            return Vec::new();
        }
        let may_move = |container: &Container| container.is_movable && may_move(container);
        let mut migrations = Vec::new();
        self.limiter.cooldown_until.retain(|_, until| now < *until);
        // A minute's quota of moves may be used at once, but half of it is reserved for overloads.
        let (overloaded, underused) = self.source_nodes(may_move);
        for (nodes, is_overloaded, burst_seconds) in [(overloaded, true, 60.0), (underused, false, 30.0)] {
            for node in nodes.into_iter().take(MAX_NODES) {
                if self.limiter.quota_recovers_at + seconds_per_move > now + seconds_per_move.max(burst_seconds) {
                    break;
                }
                let migration = match is_overloaded {
                    true => self.is_worth_moving(node).then(|| self.relieve(node, may_move)).flatten(),
                    false => self.drain(node),
                };
                if migration.is_some() {
                    self.limiter.quota_recovers_at = self.limiter.quota_recovers_at.max(now) + seconds_per_move;
                }
                if is_overloaded || migration.is_none() {
                    self.limiter.cooldown_until.insert(node, now + COOLDOWN_SECONDS);
                }
                migrations.extend(migration);
            }
        }
        migrations
    }

    /// Returns the overloaded nodes, worst first, and the nodes that could be emptied, easiest first.
    fn source_nodes(&self, may_move: impl Fn(&Container) -> bool) -> (Vec<NodeId>, Vec<NodeId>) {
        let (infos, load) = (self.state.nodes(), |node: &NodeId| largest(self.loads.nodes[*node].forecast()));
        let is_watched =
            |node: &NodeId| self.loads.nodes[*node].is_measured() && !self.limiter.cooldown_until.contains_key(node);
        let (mut overloaded, mut underused): (Vec<_>, Vec<_>) =
            (0..infos.len()).filter(is_watched).partition(|node| load(node) > self.settings.overload);
        overloaded.sort_by(|one, other| load(other).total_cmp(&load(one)));
        let can_leave = |one: &Container| one.is_daemon || (may_move(one) && self.loads.age(one.id) >= SETTLED_ROUNDS);
        underused.retain(|node| {
            let info = &infos[*node];
            info.highest_qos.is_some()
                && info.fill() < self.settings.drain_below
                && info.containers.iter().all(can_leave)
        });
        underused.sort_by_key(|node| infos[*node].containers.len());
        (overloaded, underused)
    }

    /// Whether the Q-table values migrating at least as highly as waiting. Until both actions have been tried in this
    /// state, the overload threshold alone decides.
    fn is_worth_moving(&mut self, node: NodeId) -> bool {
        if self.explores() {
            return self.random.random();
        }
        let (info, load) = (&self.state.nodes()[node], largest(self.loads.nodes[node].forecast()));
        let state = State::new(info.highest_qos.unwrap_or_default(), info.fill(), load);
        let value = |action| self.table(node).value(state, action).filter(|_| self.settings.learned > 0.0);
        value(Action::Migrate).zip(value(Action::Wait)).is_none_or(|(migrate, wait)| migrate >= wait)
    }

    fn relieve(&self, from: NodeId, may_move: impl Fn(&Container) -> bool) -> Option<Migration> {
        let (load, forecast) = (self.loads.nodes[from].now, self.loads.nodes[from].forecast());
        let kind = (0..4).max_by(|one, other| forecast[*one].total_cmp(&forecast[*other]))?;
        let cause =
            MigrationReason::Overload { resource: Resource::ALL[kind], now: load[kind], forecast: forecast[kind] };
        let weight = |container: &Container| self.loads.usage(container)[kind];
        let containers = self.state.nodes()[from].containers.iter();
        let mut movable = Vec::from_iter(containers.filter(|one| may_move(one) && weight(one) > 0.0));
        movable.sort_by(|one, other| weight(other).total_cmp(&weight(one)));
        let container =
            movable.into_iter().take(MAX_CONTAINERS).find(|one| self.best_destination(one, from).is_some())?;
        Some(Migration { container: container.id, from, cause })
    }

    /// Moves a container only to a fuller node, so that two nodes never drain into each other.
    fn drain(&self, from: NodeId) -> Option<Migration> {
        let infos = self.state.nodes();
        let container = infos[from].containers.iter().find(|one| !one.is_daemon)?;
        let destination = &infos[self.best_destination(container, from)?];
        let is_better = destination.highest_qos.is_some() && destination.fill() > infos[from].fill();
        is_better.then_some(Migration { container: container.id, from, cause: MigrationReason::Underused })
    }

    /// Returns the best other node for `container`, or `None` if there is none or the move would nearly overload it.
    fn best_destination(&self, container: &Container, from: NodeId) -> Option<NodeId> {
        let ranking = self.score(container, (0..self.state.nodes().len()).filter(|node| *node != from));
        let best = ranking.candidates.iter().find(|candidate| Some(candidate.node) == ranking.chosen)?;
        (best.features.load_after() < self.settings.overload - MARGIN).then_some(best.node)
    }
}
