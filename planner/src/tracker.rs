//! Tracks one function's history and pending decisions, and makes training samples when their slots close.

use std::collections::VecDeque;

use preheat_core::{Demand, Duration, Mode, Plan, PolicySpec, Prices, Settings, Slots, Time};

use crate::budget::{self, Bid};
use crate::correction::{Choice, Options, SITUATION_SIZE};
use crate::fallback::Scorecard;
use crate::history::{History, KEPT_SLOTS, MIN_SLOTS};
use crate::hysteresis::Hysteresis;
use crate::profile::Profile;
use crate::queueing::{MAX_INSTANCES, QueueingModel, late_price};
use crate::scale_down_delay::ScaleDownDelay;
use crate::timetable::{SlotPlan, Timetable};
use crate::{
    ACTIONS, Decision, Example, Forecast, Inputs, Level, Limit, MAX_CORRECTION, Past, State, Transition, Verdict,
};

/// The chance of one more call than a forecast whose median and highest quantile agree.
const OVERRUN_CHANCE: f64 = 0.002;
/// The factor on the default late price when demand is scraped. Scrapes blur a call over two slots, so keeping the call
/// from being late costs about twice as much.
const SCRAPED_LATE_PRICE_FACTOR: f64 = 0.5;

#[derive(Default)]
pub(crate) struct Tracker {
    pub(crate) settings: Settings,
    slots: Slots,
    history: History,
    /// The demand so far in the slot after the last closed slot.
    pub(crate) open: Demand,
    pub(crate) profile: Profile,
    scorecard: Scorecard,
    timetable: Timetable,
    pending: VecDeque<PendingDecision>,
    errors: Errors,
    scale_down_delay: ScaleDownDelay,
    hysteresis: Hysteresis,
    /// The function's latest bid. It is updated only if there is a budget.
    pub(crate) bid: Bid,
}

/// A decision that a planning pass has not committed yet.
pub(crate) struct Draft {
    slot: u64,
    forecast: Forecast,
    choice: Choice,
    options: Options,
    pub(crate) state: State,
}

/// A decision whose slot has not closed.
struct PendingDecision {
    slot: u64,
    inputs: Inputs,
    expected_calls: f64,
    model: QueueingModel,
    options: Options,
    warm: u32,
    acted: bool,
    state: State,
    /// The state that each action leads to, which is known once the following slot is decided.
    next: Option<[State; ACTIONS]>,
}

/// The recent errors of the forecast and the queueing model.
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
        ((self.late_seen + PRIOR_CALLS) / (self.late_modelled + PRIOR_CALLS)).clamp(0.5, 4.0)
    }
}

/// The training data that a closed slot gives the two networks.
#[derive(Default)]
pub(crate) struct TrainingSample {
    pub(crate) example: Option<Example>,
    pub(crate) transition: Option<Transition>,
}

impl Tracker {
    pub(crate) fn new(settings: Settings, slots: Slots) -> Self {
        Self { settings, slots, ..Self::default() }
    }

    pub(crate) fn is_planned_for(&self) -> bool {
        self.settings.mode != Some(Mode::Off)
    }

