//! The Q-table. Actions move a threshold by −2 to +2 notches, and an action's value is kept with the
//! threshold that it leads to: the paper's five columns are a sliding view of a row.

use std::fmt;
use std::ops::RangeInclusive;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use super::{Method, Objective};

const NOTCH: u32 = 5;
const REACH: u32 = 2 * NOTCH;
const PERCENTS: RangeInclusive<u32> = 10..=90;
/// The first visits are averaged, so that a threshold is not undervalued for being new.
const MIN_LEARNING_RATE: f64 = 0.1;
const DISCOUNT: f64 = 0.5;
const FIRST_EXPLORATION: f64 = 0.2;
const EXPLORATION_DECAY: f64 = 0.99;
const MIN_EXPLORATION: f64 = 0.02;

/// All that a threshold policy has learnt. Stored as JSON, so new fields need defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QTable {
    /// What it was learnt for.
    pub objective: Objective,
    /// Minutes with calls that it has learnt from.
    pub steps: u64,
    /// In order of bound and instances.
    pub rows: Vec<QRow>,
}

/// One threshold in one state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QRow {
    /// Which threshold.
    pub bound: Bound,
    /// The instance count that it holds for, unless it holds for all.
    pub instances: Option<u32>,
    /// The utilisation that it stands at.
    pub percent: u32,
    /// Those that have been tried, rising. The others are worth zero.
    pub cells: Vec<QCell>,
}

/// The worth of moving to one utilisation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct QCell {
    /// The utilisation.
    pub percent: u32,
    /// Its Q-value.
    pub value: f64,
    /// Steps that it was judged in.
    pub visits: u64,
}

/// What a threshold does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bound {
    /// An HPA steers toward it.
    Target,
    /// Above it an instance is added.
    Upper,
    /// Below it one is removed.
    Lower,
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Target => "target",
            Self::Upper => "upper",
            Self::Lower => "lower",
        })
    }
}

impl QTable {
    pub(super) fn new(objective: Objective) -> Self {
        Self { objective, steps: 0, rows: Vec::new() }
    }

    /// Whether a table that has been stored can be used.
    pub(super) fn is_sound(&self) -> bool {
        let is_sound = |row: &QRow| PERCENTS.contains(&row.percent) && row.percent.is_multiple_of(NOTCH);
        self.rows.iter().all(is_sound) && self.rows.is_sorted_by_key(|row| (row.bound, row.instances))
    }

    pub(super) fn row(&mut self, method: Method, bound: Bound, replicas: u32) -> &mut QRow {
        let instances = (method == Method::Original).then_some(replicas);
        let found = self.rows.binary_search_by_key(&(bound, instances), |row| (row.bound, row.instances));
        let place = found.unwrap_or_else(|place| {
            let percent = match bound {
                Bound::Target => 50,
                Bound::Upper => 60,
                Bound::Lower => 30,
            };
            self.rows.insert(place, QRow { bound, instances, percent, cells: Vec::new() });
            place
        });
        &mut self.rows[place]
    }

    /// The Q-learning update for the threshold in force, over a step that went from one count to another.
    pub(super) fn reward(&mut self, method: Method, bound: Bound, [from, to]: [u32; 2], reward: impl Fn(u32) -> f64) {
        let next = self.row(method, bound, to);
        let future = next.view(PERCENTS).map(|percent| next.value(percent)).fold(f64::MIN, f64::max);
        let row = self.row(method, bound, from);
        let place = row.cells.binary_search_by_key(&row.percent, |cell| cell.percent).unwrap_or_else(|place| {
            row.cells.insert(place, QCell { percent: row.percent, value: 0.0, visits: 0 });
            place
        });
        let cell = &mut row.cells[place];
        cell.visits = cell.visits.saturating_add(1);
        let rate = (1.0 / cell.visits as f64).max(MIN_LEARNING_RATE);
        cell.value += rate * (reward(cell.percent) + DISCOUNT * future - cell.value);
    }

    /// Moves a threshold, ε-greedily. The upper and the lower stay a notch apart.
    pub(super) fn act(&mut self, method: Method, bound: Bound, replicas: u32, random: &mut Pcg64Mcg) {
        let allowed = match bound {
            Bound::Target => PERCENTS,
            Bound::Upper => self.row(method, Bound::Lower, replicas).percent + NOTCH..=*PERCENTS.end(),
            Bound::Lower => *PERCENTS.start()..=self.row(method, Bound::Upper, replicas).percent - NOTCH,
        };
        let exploration = (FIRST_EXPLORATION * EXPLORATION_DECAY.powf(self.steps as f64)).max(MIN_EXPLORATION);
        let row = self.row(method, bound, replicas);
        let mut choices: Vec<u32> = row.view(allowed).collect();

        let chosen = if random.random_bool(exploration) {
            // Q-Threshold leans toward higher thresholds, which are cheaper.
            choices.choose_weighted(random, |&percent| 1 + u32::from(percent > row.percent)).ok()
        } else {
            let best = choices.iter().map(|&percent| row.value(percent)).fold(f64::MIN, f64::max);
            choices.retain(|&percent| row.value(percent) == best);
            let least_move = choices.iter().map(|percent| percent.abs_diff(row.percent)).min();
            choices.retain(|percent| method == Method::Original || Some(percent.abs_diff(row.percent)) == least_move);
            choices.choose(random)
        };
        row.percent = chosen.copied().unwrap_or(row.percent);
        if method == Method::Original {
            row.cells.retain(|cell| cell.percent.abs_diff(row.percent) <= REACH);
        }
    }
}

impl QRow {
    /// Where the five actions lead.
    fn view(&self, allowed: RangeInclusive<u32>) -> impl Iterator<Item = u32> + use<> {
        (self.percent - REACH..=self.percent + REACH).step_by(NOTCH as usize).filter(move |to| allowed.contains(to))
    }

    fn value(&self, percent: u32) -> f64 {
        self.cells.iter().find(|cell| cell.percent == percent).map_or(0.0, |cell| cell.value)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    /// Where a hundred greedy choices go from an upper threshold of 60%, and the cells that the last one left.
    fn choices(method: Method, values: &[(u32, f64)]) -> (Vec<u32>, Vec<u32>) {
        let mut random = Pcg64Mcg::seed_from_u64(1);
        let (mut counts, mut cells) = ([0; 101], Vec::new());
        for _ in 0..100 {
            let mut table = QTable { steps: 10_000, ..QTable::new(Objective::Wait) };
            table.row(method, Bound::Upper, 3).cells =
                values.iter().map(|&(percent, value)| QCell { percent, value, visits: 1 }).collect();
            table.act(method, Bound::Upper, 3, &mut random);
            let row = table.row(method, Bound::Upper, 3);
            counts[row.percent as usize] += 1;
            cells = row.cells.iter().map(|cell| cell.percent).collect();
        }
        ((0..=100).filter(|&percent| counts[percent as usize] > 5).collect(), cells)
    }

    #[test]
    fn among_equals_the_least_extreme_move_is_taken_and_then_either() {
        assert_eq!(choices(Method::Augmented, &[]).0, [60]);
        assert_eq!(choices(Method::Augmented, &[(60, -1.0)]).0, [55, 65]);
        assert_eq!(choices(Method::Original, &[(60, -1.0)]).0, [50, 55, 65, 70]);
    }

    #[test]
    fn only_with_memory_does_a_value_outlive_the_view() {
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
