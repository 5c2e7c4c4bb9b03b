//! Tracks one function: its history, the slots that have been decided, and when the next one is due.

mod deciding;
mod samples;

use std::collections::VecDeque;

use preheat_core::{Demand, Duration, InstancesAhead, Memory, Mode, Settings, Slots, Time};

pub(crate) use self::deciding::Draft;
pub(crate) use self::samples::TrainingSample;
use self::samples::{Errors, PendingDecision, WaitingExample};
use crate::budget::Bid;
use crate::fallback::Scorecard;
use crate::history::{History, MIN_SLOTS};
use crate::hysteresis::Hysteresis;
use crate::instances_ahead::PastInstances;
use crate::price_search::PriceSearch;
use crate::profile::Profile;
use crate::queueing::QueueingModel;
use crate::timetable::Timetable;
use crate::weeks::{Calendar, REMEMBERED_SLOTS, Totals};
use crate::{FleetFeatures, Inputs, Level, Past, Summary, Weeks};

pub(crate) struct Tracker {
    pub(crate) settings: Settings,
    slots: Slots,
    pub(crate) history: History,
    /// The demand so far in the slot after the last closed slot.
    pub(crate) open: Demand,
    pub(crate) profile: Profile,
    past_instances: PastInstances,
    scorecard: Scorecard,
    price_search: PriceSearch,
    timetable: Timetable,
    /// The latest slot that has been decided, or slept through.
    decided: u64,
    /// The slots before this one need no forecast, because a call in them is too unlikely. A call ends the sleep.
    pub(crate) asleep_until: u64,
    /// The model of the latest decision, and whether the pool followed that decision.
    latest: Option<(QueueingModel, bool)>,
    pending: VecDeque<PendingDecision>,
    waiting_example: Option<WaitingExample>,
    errors: Errors,
    hysteresis: Hysteresis,
    /// The function's latest bid. It is updated only if there is a budget.
    pub(crate) bid: Bid,
}

impl Tracker {
    /// Creates the tracker of a function that is first called in `slot`.
    pub(crate) fn new(settings: Settings, slots: Slots, slot: u64) -> Self {
        Self {
            settings,
            slots,
            history: History::starting_at(slot),
            open: Demand::default(),
            profile: Profile::default(),
            past_instances: PastInstances::default(),
            scorecard: Scorecard::default(),
            price_search: PriceSearch::default(),
            timetable: Timetable::default(),
            decided: 0,
            asleep_until: 0,
            latest: None,
            pending: VecDeque::new(),
            waiting_example: None,
            errors: Errors::default(),
            hysteresis: Hysteresis::default(),
            bid: Bid::default(),
        }
    }

    pub(crate) fn restored(settings: Settings, slots: Slots, summary: Summary) -> Self {
        let Summary { activity, last_active, profile, price_search, .. } = summary;
        let history = History::restored(activity, last_active);
        Self { history, profile, price_search, ..Self::new(settings, slots, 0) }
    }

    pub(crate) fn summary(&self) -> Summary {
        Summary {
            slot: self.slots.length,
            activity: self.history.activity.clone(),
            last_active: self.history.last_active,
            profile: self.profile.clone(),
            price_search: self.price_search,
        }
    }

    pub(crate) fn reconfigure(&mut self, settings: &Settings) {
        if self.settings != *settings {
            (self.settings, self.asleep_until) = (settings.clone(), 0);
        }
    }

    /// The memory that the function's instances are priced at.
    pub(crate) fn memory(&self) -> Memory {
        self.settings.priced_memory(&self.profile.measured)
    }

    pub(crate) fn is_planned_for(&self) -> bool {
        self.settings.mode != Some(Mode::Off)
    }

    /// Whether the function has been idle for so long that no call of it is remembered.
    pub(crate) fn is_dormant(&self) -> bool {
        self.history.quiet_slots() > REMEMBERED_SLOTS
    }

    /// Whether this function's demand has been unknown since the previous slot. `covered` is how much of the open slot
    /// has been reported. A stale function's plan expires, and its pool keeps its size.
    pub(crate) fn is_stale(&self, covered: Duration) -> bool {
        self.open.is_gap(covered) && self.history.levels.last() == Some(&Level::GAP)
    }

    /// The share of the open slot in which this function's calls were counted.
    fn watched_share(&self, covered: Duration) -> f64 {
        (covered - self.open.gap_time).ratio(self.slots.length)
    }

