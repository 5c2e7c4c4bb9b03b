//! The baseline policies that follow a fixed rule.

use preheat_placement::{Container, NodeId, Placer};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::{Scheduler, possible_nodes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Rule {
    Random,
    FirstFit,
    /// The node with the least capacity left after the placement, over all four resources.
    BestFit,
    /// Kubernetes' LeastAllocated, on CPU and memory.
    Spread,
    /// Kubernetes' MostAllocated, on CPU and memory.
    Binpack,
}

pub(in crate::placement) struct RuleBased(Rule, Pcg64Mcg);

impl RuleBased {
    pub(in crate::placement) fn new(rule: Rule, seed: u64) -> Self {
        Self(rule, Pcg64Mcg::seed_from_u64(seed))
    }
}

impl Scheduler for RuleBased {
    fn choose(&mut self, placer: &mut Placer, container: &Container, _: Option<NodeId>) -> Option<NodeId> {
        let scored = possible_nodes(placer, container).map(|node| {
            let info = &placer.state.nodes()[node];
            let requested = info.node.shares(info.requested_with(container).map(|amount| amount as f32));
            let score = match self.0 {
                Rule::Random => 0.0,
                Rule::FirstFit => -(node as f32),
                Rule::BestFit => requested.iter().sum(),
                Rule::Spread => -requested[0] - requested[1],
                Rule::Binpack => requested[0] + requested[1],
            };
            // Kubernetes, too, breaks ties at random.
            (score, self.1.random::<u32>(), node)
        });
        scored.max_by(|one, other| one.0.total_cmp(&other.0).then(one.1.cmp(&other.1))).map(|best| best.2)
    }
}
