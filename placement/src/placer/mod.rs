//! The placer, which applies the hard limits and then picks the remaining node with the best score.

mod migration;
mod plans;

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use self::migration::MigrationLimiter;
pub use self::migration::{Migration, MigrationReason};
use self::plans::Plans;
pub use self::plans::WorkloadPlan;
use crate::loads::Loads;
use crate::score::Features;
use crate::{
    AllowedImages, ClusterState, Container, ContainerId, FilterFailure, LoadForecaster, Node, NodeId, PlacerSettings,
    Qos, Report, Shares, Table, image_key,
};

impl PlacerSettings {
    /// Checks the ranges. The error holds the first key that is out of range and a message with the expected range.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        let ranges = [
            ("energy", self.energy, 0.0, 100.0),
            ("learned", self.learned, 0.0, 100.0),
            ("overload", self.overload, 0.1, 10.0),
            ("drain_below", self.drain_below, 0.0, 1.0),
            ("moves_per_minute", self.moves_per_minute, 0.0, 10_000.0),
            ("move_cost", self.move_cost, 0.0, 1e6),
            ("explore", self.explore, 0.0, 1.0),
        ];
        let out_of_range = ranges.into_iter().find(|(_, value, min, max)| !(min..=max).contains(&value));
        out_of_range
            .map_or(Ok(()), |(key, value, min, max)| Err((key, format!("expected {min} to {max}, found {value}"))))
    }
}

/// The nodes that can take a container, with their scores, and the nodes that cannot.
#[derive(Clone, Debug)]
pub struct Ranking {
    pub(crate) qos: Qos,
    pub(crate) candidates: Vec<Candidate>,
    /// The nodes that cannot take the container, each with the first limit that it would break.
    pub ruled_out: Vec<(NodeId, FilterFailure)>,
    /// The chosen node, or `None` if no node can take the container now.
    pub chosen: Option<NodeId>,
}

impl Ranking {
    /// Returns the score of each node that can take the container.
    pub fn scores(&self) -> impl Iterator<Item = (NodeId, f32)> {
        self.candidates.iter().map(|candidate| (candidate.node, candidate.score))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub(crate) node: NodeId,
    pub(crate) features: Features,
    pub(crate) score: f32,
}

/// The placer of one cluster.
#[derive(Clone)]
pub struct Placer {
    /// The settings. All except `sketch` may be changed at any time.
    pub settings: PlacerSettings,
    /// The allowed images. `None` allows every image.
    pub images: Option<AllowedImages>,
    /// One shared Q-table, or one per node if the nodes learn alone. This is never empty.
    pub tables: Vec<Arc<Table>>,
    /// The record of which containers are on each node.
    pub state: ClusterState,
    /// The time between two rounds of reports.
    pub round_seconds: f32,
    pub(crate) loads: Loads,
    plans: Plans,
    pub(crate) limiter: MigrationLimiter,
    pub(crate) random: Pcg64Mcg,
}

impl Placer {
    /// Creates a placer with no nodes and an empty Q-table. `seed` drives the random choices of exploration.
    pub fn new(settings: PlacerSettings, seed: u64) -> Self {
        Self {
            settings,
            images: None,
            tables: vec![Arc::default()],
            state: ClusterState::default(),
            round_seconds: 5.0,
            plans: Plans::default(),
            loads: Loads::new(settings.sketch),
            limiter: MigrationLimiter::default(),
            random: Pcg64Mcg::seed_from_u64(seed),
        }
    }

    /// Returns the current estimate of a node's real load.
    pub fn load(&self, node: NodeId) -> Shares {
        self.loads.nodes[node].now
    }

    /// Adds a node, updates it, or closes it to new containers.
    pub fn upsert_node(&mut self, node: Node, is_open: bool) -> NodeId {
        let node = self.state.upsert_node(node, is_open);
        self.loads.refresh(node, &self.state.nodes()[node]);
        node
    }

    /// Checks the limits that apply on every node: the images must be allowed, and the container must not be placed
    /// yet.
    pub fn check_container(&self, container: &Container) -> Result<(), FilterFailure> {
        let is_forbidden = |image: &&String| self.images.as_ref().is_some_and(|allowed| !allowed.allows(image));
        if let Some(image) = container.images.iter().find(is_forbidden) {
            return Err(FilterFailure::ForbiddenImage(image.clone()));
        }
        let current_node = self.state.node_of(container.id).map(|node| self.state.nodes()[node].node.name.clone());
        current_node.map_or(Ok(()), |current_node| Err(FilterFailure::Duplicate(current_node)))
    }

