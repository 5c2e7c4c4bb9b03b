//! The Q-table. A change to its states, its actions or the reward needs a new format.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::Qos;

const FORMAT: u32 = 1;
const FILL_STEPS: [f32; 5] = [0.25, 0.5, 0.7, 0.85, 0.95];
const LOAD_STEPS: [f32; 9] = [0.4, 0.55, 0.7, 0.8, 0.87, 0.94, 1.0, 1.1, 1.3];
const ACTIONS: usize = 3;
pub(super) const ENTRIES: usize = Qos::ALL.len() * (FILL_STEPS.len() + 1) * (LOAD_STEPS.len() + 1) * ACTIONS;
/// A value is a weighted mean of rewards, so it has their range.
pub(super) const WORST: f32 = -4.0;
pub(super) const BEST: f32 = 1.0;

/// A node: its most urgent class, the share of it that is requested, and the share that is really used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State(usize);

impl State {
    pub(crate) fn new(strictest: Qos, fill: f32, load: f32) -> Self {
        let step = |steps: &[f32], share: f32| steps.iter().filter(|step| share > **step).count();
        let row = strictest as usize * (FILL_STEPS.len() + 1) + step(&FILL_STEPS, fill);
        Self(row * (LOAD_STEPS.len() + 1) + step(&LOAD_STEPS, load))
    }

    pub(super) fn entry(self, action: Action) -> usize {
        self.0 * ACTIONS + action as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// The state is the one that the new container brings about.
    Place,
    Migrate,
    Wait,
}

/// By how much a learner has changed one entry.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Delta {
    /// Which.
    pub entry: u32,
    /// In all.
    pub change: f32,
    /// In how many updates.
    pub visits: u32,
}

/// What each action is worth in each state, and how often it has been seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    format: u32,
    /// It rises with each of an aggregator's rounds.
    pub version: u64,
    pub(super) entries: Vec<(f32, u32)>,
}

impl Default for Table {
    fn default() -> Self {
        Self { format: FORMAT, version: 0, entries: vec![(0.0, 0); ENTRIES] }
    }
}

impl Table {
    /// What a cluster begins with: the simulator's, from `make placement-table`.
    pub fn shipped() -> Self {
        Self::from_json(include_str!("../../table.json")).expect("a test reads the shipped table")
    }

    /// Refuses one that is damaged.
    pub fn from_json(text: &str) -> Result<Self> {
        let table: serde_json::Value = serde_json::from_str(text).context("it is not JSON")?;
        ensure!(table["format"] == FORMAT, "it has format {}, and this release reads {FORMAT}", table["format"]);
        let table: Self = serde_json::from_value(table).context("it is damaged")?;
        let is_sound =
            table.entries.len() == ENTRIES && table.entries.iter().all(|entry| (WORST..=BEST).contains(&entry.0));
        ensure!(is_sound, "it has entries that no learner could have made");
        Ok(table)
    }

    /// As it is stored and sent.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("numbers and lists are JSON")
    }

    /// How many updates have gone into it.
    pub fn visits(&self) -> u64 {
        self.entries.iter().map(|entry| u64::from(entry.1)).sum()
    }

    /// Nothing if it has never been tried.
    pub(crate) fn value(&self, state: State, action: Action) -> Option<f32> {
        Some(self.entries[state.entry(action)]).filter(|entry| entry.1 > 0).map(|entry| entry.0)
    }

    pub(super) fn apply(&mut self, delta: Delta) {
        let (value, visits) = &mut self.entries[delta.entry as usize];
        (*value, *visits) = ((*value + delta.change).clamp(WORST, BEST), visits.saturating_add(delta.visits));
    }
}
