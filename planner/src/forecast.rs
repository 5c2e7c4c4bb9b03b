//! The forecast of one slot, and the network that makes it.

use serde::{Deserialize, Serialize};

use crate::{Inputs, Level};

/// The quantiles that are forecast, of the count in a slot that has any call.
pub const QUANTILES: [f32; 4] = [0.1, 0.5, 0.9, 0.99];

/// The LSTM. It works on whole batches, so that one pass serves every function.
pub trait Forecaster: Send {
    /// One forecast for each input, in order.
    fn forecast(&mut self, inputs: &[&Inputs]) -> Vec<Forecast>;

    /// Learns from forecasts whose slots have closed.
    fn learn(&mut self, examples: Vec<Example>);
}

/// An input and what then happened.
#[derive(Clone, Debug)]
pub struct Example {
    /// What was known beforehand.
    pub inputs: Inputs,
    /// The logarithm of the slot's calls, relative to the inputs' scale, if there were any.
    pub outcome: Option<f32>,
}

impl Example {
    /// Nothing is learnt from a gap.
    pub fn new(inputs: Inputs, level: Level) -> Option<Self> {
        let outcome = level.log_calls().map(|log_calls| log_calls - inputs.scale);
        level.is_known().then_some(Self { inputs, outcome })
    }
}

/// A distribution, not a mean: most functions are idle in most slots.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    /// The chance of any call.
    pub chance: f32,
    /// The [`QUANTILES`] of the calls, given that there are any. They rise, and are at least 1.
    pub calls: [f32; 4],
}

impl Forecast {
    /// Exactly this many calls.
    pub fn certain(calls: u32) -> Self {
        Self { chance: f32::from(calls > 0), calls: [calls.max(1) as f32; 4] }
    }

    /// Possible counts with their probabilities, given that there is a call.
    ///
    /// They lie between the quantiles on a logarithmic scale, and closer together in the upper tail,
    /// where the late calls are. The weights follow the normal distribution.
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

    /// The mean count.
    pub fn expected_calls(&self) -> f64 {
        f64::from(self.chance) * self.calls_if_active()
    }
}
