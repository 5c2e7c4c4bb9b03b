//! One function in the scaler: its past, its open decisions, and what is learnt when their slots close.

use std::collections::VecDeque;

use preheat_core::{Demand, Plan, Prices, Settings, Slots, Span, Time, gigabytes};

use crate::correction::{Choice, Options, SITUATION_SIZE};
use crate::history::{History, KEPT_SLOTS};
use crate::pool_model::PoolModel;
use crate::profile::Profile;
use crate::scorecard::Scorecard;
use crate::timetable::Timetable;
use crate::{ACTIONS, Decision, Example, Forecast, Inputs, Level, MAX_CORRECTION, Past, State, Transition, Verdict};

const LEAST_SLOTS: usize = 30;
const LEAST_ACTIVE_SLOTS: u32 = 3;
/// Dollars for a late call of a function that gets one call in an active minute. It falls as the function
/// gets busier: a flat price overspends on busy functions, and a price per late share starves them.
const LATE_PRICE: f64 = 0.0033;
const LATE_PRICE_SLOPE: f64 = -0.7;
/// Bounds the work for one function, whatever is forecast.
const MOST_INSTANCES: u32 = 20_000;

pub(crate) struct Tracker {
    pub(crate) settings: Settings,
    slots: Slots,
    history: History,
    /// The slot after the last closed one, so far.
    pub(crate) open: Demand,
    profile: Profile,
    scorecard: Scorecard,
    timetable: Timetable,
    pending: VecDeque<Pending>,
    errors: Errors,
}

/// A decision on its way through a planning pass.
pub(crate) struct Draft {
    slot: u64,
    forecast: Forecast,
    choice: Choice,
    options: Options,
    pub(crate) state: State,
}

/// A decision whose slot has not closed.
struct Pending {
    slot: u64,
    inputs: Inputs,
    expected_calls: f64,
    model: PoolModel,
    options: Options,
    warm: u32,
    acted: bool,
    state: State,
    /// Known once the following slot is decided.
    next: Option<[State; ACTIONS]>,
}

/// How wrong the forecast and the pool model have been lately.
#[derive(Default)]
struct Errors {
    last_calls: f64,
    last: f64,
    mean: f64,
    late_seen: f64,
    late_modelled: f64,
}

impl Errors {
    fn late_bias(&self) -> f64 {
        const PRIOR_CALLS: f64 = 3.0;
        ((self.late_seen + PRIOR_CALLS) / (self.late_modelled + PRIOR_CALLS)).clamp(0.25, 4.0)
    }
}

/// What a closed slot teaches the two networks.
#[derive(Default)]
pub(crate) struct Lesson {
    pub(crate) example: Option<Example>,
    pub(crate) transition: Option<Transition>,
}

impl Tracker {
    pub(crate) fn new(settings: Settings, slots: Slots) -> Self {
        Self {
            settings,
            slots,
            history: History::default(),
            open: Demand::default(),
            profile: Profile::default(),
            scorecard: Scorecard::default(),
            timetable: Timetable::default(),
            pending: VecDeque::new(),
            errors: Errors::default(),
        }
    }

    /// Whether nothing is left in its history to forecast from.
    pub(crate) fn is_dormant(&self) -> bool {
        self.history.quiet_slots > KEPT_SLOTS
    }

