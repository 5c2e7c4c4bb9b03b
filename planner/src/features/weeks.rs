//! Features from the last four weeks: what usually happens at this time, and how today compares with that.

use std::ops::Range;

use super::{HORIZON_SLOTS, HORIZONS, Row, squash};
use crate::weeks::{Activity, Calendar, Fleet, MINUTES_PER_DAY, Span, Totals};
use crate::{Level, REMEMBERED_SLOTS};

/// How much a day counts compared with the day after it, and a week with the week after it.
const DAILY_WEIGHT: f32 = 0.9;
const WEEKLY_WEIGHT: f32 = 0.8;
/// How much a day counts if it differs from today in whether there has been a call in the last hour, or the last
/// twelve.
const UNLIKE_WEIGHT: f32 = 0.1;
const HALF_DAY: i64 = MINUTES_PER_DAY / 2;
const WEEK: i64 = 7 * MINUTES_PER_DAY;
/// The windows of an earlier day, in slots from the same local time.
const WINDOWS: [Range<i64>; 9] =
    [-60..0, -HALF_DAY..0, 0..1, -2..3, -7..8, -30..31, -120..121, -360..361, 0..HORIZON_SLOTS];
const FLEET_WINDOWS: [Range<i64>; 5] = [-30..0, -240..0, -HALF_DAY..0, -7..8, 0..HORIZON_SLOTS];
/// The number of the latest waits between runs of active slots that are looked at.
const WAITS: usize = 48;

/// What is remembered of a function's last weeks, and of the other functions'.
pub struct Weeks<'a> {
    /// The function's closed slots.
    pub activity: Span<'a, Activity>,
    /// The calls of the latest active slot, which may be older than the recent history.
    pub last_active: Level,
    /// The activity of all functions.
    pub fleet: &'a FleetFeatures,
    /// The forecast slot's calendar, or `None` if slots are not minutes.
    pub calendar: Option<&'a Calendar>,
}

/// What all functions have in common when one slot is forecast. It is computed once for a planning pass.
pub struct FleetFeatures {
    /// The number of active slots among the latest, and the number watched, for each of `FleetFeatures::RECENT`.
    recent: [(u32, i64); Self::RECENT.len()],
    /// The usual activity in each of `FLEET_WINDOWS`, by day and by week, relative to the mean.
    usual: [[f32; FLEET_WINDOWS.len()]; 2],
}

impl FleetFeatures {
    const RECENT: [i64; 6] = [REMEMBERED_SLOTS as i64, 1, 5, 30, 240, HALF_DAY];

    /// Describes the fleet before `slot`.
    pub fn new(fleet: &Span<'_, Fleet>, slot: i64, calendar: Option<&Calendar>) -> Self {
        let recent = Self::RECENT.map(|slots| fleet.latest(slots));
        let mean = log_rate(recent[0].0 as f32, recent[0].1 as f32);
        let mut usual = [(); 2].map(|()| Usual::new(&FLEET_WINDOWS));
        for Day { slot, weights } in earlier_days(fleet, slot, calendar) {
            let counts = FLEET_WINDOWS.map(|window| fleet.count(slot + window.start..slot + window.end));
            usual.iter_mut().zip(weights).for_each(|(usual, weight)| usual.add(&counts, weight));
        }
        let relative = |usual: Usual<_>| usual.rates().map(|rate| if usual.weight > 0.0 { rate - mean } else { 0.0 });
        Self { recent, usual: usual.map(relative) }
    }
}

/// An earlier day.
struct Day {
    /// The slot that had the same local time as the forecast slot.
    slot: i64,
    /// The day's weight among all days, and among the days of the same weekday.
    weights: [f32; 2],
}