    /// Whether the function has been idle for so long that its history holds no calls.
    pub(crate) fn is_dormant(&self) -> bool {
        self.history.quiet_slots > KEPT_SLOTS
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

    /// Closes the open slot, of which `covered` was watched.
    pub(crate) fn close(&mut self, slot: u64, covered: Duration) -> TrainingSample {
        let covered = self.watched_share(covered);
        let demand = std::mem::take(&mut self.open);
        let calls = (f64::from(demand.arrivals) / covered.clamp(0.5, 1.0)).round();
        let level = if covered < 0.5 && demand.arrivals == 0 { Level::GAP } else { Level::of(calls as u32) };
        self.history.push(level);
        self.profile.observe(&demand, self.slots.length);

        let pending = self.pending.pop_front_if(|pending| pending.slot <= slot);
        if !level.is_known() {
            return TrainingSample::default();
        }
        let pending = pending.filter(|pending| pending.slot == slot);
        // Decisions from a function's first few slots are never followed, and would spoil its score for hours.
        let scored = pending.as_ref().filter(|_| self.history.levels.len() > MIN_SLOTS * 2 / 3);
        self.scorecard.play(self.slots.start(slot), &demand, &self.profile, scored.map(|pending| &pending.model));

        let Some(pending) = pending else { return TrainingSample::default() };
        let rewards = self.score_decision(&pending, calls, demand.late);
        TrainingSample {
            example: Example::new(pending.inputs, level).filter(|_| self.settings.policy != PolicySpec::DQN),
            transition: pending.next.map(|next| Transition { state: pending.state, rewards, next }),
        }
    }

    /// Scores a decision against what happened, and returns what each action would have earned.
    fn score_decision(&mut self, pending: &PendingDecision, calls: f64, late: u32) -> [f32; ACTIONS] {
        let PendingDecision { model, options, warm, .. } = *pending;
        let outcomes = model.realised(calls, options.most().max(warm));
        let planned = outcomes[warm as usize];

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
        let slot = self.timetable.last().map_or(0, |entry| entry.slot).max(open_slot) + 1;
        (self.slots.start(slot) - self.decision_lead()).floor(self.slots.report_interval())
    }

    /// The slot to decide now, if one is due.
    pub(crate) fn due_slot(&self, now: Time, open_slot: u64) -> Option<u64> {
        let interval = self.slots.report_interval();
        let latest = now.floor(interval) + (interval - Duration::from_micros(1)) + self.decision_lead();
        (now >= self.next_due(open_slot)).then(|| latest.index(self.slots.length))
    }

    pub(crate) fn inputs(&self, slot: u64, open_slot: u64, covered: Duration, first_minute: Option<u32>) -> Inputs {
        Past {
            closed: &self.history.levels,
            open_calls: self.open.arrivals,
            open_share: self.watched_share(covered).min(1.0) as f32,
            horizon: (slot - open_slot) as usize,
            minute: first_minute.map(|first| ((slot + u64::from(first)) % 60) as u32),
        }
        .inputs()
    }

    /// Sizes the baseline, and describes the situation to the DQN.
    pub(crate) fn draft(&self, slot: u64, forecast: Forecast, prices: Prices) -> Draft {
        let model = self.queueing_model(&forecast, prices);
        let max = self.settings.max.min(MAX_INSTANCES);
        let (max_useful_count, expected_calls) =
            (model.max_useful_count(forecast.calls[3].into()), forecast.expected_calls());
        // Calls that have become shorter need fewer instances at the same rate.
        let hysteresis = self.hysteresis.floor(slot, expected_calls).min(model.max_useful_count(expected_calls));
        let min = self
            .settings
            .min
            .max(hysteresis)
            .max(self.scale_down_delay.floor(slot, model.start_price / model.unit()))
            .min(max);
        let most = max_useful_count.max(min).saturating_add_signed(MAX_CORRECTION).min(max);
        let costs = model.expected(&forecast, most).into_iter().map(|outcome| model.price(outcome)).collect();
        let choice = Choice { model, min, costs, live: self.open.warm, situation: self.situation(&forecast, &model) };
        let options = choice.options(self.timetable.last().map_or(self.open.warm, |entry| entry.warm));
        Draft { slot, forecast, state: choice.state(&options), choice, options }
    }

    /// A substitute forecast for the `dqn` policy, which assumes that the latest load continues.
    pub(crate) fn latest_load(&self) -> Forecast {
        Forecast::certain(self.open.arrivals.max(self.errors.last_calls as u32))
    }

    fn queueing_model(&self, forecast: &Forecast, prices: Prices) -> QueueingModel {
        let Self { settings, slots, profile, open, .. } = self;
        let (start_time, calls) = (profile.start_time() + self.counting_lag(), forecast.calls_if_active());
        let model = QueueingModel::new(settings, *slots, prices, start_time, profile.duration(), calls);
        let carried_over = f64::from(open.running + open.queue) * (1.0 - model.slot / model.duration).max(0.0);
        let calls_before = self.pending.back().map_or(0.0, |before| before.expected_calls.round());
        let calls_before = calls_before.max(open.arrivals.into());
        let is_scraped = settings.late_cost.is_none() && self.counting_lag() > Duration::ZERO;
        let late_price = model.late_price * if is_scraped { SCRAPED_LATE_PRICE_FACTOR } else { 1.0 };
        QueueingModel { carried_over, calls_before, late_price, burstiness: profile.burstiness(), ..model }
    }

    /// The number of calls after which a slot's instances may stop, if that number is certain enough to save money.
    fn last_call(&self, forecast: &Forecast, model: &QueueingModel) -> Option<u32> {
        let [_, median, _, most] = forecast.calls.map(|calls| calls.round() as u32);
        // After n calls, one more is n + 1 times as likely as before any: each of them could have been the last.
        let risk = OVERRUN_CHANCE * f64::from(most + 1) * model.late_price;
        let pays = risk < model.unit() && model.start_price < model.unit();
        (median == most && pays && self.profile.is_intermittent()).then_some(most)
    }

    fn situation(&self, forecast: &Forecast, model: &QueueingModel) -> [f32; SITUATION_SIZE] {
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
            (self.history.quiet_slots as f64).ln_1p() / 3.0,
            self.history.active_share.sqrt(),
            (model.start_price / model.unit()).ln_1p(),
        ]
        .map(|value| value.clamp(-4.0, 4.0) as f32)
    }