    /// The open slot has ended, and `covered` of it was watched.
    pub(crate) fn close(&mut self, slot: u64, covered: f64) -> Lesson {
        let demand = std::mem::take(&mut self.open);
        let calls = (f64::from(demand.arrivals) / covered.clamp(0.5, 1.0)).round();
        let level = if covered < 0.5 && demand.arrivals == 0 { Level::GAP } else { Level::of(calls as u32) };
        self.history.push(level);
        self.profile.observe(&demand, self.slots.length);

        let kept_alive = self.scorecard.kept_alive(slot, self.settings.idle.ratio(self.slots.length).round() as u64);
        let within_limits = |count: u32| count.clamp(self.settings.min, self.settings.max).min(MOST_INSTANCES);
        let kept_alive = within_limits(kept_alive);
        self.scorecard.needed(slot, self.settings.instances_for(demand.peak.max(demand.running)));

        match self.pending.pop_front_if(|pending| pending.slot <= slot) {
            Some(pending) if pending.slot == slot && level.is_known() => {
                let rewards = self.judge(&pending, calls, demand.late, kept_alive);
                Lesson {
                    example: Example::new(pending.inputs, level),
                    transition: pending.next.map(|next| Transition { state: pending.state, rewards, next }),
                }
            }
            _ => Lesson::default(),
        }
    }

    /// Scores a decision against what happened, and returns what each action would have earned.
    fn judge(&mut self, pending: &Pending, calls: f64, late: u32, kept_alive: u32) -> [f32; ACTIONS] {
        let Pending { model, options, warm, .. } = *pending;
        let outcomes = model.realised(calls, options.most().max(kept_alive));
        let planned = outcomes[warm as usize];
        let plan_cost = model.price(planned) + model.start_cost(options.previous, warm);
        // Guesses from a function's first few slots were never going to be used, and would count against it for hours.
        if self.history.levels().len() > LEAST_SLOTS * 2 / 3 {
            self.scorecard.score(plan_cost, model.price(outcomes[kept_alive as usize]));
        }

        let errors = &mut self.errors;
        errors.last_calls = calls;
        errors.last = calls.ln_1p() - pending.expected_calls.ln_1p();
        errors.mean += (errors.last - errors.mean) / 16.0;
        if pending.acted && warm > 0 && calls > 0.0 {
            errors.late_seen = errors.late_seen * 0.99 + f64::from(late);
            errors.late_modelled = errors.late_modelled * 0.99 + planned.late_calls;
        }
        options.realised_rewards(&model, &outcomes, errors.late_bias())
    }

    /// How long before a slot its count must be chosen.
    fn notice(&self) -> Span {
        self.profile.lead() + self.slots.delivery()
    }

    /// When the first slot that has no count yet, and is still to come, must be decided.
    pub(crate) fn next_due(&self, open_slot: u64) -> Time {
        let slot = self.timetable.last().map_or(0, |(slot, _)| slot).max(open_slot) + 1;
        (self.slots.start(slot) - self.notice()).floor(self.slots.report_interval())
    }

    /// The slot to decide now, if one is due.
    pub(crate) fn due_slot(&self, now: Time, open_slot: u64) -> Option<u64> {
        let interval = self.slots.report_interval();
        let latest = now.floor(interval) + (interval - Span::from_micros(1)) + self.notice();
        (now >= self.next_due(open_slot)).then(|| latest.index(self.slots.length))
    }

    pub(crate) fn inputs(&self, slot: u64, open_slot: u64, open_share: f32, has_calendar: bool) -> Inputs {
        Past {
            closed: self.history.levels(),
            open_calls: self.open.arrivals,
            open_share,
            horizon: (slot - open_slot) as usize,
            minute: has_calendar.then_some((slot % 60) as u32),
        }
        .inputs()
    }

    /// Sizes the baseline, and describes the situation to the DQN.
    pub(crate) fn draft(&self, slot: u64, forecast: Forecast, prices: Prices) -> Draft {
        let model = self.pool_model(&forecast, prices);
        let min = self.settings.min.min(MOST_INSTANCES);
        let ample = model.ample(forecast.calls[3].into()).max(min).saturating_add_signed(MAX_CORRECTION);
        let most = ample.min(self.settings.max).min(MOST_INSTANCES);
        let costs = model.expected(&forecast, most).into_iter().map(|outcome| model.price(outcome)).collect();
        let choice = Choice { model, min, costs, live: self.open.warm, situation: self.situation(&forecast, &model) };
        let options = choice.options(self.timetable.last().map_or(self.open.warm, |(_, warm)| warm));
        Draft { slot, forecast, state: choice.state(&options), choice, options }
    }

