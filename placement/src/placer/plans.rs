//! What the scaler's plans say about the next quarter of an hour: how much more room is needed, and who will stay.

use fnv::FnvHashMap;

use crate::{NodeId, Placer, Resources};

/// A node stays kept for this many rounds, because a real cluster writes each change to the node.
const KEPT_ROUNDS: u64 = 12;

/// The containers that one workload is expected to have.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadPlan {
    /// The workload, as in [`Container::workload`](crate::Container::workload).
    pub workload: u64,
    /// What each of its containers requests.
    pub request: Resources,
    /// The number of its containers in the current slot and in each of the coming ones.
    pub counts: Vec<u32>,
}

#[derive(Clone, Default)]
pub(super) struct Plans {
    /// The most by which the requests, and then the number of containers, will exceed today's.
    growth: (Resources, u64),
    /// For each planned workload, the number of its containers that will last through each of the coming slots.
    lasting: FnvHashMap<u64, Vec<u32>>,
    slot_seconds: f32,
}

impl Plans {
    /// How much longer a container of this age is expected to run. A workload whose count is about to fall may lose
    /// any of its containers, and one whose count holds keeps them all for at least as long as the plans reach.
    pub(super) fn life_seconds(&self, workload: u64, age: f32) -> f32 {
        let Some(lasting) = self.lasting.get(&workload).filter(|lasting| lasting[0] > 0) else { return age };
        let share = |count: &u32| *count as f32 / lasting[0] as f32;
        lasting[1..].iter().map(share).sum::<f32>() * self.slot_seconds + lasting.last().map_or(0.0, share) * age
    }
}

impl Placer {
    /// Replaces the scaler's plans.
    pub fn set_plans(&mut self, plans: &[WorkloadPlan], slot_seconds: f32) {
        let plans = if self.settings.plans { plans } else { &[] };
        let slots = plans.iter().map(|plan| plan.counts.len()).max().unwrap_or(0);
        let growth = |amount: &dyn Fn(&WorkloadPlan) -> u64| {
            let total = |slot: usize| {
                let each = |plan: &WorkloadPlan| {
                    amount(plan).saturating_mul(plan.counts.get(slot).map_or(0, |count| (*count).into()))
                };
                plans.iter().map(each).fold(0, u64::saturating_add)
            };
            (1..slots).map(total).max().unwrap_or(0).saturating_sub(total(0))
        };
        let lasting = |plan: &WorkloadPlan| {
            let least_so_far = plan.counts.iter().scan(u32::MAX, |least, count| {
                *least = (*least).min(*count);
                Some(*least)
            });
            (plan.workload, least_so_far.collect())
        };
        self.plans = Plans {
            growth: (std::array::from_fn(|kind| growth(&|plan| plan.request[kind])), growth(&|_| 1)),
            lasting: plans.iter().map(lasting).collect(),
            slot_seconds,
        };
    }

    /// Returns the number of workloads that have a plan.
    pub fn planned_workloads(&self) -> usize {
        self.plans.lasting.len()
    }

    /// Whether the plans will fill this node, so that it must be neither emptied nor removed.
    pub fn is_kept(&self, node: NodeId) -> bool {
        self.loads.nodes[node].kept_rounds > 0
    }

    pub(super) fn keep_nodes(&mut self) {
        for node in self.nodes_to_keep() {
            self.loads.nodes[node].kept_rounds = KEPT_ROUNDS;
        }
    }

    /// Returns the nodes that today's containers could do without, but that the plans will fill. They are the fullest
    /// of those that are left once there is room for today's containers.
    fn nodes_to_keep(&self) -> Vec<NodeId> {
        if self.plans.growth == Default::default() {
            return Vec::new();
        }
        let (infos, (growth, more_containers)) = (self.state.nodes(), self.plans.growth);
        let mut nodes = Vec::from_iter((0..infos.len()).filter(|node| infos[*node].is_open));
        nodes.sort_by(|one, other| infos[*other].fill().total_cmp(&infos[*one].fill()));
        let count_for = |growth: Resources, more_containers: u64| {
            let mut requested = growth.map(|amount| amount as f64);
            let mut containers = more_containers as f64;
            for info in nodes.iter().map(|node| &infos[*node]) {
                (0..4).for_each(|kind| requested[kind] += info.requested[kind] as f64);
                containers += info.containers.len() as f64;
            }
            let is_needed = |node: &&NodeId| {
                let (is_needed, node) =
                    (containers > 0.0 || requested.iter().any(|left| *left > 0.0), &infos[**node].node);
                (0..4).for_each(|kind| requested[kind] -= node.capacity[kind] as f64);
                containers -= f64::from(node.slots);
                is_needed
            };
            nodes.iter().take_while(is_needed).count()
        };
        nodes[count_for([0; 4], 0)..count_for(growth, more_containers)].to_vec()
    }
}
