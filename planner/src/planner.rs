//! The planning pass: forecast, size a baseline, correct it, and learn from the slots that have closed.

use std::collections::BTreeMap;
use std::sync::Arc;

use preheat_core::{Duration, InstancesAhead, Plan, PolicySpec, Prices, Settings, SlotDemand, Slots, Time};
use rayon::prelude::*;

use crate::tracker::{Draft, Tracker, TrainingSample};
use crate::trackers::{FUNCTIONS_PER_TASK, Trackers};
use crate::weeks::{Clock, Totals};
use crate::{Corrector, Decision, FleetFeatures, Forecast, Forecaster, Inputs, Models, Summary, budget};

/// Demand older than this means that its source is down. The plans then expire, and every pool keeps its size.
const STALE_AFTER: Duration = Duration::from_secs(10);

/// The result of a pass for one function.
#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    /// The function's name.
    pub function: Arc<str>,
    /// When the slot that was decided begins.
    pub slot_start: Time,
    /// When the decision ends. That is after one slot, unless a call is so unlikely that the function sleeps: it then
    /// gets no further decision before this time, or before its next call.
    pub until: Time,
    /// What was chosen, and why.
    pub decision: Decision,
    /// The plan for the gateway. A function that falls back to keep-alive has none, except one that ends a sleep.
    pub plan: Option<Plan>,
}

/// Plans warm counts from demand records alone.
pub struct Planner {
    slots: Slots,
    prices: Prices,
    models: Box<dyn Models>,
    pub(crate) trackers: Trackers,
    clock: Clock,
    budget_mb: Option<u64>,
    /// How far demand normally lags behind the clock.
    delay: Duration,
    /// The settings of every function that has a `min` or a schedule, whether or not it takes plans.
    settings_with_floors: Vec<Settings>,
}

impl Planner {
    /// Creates a planner with no functions.
    pub fn new(slots: Slots, prices: Prices, models: Box<dyn Models>) -> Self {
        Self {
            slots,
            prices,
            models,
            trackers: Trackers::new(slots),
            clock: Clock::default(),
            budget_mb: None,
            delay: Duration::ZERO,
            settings_with_floors: Vec::new(),
        }
    }

    /// Sets how slots relate to local time. By default, slot zero is the start of 1970 and the zone is UTC.
    pub fn set_clock(&mut self, clock: Clock) {
        self.clock = clock;
    }

    /// Caps the memory of all plans together.
    pub fn set_budget(&mut self, budget_mb: Option<u64>) {
        self.budget_mb = budget_mb;
    }

    /// Sets how far demand normally lags behind the clock.
    pub fn set_delay(&mut self, delay: Duration) {
        self.delay = delay;
    }

    /// The functions whose demand is unknown in most of the open slot.
    pub fn functions_with_gaps(&self) -> impl Iterator<Item = &Arc<str>> {
        let covered = self.trackers.open.map_or(Duration::ZERO, |(_, covered)| covered);
        self.trackers.by_name.iter().filter(move |(_, tracker)| tracker.open.is_gap(covered)).map(|(name, _)| name)
    }

    pub(crate) fn tracker(&self, function: &str) -> Option<&Tracker> {
        self.trackers.by_name.get(function)
    }

    /// The names of the functions that have a summary, in order.
    pub fn tracked_functions(&self) -> impl Iterator<Item = &Arc<str>> {
        self.trackers.by_name.keys()
    }

    /// What should be stored about a function, so that [`Trackers::restore`] can resume it.
    pub fn summary(&self, function: &str) -> Option<Summary> {
        self.tracker(function).map(Tracker::summary)
    }

    /// For each function that is expected to have any, its instances in the open slot and in the coming ones.
    pub fn instances_ahead(&self) -> impl Iterator<Item = (&Arc<str>, InstancesAhead)> {
        let (trackers, open) = (self.trackers.by_name.iter(), self.trackers.open.map_or(0, |(open, _)| open));
        let all = trackers.map(move |(name, tracker)| (name, tracker.instances_ahead(open)));
        all.filter(|(_, counts)| counts.iter().any(|count| *count > 0))
    }

