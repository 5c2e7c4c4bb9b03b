//! Averages the agents' deltas in rounds. A round never waits for a slow agent.

use std::collections::HashMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::table::ENTRIES;
use super::{Delta, Table};

/// Deltas to a table that is more than this many rounds old are rejected. Within that limit, the older the table, the
/// less its deltas count.
const MAX_AGE_ROUNDS: u64 = 3;
/// Changes and visits are clipped, so that no single agent can move a value far or outweigh many other agents.
const MAX_CHANGE: f32 = 0.5;
const MAX_VISITS: u32 = 12;
const MAX_AGENTS: usize = 100_000;

/// How the deltas of one round are averaged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Averaging {
    /// Average over the agents that visited an entry, weighted by their visits.
    #[default]
    Visits,
    /// Average over all agents with equal weights, as in the papers.
    Plain,
}

/// The reason why all of an agent's deltas were rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum DeltaRejection {
    /// The deltas refer to a table version that is too old or does not exist.
    Stale,
    /// The agent has already sent deltas for this table version or a later one.
    Repeated,
    /// A change is NaN or infinite.
    NotFinite,
    /// An entry is out of range, out of order or repeated, or has no visits.
    Malformed,
    /// The aggregator already tracks the maximum number of agents.
    #[strum(to_string = "crowded")]
    TooManyAgents,
}

/// The owner of the Q-table that all agents share.
#[derive(Clone, Debug)]
pub struct Aggregator {
    table: Arc<Table>,
    averaging: Averaging,
    /// For each entry, the weighted sum of this round's changes and the sum of their visits.
    sums: Vec<(f32, u32)>,
    offers: u32,
    /// The table version for which each agent last sent deltas.
    latest: HashMap<u64, u64>,
}

impl Aggregator {
    /// The length of a round, in the agents' measurement intervals.
    pub const INTERVALS_PER_ROUND: u32 = 6;

    /// Creates an aggregator that starts from `table`.
    pub fn new(table: Table, averaging: Averaging) -> Self {
        Self { table: table.into(), averaging, sums: vec![(0.0, 0); ENTRIES], offers: 0, latest: HashMap::new() }
    }

    /// Returns the table as it was at the end of the last round.
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// Returns the number of agents that have sent deltas in the last few rounds.
    pub fn agents(&self) -> usize {
        self.latest.len()
    }

    /// Adds an agent's deltas for table `version` to this round, and returns whether any had to be clipped.
    pub fn offer(&mut self, agent: u64, version: u64, deltas: &[Delta]) -> Result<bool, DeltaRejection> {
        let age = self
            .table
            .version
            .checked_sub(version)
            .filter(|age| *age <= MAX_AGE_ROUNDS)
            .ok_or(DeltaRejection::Stale)?;
        let is_entry = |delta: &Delta| (delta.entry as usize) < ENTRIES && delta.visits > 0;
        if self.latest.get(&agent).is_some_and(|latest| version <= *latest) {
            return Err(DeltaRejection::Repeated);
        } else if deltas.iter().any(|delta| !delta.change.is_finite()) {
            return Err(DeltaRejection::NotFinite);
        } else if !deltas.iter().all(is_entry) || !deltas.is_sorted_by(|one, next| one.entry < next.entry) {
            return Err(DeltaRejection::Malformed);
        } else if self.latest.len() >= MAX_AGENTS && !self.latest.contains_key(&agent) {
            return Err(DeltaRejection::TooManyAgents);
        }
        self.latest.insert(agent, version);
        self.offers += 1;
        for delta in deltas {
            let visits = delta.visits.min(MAX_VISITS);
            let weight = if self.averaging == Averaging::Visits { visits as f32 } else { 1.0 };
            let sum = &mut self.sums[delta.entry as usize];
            sum.0 += weight * delta.change.clamp(-MAX_CHANGE, MAX_CHANGE) / (1 + age) as f32;
            sum.1 += visits;
        }
        Ok(deltas.iter().any(|delta| delta.change.abs() > MAX_CHANGE || delta.visits > MAX_VISITS))
    }

    /// Applies the average of this round's deltas, which makes the next version of the table.
    pub fn close_round(&mut self) {
        let (table, offers) = (Arc::make_mut(&mut self.table), std::mem::take(&mut self.offers));
        for (entry, sum) in self.sums.iter_mut().enumerate().filter(|(_, sum)| sum.1 > 0) {
            let (sum, visits) = std::mem::take(sum);
            let divisor = if self.averaging == Averaging::Visits { visits } else { offers };
            table.apply(Delta { entry: entry as u32, change: sum / divisor as f32, visits });
        }
        table.version += 1;
        self.latest.retain(|_, version| table.version - *version <= MAX_AGE_ROUNDS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delta(entry: u32, change: f32, visits: u32) -> Delta {
        Delta { entry, change, visits }
    }

    #[test]
    fn only_plain_averaging_dilutes_an_entry_that_one_agent_visited() {
        for (averaging, shared, rare) in [(Averaging::Visits, 0.1875, 0.5), (Averaging::Plain, 0.125, 0.125)] {
            let mut aggregator = Aggregator::new(Table::default(), averaging);
            aggregator.offer(1, 0, &[delta(0, 0.125, 3), delta(1, 0.5, 1)]).unwrap();
            aggregator.offer(2, 0, &[delta(0, 0.375, 1)]).unwrap();
            (3..=4).for_each(|agent| assert_eq!(aggregator.offer(agent, 0, &[]), Ok(false)));
            aggregator.close_round();
            assert_eq!(aggregator.table().entries[..3], [(shared, 4), (rare, 1), (0.0, 0)]);
        }
    }

    #[test]
    fn invalid_deltas_are_rejected_and_oversized_ones_are_clipped() {
        let mut aggregator = Aggregator::new(Table::default(), Averaging::Visits);
        (0..10).for_each(|_| aggregator.close_round());
        let valid = delta(0, 0.25, 1);
        for (version, second, rejection) in [
            (6, delta(1, 0.1, 1), DeltaRejection::Stale),
            (11, delta(1, 0.1, 1), DeltaRejection::Stale),
            (10, delta(1, f32::NAN, 1), DeltaRejection::NotFinite),
            (10, delta(1, f32::INFINITY, 1), DeltaRejection::NotFinite),
            (10, delta(ENTRIES as u32, 0.1, 1), DeltaRejection::Malformed),
            (10, delta(1, 0.1, 0), DeltaRejection::Malformed),
            (10, valid, DeltaRejection::Malformed),
        ] {
            assert_eq!(aggregator.offer(1, version, &[valid, second]), Err(rejection));
        }
        assert_eq!(aggregator.offer(1, 10, &[delta(1, -1e30, u32::MAX)]), Ok(true));
        assert_eq!(aggregator.offer(1, 10, &[valid]), Err(DeltaRejection::Repeated));
        assert_eq!(aggregator.offer(2, 9, &[delta(2, 0.5, 1)]), Ok(false));
        aggregator.close_round();
        assert_eq!(aggregator.offer(1, 10, &[valid]), Err(DeltaRejection::Repeated));
        assert_eq!(aggregator.table().entries[..3], [(0.0, 0), (-MAX_CHANGE, MAX_VISITS), (0.25, 1)]);
        (0..MAX_AGE_ROUNDS).for_each(|_| aggregator.close_round());
        assert_eq!(aggregator.agents(), 0);
    }
}
