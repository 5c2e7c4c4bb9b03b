//! How good a node is for a container: the papers' suitability, less their energy penalty, plus the learned value.

use serde::{Deserialize, Serialize};

use crate::learning::{Action, State};
use crate::loads::NodeLoad;
use crate::{Account, Container, Qos, Resource, Shares, Table, Tuning, Usage, largest};

const RESOURCE_WEIGHTS: Shares = [0.5, 0.2, 0.15, 0.15];
/// So that a node with nothing left is very unsuitable, but not infinitely.
const MIN_FREE: f32 = 0.01;
const WORST_FIT: f32 = -3.0;
/// Containers of one workload rise and fall together, so each on the node adds this share of its need.
const TWIN_HEADROOM: f32 = 0.3;
/// For each level of trust that a container does not need, and another might.
const TRUST_PRICE: f32 = 0.3;

/// All that a score depends on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Facts {
    /// Requests, with the container's.
    pub(crate) booked: Shares,
    /// Real use, without the container's.
    pub(crate) load: Shares,
    /// What the container is expected to use.
    pub(crate) need: Shares,
    pub(crate) rise: Shares,
    /// What the container would draw there: in watts, until the placer makes it relative to the average node.
    pub(crate) running: f32,
    /// What waking the node would add, as a share of its peak.
    pub(crate) waking: f32,
    pub(crate) spare_trust: f32,
    pub(crate) slots_taken: f32,
    /// The containers of the same workload there.
    pub(crate) twins: f32,
    pub(crate) strictest: Option<Qos>,
}

/// The parts of a score, with their weights applied.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) suitability: f32,
    pub(crate) energy_penalty: f32,
    pub(crate) learned: f32,
}

impl Terms {
    pub(crate) fn score(self) -> f32 {
        self.suitability - self.energy_penalty + self.learned
    }
}

impl Facts {
    pub(crate) fn new(container: &Container, usage: Usage, account: &Account, load: &NodeLoad) -> Self {
        let node = &account.node;
        let need = node.shares(usage);
        Self {
            booked: node.shares(account.requested_with(container).map(|amount| amount as f32)),
            load: load.now,
            need,
            rise: load.rise,
            running: node.power.idle * node.fill(container.request, 1) + (node.power.peak - node.power.idle) * need[0],
            waking: node.power.idle / node.power.peak.max(1.0),
            spare_trust: node.trust.above(container.clearance).into(),
            twins: account.workloads.iter().filter(|workload| **workload == container.workload).count() as f32,
            slots_taken: (account.containers.len() + 1) as f32 / node.slots as f32,
            strictest: account.strictest,
        }
    }

    /// The foreseen load of the scarcest resource, with the container.
    pub(crate) fn load_after(&self) -> f32 {
        largest(std::array::from_fn(|kind| self.taken(kind) + self.need[kind]))
    }

    fn taken(&self, kind: usize) -> f32 {
        let headroom = if kind == Resource::Memory as usize { 0.0 } else { TWIN_HEADROOM * self.twins };
        self.load[kind] + self.rise[kind] + headroom * self.need[kind]
    }

    pub(crate) fn terms(&self, qos: Qos, tuning: &Tuning, table: &Table) -> Terms {
        let fit = |kind: usize| {
            let free = (1.0 - self.taken(kind)).max(MIN_FREE);
            RESOURCE_WEIGHTS[kind] * (1.0 - self.need[kind] / free).max(WORST_FIT)
        };
        let waking = if self.strictest.is_none() { self.waking } else { 0.0 };
        let fill = largest(self.booked).max(self.slots_taken);
        let state = State::new(self.strictest.unwrap_or(qos).max(qos), fill, self.load_after());
        Terms {
            suitability: qos.priority() * (0..4).map(fit).sum::<f32>() - TRUST_PRICE * self.spare_trust,
            energy_penalty: tuning.energy * (self.running + waking),
            learned: tuning.learned * table.value(state, Action::Place).unwrap_or(0.0),
        }
    }
}
