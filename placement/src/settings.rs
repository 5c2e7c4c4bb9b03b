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
    /// The share of decisions (ε) that are made at random, within the hard limits.
    pub explore: f32,
}

impl Default for PlacerSettings {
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
