//! Hard limits first, and then the best score among what is left.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use crate::loads::Loads;
use crate::migration::Mover;
use crate::score::Facts;
use crate::{
    AllowedImages, Container, ContainerId, Ledger, LoadForecaster, Node, NodeId, Qos, Refusal, Report, Shares, Table,
};

/// The weights of a score's terms, and which parts are in use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    /// The papers' δ.
    pub energy: f32,
    /// That of the Q-value. At 0 the table is not asked.
    pub learned: f32,
    /// Whether a container is expected to use what its workload has used, and not what it requests.
    pub sketch: bool,
    /// Whether the LSTM foresees loads. Otherwise they are expected to stay.
    pub lstm: bool,
    /// The foreseen load above which a container may be moved.
    pub overload: f32,
    /// A node of which less is requested may be emptied, so that it can sleep.
    pub drain_below: f32,
    /// The most that are moved.
    pub moves_per_minute: f32,
    /// ε: the share of decisions that are made at random, within the hard limits.
    pub explore: f32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            energy: 2.0,
            learned: 1.3,
            sketch: true,
            lstm: false,
            overload: 0.8,
            drain_below: 0.4,
            moves_per_minute: 20.0,
            explore: 0.0,
        }
    }
}

impl Tuning {
    /// The error has the key that is out of range, and what was expected.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        let ranges = [
            ("energy", self.energy, 0.0, 100.0),
            ("learned", self.learned, 0.0, 100.0),
            ("overload", self.overload, 0.1, 10.0),
            ("drain_below", self.drain_below, 0.0, 1.0),
            ("moves_per_minute", self.moves_per_minute, 0.0, 10_000.0),
            ("explore", self.explore, 0.0, 1.0),
        ];
        let wrong = ranges.into_iter().find(|(_, value, least, most)| !(least..=most).contains(&value));
        wrong.map_or(Ok(()), |(key, value, least, most)| {
            Err((key, format!("expected {least} to {most}, found {value}")))
        })
    }
}

/// The nodes that a container may go to, with their scores, and those that it may not.
#[derive(Clone, Debug)]
pub struct Ranking {
    pub(crate) qos: Qos,
    pub(crate) candidates: Vec<Candidate>,
    /// With the first limit that each breaks.
    pub ruled_out: Vec<(NodeId, Refusal)>,
    /// Nothing if the container must wait, or is refused.
    pub chosen: Option<NodeId>,
}

impl Ranking {
    /// The score of each node that the container may go to.
    pub fn scores(&self) -> impl Iterator<Item = (NodeId, f32)> {
        self.candidates.iter().map(|candidate| (candidate.node, candidate.score))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub(crate) node: NodeId,
    pub(crate) facts: Facts,
    pub(crate) score: f32,
}

/// One cluster's placer.
#[derive(Clone)]
pub struct Placer {
    /// It may be changed at any time, apart from `sketch`.
    pub tuning: Tuning,
    /// Without a list, every image is allowed.
    pub images: Option<AllowedImages>,
    /// One for all nodes, or where they learn alone, one for each. Never empty.
    pub tables: Vec<Arc<Table>>,
    /// What is booked on each node.
    pub ledger: Ledger,
    pub(crate) loads: Loads,
    pub(crate) mover: Mover,
    pub(crate) random: Pcg64Mcg,
}

impl Placer {
    /// It has no nodes, and has learnt nothing. The seed is for exploring.
    pub fn new(tuning: Tuning, seed: u64) -> Self {
        Self {
            tuning,
            images: None,
            tables: vec![Arc::default()],
            ledger: Ledger::default(),
            loads: Loads::new(tuning.sketch),
            mover: Mover::default(),
            random: Pcg64Mcg::seed_from_u64(seed),
        }
    }

    /// What is where.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// A node's real load, as far as it is known.
    pub fn load(&self, node: NodeId) -> Shares {
        self.loads.nodes[node].now
    }

    /// Adds a node, changes its figures, or closes it.
    pub fn describe(&mut self, node: Node, is_open: bool) -> NodeId {
        let node = self.ledger.describe(node, is_open);
        self.loads.refresh(node, &self.ledger.accounts()[node]);
        node
    }

