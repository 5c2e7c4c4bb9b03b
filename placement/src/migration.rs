//! Which containers should leave a node that is foreseen to be overloaded.

use std::collections::HashMap;

use rand::RngExt;

use crate::learning::{Action, State};
use crate::{Container, ContainerId, NodeId, Placer, Resource, largest};

/// A node is left alone for so long after a move, which its reports may not show yet.
const REST_SECONDS: f64 = 15.0;
/// A new home must stay so far below the threshold, or the container would move again.
const MARGIN: f32 = 0.05;
/// Of a node's heaviest containers, and of the overloaded nodes, so many are tried in a round.
const MOST_CONTAINERS: usize = 4;
const MOST_NODES: usize = 32;

/// Advice. Nothing is booked until the replacement is placed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Migration {
    /// What should move.
    pub container: ContainerId,
    /// Where it is.
    pub from: NodeId,
    /// What the node will be short of.
    pub resource: Resource,
    /// The load of that now.
    pub load: f32,
    /// And as it is foreseen.
    pub foreseen: f32,
}

#[derive(Clone, Default)]
pub(crate) struct Mover {
    /// When the moves so far will have been paid for.
    paid_off: f64,
    resting_until: HashMap<NodeId, f64>,
}

impl Placer {
    /// The moves to begin now, the worst overload first. `now` is in seconds.
    pub fn migrations(&mut self, now: f64, may_move: impl Fn(&Container) -> bool) -> Vec<Migration> {
        let price = 60.0 / f64::from(self.tuning.moves_per_minute);
        self.mover.resting_until.retain(|_, until| now < *until);
        let loads = self.loads.nodes.iter().enumerate().filter(|(_, load)| load.is_measured());
        let mut overloaded = Vec::from_iter(
            loads
                .map(|(node, load)| (largest(load.foreseen()), node))
                .filter(|(load, node)| *load > self.tuning.overload && !self.mover.resting_until.contains_key(node)),
        );
        overloaded.sort_by(|one, other| other.0.total_cmp(&one.0));
        let mut migrations = Vec::new();
        for (load, node) in overloaded.into_iter().take(MOST_NODES) {
            // A minute's allowance may be spent at once.
            if !price.is_finite() || self.mover.paid_off + price > now + price.max(60.0) {
                break;
            }
            let migration = self.is_worth_moving(node, load).then(|| self.relieve(node, &may_move)).flatten();
            if migration.is_some() {
                self.mover.paid_off = self.mover.paid_off.max(now) + price;
            }
            self.mover.resting_until.insert(node, now + REST_SECONDS);
            migrations.extend(migration);
        }
        migrations
    }

    /// Until both have been tried in this state, the threshold decides.
    fn is_worth_moving(&mut self, node: NodeId, load: f32) -> bool {
        if self.explores() {
            return self.random.random();
        }
        let account = &self.ledger.accounts()[node];
        let fill = account.node.fill(account.requested, account.containers.len());
        let state = State::new(account.strictest.unwrap_or_default(), fill, load);
        let value = |action| self.table(node).value(state, action).filter(|_| self.tuning.learned > 0.0);
        value(Action::Migrate).zip(value(Action::Wait)).is_none_or(|(migrate, wait)| migrate >= wait)
    }

    fn relieve(&self, from: NodeId, may_move: impl Fn(&Container) -> bool) -> Option<Migration> {
        let (accounts, load) = (self.ledger.accounts(), &self.loads.nodes[from]);
        let foreseen = load.foreseen();
        let kind = (0..4).max_by(|one, other| foreseen[*one].total_cmp(&foreseen[*other]))?;
        let mut movable =
            Vec::from_iter(accounts[from].containers.iter().filter(|one| one.is_movable && may_move(one)));
        movable.retain(|container| self.loads.usage(container)[kind] > 0.0);
        movable.sort_by(|one, other| self.loads.usage(other)[kind].total_cmp(&self.loads.usage(one)[kind]));
        let has_better_home = |container: &&Container| {
            let ranking = self.score(container, (0..accounts.len()).filter(|node| *node != from));
            let best = ranking.candidates.iter().find(|candidate| Some(candidate.node) == ranking.chosen);
            best.is_some_and(|best| best.facts.load_after() < self.tuning.overload - MARGIN)
        };
        let container = movable.into_iter().take(MOST_CONTAINERS).find(has_better_home)?.id;
        let resource = Resource::ALL[kind];
        Some(Migration { container, from, resource, load: load.now[kind], foreseen: foreseen[kind] })
    }
}
