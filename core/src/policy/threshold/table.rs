//! The Q-table. The five actions move a threshold by −2 to +2 times `PERCENT_STEP`. An action's value is stored under
//! the threshold that it leads to, so the paper's five columns are a sliding window over a row.

use std::ops::RangeInclusive;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use super::{Method, Objective};

const PERCENT_STEP: u32 = 5;
const MAX_MOVE: u32 = 2 * PERCENT_STEP;
const PERCENTS: RangeInclusive<u32> = 10..=90;
/// The learning rate is 1 / visits until it falls to this minimum, so that a new threshold is not undervalued.
const MIN_LEARNING_RATE: f64 = 0.1;
const DISCOUNT: f64 = 0.5;
const INITIAL_EXPLORATION: f64 = 0.2;
const EXPLORATION_DECAY: f64 = 0.99;
const MIN_EXPLORATION: f64 = 0.02;

/// Everything that a threshold policy has learnt. It is stored as JSON, so new fields need defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QTable {
    /// The objective that the table was learnt for.
    pub objective: Objective,
    /// The number of steps that the table has learnt from. A step is a minute with calls.
    pub steps: u64,
    /// The rows, sorted by bound and then by instance count.
    pub rows: Vec<QRow>,
}

/// One threshold in one state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QRow {
    /// The threshold that the row describes.
    pub bound: Bound,
    /// The instance count that the row applies to. `None` means all counts.
    pub instances: Option<u32>,
    /// The current threshold, as a utilisation percentage.
    pub percent: u32,
    /// The thresholds that have been tried, in ascending order. All others have a Q-value of zero.
    pub cells: Vec<QCell>,
}

/// The Q-value of moving a threshold to one utilisation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct QCell {
    /// The utilisation percentage.
    pub percent: u32,
    /// The Q-value.
    pub value: f64,
    /// The number of steps in which this threshold was evaluated.
    pub visits: u64,
}

/// What a threshold does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Bound {
    /// An HPA keeps utilisation near this threshold.
    Target,
    /// An instance is added when utilisation is above this threshold.
    Upper,
    /// An instance is removed when utilisation is below this threshold.
    Lower,
}

impl QTable {
    pub(super) fn new(objective: Objective) -> Self {
        Self { objective, steps: 0, rows: Vec::new() }
    }

    /// Whether a table that has been stored can be used.
    pub(super) fn is_valid(&self) -> bool {
        let is_valid = |row: &QRow| PERCENTS.contains(&row.percent) && row.percent.is_multiple_of(PERCENT_STEP);
        self.rows.iter().all(is_valid) && self.rows.is_sorted_by_key(|row| (row.bound, row.instances))
    }

    pub(super) fn row(&mut self, method: Method, bound: Bound, replicas: u32) -> &mut QRow {
        let instances = (method == Method::Original).then_some(replicas);
        let found = self.rows.binary_search_by_key(&(bound, instances), |row| (row.bound, row.instances));
        let index = found.unwrap_or_else(|index| {
            let percent = match bound {
                Bound::Target => 50,
                Bound::Upper => 60,
                Bound::Lower => 30,
            };
            self.rows.insert(index, QRow { bound, instances, percent, cells: Vec::new() });
            index
        });
        &mut self.rows[index]
    }

    /// Applies the Q-learning update to the current threshold, for a step in which the count went from `from` to `to`.
    pub(super) fn reward(&mut self, method: Method, bound: Bound, [from, to]: [u32; 2], reward: impl Fn(u32) -> f64) {
        let next = self.row(method, bound, to);
        let future = next.reachable(PERCENTS).map(|percent| next.value(percent)).fold(f64::MIN, f64::max);
        let row = self.row(method, bound, from);
        let index = row.cells.binary_search_by_key(&row.percent, |cell| cell.percent).unwrap_or_else(|index| {
            row.cells.insert(index, QCell { percent: row.percent, value: 0.0, visits: 0 });
            index
        });
        let cell = &mut row.cells[index];
        cell.visits = cell.visits.saturating_add(1);
        let rate = (1.0 / cell.visits as f64).max(MIN_LEARNING_RATE);
        cell.value += rate * (reward(cell.percent) + DISCOUNT * future - cell.value);
    }

