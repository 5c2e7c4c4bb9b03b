//! The planning pass: forecast, size a baseline, correct it, and learn from the slots that have closed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use preheat_core::{Plan, PolicySpec, Prices, Settings, SlotDemand, Slots, Span, Time};
use rayon::prelude::*;

use crate::history::KEPT_SLOTS;
use crate::tracker::{Draft, Lesson, Tracker};
use crate::{Corrector, Decision, Forecast, Forecaster, Inputs};

/// Demand older than this means that its source is down. Plans then run out, which holds every pool.
const STALE_AFTER: Span = Span::from_secs(10);
/// Fewer functions than this are not worth handing to another core.
const FUNCTIONS_PER_TASK: usize = 32;

/// The two networks.
pub trait Models: Forecaster + Corrector {
    /// The slot length whose calendar the forecaster has learnt.
    fn calendar_slot(&self) -> Span;

    /// Everything needed to carry on after a restart.
    fn checkpoint(&self) -> anyhow::Result<Vec<u8>>;

    /// Carries on from a checkpoint. On an error nothing has changed.
    fn restore(&mut self, checkpoint: &[u8]) -> anyhow::Result<()>;
}

/// The result of a pass for one function.
#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    /// The function's name.
    pub function: Arc<str>,
    /// When the slot that was decided begins.
    pub slot_start: Time,
    /// What was chosen, and why.
    pub decision: Decision,
    /// What the gateway should follow, unless the function falls back to keep-alive.
    pub plan: Option<Plan>,
}

/// Plans warm counts from demand records alone.
pub struct Planner {
    slots: Slots,
    prices: Prices,
    models: Box<dyn Models>,
    settings: HashMap<Arc<str>, Settings>,
    /// Only functions that have been called lately, in an order that does not depend on the others.
    trackers: BTreeMap<Arc<str>, Tracker>,
    /// The latest slot that demand has been seen for, and how much of it.
    open: Option<(u64, Span)>,
    lessons: Vec<Lesson>,
    /// The minute of the hour at time zero.
    first_minute: u32,
}

impl Planner {
    /// A planner that knows no function yet.
    pub fn new(slots: Slots, prices: Prices, models: Box<dyn Models>) -> Self {
        Self {
            slots,
            prices,
            models,
            settings: HashMap::new(),
            trackers: BTreeMap::new(),
            open: None,
            lessons: Vec::new(),
            first_minute: 0,
        }
    }

    /// For a trace whose time zero lies at this minute of an hour.
    pub fn starting_at_minute(self, first_minute: u32) -> Self {
        Self { first_minute, ..self }
    }

    /// The networks, as they have learnt so far.
    pub fn models(&mut self) -> &mut dyn Models {
        self.models.as_mut()
    }

    /// Sets the functions that exist. Those whose policy takes no plans are passed over.
    pub fn set_functions(&mut self, functions: impl IntoIterator<Item = (Arc<str>, Settings)>) {
        self.settings = functions.into_iter().filter(|(_, settings)| settings.policy.needs_scaler()).collect();
        self.trackers.retain(|name, tracker| {
            self.settings.get(name).inspect(|settings| tracker.settings.clone_from(settings)).is_some()
        });
    }

    /// Takes in one slot, whole or so far. Slots come in order, and a later one closes those before it.
    pub fn observe(&mut self, demand: &SlotDemand) {
        let slot = demand.start.index(self.slots.length);
        if let Some((open, covered)) = self.open {
            if slot < open {
                return;
            }
            // Slots that nobody reported are gaps. Past a whole history of them, more change nothing.
            for closing in (open..slot).take(KEPT_SLOTS + 2) {
                self.close(closing, if closing == open { covered.ratio(self.slots.length) } else { 0.0 });
            }
        }
        self.open = Some((slot, demand.covered));
        for (name, record) in &demand.functions {
            if let Some(tracker) = self.trackers.get_mut(name) {
                tracker.open = *record;
            } else if let Some(settings) = self.settings.get(name).filter(|_| record.arrivals > 0) {
                self.trackers.entry(name.clone()).or_insert(Tracker::new(settings.clone(), self.slots)).open = *record;
            }
        }
    }

