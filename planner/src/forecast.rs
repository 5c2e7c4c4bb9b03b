//! The forecast of one slot and of the next call after it, and the network that makes it.

use serde::{Deserialize, Serialize};

use crate::{CompactInputs, HORIZONS, Inputs, Level};

/// The forecast quantiles of a slot's call count, given that the slot has a call.
pub const QUANTILES: [f32; 4] = [0.1, 0.5, 0.9, 0.99];

/// The LSTM. It works on whole batches, so that one pass serves every function.
pub trait Forecaster: Send {
    /// Returns one forecast for each input, in order.
    fn forecast(&mut self, inputs: &[&Inputs]) -> Vec<Forecast>;

    /// Learns from forecasts whose slots have closed.
    fn learn(&mut self, examples: Vec<Example>);
}

/// A training example, which is an input and its outcome.
#[derive(Clone, Debug)]
pub struct Example {
    /// The input that the forecast was made from.
    pub inputs: CompactInputs,
    /// The logarithm of the slot's calls, relative to the inputs' scale, if there were any.
    pub outcome: Option<f32>,
    /// How long the next call took to come, if the slot had none.
    pub wait: Wait,
}

/// What is known of the time from a forecast slot to the next call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wait {
    /// The number of slots without a call, starting with the forecast slot.
    pub quiet_slots: u32,
    /// Whether the slot after those had a call. If not, nothing is known of it.
    pub ends_in_call: bool,
}

impl Wait {
    /// Whether the next call came in each of the [`HORIZONS`]. It is `None` if it came earlier, or if that is unknown.
    pub fn outcomes(self) -> [Option<bool>; HORIZONS.len()] {
        let quiet_slots = i64::from(self.quiet_slots);
        HORIZONS.map(|ahead| match quiet_slots {
            _ if quiet_slots >= ahead.end => Some(false),
            _ => (quiet_slots >= ahead.start && self.ends_in_call).then_some(true),
        })
    }
}

impl Example {
    /// Returns `None` if the slot is a gap, which has nothing to learn from. Nothing is known of the later slots.
    pub fn new(inputs: CompactInputs, level: Level) -> Option<Self> {
        let outcome = level.log_calls().map(|log_calls| log_calls - inputs.scale);
        level.is_known().then_some(Self { inputs, outcome, wait: Wait::default() })
    }
}

/// The distribution of a slot's calls. A mean would say too little, because most functions are idle in most slots.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    /// The chance of any call.
    pub chance: f32,
    /// The [`QUANTILES`] of the calls, given that there are any. They rise, and are at least 1.
    pub calls: [f32; 4],
    /// The chance of a call in each of the [`HORIZONS`], given that there has been none before it. Weights of model
    /// format 1 do not forecast this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub later: Option<[f32; HORIZONS.len()]>,
}

impl Forecast {
    /// A forecast of exactly this many calls.
    pub fn certain(calls: u32) -> Self {
        Self { chance: f32::from(calls > 0), calls: [calls.max(1) as f32; 4], later: None }
    }

    /// Possible counts with their probabilities, given that there is a call.
    ///
    /// The counts lie between the quantiles on a logarithmic scale. They are closer together in the upper tail, where
    /// the late calls are. The weights follow the normal distribution.
    pub(crate) fn scenarios(&self) -> [(f64, f64); 7] {
        let [low, median, high, extreme] = self.calls.map(f64::from);
        let between = |a: f64, b: f64| (a * b).sqrt();
        [
            (between(low, median), 0.37),
            (median, 0.26),
            (between(median, high), 0.2),
            (high, 0.108),
            (between(high, extreme), 0.042),
            (extreme, 0.015),
            (extreme * (extreme / high).sqrt(), 0.005),
        ]
    }

    /// The mean count, given that there is a call.
    pub(crate) fn calls_if_active(&self) -> f64 {
        self.scenarios().iter().map(|(calls, weight)| calls * weight).sum()
    }

    /// The chance of a call in one slot, averaged over the forecast slot and the three after it.
    pub(crate) fn chance_soon(&self) -> f32 {
        let later = HORIZONS.iter().zip(self.later.into_iter().flatten()).take(2);
        let (slots, none) =
            later.fold((1, 1.0 - self.chance), |(_, none), (ahead, chance)| (ahead.end, none * (1.0 - chance)));
        1.0 - none.powf(1.0 / slots as f32)
    }

    /// The mean count.
    pub fn expected_calls(&self) -> f64 {
        f64::from(self.chance) * self.calls_if_active()
    }
}