    /// Moves a threshold ε-greedily. The upper and lower thresholds stay at least `PERCENT_STEP` apart.
    pub(super) fn act(&mut self, method: Method, bound: Bound, replicas: u32, rng: &mut Pcg64Mcg) {
        let allowed = match bound {
            Bound::Target => PERCENTS,
            Bound::Upper => self.row(method, Bound::Lower, replicas).percent + PERCENT_STEP..=*PERCENTS.end(),
            Bound::Lower => *PERCENTS.start()..=self.row(method, Bound::Upper, replicas).percent - PERCENT_STEP,
        };
        let exploration = (INITIAL_EXPLORATION * EXPLORATION_DECAY.powf(self.steps as f64)).max(MIN_EXPLORATION);
        let row = self.row(method, bound, replicas);
        let mut choices: Vec<u32> = row.reachable(allowed).collect();

        let chosen = if rng.random_bool(exploration) {
            // Q-Threshold leans toward higher thresholds, which are cheaper.
            choices.choose_weighted(rng, |&percent| 1 + u32::from(percent > row.percent)).ok()
        } else {
            let best = choices.iter().map(|&percent| row.value(percent)).fold(f64::MIN, f64::max);
            choices.retain(|&percent| row.value(percent) == best);
            let smallest_move = choices.iter().map(|percent| percent.abs_diff(row.percent)).min();
            choices
                .retain(|percent| method == Method::Original || Some(percent.abs_diff(row.percent)) == smallest_move);
            choices.choose(rng)
        };
        row.percent = chosen.copied().unwrap_or(row.percent);
        if method == Method::Original {
            row.cells.retain(|cell| cell.percent.abs_diff(row.percent) <= MAX_MOVE);
        }
    }
}

impl QRow {
    /// The allowed thresholds that the five actions lead to.
    fn reachable(&self, allowed: RangeInclusive<u32>) -> impl Iterator<Item = u32> + use<> {
        (self.percent - MAX_MOVE..=self.percent + MAX_MOVE)
            .step_by(PERCENT_STEP as usize)
            .filter(move |to| allowed.contains(to))
    }

    fn value(&self, percent: u32) -> f64 {
        self.cells.iter().find(|cell| cell.percent == percent).map_or(0.0, |cell| cell.value)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    /// Makes a hundred greedy choices from an upper threshold of 60%. Returns the thresholds that were chosen more than
    /// five times, and the cells that remained after the last choice.
    fn choices(method: Method, values: &[(u32, f64)]) -> (Vec<u32>, Vec<u32>) {
        let mut rng = Pcg64Mcg::seed_from_u64(1);
        let (mut counts, mut cells) = ([0; 101], Vec::new());
        for _ in 0..100 {
            let mut table = QTable { steps: 10_000, ..QTable::new(Objective::Wait) };
            table.row(method, Bound::Upper, 3).cells =
                values.iter().map(|&(percent, value)| QCell { percent, value, visits: 1 }).collect();
            table.act(method, Bound::Upper, 3, &mut rng);
            let row = table.row(method, Bound::Upper, 3);
            counts[row.percent as usize] += 1;
            cells = row.cells.iter().map(|cell| cell.percent).collect();
        }
        ((0..=100).filter(|&percent| counts[percent as usize] > 5).collect(), cells)
    }

    #[test]
    fn only_the_augmented_method_breaks_ties_by_the_smallest_move() {
        assert_eq!(choices(Method::Augmented, &[]).0, [60]);
        assert_eq!(choices(Method::Augmented, &[(60, -1.0)]).0, [55, 65]);
        assert_eq!(choices(Method::Original, &[(60, -1.0)]).0, [50, 55, 65, 70]);
    }

    #[test]
    fn only_the_original_method_forgets_unreachable_values() {
        let values = [(50, 1.0), (60, 2.0), (70, 3.0)];
        assert_eq!(choices(Method::Augmented, &values), (vec![70], vec![50, 60, 70]));
        assert_eq!(choices(Method::Original, &values), (vec![70], vec![60, 70]));
    }

    #[test]
    fn only_the_original_has_a_row_for_each_count() {
        for (method, rows) in [(Method::Original, 2), (Method::Augmented, 1)] {
            let mut table = QTable::new(Objective::Wait);
            table.reward(method, Bound::Upper, [3, 4], |_| 2.0);
            table.reward(method, Bound::Upper, [3, 3], |_| 4.0);
            assert_eq!(table.rows.len(), rows);
            assert_eq!(table.rows[0].cells, [QCell { percent: 60, value: 3.5, visits: 2 }]);
        }
    }
}
