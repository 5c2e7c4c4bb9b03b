//! A function's whole history, from which the forecaster's input can be made for any moment.

use std::sync::Arc;

use preheat_planner::{Activity, Clock, Fleet, FleetFeatures, HORIZON_SLOTS, Inputs, Level, Past, Totals, Wait, Weeks};
use preheat_traces::{Function, Trace};

/// A function's calls per slot.
pub(crate) struct Series {
    pub(crate) levels: Vec<Level>,
    activity: Activity,
    /// The slots in which runs of active slots begin.
    pub(super) run_starts: Vec<u32>,
    /// The slot of the first call. The scaler knows nothing about the function before it.
    pub(crate) first: usize,
}

/// A function together with the others that its scaler sees.
#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) series: Arc<Series>,
    fleet: Arc<Fleet>,
    pub(super) clock: Clock,
}

/// A moment at which a slot is forecast.
pub(crate) struct Moment {
    /// The slot at which the scaler's knowledge of the function begins.
    pub(crate) since: usize,
    /// The slot at which its knowledge of the other functions begins.
    pub(crate) fleet_since: usize,
    pub(crate) open: usize,
    pub(crate) open_calls: u32,
    pub(crate) open_share: f64,
    pub(crate) horizon: usize,
    /// Whether the scaler knows that slots are minutes.
    pub(crate) has_calendar: bool,
}

impl Series {
    /// Returns `None` if there is no call.
    pub(super) fn new(levels: Vec<Level>) -> Option<Self> {
        let first = levels.iter().position(|level| level.is_active())?;
        let mut activity = Activity::starting_at(0);
        (0..).zip(&levels).for_each(|(slot, level)| activity.push(slot, *level));
        let starts_run = |slot: &usize| levels[*slot].is_active() && (*slot == first || !levels[slot - 1].is_active());
        let run_starts = (first..levels.len()).filter(starts_run).map(|slot| slot as u32).collect();
        Some(Self { levels, activity, run_starts, first })
    }

    pub(super) fn from_calls(calls: Vec<u32>) -> Option<Self> {
        Self::new(calls.into_iter().map(Level::of).collect())
    }

    pub(crate) fn of(trace: &Trace, function: &Function) -> Option<Self> {
        let mut levels = vec![Level::of(0); trace.minutes as usize];
        function.calls.iter().for_each(|&(minute, count)| levels[minute as usize] = Level::of(count));
        let gaps = trace.gaps.iter().chain(&function.gaps).cloned().flatten();
        gaps.for_each(|minute| levels[minute as usize] = Level::GAP);
        Self::new(levels)
    }

    /// The wait from `slot` to the next call, as far as the series shows it.
    pub(super) fn wait_from(&self, slot: usize) -> Wait {
        let ahead = self.levels[slot..].iter().take(HORIZON_SLOTS as usize);
        let quiet_slots = ahead.take_while(|level| **level == Level::of(0)).count();
        let ends_in_call = self.levels.get(slot + quiet_slots).is_some_and(|level| level.is_active());
        Wait { quiet_slots: quiet_slots as u32, ends_in_call }
    }
}

impl Member {
    /// Makes one fleet of these functions.
    pub(crate) fn fleet(functions: &[Arc<Series>], clock: &Clock) -> Vec<Self> {
        let fleet = Fleet::of(&Vec::from_iter(functions.iter().map(|series| &series.activity))).map(Arc::new);
        let member =
            |series: &Arc<Series>| Some(Self { series: series.clone(), fleet: fleet.clone()?, clock: clock.clone() });
        functions.iter().filter_map(member).collect()
    }

    /// The forecaster's input at a moment. `closed` holds the slots before the open one.
    pub(crate) fn inputs(&self, moment: &Moment, closed: &[Level]) -> Box<Inputs> {
        let Moment { open_calls, horizon, .. } = *moment;
        let (open, slot) = (moment.open as i64, (moment.open + horizon) as i64);
        let calendar = moment.has_calendar.then(|| self.clock.calendar(slot));
        let fleet = FleetFeatures::new(&self.fleet.span(moment.fleet_since as i64, open), slot, calendar.as_ref());
        let activity = self.series.activity.span(moment.since as i64, open);
        let last_active = activity.runs().next().map_or(Level::of(0), |run| self.series.levels[run.end as usize - 1]);
        let weeks = Some(Weeks { activity, last_active, fleet: &fleet, calendar: calendar.as_ref() });
        let (open_share, minute) = (moment.open_share as f32, calendar.map(|calendar| calendar.minute));
        Past { closed, open_calls, open_share, horizon, minute, weeks }.inputs()
    }
}
