//! The Q-table. Any change to its states, its actions or the reward needs a new `FORMAT` number.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::Qos;

const FORMAT: u32 = 1;
const FILL_STEPS: [f32; 5] = [0.25, 0.5, 0.7, 0.85, 0.95];
const LOAD_STEPS: [f32; 9] = [0.4, 0.55, 0.7, 0.8, 0.87, 0.94, 1.0, 1.1, 1.3];
const ACTIONS: usize = 3;
pub(super) const ENTRIES: usize = Qos::ALL.len() * (FILL_STEPS.len() + 1) * (LOAD_STEPS.len() + 1) * ACTIONS;
/// A Q-value is a weighted mean of rewards, so rewards and values have the same range.
pub(super) const MIN_VALUE: f32 = -4.0;
pub(super) const MAX_VALUE: f32 = 1.0;

/// A node's state: its most urgent QoS class, the share of it that is requested, and the share that is really used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State(usize);

impl State {
    pub(crate) fn new(highest_qos: Qos, fill: f32, load: f32) -> Self {
        let step = |steps: &[f32], share: f32| steps.iter().filter(|step| share > **step).count();
        let row = highest_qos as usize * (FILL_STEPS.len() + 1) + step(&FILL_STEPS, fill);
        Self(row * (LOAD_STEPS.len() + 1) + step(&LOAD_STEPS, load))
    }

    pub(super) fn entry(self, action: Action) -> usize {
        self.0 * ACTIONS + action as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Placing a container. This action is valued in the state that the node has after the placement.
    Place,
    Migrate,
    Wait,
}

/// A learner's change to one entry of the table.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Delta {
    /// The index of the entry.
    pub entry: u32,
    /// The total change in the entry's value.
    pub change: f32,
    /// The number of updates that make up the change.
    pub visits: u32,
}

/// The value and the visit count of each action in each state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    format: u32,
    /// The version, which rises by one with each round of the aggregator.
    pub version: u64,
    pub(super) entries: Vec<(f32, u32)>,
}

impl Default for Table {
    fn default() -> Self {
        Self { format: FORMAT, version: 0, entries: vec![(0.0, 0); ENTRIES] }
    }
}

impl Table {
    /// Returns the table that a new cluster starts with. `make placement-table` trains it in the simulator.
    pub fn shipped() -> Self {
        Self::from_json(include_str!("../../table.json")).expect("a test reads the shipped table")
    }

    /// Parses a table, and fails if it is damaged or has another format.
    pub fn from_json(text: &str) -> Result<Self> {
        let table: serde_json::Value = serde_json::from_str(text).context("the Q-table is not JSON")?;
        ensure!(
            table["format"] == FORMAT,
            "the Q-table has format {}, but this release reads format {FORMAT}",
            table["format"]
        );
        let table: Self = serde_json::from_value(table).context("the Q-table is damaged")?;
        let is_valid = table.entries.len() == ENTRIES
            && table.entries.iter().all(|entry| (MIN_VALUE..=MAX_VALUE).contains(&entry.0));
        ensure!(is_valid, "the Q-table has the wrong number of entries, or a value out of range");
        Ok(table)
    }

    /// Returns the JSON form in which the table is stored and sent.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("numbers and lists always serialise to JSON")
    }

    /// Returns the total number of updates that have gone into the table.
    pub fn visits(&self) -> u64 {
        self.entries.iter().map(|entry| u64::from(entry.1)).sum()
    }

    /// Returns the Q-value, or `None` if the action has never been tried in this state.
    pub(crate) fn value(&self, state: State, action: Action) -> Option<f32> {
        Some(self.entries[state.entry(action)]).filter(|entry| entry.1 > 0).map(|entry| entry.0)
    }

    pub(super) fn apply(&mut self, delta: Delta) {
        let (value, visits) = &mut self.entries[delta.entry as usize];
        (*value, *visits) = ((*value + delta.change).clamp(MIN_VALUE, MAX_VALUE), visits.saturating_add(delta.visits));
    }
}