    fn close(&mut self, slot: u64, covered: f64) {
        self.trackers.retain(|_, tracker| {
            self.lessons.extend(
                Some(tracker.close(slot, covered))
                    .filter(|lesson| lesson.example.is_some() || lesson.transition.is_some()),
            );
            !tracker.is_dormant()
        });
    }

    /// When a function's next count is due: just early enough for an instance to be ready.
    pub fn next_due(&self) -> Time {
        let Some((open, _)) = self.open else { return Time::NEVER };
        self.trackers.values().map(|tracker| tracker.next_due(open)).min().unwrap_or(Time::NEVER)
    }

    /// Whether demand has stopped coming in.
    pub fn is_stale(&self, now: Time) -> bool {
        self.open.is_none_or(|(open, _)| now > self.slots.start(open + 1) + STALE_AFTER)
    }

    /// Decides for every function that is due, in one batch through each network.
    pub fn plan(&mut self, now: Time) -> Vec<Advice> {
        let Some((open, covered)) = self.open.filter(|_| !self.is_stale(now)) else { return Vec::new() };
        let open_share = covered.ratio(self.slots.length).min(1.0) as f32;
        let first_minute = (self.slots.length == self.models.calendar_slot()).then_some(self.first_minute);
        let prices = self.prices;
        let due: Vec<(&Arc<str>, u64, &mut Tracker)> = (self.trackers.iter_mut())
            .filter_map(|(name, tracker)| Some((name, tracker.due_slot(now, open)?, tracker)))
            .collect();

        let inputs: Vec<Inputs> = (due.par_iter().with_min_len(FUNCTIONS_PER_TASK))
            .map(|(_, slot, tracker)| tracker.inputs(*slot, open, open_share, first_minute))
            .collect();
        let forecast_for = due.iter().zip(&inputs).filter(|pair| pair.0.2.settings.policy != PolicySpec::Dqn);
        let mut made = self.models.forecast(&forecast_for.map(|pair| pair.1).collect::<Vec<_>>()).into_iter();
        let forecasts: Vec<Forecast> = (due.iter())
            .filter_map(
                |due| if due.2.settings.policy == PolicySpec::Dqn { Some(due.2.latest_load()) } else { made.next() },
            )
            .collect();
        let drafts: Vec<Draft> = (due.par_iter().zip(forecasts).with_min_len(FUNCTIONS_PER_TASK))
            .map(|((_, slot, tracker), forecast)| tracker.draft(*slot, forecast, prices))
            .collect();

        let is_corrected: Vec<bool> =
            due.iter().map(|due| matches!(due.2.settings.policy, PolicySpec::HprlCas | PolicySpec::Dqn)).collect();
        let states: Vec<_> =
            drafts.iter().zip(&is_corrected).filter(|pair| *pair.1).map(|pair| &pair.0.state).collect();
        let mut corrections = self.models.correct(&states).into_iter();
        let actions: Vec<Option<usize>> =
            is_corrected.iter().map(|&corrected| if corrected { corrections.next() } else { None }).collect();

        let slots = self.slots;
        ((due, drafts, inputs, actions).into_par_iter().with_min_len(FUNCTIONS_PER_TASK))
            .map(|((name, slot, tracker), draft, inputs, action)| {
                let (decision, plan) = tracker.commit(draft, inputs, action, open);
                Advice { function: name.clone(), slot_start: slots.start(slot), decision, plan }
            })
            .collect()
    }

    /// Teaches the networks what the closed slots showed. Call it once the plans are on their way.
    pub fn learn(&mut self) {
        let (mut examples, mut transitions) = (Vec::new(), Vec::new());
        for Lesson { example, transition } in self.lessons.drain(..) {
            examples.extend(example);
            transitions.extend(transition);
        }
        if !examples.is_empty() {
            Forecaster::learn(self.models.as_mut(), examples);
        }
        if !transitions.is_empty() {
            Corrector::learn(self.models.as_mut(), transitions);
        }
    }
}