/// The earlier days on which this time was watched.
fn earlier_days<T: Totals>(span: &Span<'_, T>, slot: i64, calendar: Option<&Calendar>) -> impl Iterator<Item = Day> {
    let days = calendar.into_iter().flat_map(|calendar| calendar.days_ago).zip(0..);
    let days = days.scan([1.0; 2], move |[daily, weekly], (lag, index)| {
        let is_same_weekday = index % 7 == 6;
        let day = Day { slot: slot - lag, weights: [*daily, if is_same_weekday { *weekly } else { 0.0 }] };
        *daily *= DAILY_WEIGHT;
        *weekly *= if is_same_weekday { WEEKLY_WEIGHT } else { 1.0 };
        Some(day)
    });
    // If the first call was at 09:00 yesterday, yesterday counts from 08:29 on, or the function would sleep through
    // 09:00.
    days.take_while(|day| day.slot + HORIZON_SLOTS > span.since).filter(|day| !span.is_gap(day.slot))
}

/// The weighted sums over some earlier days of their activity in each window.
#[derive(Clone, Copy)]
struct Usual<const N: usize> {
    windows: &'static [Range<i64>; N],
    weight: f32,
    counts: [f32; N],
    days_with_calls: [f32; N],
}

impl<const N: usize> Usual<N> {
    fn new(windows: &'static [Range<i64>; N]) -> Self {
        Self { windows, weight: 0.0, counts: [0.0; N], days_with_calls: [0.0; N] }
    }

    fn add(&mut self, counts: &[u32; N], weight: f32) {
        self.weight += weight;
        for (index, &count) in counts.iter().enumerate() {
            self.counts[index] += weight * count as f32;
            self.days_with_calls[index] += weight * f32::from(count > 0);
        }
    }

    fn rates(&self) -> [f32; N] {
        let slots = |index: usize| self.weight * (self.windows[index].end - self.windows[index].start) as f32;
        std::array::from_fn(|index| if self.weight > 0.0 { log_rate(self.counts[index], slots(index)) } else { 0.0 })
    }

    /// The share of days that had a call in each window. It is shrunk while few days are known.
    fn shares(&self) -> [f32; N] {
        self.days_with_calls.map(|days| days / (self.weight + 0.3))
    }
}

/// The logarithm of the active slots for each slot, scaled so that one in twenty is about zero.
fn log_rate(count: f32, slots: f32) -> f32 {
    (((count + 0.1) / (slots + 2.0)).ln() + 3.0) / 3.0
}

