//! Chooses the containers to move off nodes that are forecast to be overloaded, or that could sleep without them.
//!
//! A move costs a new start, and disturbs the calls that the container serves. It is made only if the container is
//! expected to live long enough to repay that. Costs and gains are both in core-seconds, so a large node is worth more moves.

use std::collections::HashMap;

use rand::RngExt;

use crate::learning::{Action, State};
use crate::{Container, ContainerId, NodeId, Placer, Resource, largest};

/// A node is left alone for this long after a move, because its reports may not show the move yet.
const COOLDOWN_SECONDS: f64 = 15.0;
/// The destination must stay this far below the overload threshold, or the container would move again.
const MARGIN: f32 = 0.03;
/// A container that has not been seen to start, or that started faster, is taken to need this many seconds.
const MIN_START_SECONDS: f32 = 2.0;
/// A core-second of contention delays calls, so it counts as this many core-seconds of an idle node.
const CONTENTION_WEIGHT: f32 = 8.0;
/// A node that is being emptied counts as empty for this many rounds after a move, so that it is not filled again.
const DRAINING_ROUNDS: u64 = 24;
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
                if migration.is_some() && !is_overloaded {
                    self.loads.mark_draining(node, DRAINING_ROUNDS);
                }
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
        underused.retain(|node| {
            let info = &infos[*node];
            let tenants = || info.containers.iter().filter(|one| !one.is_daemon);
            // Left alone, the node would stay awake until its last container ends.
            let gain = || tenants().map(|one| self.life_seconds(one)).fold(0.0, f32::max) * info.node.cores();
            info.highest_qos.is_some()
                && info.fill() < self.settings.drain_below
                && !info.node.is_protected
                && !self.is_kept(*node)
                && tenants().all(&may_move)
                && gain() > self.settings.move_cost * tenants().map(|one| self.move_seconds(one)).sum::<f32>()
        });
        underused.sort_by_key(|node| infos[*node].containers.len());
        (overloaded, underused)
    }

    /// How much longer a container is expected to run. Lifetimes have long tails, so without a plan that is about as
    /// long as it has run so far.
    fn life_seconds(&self, container: &Container) -> f32 {
        let age = self.loads.age(container.id) as f32 * self.round_seconds;
        self.plans.life_seconds(container.workload, age)
    }

    /// The seconds for which a move is charged. A container that uses all the CPU that it requests costs twice as much
    /// to move as an idle one.
    fn move_seconds(&self, container: &Container) -> f32 {
        container.start_seconds.max(MIN_START_SECONDS) * (1.0 + self.loads.busy_share(container))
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
        let node = &self.state.nodes()[from].node;
        // The gain is the share of the node's time that the move saves from contention, for as long as it lasts.
        let worth = |one: &Container| {
            let relief = node.shares(self.loads.usage(one))[kind].min(forecast[kind] - self.settings.overload);
            CONTENTION_WEIGHT * relief * node.cores() * self.life_seconds(one) / self.move_seconds(one)
        };
        let containers = self.state.nodes()[from].containers.iter();
        let mut movable = Vec::from_iter(
            containers.filter(|one| may_move(one) && worth(one) > self.settings.move_cost && !node.is_protected),
        );
        movable.sort_by(|one, other| worth(other).total_cmp(&worth(one)));
        let container =
            movable.into_iter().take(MAX_CONTAINERS).find(|one| self.best_destination(one, from).is_some())?;
        Some(Migration { container: container.id, from, cause })
    }

    /// Moves the idlest container first. Every container must have a fuller node to go to, so that the moves are not in
    /// vain and two nodes never drain into each other.
    fn drain(&self, from: NodeId) -> Option<Migration> {
        let infos = self.state.nodes();
        let tenants = || infos[from].containers.iter().filter(|one| !one.is_daemon);
        let is_better = |node: NodeId| infos[node].highest_qos.is_some() && infos[node].fill() > infos[from].fill();
        let idlest =
            tenants().min_by(|one, other| self.loads.busy_share(one).total_cmp(&self.loads.busy_share(other)))?;
        let can_all_leave = tenants().all(|one| self.best_destination(one, from).is_some_and(is_better));
        can_all_leave.then_some(Migration { container: idlest.id, from, cause: MigrationReason::Underused })
    }

    /// Returns the best other node for `container`, or `None` if there is none or the move would nearly overload it.
    fn best_destination(&self, container: &Container, from: NodeId) -> Option<NodeId> {
        let ranking = self.score(container, (0..self.state.nodes().len()).filter(|node| *node != from));
        let best = ranking.candidates.iter().find(|candidate| Some(candidate.node) == ranking.chosen)?;
        (best.features.load_after() < self.settings.overload - MARGIN).then_some(best.node)
    }
}
