//! What the scaler stores about a function, so that a restart does not lose its weeks.

use preheat_core::{Duration, TimeZone};
use serde::{Deserialize, Serialize};

use crate::Level;
use crate::price_search::PriceSearch;
use crate::profile::Profile;
use crate::weeks::{Activity, Clock, Habit, Totals};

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

    /// For each weekday from Monday and each local hour, the share of the watched minutes that had a call. It is `None`
    /// for an hour that was never watched, and for all if slots are not minutes.
    pub fn weekly_pattern(&self, time_zone: &TimeZone) -> [[Option<f32>; 24]; 7] {
        let (clock, span) = (Clock { first_minute: 0, time_zone: time_zone.clone() }, self.activity.all());
        let mut minutes = [[(0_u32, 0_u32); 24]; 7];
        for slot in (span.since..span.until).filter(|slot| self.slot == Duration::MINUTE && !span.is_gap(*slot)) {
            let time = clock.local_time(slot);
            let (active, watched) = &mut minutes[time.weekday().to_monday_zero_offset() as usize][time.hour() as usize];
            (*active, *watched) = (*active + span.count(slot..slot + 1), *watched + 1);
        }
        minutes.map(|day| day.map(|(active, watched)| (watched > 0).then(|| active as f32 / watched as f32)))
    }
}