    fn pool_model(&self, forecast: &Forecast, prices: Prices) -> PoolModel {
        let (slot, duration) = (self.slots.length.as_secs_f64(), self.profile.duration());
        // In proportion to the slot, so that traffic sped up along with it meets the same decisions.
        let sliding_price = LATE_PRICE * slot / 60.0 * forecast.calls_if_active().powf(LATE_PRICE_SLOPE);
        PoolModel {
            slot,
            duration,
            start_time: self.profile.start_time().as_secs_f64(),
            slo: self.settings.slo.as_secs_f64(),
            concurrency: self.settings.concurrency,
            carried_over: f64::from(self.open.running + self.open.queue) * (1.0 - slot / duration).max(0.0),
            burstiness: self.profile.burstiness(),
            idle_price: prices.idle * gigabytes(self.settings.memory_mb),
            late_price: self.settings.late_cost.unwrap_or(sliding_price),
        }
    }

    fn situation(&self, forecast: &Forecast, model: &PoolModel) -> [f32; SITUATION_SIZE] {
        let chance = f64::from(forecast.chance).clamp(1e-4, 1.0 - 1e-4);
        [
            self.errors.last_calls.ln_1p() / 4.0,
            forecast.expected_calls().ln_1p() / 4.0,
            f64::from(self.open.running).ln_1p() / 2.0,
            f64::from(self.open.queue).ln_1p() / 2.0,
            self.errors.last,
            self.errors.mean * 4.0,
            self.errors.late_bias().ln(),
            chance,
            (chance / (1.0 - chance)).ln() / 4.0,
            (model.late_price / model.unit()).ln_1p() / 3.0,
            (model.duration / model.slot).ln() / 5.0,
            (model.start_time / model.slot).ln_1p(),
        ]
        .map(|value| value.clamp(-4.0, 4.0) as f32)
    }

    /// Settles on a count: the baseline, or the DQN's correction of it. There is no plan while it falls back.
    pub(crate) fn commit(
        &mut self,
        draft: Draft,
        inputs: Inputs,
        action: Option<usize>,
        open_slot: u64,
    ) -> (Decision, Option<Plan>) {
        let Draft { slot, forecast, choice, options, state } = draft;
        let (model, baseline) = (choice.model, options.baseline);
        let warm = action.map_or(baseline, |action| options.counts[action]);
        let verdict = if self.history.levels().len() < LEAST_SLOTS || self.history.active_slots < LEAST_ACTIVE_SLOTS {
            Verdict::TooLittleHistory
        } else if self.scorecard.is_losing(model.late_price) {
            Verdict::LosingToKeepAlive
        } else if warm == baseline {
            Verdict::Forecast
        } else {
            Verdict::Corrected
        };

        if let Some(before) = self.pending.back_mut().filter(|before| action.is_some() && before.slot + 1 == slot) {
            before.next = Some(before.options.counts.map(|count| choice.state(&choice.options(count))));
        }
        let (expected_calls, acted) = (forecast.expected_calls(), verdict.acts());
        self.pending.push_back(Pending {
            slot,
            inputs,
            expected_calls,
            model,
            options,
            warm,
            acted,
            state,
            next: None,
        });
        if self.timetable.last().is_none() {
            // After a restart this plan replaces one that we know nothing of, so the pool is held until its slot.
            self.timetable.set(open_slot, self.open.warm, open_slot);
        }
        self.timetable.set(slot, warm, open_slot);

        let Scorecard { plan: plan_score, keep_alive: keep_alive_score, .. } = self.scorecard;
        let late_price = model.late_price;
        let decision = Decision { verdict, warm, baseline, forecast, late_price, plan_score, keep_alive_score };
        (decision, acted.then(|| self.timetable.plan(self.slots, self.profile.lead())))
    }
}
