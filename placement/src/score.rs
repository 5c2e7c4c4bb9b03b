//! Scores a node for a container: the papers' suitability, minus their energy penalty, plus the learned Q-value.

use serde::{Deserialize, Serialize};

use crate::learning::{Action, State};
use crate::loads::NodeLoad;
use crate::{Container, NodeInfo, PlacerSettings, Qos, Resource, Shares, Table, Usage, largest};

const RESOURCE_WEIGHTS: Shares = [0.5, 0.2, 0.15, 0.15];
/// This floor makes a node with nothing left very unsuitable, but keeps its score finite.
const MIN_FREE: f32 = 0.01;
const WORST_FIT: f32 = -3.0;
/// Containers of one workload peak together, so each one already on the node adds this share of the new container's
/// expected usage as headroom.
const SAME_WORKLOAD_HEADROOM: f32 = 0.3;
/// The penalty for each level of trust that a container does not need, since another container might need it.
const SPARE_TRUST_PENALTY: f32 = 0.1;
/// The penalty for a node that lacks one of the container's images.
const PULL_PENALTY: f32 = 0.5;
/// Above this load, containers slow each other down. The penalty is for each whole node's worth of load above it. The
/// Q-table learns of that too, but in steps that are too coarse for a node that holds dozens of containers.
const CONTENTION_LOAD: f32 = 0.8;
const CONTENTION_PENALTY: f32 = 50.0;

/// The properties of a node and a container that determine the score.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Features {
    /// The node's total requests, including the new container's.
    pub(crate) requested: Shares,
    /// The node's real load, without the new container.
    pub(crate) load: Shares,
    /// What the container is expected to use.
    pub(crate) need: Shares,
    pub(crate) rise: Shares,
    /// The power that the container would draw on the node. It is in watts until the placer divides it by the mean over
    /// all candidates.
    pub(crate) running_power: f32,
    /// The power that waking the node would add, as a share of its peak. It is 0 if the node stays awake anyway.
    pub(crate) wake_up_power: f32,
    pub(crate) spare_trust: f32,
    /// Whether the node would have to pull one of the container's images.
    pub(crate) must_pull: bool,
    pub(crate) slots_taken: f32,
    /// The number of containers of the same workload on the node.
    pub(crate) same_workload: f32,
    pub(crate) highest_qos: Option<Qos>,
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

impl Features {
    pub(crate) fn new(container: &Container, usage: Usage, images: &[u64], info: &NodeInfo, load: &NodeLoad) -> Self {
        let node = &info.node;
        let need = node.shares(usage);
        let could_sleep = info.highest_qos.is_none() || load.draining_rounds > 0;
        Self {
            requested: node.shares(info.requested_with(container).map(|amount| amount as f32)),
            load: load.now,
            need,
            rise: load.rise,
            running_power: node.power.idle * node.fill(container.request, 1)
                + (node.power.peak - node.power.idle) * need[0],
            wake_up_power: if could_sleep { node.power.idle / node.power.peak.max(1.0) } else { 0.0 },
            must_pull: images.iter().any(|image| node.images.binary_search(image).is_err()),
            spare_trust: node.trust.above(container.clearance).into(),
            same_workload: info.workloads.iter().filter(|workload| **workload == container.workload).count() as f32,
            slots_taken: (info.containers.len() + 1) as f32 / node.slots as f32,
            highest_qos: info.highest_qos,
        }
    }

    /// Returns the forecast load of the scarcest resource, including the new container.
    pub(crate) fn load_after(&self) -> f32 {
        largest(std::array::from_fn(|kind| self.taken(kind) + self.need[kind]))
    }

    fn taken(&self, kind: usize) -> f32 {
        let headroom =
            if kind == Resource::Memory as usize { 0.0 } else { SAME_WORKLOAD_HEADROOM * self.same_workload };
        self.load[kind] + self.rise[kind] + headroom * self.need[kind]
    }

    pub(crate) fn terms(&self, qos: Qos, settings: &PlacerSettings, table: &Table) -> Terms {
        let fit = |kind: usize| {
            let free = (1.0 - self.taken(kind)).max(MIN_FREE);
            RESOURCE_WEIGHTS[kind] * (1.0 - self.need[kind] / free).max(WORST_FIT)
        };
        let fill = largest(self.requested).max(self.slots_taken);
        let state = State::new(self.highest_qos.unwrap_or(qos).max(qos), fill, self.load_after());
        // Memory is left out, because using more of it slows nothing down until it runs out.
        let contended = [Resource::Cpu, Resource::Bandwidth, Resource::Io].map(|kind| kind as usize);
        let contended = contended.map(|kind| self.taken(kind) + self.need[kind]).into_iter().fold(0.0, f32::max);
        let contention = CONTENTION_PENALTY * (contended - CONTENTION_LOAD).max(0.0);
        Terms {
            suitability: qos.priority() * (0..4).map(fit).sum::<f32>()
                - contention
                - SPARE_TRUST_PENALTY * self.spare_trust
                - PULL_PENALTY * f32::from(self.must_pull),
            energy_penalty: settings.energy * (self.running_power + self.wake_up_power),
            learned: settings.learned * table.value(state, Action::Place).unwrap_or(0.0),
        }
    }
}
