//! Averages the agents' deltas in rounds that wait for nobody.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::table::ENTRIES;
use super::{Delta, Table};

/// Deltas to a table that is older by more rounds are refused. Younger ones count less the older it is.
const OLDEST: u64 = 3;
/// With these, no one agent moves a value far, or outweighs many.
const MAX_CHANGE: f32 = 0.5;
const MAX_VISITS: u32 = 12;
const MAX_AGENTS: usize = 100_000;

/// How a round's deltas become one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Averaging {
    /// Over those that have visited an entry, by how often.
    #[default]
    Visits,
    /// Over all agents, as in the papers.
    Plain,
}

/// Why none of an agent's deltas were taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rejection {
    /// They change a table that is too old, or that never was.
    Stale,
    /// It has sent deltas to this table already.
    Repeated,
    /// One is not a number.
    NotFinite,
    /// They are not different entries of the table, in order, each with a visit.
    Malformed,
    /// There are too many agents.
    Crowded,
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["stale", "repeated", "not_finite", "malformed", "crowded"][*self as usize])
    }
}

/// It holds the table that all agents share.
#[derive(Clone, Debug)]
pub struct Aggregator {
    table: Arc<Table>,
    averaging: Averaging,
    /// For each entry: the weighted sum of this round's changes, and their visits.
    sums: Vec<(f32, u32)>,
    offers: u32,
    /// The version that each agent last sent deltas to.
    latest: HashMap<u64, u64>,
}

impl Aggregator {
    /// A round lasts so many of the agents' intervals.
    pub const INTERVALS_PER_ROUND: u32 = 6;

    /// It goes on from this table.
    pub fn new(table: Table, averaging: Averaging) -> Self {
        Self { table: table.into(), averaging, sums: vec![(0.0, 0); ENTRIES], offers: 0, latest: HashMap::new() }
    }

    /// As of the last round.
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// Those that have been heard in the last few rounds.
    pub fn agents(&self) -> usize {
        self.latest.len()
    }

    /// Takes an agent's deltas to the table of this version, and returns whether any had to be clipped.
    pub fn offer(&mut self, agent: u64, version: u64, deltas: &[Delta]) -> Result<bool, Rejection> {
        let age = self.table.version.checked_sub(version).filter(|age| *age <= OLDEST).ok_or(Rejection::Stale)?;
        let is_entry = |delta: &Delta| (delta.entry as usize) < ENTRIES && delta.visits > 0;
        if self.latest.get(&agent).is_some_and(|latest| version <= *latest) {
            return Err(Rejection::Repeated);
        } else if deltas.iter().any(|delta| !delta.change.is_finite()) {
            return Err(Rejection::NotFinite);
        } else if !deltas.iter().all(is_entry) || !deltas.is_sorted_by(|one, next| one.entry < next.entry) {
            return Err(Rejection::Malformed);
        } else if self.latest.len() >= MAX_AGENTS && !self.latest.contains_key(&agent) {
            return Err(Rejection::Crowded);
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

    /// Makes the next table from what has come.
    pub fn close_round(&mut self) {
        let (table, offers) = (Arc::make_mut(&mut self.table), std::mem::take(&mut self.offers));
        for (entry, sum) in self.sums.iter_mut().enumerate().filter(|(_, sum)| sum.1 > 0) {
            let (sum, visits) = std::mem::take(sum);
            let among = if self.averaging == Averaging::Visits { visits } else { offers };
            table.apply(Delta { entry: entry as u32, change: sum / among as f32, visits });
        }
        table.version += 1;
        self.latest.retain(|_, version| table.version - *version <= OLDEST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delta(entry: u32, change: f32, visits: u32) -> Delta {
        Delta { entry, change, visits }
    }

    #[test]
    fn a_state_that_one_agent_has_seen_is_drowned_only_by_the_plain_average() {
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
    fn rubbish_is_refused_whole_or_clipped() {
        let mut aggregator = Aggregator::new(Table::default(), Averaging::Visits);
        (0..10).for_each(|_| aggregator.close_round());
        let sound = delta(0, 0.25, 1);
        for (version, second, rejection) in [
            (6, delta(1, 0.1, 1), Rejection::Stale),
            (11, delta(1, 0.1, 1), Rejection::Stale),
            (10, delta(1, f32::NAN, 1), Rejection::NotFinite),
            (10, delta(1, f32::INFINITY, 1), Rejection::NotFinite),
            (10, delta(ENTRIES as u32, 0.1, 1), Rejection::Malformed),
            (10, delta(1, 0.1, 0), Rejection::Malformed),
            (10, sound, Rejection::Malformed),
        ] {
            assert_eq!(aggregator.offer(1, version, &[sound, second]), Err(rejection));
        }
        assert_eq!(aggregator.offer(1, 10, &[delta(1, -1e30, u32::MAX)]), Ok(true));
        assert_eq!(aggregator.offer(1, 10, &[sound]), Err(Rejection::Repeated));
        assert_eq!(aggregator.offer(2, 9, &[delta(2, 0.5, 1)]), Ok(false));
        aggregator.close_round();
        assert_eq!(aggregator.offer(1, 10, &[sound]), Err(Rejection::Repeated));
        assert_eq!(aggregator.table().entries[..3], [(0.0, 0), (-MAX_CHANGE, MAX_VISITS), (0.25, 1)]);
        (0..OLDEST).for_each(|_| aggregator.close_round());
        assert_eq!(aggregator.agents(), 0);
    }
}