    /// Returns the baseline, the count after the DQN's correction, and the verdict on whether to follow that count.
    fn decide(&self, draft: &Draft, action: Option<usize>) -> (u32, u32, Verdict) {
        let Draft { forecast, choice, options, .. } = draft;
        let sizes_by_mean = self.settings.policy == PolicySpec::LSTM;
        let baseline = if sizes_by_mean { choice.count_for_mean(forecast.expected_calls()) } else { options.baseline };
        let warm = action.map_or(baseline, |action| options.counts[action]);
        let missing = self.history.missing();
        let verdict = if missing.slots + missing.active_slots > 0 {
            Verdict::TooLittleHistory
        } else if self.scorecard.is_losing(choice.model.late_price) {
            Verdict::LosingToKeepAlive
        } else if warm == baseline {
            Verdict::Forecast
        } else {
            Verdict::Corrected
        };
        (baseline, warm, verdict)
    }

    /// Bids for the count that this function is about to commit.
    pub(crate) fn place_bid(&mut self, draft: &Draft, action: Option<usize>) {
        let (_, warm, verdict) = self.decide(draft, action);
        let Choice { model, costs, .. } = &draft.choice;
        // The sliding late price would make a busy function give way to a quiet one, and far more calls would be late.
        let weight = if self.settings.late_cost.is_some() {
            1.0
        } else {
            late_price(&self.settings, self.slots, 1.0) / model.late_price
        };
        let costs = Vec::from_iter(
            costs.iter().take(if verdict.acts() { warm as usize + 1 } else { 0 }).map(|cost| cost * weight),
        );
        let busy = (model.load(draft.forecast.expected_calls()) + model.carried_over).floor();
        let free = model.instances_for(busy).max(budget::floor(&self.settings, self.slots.start(draft.slot)));
        self.bid = Bid::new(&self.settings, free, &costs);
    }

    /// Commits the baseline or the DQN's correction of it, limited to what the budget has `granted`. The plan is `None`
    /// while the function falls back.
    pub(crate) fn commit(
        &mut self,
        draft: Draft,
        inputs: Inputs,
        action: Option<usize>,
        granted: u32,
        open_slot: u64,
        now: Time,
    ) -> (Decision, Option<Plan>) {
        let (baseline, warm, verdict) = self.decide(&draft, action);
        let Draft { slot, forecast, choice, options, state } = draft;
        let (model, sizes_by_mean) = (choice.model, self.settings.policy == PolicySpec::LSTM);
        // The scorecard and the networks are scored on the wanted count, before the budget cuts it.
        let wanted = Some(warm).filter(|warm| verdict.acts() && *warm > granted);
        let shadow = self.settings.mode == Some(Mode::Shadow);

        self.hysteresis.record(
            slot,
            if sizes_by_mean { 0 } else { warm },
            options.reference,
            forecast.expected_calls(),
        );
        self.scale_down_delay.record(slot, options.reference);
        if let Some(before) = self.pending.back_mut().filter(|before| action.is_some() && before.slot + 1 == slot) {
            before.next = Some(before.options.counts.map(|count| choice.state(&choice.options(count))));
        }
        let (expected_calls, acted) = (forecast.expected_calls(), verdict.acts() && !shadow && wanted.is_none());
        self.pending.push_back(PendingDecision {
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
            // After a restart this plan replaces an unknown one, so the pool keeps its size until the decided slot.
            self.timetable.add_plan(SlotPlan { slot: open_slot, warm: self.open.warm, until_calls: None });
        }
        let last_call = self.last_call(&forecast, &model).filter(|_| !sizes_by_mean);
        let entry = |warm: u32| SlotPlan { slot, warm, until_calls: last_call.filter(|_| warm > 0) };
        self.scorecard.start(&self.settings, self.slots, open_slot);
        self.scorecard.add_plan(entry(warm), &self.settings, self.slots, self.lead(), now + self.slots.delivery());
        let warm = wanted.map_or(warm, |_| granted);
        self.timetable.forget_before(open_slot);
        self.timetable.add_plan(entry(warm));

        let Scorecard { plan: plan_score, keep_alive: keep_alive_score, .. } = self.scorecard;
        let late_price = model.late_price;
        let limit = if wanted.is_some() {
            Some(Limit::Budget)
        } else if baseline >= self.settings.max && model.max_useful_count(expected_calls) > baseline {
            Some(Limit::Max)
        } else if baseline == choice.min && baseline > options.reference {
            Some(if baseline == self.settings.min { Limit::Min } else { Limit::Held })
        } else {
            None
        };
        let decision = Decision {
            verdict,
            warm,
            baseline,
            forecast,
            late_price,
            plan_score,
            keep_alive_score,
            missing: self.history.missing(),
            limit,
            wanted,
            shadow,
            model: None,
        };
        (decision, verdict.acts().then(|| self.timetable.plan(self.slots, self.lead())))
    }
}
