//! The settings that users can give a placer.

use serde::{Deserialize, Serialize};

/// The weights of a score's terms, and the settings of the placer's optional features.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlacerSettings {
    /// The weight of the energy penalty, which the papers call δ.
    pub energy: f32,
    /// The weight of the Q-value. At 0 the Q-table has no effect.
    pub learned: f32,
    /// Whether a new container's usage is estimated from its workload's past usage instead of its requests.
    pub sketch: bool,
    /// Whether the LSTM forecasts loads. Otherwise loads are assumed to stay as they are.
    pub lstm: bool,
    /// The forecast load above which a container may be moved off a node.
    pub overload: f32,
    /// A node whose requested share is below this may be emptied, so that it can sleep.
    pub drain_below: f32,
    /// The maximum number of moves per minute.
    pub moves_per_minute: f32,
    /// The core-seconds that a move must save for each second that the new container takes to start.
    pub move_cost: f32,
    /// Whether the scaler's plans are taken into account.
    pub plans: bool,
    /// The share of decisions (ε) that are made at random, within the hard limits.
    pub explore: f32,
}

impl PlacerSettings {
    /// The settings that apply unless the user gives others.
    pub const DEFAULT: Self = Self {
        energy: 3.0,
        learned: 1.3,
        sketch: true,
        lstm: false,
        overload: 0.85,
        drain_below: 0.3,
        moves_per_minute: 20.0,
        move_cost: 150.0,
        plans: true,
        explore: 0.0,
    };
}

impl Default for PlacerSettings {
    fn default() -> Self {
        Self::DEFAULT
    }
}