    /// The limits that hold whatever the node.
    pub fn screen(&self, container: &Container) -> Result<(), Refusal> {
        let is_forbidden = |image: &&String| self.images.as_ref().is_some_and(|allowed| !allowed.allows(image));
        if let Some(image) = container.images.iter().find(is_forbidden) {
            return Err(Refusal::ForbiddenImage(image.clone()));
        }
        let home = self.ledger.home(container.id).map(|node| self.ledger.accounts()[node].node.name.clone());
        home.map_or(Ok(()), |home| Err(Refusal::Duplicate(home)))
    }

    /// Judges these nodes, and books nothing.
    pub fn rank(&mut self, container: &Container, nodes: impl Iterator<Item = NodeId>) -> Result<Ranking, Refusal> {
        self.screen(container)?;
        let mut ranking = self.score(container, nodes);
        if !ranking.candidates.is_empty() && self.explores() {
            ranking.chosen = Some(ranking.candidates[self.random.random_range(0..ranking.candidates.len())].node);
        }
        Ok(ranking)
    }

    /// Ranks `nodes` for a container, and books nothing.
    pub fn score(&self, container: &Container, nodes: impl Iterator<Item = NodeId>) -> Ranking {
        let (usage, accounts, qos) = (self.loads.usage(container), self.ledger.accounts(), container.qos);
        let (mut candidates, mut ruled_out) = (Vec::with_capacity(accounts.len()), Vec::new());
        for node in nodes {
            match accounts[node].admit(container) {
                Ok(()) => {
                    let facts = Facts::new(container, usage, &accounts[node], &self.loads.nodes[node]);
                    candidates.push(Candidate { node, facts, score: 0.0 });
                }
                Err(refusal) => ruled_out.push((node, refusal)),
            }
        }
        let usual = candidates.iter().map(|candidate| candidate.facts.running).sum::<f32>() / candidates.len() as f32;
        let mut best = (f32::MIN, None);
        for Candidate { node, facts, score } in &mut candidates {
            facts.running /= usual.max(f32::MIN_POSITIVE);
            *score = facts.terms(qos, &self.tuning, self.table(*node)).score();
            if *score > best.0 {
                best = (*score, Some(*node));
            }
        }
        Ranking { qos, candidates, ruled_out, chosen: best.1 }
    }

    /// Books a container, unless that would break a limit.
    pub fn place(&mut self, container: Container, node: NodeId) -> Result<(), Refusal> {
        self.screen(&container)?;
        self.ledger.accounts()[node].admit(&container)?;
        self.find_on(container, node);
        Ok(())
    }

    /// How many nodes have an agent that reports their load.
    pub fn measured_nodes(&self) -> usize {
        self.loads.nodes.iter().filter(|load| load.is_measured()).count()
    }

    /// Books a container that is there, whoever put it there.
    pub fn find_on(&mut self, container: Container, node: NodeId) {
        if let Some(earlier) = self.ledger.remove(container.id).filter(|earlier| *earlier != node) {
            self.loads.refresh(earlier, &self.ledger.accounts()[earlier]);
        }
        self.loads.add(&container);
        self.ledger.add(container, node);
        self.loads.refresh(node, &self.ledger.accounts()[node]);
    }

    /// The container has gone, if it was ever there.
    pub fn release(&mut self, container: ContainerId) {
        self.loads.remove(container);
        if let Some(node) = self.ledger.remove(container) {
            self.loads.refresh(node, &self.ledger.accounts()[node]);
        }
    }

    /// Takes in what a node's agent has measured.
    pub fn report(&mut self, node: NodeId, report: &Report) {
        self.loads.report(node, &self.ledger.accounts()[node], report);
    }

    /// Ends a round of reports, and foresees each load.
    pub fn close_round(&mut self, load_forecaster: Option<&mut (dyn LoadForecaster + '_)>) {
        self.loads.close_round(self.ledger.accounts(), load_forecaster);
    }

    pub(crate) fn table(&self, node: NodeId) -> &Arc<Table> {
        &self.tables[if self.tables.len() == 1 { 0 } else { node % self.tables.len() }]
    }

    pub(crate) fn explores(&mut self) -> bool {
        self.tuning.explore > 0.0 && self.random.random::<f32>() < self.tuning.explore
    }
}
