//! The production placer, with a learner on each node and an optional aggregator.

use std::sync::Arc;

use preheat_placement::{
    Aggregator, Container, ContainerId, Explanation, Learner, LoadForecaster, NodeId, Observation, Placer,
    PlacerSettings, Table,
};

use super::{LitoSpec, NodeObservation, Scheduler};

#[derive(Default)]
pub(in crate::placement) struct Lito {
    settings: PlacerSettings,
    checks_images: bool,
    seed: u64,
    /// One Q-table if learning is federated, or else one per node. If there are more nodes than tables, the tables are
    /// reused in turn.
    pub(in crate::placement) tables: Vec<Arc<Table>>,
    pub(in crate::placement) is_frozen: bool,
    /// The job to explain, and its explanation once it has been placed.
    pub(in crate::placement) watched: Option<(ContainerId, Option<Explanation>)>,
    learners: Vec<Learner>,
    aggregator: Option<Aggregator>,
    forecaster: Option<Box<dyn LoadForecaster>>,
    rounds: u32,
    rewards: (f64, u32),
}

impl Lito {
    pub(in crate::placement) fn new(
        LitoSpec { settings, averaging, checks_images }: LitoSpec,
        tables: Vec<Arc<Table>>,
        forecaster: Option<Box<dyn LoadForecaster>>,
        seed: u64,
    ) -> Self {
        let aggregator = averaging.map(|averaging| Aggregator::new(Table::clone(&tables[0]), averaging));
        Self { settings, checks_images, seed, tables, aggregator, forecaster, ..Self::default() }
    }

    /// Returns the mean reward over all rounds and all nodes that had containers.
    pub(in crate::placement) fn reward(&self) -> f64 {
        self.rewards.0 / f64::from(self.rewards.1.max(1))
    }

    fn share(&mut self) {
        let Some(aggregator) = &mut self.aggregator else {
            self.learners.iter_mut().for_each(Learner::keep_deltas);
            return self.tables = self.learners.iter().map(|learner| learner.base.clone()).collect();
        };
        for (learner, agent) in self.learners.iter_mut().zip(0..) {
            let offered = aggregator.offer(agent, learner.base.version, &learner.take_deltas());
            offered.expect("a learner's deltas are valid, and its table is the latest");
        }
        aggregator.close_round();
        self.learners.iter_mut().for_each(|learner| learner.base = aggregator.table().clone());
        self.tables = vec![aggregator.table().clone()];
    }
}

impl Scheduler for Lito {
    fn begin(&mut self, nodes: usize) -> Placer {
        self.learners = vec![Learner::default(); nodes];
        self.learners
            .iter_mut()
            .zip(self.tables.iter().cycle())
            .for_each(|(learner, table)| learner.base = table.clone());
        let mut placer = Placer::new(self.settings, self.seed);
        placer.tables.clone_from(&self.tables);
        placer
    }

    fn checks_images(&self) -> bool {
        self.checks_images
    }

    fn choose(&mut self, placer: &mut Placer, container: &Container, except: Option<NodeId>) -> Option<NodeId> {
        let nodes = (0..placer.state.nodes().len()).filter(|node| Some(*node) != except);
        let ranking = placer.rank(container, nodes).ok()?;
        if let Some((_, explanation @ None)) = self.watched.as_mut().filter(|watched| watched.0 == container.id) {
            *explanation = placer.explain(&ranking, ranking.chosen?);
        }
        ranking.chosen
    }

    fn learn(&mut self, placer: &mut Placer, nodes: &[NodeObservation]) {
        placer.close_round(self.forecaster.as_deref_mut());
        for ((learner, info), observation) in self.learners.iter_mut().zip(placer.state.nodes()).zip(nodes) {
            let &NodeObservation { usage, slowdown, has_placement, has_migration } = observation;
            if let Some(reward) = learner.observe(Observation { info, usage, slowdown, has_placement, has_migration }) {
                self.rewards = (self.rewards.0 + f64::from(reward), self.rewards.1 + 1);
            }
        }
        self.rounds += 1;
        if self.rounds.is_multiple_of(Aggregator::INTERVALS_PER_ROUND) && !self.is_frozen {
            self.share();
            placer.tables.clone_from(&self.tables);
        }
    }
}
