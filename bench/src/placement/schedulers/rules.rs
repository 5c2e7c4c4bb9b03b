//! The rivals that learn nothing.

use preheat_placement::{Container, NodeId, Placer};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::{Scheduler, possible_nodes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::placement) enum Rule {
    Random,
    FirstFit,
    /// The node that has least left afterwards, over all four resources.
    BestFit,
    /// Kubernetes' LeastAllocated, on CPU and memory.
    Spread,
    /// Its MostAllocated.
    Binpack,
}

pub(in crate::placement) struct Ruled(Rule, Pcg64Mcg);

impl Ruled {
    pub(in crate::placement) fn new(rule: Rule, seed: u64) -> Self {
        Self(rule, Pcg64Mcg::seed_from_u64(seed))
    }
}

impl Scheduler for Ruled {
    fn choose(&mut self, placer: &mut Placer, container: &Container, _: Option<NodeId>) -> Option<NodeId> {
        let scored = possible_nodes(placer, container).map(|node| {
            let account = &placer.ledger().accounts()[node];
            let booked = account.node.shares(account.requested_with(container).map(|amount| amount as f32));
            let score = match self.0 {
                Rule::Random => 0.0,
                Rule::FirstFit => -(node as f32),
                Rule::BestFit => booked.iter().sum(),
                Rule::Spread => -booked[0] - booked[1],
                Rule::Binpack => booked[0] + booked[1],
            };
            // Kubernetes, too, breaks ties at random.
            (score, self.1.random::<u32>(), node)
        });
        scored.max_by(|one, other| one.0.total_cmp(&other.0).then(one.1.cmp(&other.1))).map(|best| best.2)
    }
}
