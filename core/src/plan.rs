//! The plans that the scaler sends to a gateway.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Duration, Time};

/// How many instances of a function should be warm at which times.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The steps in order of time. They already allow for the time that an instance takes to start.
    pub steps: Vec<Step>,
    /// The time at which the plan stops applying.
    pub expires: Time,
    /// How likely the function is to be called. It decides which instances get the room under a memory limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outlook: Option<Outlook>,
}

/// The instances that a function is expected to have in the open slot and in each of the next 15.
pub type InstancesAhead = [u32; 16];

/// How likely a function is to be called soon.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outlook {
    /// The chance of a call in one of the coming slots, on average.
    pub chance: f32,
    /// The forecast knows of no call after this time.
    pub as_of: Time,
}

/// A warm count that holds until the next step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// When the step takes effect.
    pub from: Time,
    /// Instances that should be starting or ready.
    pub warm: u32,
    /// Further instances that should be parked.
    #[serde(default)]
    pub parked: u32,
    /// The total number of calls expected in the current slot. While exactly this many have arrived, no
    /// instance is needed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until_calls: Option<u32>,
    /// One instance is needed if the function has been called since this time, which is when the scaler last saw its
    /// demand. Such a call is likely to begin a visit, and the scaler learns of it too late to change this step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub if_called_since: Option<Time>,
}

impl Plan {
    /// Returns the step that applies at `now`, and the time of the next change. The step is `None` if the plan has not
    /// begun or has expired.
    pub fn at(&self, now: Time) -> (Option<Step>, Time) {
        if now >= self.expires {
            return (None, Time::NEVER);
        }
        let begun = self.steps.partition_point(|step| step.from <= now);
        let changes = self.steps.get(begun).map_or(self.expires, |step| step.from.min(self.expires));
        (self.steps[..begun].last().copied(), changes)
    }
}

/// What a scaler serves to the placers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlansAhead {
    /// The length of a slot.
    pub slot: Duration,
    /// The functions that are expected to have any instance, by name.
    pub functions: BTreeMap<Arc<str>, InstancesAhead>,
}