    /// The networks, with everything that they have learnt so far.
    pub fn models(&mut self) -> &mut dyn Models {
        self.models.as_mut()
    }

    /// Sets the functions that exist, ignoring those whose policy takes no plans.
    pub fn set_functions(&mut self, functions: impl IntoIterator<Item = (Arc<str>, Settings)>) {
        let has_floor = |settings: &&Settings| settings.min > 0 || settings.schedule.is_some();
        self.settings_with_floors.clear();
        let functions = functions
            .into_iter()
            .inspect(|(_, settings)| self.settings_with_floors.extend(Some(settings).filter(has_floor).cloned()));
        self.trackers.set_functions(functions);
    }

    /// Records the demand of a whole or partial slot. Slots come in order, and a later slot closes the earlier ones.
    pub fn observe(&mut self, demand: &SlotDemand) {
        self.trackers.observe(demand);
    }

    /// Whether this function is among those that take plans.
    pub fn knows(&self, function: &str) -> bool {
        self.trackers.settings.contains_key(function)
    }

    /// Forgets every function and all demand, but keeps the networks.
    pub fn forget(&mut self) {
        self.trackers = Trackers::new(self.slots);
    }

    /// Whether any demand has been observed.
    pub fn has_observed(&self) -> bool {
        self.trackers.open.is_some()
    }

    /// Adds trackers that were restored or fed their history separately. They are dropped unless they have reached the
    /// same open slot as the planner.
    pub fn adopt(&mut self, mut new_trackers: Trackers) {
        let is_at_same_slot = new_trackers.open.map(|open| open.0) == self.trackers.open.map(|open| open.0);
        if is_at_same_slot && !new_trackers.by_name.is_empty() {
            self.trackers.by_name.append(&mut new_trackers.by_name);
            self.trackers.fleet = None;
        }
    }

    /// The earliest time at which a function's next count is due, which is just in time for an instance to be ready.
    pub fn next_due(&self) -> Time {
        let Some((open, covered)) = self.trackers.open else { return Time::NEVER };
        let planned =
            self.trackers.by_name.values().filter(|tracker| tracker.is_planned_for() && !tracker.is_stale(covered));
        planned.map(|tracker| tracker.next_due(open)).min().unwrap_or(Time::NEVER)
    }

    /// Whether demand has stopped coming in.
    pub fn is_stale(&self, now: Time) -> bool {
        self.trackers.open.is_none_or(|(open, _)| now > self.slots.start(open + 1) + self.delay + STALE_AFTER)
    }

