//! Which containers should leave a node that is foreseen to be overloaded, or that could sleep without them.

use std::collections::HashMap;
use std::fmt;

use rand::RngExt;

use crate::learning::{Action, State};
use crate::{Container, ContainerId, NodeId, Placer, Resource, largest};

/// A node is left alone for so long after a move, which its reports may not show yet.
const REST_SECONDS: f64 = 15.0;
/// A new home must stay so far below the threshold, or the container would move again.
const MARGIN: f32 = 0.03;
/// A container that has lived for so many rounds will probably not end soon by itself.
const SETTLED_ROUNDS: u64 = 24;
/// Of a node's heaviest containers, and of the nodes of each cause, so many are tried in a round.
const MAX_CONTAINERS: usize = 4;
const MAX_NODES: usize = 32;

/// Advice. Nothing is booked until the replacement is placed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Migration {
    /// What should move.
    pub container: ContainerId,
    /// Where it is.
    pub from: NodeId,
    /// Why.
    pub cause: Cause,
}

/// What is wrong with a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// It will be short of something.
    Overload {
        /// Of what.
        resource: Resource,
        /// The load of that.
        now: f32,
        /// And as it is foreseen.
        foreseen: f32,
    },
    /// It is awake for little.
    Thin,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Overload { resource, now, foreseen } => {
                write!(
                    f,
                    "whose {} is at {:.0}% and foreseen at {:.0}%",
                    resource.name(),
                    100.0 * now,
                    100.0 * foreseen
                )
            }
            Self::Thin => f.write_str("which is nearly empty"),
        }
    }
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
        if !price.is_finite() {
            return Vec::new();
        }
        let may_move = |container: &Container| container.is_movable && may_move(container);
        let mut migrations = Vec::new();
        self.mover.resting_until.retain(|_, until| now < *until);
        // A minute's allowance may be spent at once, but half of it is kept for overloads.
        let (overloaded, thin) = self.troubled_nodes(may_move);
        for (nodes, is_overloaded, credit) in [(overloaded, true, 60.0), (thin, false, 30.0)] {
            for node in nodes.into_iter().take(MAX_NODES) {
                if self.mover.paid_off + price > now + price.max(credit) {
                    break;
                }
                let migration = match is_overloaded {
                    true => self.is_worth_moving(node).then(|| self.relieve(node, may_move)).flatten(),
                    false => self.drain(node),
                };
                if migration.is_some() {
                    self.mover.paid_off = self.mover.paid_off.max(now) + price;
                }
                if is_overloaded || migration.is_none() {
                    self.mover.resting_until.insert(node, now + REST_SECONDS);
                }
                migrations.extend(migration);
            }
        }
        migrations
    }

    /// The overloaded ones, the worst first, and those that could be emptied, the easiest first.
    fn troubled_nodes(&self, may_move: impl Fn(&Container) -> bool) -> (Vec<NodeId>, Vec<NodeId>) {
        let (accounts, load) = (self.ledger.accounts(), |node: &NodeId| largest(self.loads.nodes[*node].foreseen()));
        let is_watched =
            |node: &NodeId| self.loads.nodes[*node].is_measured() && !self.mover.resting_until.contains_key(node);
        let (mut overloaded, mut thin): (Vec<_>, Vec<_>) =
            (0..accounts.len()).filter(is_watched).partition(|node| load(node) > self.tuning.overload);
        overloaded.sort_by(|one, other| load(other).total_cmp(&load(one)));
        let can_leave = |one: &Container| one.is_daemon || (may_move(one) && self.loads.age(one.id) >= SETTLED_ROUNDS);
        thin.retain(|node| {
            let account = &accounts[*node];
            account.strictest.is_some()
                && account.fill() < self.tuning.drain_below
                && account.containers.iter().all(can_leave)
        });
        thin.sort_by_key(|node| accounts[*node].containers.len());
        (overloaded, thin)
    }

    /// Until both have been tried in this state, the threshold decides.
    fn is_worth_moving(&mut self, node: NodeId) -> bool {
        if self.explores() {
            return self.random.random();
        }
        let (account, load) = (&self.ledger.accounts()[node], largest(self.loads.nodes[node].foreseen()));
        let state = State::new(account.strictest.unwrap_or_default(), account.fill(), load);
        let value = |action| self.table(node).value(state, action).filter(|_| self.tuning.learned > 0.0);
        value(Action::Migrate).zip(value(Action::Wait)).is_none_or(|(migrate, wait)| migrate >= wait)
    }

    fn relieve(&self, from: NodeId, may_move: impl Fn(&Container) -> bool) -> Option<Migration> {
        let (load, foreseen) = (self.loads.nodes[from].now, self.loads.nodes[from].foreseen());
        let kind = (0..4).max_by(|one, other| foreseen[*one].total_cmp(&foreseen[*other]))?;
        let cause = Cause::Overload { resource: Resource::ALL[kind], now: load[kind], foreseen: foreseen[kind] };
        let weight = |container: &Container| self.loads.usage(container)[kind];
        let containers = self.ledger.accounts()[from].containers.iter();
        let mut movable = Vec::from_iter(containers.filter(|one| may_move(one) && weight(one) > 0.0));
        movable.sort_by(|one, other| weight(other).total_cmp(&weight(one)));
        let container = movable.into_iter().take(MAX_CONTAINERS).find(|one| self.next_home(one, from).is_some())?;
        Some(Migration { container: container.id, from, cause })
    }

    /// Only to a fuller node, so that two do not empty into each other.
    fn drain(&self, from: NodeId) -> Option<Migration> {
        let accounts = self.ledger.accounts();
        let container = accounts[from].containers.iter().find(|one| !one.is_daemon)?;
        let home = &accounts[self.next_home(container, from)?];
        let is_better = home.strictest.is_some() && home.fill() > accounts[from].fill();
        is_better.then_some(Migration { container: container.id, from, cause: Cause::Thin })
    }

    /// Where it would go, unless it would overload that.
    fn next_home(&self, container: &Container, from: NodeId) -> Option<NodeId> {
        let ranking = self.score(container, (0..self.ledger.accounts().len()).filter(|node| *node != from));
        let best = ranking.candidates.iter().find(|candidate| Some(candidate.node) == ranking.chosen)?;
        (best.facts.load_after() < self.tuning.overload - MARGIN).then_some(best.node)
    }
}
