//! The scaler's advice to a gateway.

use serde::{Deserialize, Serialize};

use crate::Time;

/// A function's warm counts over absolute times.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// In order of time. They already allow for the time that an instance takes to start.
    pub steps: Vec<Step>,
    /// From here on the plan says nothing.
    pub expires: Time,
}

/// A warm count that holds until the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// When it takes effect.
    pub from: Time,
    /// Instances that should be starting or ready.
    pub warm: u32,
    /// All the calls that the present slot will bring. While exactly so many have come, no instance is needed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until_calls: Option<u32>,
}

impl Plan {
    /// The step at `now`, if the plan has begun and not expired, and when that next changes.
    pub fn at(&self, now: Time) -> (Option<Step>, Time) {
        if now >= self.expires {
            return (None, Time::NEVER);
        }
        let begun = self.steps.partition_point(|step| step.from <= now);
        let changes = self.steps.get(begun).map_or(self.expires, |step| step.from.min(self.expires));
        (self.steps[..begun].last().copied(), changes)
    }
}