    /// Checks the container and ranks `nodes` for it, sometimes choosing at random to explore. The cluster state does
    /// not change.
    pub fn rank(
        &mut self,
        container: &Container,
        nodes: impl Iterator<Item = NodeId>,
    ) -> Result<Ranking, FilterFailure> {
        self.check_container(container)?;
        let mut ranking = self.score(container, nodes);
        if !ranking.candidates.is_empty() && self.explores() {
            ranking.chosen = Some(ranking.candidates[self.random.random_range(0..ranking.candidates.len())].node);
        }
        Ok(ranking)
    }

    /// Scores `nodes` for a container and chooses the best. The cluster state does not change.
    pub fn score(&self, container: &Container, nodes: impl Iterator<Item = NodeId>) -> Ranking {
        let (usage, infos, qos) = (self.loads.usage(container), self.state.nodes(), container.qos);
        let (mut candidates, mut ruled_out) = (Vec::with_capacity(infos.len()), Vec::new());
        let images = Vec::from_iter(container.images.iter().map(|name| image_key(name)));
        for node in nodes {
            match infos[node].admit(container) {
                Ok(()) => {
                    let features = Features::new(container, usage, &images, &infos[node], &self.loads.nodes[node]);
                    candidates.push(Candidate { node, features, score: 0.0 });
                }
                Err(refusal) => ruled_out.push((node, refusal)),
            }
        }
        let mean_watts =
            candidates.iter().map(|candidate| candidate.features.running_power).sum::<f32>() / candidates.len() as f32;
        let mut best = (f32::MIN, None);
        for Candidate { node, features, score } in &mut candidates {
            features.running_power /= mean_watts.max(f32::MIN_POSITIVE);
            *score = features.terms(qos, &self.settings, self.table(*node)).score();
            if *score > best.0 {
                best = (*score, Some(*node));
            }
        }
        Ranking { qos, candidates, ruled_out, chosen: best.1 }
    }

    /// Adds a container to `node`, unless that would break a hard limit.
    pub fn place(&mut self, container: Container, node: NodeId) -> Result<(), FilterFailure> {
        self.check_container(&container)?;
        self.state.nodes()[node].admit(&container)?;
        self.record_placement(container, node);
        Ok(())
    }

    /// Returns the number of nodes whose agent reports their load.
    pub fn measured_nodes(&self) -> usize {
        self.loads.nodes.iter().filter(|load| load.is_measured()).count()
    }

    /// Returns the number of containers whose own usage an agent has reported.
    pub fn measured_containers(&self) -> usize {
        self.loads.measured_containers()
    }

    /// Records that a container is on `node`, whichever scheduler put it there. No limit is checked.
    pub fn record_placement(&mut self, container: Container, node: NodeId) {
        if let Some(earlier) = self.state.remove(container.id).filter(|earlier| *earlier != node) {
            self.loads.refresh(earlier, &self.state.nodes()[earlier]);
        }
        self.loads.add(&container);
        self.state.add(container, node);
        self.loads.refresh(node, &self.state.nodes()[node]);
    }

    /// Removes a container. An unknown container is ignored.
    pub fn release(&mut self, container: ContainerId) {
        self.loads.remove(container);
        if let Some(node) = self.state.remove(container) {
            self.loads.refresh(node, &self.state.nodes()[node]);
        }
    }

    /// Records a report from a node's agent.
    pub fn report(&mut self, node: NodeId, report: &Report) {
        self.loads.report(node, &self.state.nodes()[node], report);
    }

    /// Ends a round of reports and, if there is a forecaster, forecasts the loads.
    pub fn close_round(&mut self, load_forecaster: Option<&mut (dyn LoadForecaster + '_)>) {
        self.loads.close_round(self.state.nodes(), load_forecaster);
        self.keep_nodes();
    }

    pub(crate) fn table(&self, node: NodeId) -> &Arc<Table> {
        &self.tables[if self.tables.len() == 1 { 0 } else { node % self.tables.len() }]
    }

    pub(crate) fn explores(&mut self) -> bool {
        self.settings.explore > 0.0 && self.random.random::<f32>() < self.settings.explore
    }
}
