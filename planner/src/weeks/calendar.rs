//! Finds the same local time on earlier days, for slots of one minute.

use jiff::Timestamp;
use jiff::civil::DateTime;
use preheat_core::TimeZone;

use super::{DAYS, MINUTES_PER_DAY};

/// Relates slots of one minute to local time.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    /// The minute of slot zero, counted from 1970.
    pub first_minute: i64,
    /// The time zone of the people who make the calls.
    pub time_zone: TimeZone,
}

/// Where one slot lies in the hour, and in the days before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Calendar {
    /// The slot's minute of the hour.
    pub minute: u32,
    /// How many slots ago the local time was the same, starting with yesterday.
    pub(crate) days_ago: [i64; DAYS],
}

impl Clock {
    /// The calendar of a slot.
    pub fn calendar(&self, slot: i64) -> Calendar {
        let offset = self.offset(slot);
        let have_changed = self.offset(slot - (DAYS as i64 + 1) * MINUTES_PER_DAY) != offset;
        let days_ago = std::array::from_fn(|day| {
            let lag = (day as i64 + 1) * MINUTES_PER_DAY;
            let corrected = |guess: i64| lag + self.offset(slot - guess) - offset;
            // The first correction can itself cross the change of the clocks.
            if have_changed { corrected(corrected(lag)) } else { lag }
        });
        Calendar { minute: (self.first_minute + slot).rem_euclid(60) as u32, days_ago }
    }

    /// How many minutes local time is ahead of UTC during a slot.
    pub fn offset(&self, slot: i64) -> i64 {
        i64::from(self.time_zone.to_offset(self.timestamp(slot)).seconds()) / 60
    }

    pub(crate) fn local_time(&self, slot: i64) -> DateTime {
        self.time_zone.to_datetime(self.timestamp(slot))
    }

    fn timestamp(&self, slot: i64) -> Timestamp {
        Timestamp::from_second((self.first_minute + slot) * 60).unwrap_or_default()
    }
}

#[test]
fn the_same_local_time_is_found_across_both_changes_of_the_clocks() {
    let clock = Clock { first_minute: 0, time_zone: "Europe/Berlin".parse().unwrap() };
    for time in ["2026-03-31T07:00Z", "2026-03-29T23:30Z", "2026-10-27T08:00Z", "2026-10-26T00:30Z"] {
        let slot = time.parse::<Timestamp>().unwrap().as_second() / 60;
        let Calendar { days_ago, .. } = clock.calendar(slot);
        assert_eq!((days_ago[DAYS - 1] - DAYS as i64 * MINUTES_PER_DAY).abs(), 60);
        for lag in days_ago {
            assert_eq!(clock.local_time(slot - lag).time(), clock.local_time(slot).time(), "{time}, {lag} ago");
        }
    }
}