    /// Decides for every function that is due, in one batch through each network.
    pub fn plan(&mut self, now: Time) -> Vec<Advice> {
        let Some((open, covered)) = self.trackers.open.filter(|_| !self.is_stale(now)) else { return Vec::new() };
        self.trackers.ensure_fleet();
        let Some(fleet) = self.trackers.fleet.as_ref().map(Totals::all) else { return Vec::new() };
        let clock = Some(&self.clock).filter(|_| self.slots.length == self.models.trained_slot_length());
        let prices = self.prices;
        let (mut due, mut other_bids) = (Vec::<(&Arc<str>, u64, &mut Tracker)>::new(), Vec::new());
        for (name, tracker) in self.trackers.by_name.iter_mut().filter(|(_, tracker)| tracker.is_planned_for()) {
            match (!tracker.is_stale(covered)).then(|| tracker.take_due_slot(now, open)).flatten() {
                Some(slot) => due.push((name, slot, tracker)),
                None => other_bids.push(&tracker.bid),
            }
        }

        if due.is_empty() {
            return Vec::new();
        }
        let mut shared = BTreeMap::new();
        for &(_, slot, _) in &due {
            shared.entry(slot).or_insert_with(|| {
                let calendar = clock.map(|clock| clock.calendar(slot.cast_signed()));
                (FleetFeatures::new(&fleet, slot.cast_signed(), calendar.as_ref()), calendar)
            });
        }

        let inputs: Vec<Box<Inputs>> = (due.par_iter().with_min_len(FUNCTIONS_PER_TASK))
            .map(|(_, slot, tracker)| tracker.inputs(slot - open, covered, &shared[slot].0, shared[slot].1.as_ref()))
            .collect();
        let forecast_for = due.iter().zip(&inputs).filter(|pair| pair.0.2.settings.policy != PolicySpec::DQN);
        let mut made = self.models.forecast(&forecast_for.map(|pair| &**pair.1).collect::<Vec<_>>()).into_iter();
        let forecasts: Vec<Forecast> = (due.iter())
            .filter_map(
                |due| if due.2.settings.policy == PolicySpec::DQN { Some(due.2.latest_load()) } else { made.next() },
            )
            .collect();
        let drafts: Vec<Draft> = (due.par_iter().zip(forecasts).with_min_len(FUNCTIONS_PER_TASK))
            .map(|((_, slot, tracker), forecast)| tracker.draft(*slot, forecast, prices))
            .collect();

        let has_dqn = |tracker: &Tracker| [PolicySpec::HPRL_CAS, PolicySpec::DQN].contains(&tracker.settings.policy);
        let is_corrected =
            Vec::from_iter(due.iter().zip(&drafts).map(|(due, draft)| has_dqn(due.2) && draft.is_correctable()));
        let states: Vec<_> =
            drafts.iter().zip(&is_corrected).filter(|pair| *pair.1).map(|pair| &pair.0.state).collect();
        let mut corrections = self.models.correct(&states).into_iter();
        let actions: Vec<Option<usize>> =
            is_corrected.iter().map(|&corrected| if corrected { corrections.next() } else { None }).collect();

        let mut granted = vec![u32::MAX; due.len()];
        if let Some(budget_mb) = self.budget_mb {
            due.iter_mut()
                .zip(&drafts)
                .zip(&actions)
                .for_each(|((due, draft), action)| due.2.place_bid(draft, *action));
            let floors = self.settings_with_floors.iter().map(|one| {
                u64::from(budget::floor(one, self.slots.start(open + 1))) * u64::from(one.nominal_memory_mb())
            });
            let left_mb = budget_mb.saturating_sub(floors.sum());
            // Functions with other start times are due at other moments, so their latest bids are used.
            granted = budget::share(left_mb, &Vec::from_iter(due.iter().map(|due| &due.2.bid).chain(other_bids)));
        }

        let slots = self.slots;
        ((due, drafts, inputs, actions, granted).into_par_iter().with_min_len(FUNCTIONS_PER_TASK))
            .map(|((name, slot, tracker), draft, inputs, action, granted)| {
                let (decision, plan) = tracker.commit(draft, &inputs, action, granted, open, now);
                Advice {
                    function: name.clone(),
                    slot_start: slots.start(slot),
                    until: slots.start(tracker.asleep_until),
                    decision,
                    plan,
                }
            })
            .collect()
    }

    /// Drops the training samples. Call this in place of [`learn`](Self::learn) if the networks must not change.
    pub fn discard_samples(&mut self) {
        self.trackers.samples.clear();
    }

    /// Trains the networks on the slots that have closed. Call this after the plans have been sent.
    pub fn learn(&mut self) {
        let (mut examples, mut transitions) = (Vec::new(), Vec::new());
        for sample in self.trackers.samples.drain(..) {
            match sample {
                TrainingSample::Example(example) => examples.push(example),
                TrainingSample::Transition(transition) => transitions.push(*transition),
            }
        }
        if !examples.is_empty() {
            Forecaster::learn(self.models.as_mut(), examples);
        }
        if !transitions.is_empty() {
            Corrector::learn(self.models.as_mut(), transitions);
        }
    }
}