    /// Closes the open slot, of which `covered` was watched, and adds what the networks can learn from it to `samples`.
    pub(crate) fn close(&mut self, slot: u64, covered: Duration, samples: &mut Vec<TrainingSample>) -> Level {
        let covered = self.watched_share(covered);
        let demand = std::mem::take(&mut self.open);
        let calls = (f64::from(demand.arrivals) / covered.clamp(0.5, 1.0)).round();
        let level = if covered < 0.5 && demand.arrivals == 0 { Level::GAP } else { Level::of(calls as u32) };
        self.history.push(slot, level);
        self.past_instances.push(demand.warm + demand.parked);
        self.profile.observe(&demand, self.slots.length);
        if level != Level::of(0) {
            self.asleep_until = 0;
        }
        if level.is_known() {
            self.score(slot, &demand);
        }
        self.take_samples(slot, level, calls, &demand, samples);
        level
    }

    /// Plays a closed slot through the scorecard's pools, and moves the price towards the function's `warm_target`.
    fn score(&mut self, slot: u64, demand: &Demand) {
        let (start, parked_share) = (self.slots.start(slot), self.memory().parked_share);
        let Some((model, was_followed)) = self.latest.filter(|_| slot <= self.decided) else {
            self.scorecard.play(start, demand, &self.profile, None, parked_share);
            return;
        };
        // Decisions from a function's first few slots are never followed, and would spoil its score for hours.
        let is_scored = self.history.age() > MIN_SLOTS * 2 / 3;
        let played = self.scorecard.play(start, demand, &self.profile, is_scored.then_some(&model), parked_share);
        if let Some((target, played)) = self.settings.warm_target.zip(played).filter(|_| is_scored) {
            // Only a gateway that follows the plans can count their late calls. Otherwise the simulated pool does.
            let is_measured = was_followed && self.settings.policy.platform_timing().is_none();
            let late_calls = if is_measured { demand.late.into() } else { played.late_calls };
            let idle_usd = played.usage.idle_seconds(parked_share) * model.idle_price;
            self.price_search.observe(target, demand.arrivals.into(), late_calls, idle_usd, model.unit());
        }
    }

    /// The instances that are expected at the end of the open slot and of each slot after it.
    pub(crate) fn instances_ahead(&self, open_slot: u64) -> InstancesAhead {
        let is_followed = self.latest.is_some_and(|(_, was_followed)| was_followed);
        let last_plan = self.timetable.last().filter(|_| is_followed);
        std::array::from_fn(|ahead| {
            // At the end of a slot, the instances for the next one have been started.
            let planned = last_plan.filter(|plan| (plan.slot..plan.until).contains(&(open_slot + ahead as u64 + 1)));
            let usual = || self.past_instances.usual(ahead).unwrap_or(self.open.warm + self.open.parked);
            planned.map_or_else(usual, |plan| plan.instances())
        })
    }

    /// How long before its slot a counted call may have arrived. A counter rises only when the call ends, and the rise
    /// is seen only at the next scrape.
    fn counting_lag(&self) -> Duration {
        let lag = self.settings.policy.platform_timing().map(|timing| timing.lag).filter(|lag| *lag > Duration::ZERO);
        lag.map_or(Duration::ZERO, |lag| {
            lag + Duration::from_secs_f64(self.profile.duration()).min(self.slots.length * 5)
        })
    }

    fn lead(&self) -> Duration {
        self.profile.lead() + self.counting_lag()
    }

    /// How long before a slot its count must be chosen.
    fn decision_lead(&self) -> Duration {
        self.lead() + self.slots.delivery()
    }

    /// The time at which the next undecided slot must be decided.
    pub(crate) fn next_due(&self, open_slot: u64) -> Time {
        (self.slots.start(self.decided.max(open_slot) + 1) - self.decision_lead()).floor(self.slots.report_interval())
    }

    /// Returns the slot to forecast now, if one is due. A sleeping function's plan already covers its due slot.
    pub(crate) fn take_due_slot(&mut self, now: Time, open_slot: u64) -> Option<u64> {
        if now < self.next_due(open_slot) {
            return None;
        }
        let interval = self.slots.report_interval();
        let latest = now.floor(interval) + (interval - Duration::from_micros(1)) + self.decision_lead();
        self.decided = latest.index(self.slots.length);
        (self.decided >= self.asleep_until || self.open.arrivals > 0).then_some(self.decided)
    }

    pub(crate) fn inputs(
        &self,
        horizon: u64,
        covered: Duration,
        fleet: &FleetFeatures,
        calendar: Option<&Calendar>,
    ) -> Box<Inputs> {
        let History { levels, activity, last_active, .. } = &self.history;
        Past {
            closed: levels,
            open_calls: self.open.arrivals,
            open_share: self.watched_share(covered).min(1.0) as f32,
            horizon: horizon as usize,
            minute: calendar.map(|calendar| calendar.minute),
            weeks: Some(Weeks { activity: activity.all(), last_active: *last_active, fleet, calendar }),
        }
        .inputs()
    }
}
