//! What the scaler stores about a function, so that a restart does not lose its weeks.

use preheat_core::{Duration, TimeZone};
use serde::{Deserialize, Serialize};

use crate::Level;
use crate::price_search::PriceSearch;
use crate::profile::Profile;
use crate::weeks::{Activity, Clock, Habit};

/// A function's last four weeks. It is stored as JSON, so later releases must be able to read these fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// The length of the slots. A scaler with another length ignores the summary.
    pub(crate) slot: Duration,
    pub(crate) activity: Activity,
    pub(crate) last_active: Level,
    pub(crate) profile: Profile,
    pub(crate) price_search: PriceSearch,
}

impl Summary {
    /// When the function is usually used, if it has a habit and its slots are minutes.
    pub fn habit(&self, time_zone: &TimeZone) -> Option<Habit> {
        let clock = Clock { first_minute: 0, time_zone: time_zone.clone() };
        Habit::of(&self.activity, &clock).filter(|_| self.slot == Duration::MINUTE)
    }
}
