//! A function's last seven days by the hour, and the weekly pattern that the scaler has learnt.

use jiff::ToSpan;
use preheat_core::{Duration, Time};
use preheat_planner::Summary;
use preheat_storage::Result;
use serde::Serialize;
use utoipa::ToSchema;

use super::Inspector;

/// Every time zone's offset is a multiple of this, so each such period lies within one local hour.
const QUARTER_HOUR: Duration = Duration::from_secs(900);
const DAYS: i64 = 7;

#[derive(Serialize, ToSchema)]
pub(crate) struct Week {
    time_zone: String,
    /// The last seven days, ending with today.
    days: Vec<Day>,
    /// When the function is usually used, in words.
    habit: Option<String>,
    /// For each weekday from Monday and each hour, the share of minutes with a call in the last four weeks.
    #[schema(value_type = Option<Vec<Vec<Option<f32>>>>)]
    pattern: Option<[[Option<f32>; 24]; 7]>,
}

#[derive(Serialize, ToSchema)]
struct Day {
    date: String,
    hours: Vec<Hour>,
}

#[derive(Clone, Default, Serialize, ToSchema)]
struct Hour {
    calls: u64,
    watched_slots: u32,
    awake_slots: u32,
}

impl Inspector {
    pub(crate) async fn week(&self, name: &str, now: Time) -> Result<Week> {
        let local = |time: Time| self.time_zone.to_datetime(time.into());
        let dates = (0..DAYS).rev().map(|ago| local(now).date().saturating_sub(ago.days()));
        let mut days =
            Vec::from_iter(dates.map(|date| Day { date: date.to_string(), hours: vec![Hour::default(); 24] }));
        let from = now - Duration::DAY * DAYS.unsigned_abs() - Duration::HOUR;
        for total in self.store.demand_totals(name, self.slots, from, QUARTER_HOUR).await? {
            let time = local(total.start);
            if let Some(day) = days.iter_mut().find(|day| day.date == time.date().to_string()) {
                let hour = &mut day.hours[time.hour() as usize];
                hour.calls += total.calls;
                hour.watched_slots += total.watched_slots;
                hour.awake_slots += total.awake_slots;
            }
        }
        let summary = self.store.summary::<Summary>(name).await?;
        let habit = summary.as_ref().and_then(|summary| summary.habit(&self.time_zone)).map(|habit| habit.to_string());
        let pattern = summary.map(|summary| summary.weekly_pattern(&self.time_zone));
        let pattern = pattern.filter(|days| days.as_flattened().iter().any(Option::is_some));
        Ok(Week { time_zone: self.time_zone.to_string(), days, habit, pattern })
    }
}