impl Weeks<'_> {
    /// Writes the features for the slot that lies `horizon` slots after the open one. `period` is that of the
    /// function's timer, if it seems to have one.
    pub(super) fn describe(&self, horizon: usize, is_open_active: bool, period: Option<usize>, row: &mut Row<'_>) {
        let slot = self.activity.until + horizon as i64;
        row.put([
            1.0,
            f32::from(self.calendar.is_some()),
            squash((self.activity.until - self.activity.since) as usize),
        ]);
        row.put([60, 360, HALF_DAY, MINUTES_PER_DAY, WEEK, REMEMBERED_SLOTS as i64].map(|slots| {
            let (count, watched) = self.activity.latest(slots);
            log_rate(count as f32, watched as f32)
        }));
        self.usual_days(slot, is_open_active, row);
        self.single_days(slot, row);
        self.waits(slot, is_open_active, row);
        for period in [period, Some(60)] {
            row.put(HORIZONS.map(|ahead| {
                period.map_or(0.0, |period| {
                    let back = (horizon + ahead.end as usize).next_multiple_of(period) as i64;
                    f32::from(self.activity.count(slot + ahead.start - back..slot + ahead.end - back) > 0)
                })
            }));
        }
        self.other_functions(row);
    }

    /// Describes this time on all earlier days, on the same weekday, and on the days that had gone like today so far.
    fn usual_days(&self, slot: i64, is_open_active: bool, row: &mut Row<'_>) {
        let today = [60, HALF_DAY].map(|slots| is_open_active || self.activity.latest(slots).0 > 0);
        let mut usual = [(); 3].map(|()| (Usual::new(&WINDOWS), Usual::new(&HORIZONS)));
        for Day { slot, weights: [daily, weekly] } in earlier_days(&self.activity, slot, self.calendar) {
            let count = |window: Range<i64>| self.activity.count(slot + window.start..slot + window.end);
            let around = if count(-HALF_DAY..HALF_DAY) > 0 { WINDOWS.map(count) } else { [0; _] };
            let ahead = if around[WINDOWS.len() - 1] > 0 { HORIZONS.map(count) } else { [0; _] };
            let likeness = |index: usize| if (around[index] > 0) == today[index] { 1.0 } else { UNLIKE_WEIGHT };
            for (usual, weight) in usual.iter_mut().zip([daily, weekly, daily * likeness(0) * likeness(1)]) {
                usual.0.add(&around, weight);
                usual.1.add(&ahead, weight);
            }
        }
        for (around, ahead) in usual {
            row.put([around.weight.ln_1p() / 2.0]);
            row.put(around.rates());
            row.put(around.shares());
            row.put(ahead.shares());
        }
    }

    /// Describes the same minute, and the horizon after it, on the days that timers repeat. A server's timer often goes
    /// by UTC, so a week ago is also looked up without regard to the clocks.
    fn single_days(&self, slot: i64, row: &mut Row<'_>) {
        let lags = self.calendar.map(|Calendar { days_ago, .. }| [days_ago[0], days_ago[6], days_ago[13], WEEK]);
        for index in 0..4 {
            let then = lags.map(|lags| slot - lags[index]);
            let then = then.filter(|then| then + HORIZON_SLOTS > self.activity.since && !self.activity.is_gap(*then));
            row.put([0..1, 1..HORIZON_SLOTS].map(|window| {
                let has_call = |then: i64| self.activity.count(then + window.start..then + window.end) > 0;
                then.map_or(0.0, |then| if has_call(then) { 1.0 } else { -0.25 })
            }));
        }
    }

    /// Compares the time since the last call with the earlier waits between calls.
    fn waits(&self, slot: i64, is_open_active: bool, row: &mut Row<'_>) {
        let mut runs = self.activity.runs();
        let latest = runs.next().unwrap_or(self.activity.since..self.activity.since);
        let elapsed = slot - if is_open_active { self.activity.until + 1 } else { latest.end };
        let mut later_start = latest.start;
        let waits = runs.take(WAITS).map(|run| std::mem::replace(&mut later_start, run.start) - run.end);
        let waits = Vec::from_iter(waits);
        let lasting = |slots: i64| waits.iter().filter(|wait| **wait >= slots).count() as f32;
        row.put([squash(elapsed as usize), squash(waits.len()), self.last_active.log_calls().unwrap_or(0.0) / 4.0]);
        row.put(HORIZONS.map(|ahead| {
            let at_risk = lasting(elapsed + ahead.start);
            (at_risk - lasting(elapsed + ahead.end)) / (at_risk + 0.5)
        }));
        // The rate at which waits of about this length ended, in a narrow and a wide range of lengths.
        for factor in [2, 5] {
            let (from, until) = (elapsed / factor, (elapsed + 1) * factor);
            let exposure: i64 = waits.iter().map(|wait| (wait.min(&until) - from).max(0)).sum();
            row.put([log_rate(lasting(from) - lasting(until), (exposure + elapsed - from) as f32)]);
        }
    }

    /// Describes how busy the other functions have been lately, and how busy all usually are at this time.
    fn other_functions(&self, row: &mut Row<'_>) {
        let [mean, recent @ ..]: [f32; 6] = std::array::from_fn(|index| {
            let (all, watched) = self.fleet.recent[index];
            let own = self.activity.count(self.activity.until - FleetFeatures::RECENT[index]..self.activity.until);
            log_rate(all.saturating_sub(own) as f32, watched as f32)
        });
        let is_alone = self.fleet.recent[0].0 <= self.activity.count(i64::MIN..i64::MAX);
        row.put(if is_alone { [1.0, 0.0] } else { [0.0, mean] });
        row.put(recent.map(|rate| if is_alone { 0.0 } else { rate - mean }));
        self.fleet.usual.into_iter().for_each(|usual| row.put(usual));
    }
}
