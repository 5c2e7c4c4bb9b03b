//! Turns a function's forecast into a count and a plan.

use preheat_core::{Duration, Mode, Outlook, Plan, PolicySpec, Prices, Time};

use super::Tracker;
use super::samples::{PendingDecision, PendingTransition, is_sampled_for_dqn};
use crate::budget::{self, Bid};
use crate::correction::{Choice, OUTLOOK_SIZE, Options, SITUATION_SIZE};
use crate::fallback::Scorecard;
use crate::history::KEPT_SLOTS;
use crate::horizon;
use crate::parking::ParkingPrices;
use crate::queueing::{MAX_INSTANCES, QueueingModel, idle_price, late_price};
use crate::timetable::SlotPlan;
use crate::{Decision, Forecast, Inputs, Limit, MAX_CORRECTION, State, Verdict};

/// The chance of one more call than a forecast whose median and highest quantile agree.
const OVERRUN_CHANCE: f64 = 0.002;
/// The factor on the default late price when demand is scraped. Scrapes blur a call over two slots, so keeping the call
/// from being late costs about twice as much.
const SCRAPED_LATE_PRICE_FACTOR: f64 = 0.5;
/// The factor on the default late price when the alternative to a start is a parked instance. Users turn parking on to
/// avoid starts, so some of what it saves is spent on that.
const PARKED_LATE_PRICE_FACTOR: f64 = 1.3;
/// An instance that is measured to hold less is planned as if it held this much. It also takes processes, ports and
/// connections, and a tiny one would otherwise never be stopped.
const MIN_MEASURED_MB: u32 = 128;

/// A decision that a planning pass has not committed yet.
pub(crate) struct Draft {
    slot: u64,
    forecast: Forecast,
    /// The model at the function's own prices.
    model: QueueingModel,
    parking: Option<ParkingPrices>,
    /// The choice of how many instances exist, warm or parked.
    choice: Choice,
    options: Options,
    pub(crate) state: State,
}

impl Draft {
    /// How many of these instances should be warm. The others are parked.
    fn warm_count(&self, instances: u32, min: u32) -> u32 {
        self.parking.map_or(instances, |parking| parking.warm_count(self.model, &self.forecast, min, instances))
    }

    /// Whether the DQN has any other count to choose.
    pub(crate) fn is_correctable(&self) -> bool {
        self.state.allowed.iter().filter(|is_allowed| **is_allowed).count() > 1
    }
}

impl Tracker {
    /// Sizes the baseline, and describes the situation to the DQN.
    pub(crate) fn draft(&self, slot: u64, forecast: Forecast, prices: Prices) -> Draft {
        let own_model = self.queueing_model(&forecast, prices);
        let parking = (self.settings.park.is_on())
            .then(|| ParkingPrices::new(&own_model, self.memory().parked_share, self.profile.resume_time()))
            .flatten();
        let model = parking.map_or(own_model, |parking| parking.for_existing(own_model));
        let has_default_price = self.settings.late_cost.is_none() && self.settings.warm_target.is_none();
        let factor = if parking.is_some() && has_default_price { PARKED_LATE_PRICE_FACTOR } else { 1.0 };
        let model = QueueingModel { late_price: model.late_price * factor, ..model };
        let live = self.open.warm + self.open.parked;
        let max = self.settings.max.min(MAX_INSTANCES);
        let (max_useful_count, expected_calls) =
            (model.max_useful_count(forecast.calls[3].into()), forecast.expected_calls());
        // Calls that have become shorter need fewer instances at the same rate.
        let hysteresis = self.hysteresis.floor(slot, expected_calls).min(model.max_useful_count(expected_calls));
        let previous = self.timetable.last().map_or(live, |entry| entry.instances());
        let bridged = if horizon::pays_to_keep(&forecast, &model) { previous } else { 0 };
        let min = self.settings.min.max(hysteresis).max(bridged).min(max);
        // Without a limit on concurrency, a second instance prevents no wait.
        let headroom = if self.settings.concurrency == 0 { 0 } else { MAX_CORRECTION };
        let most = max_useful_count.max(min).saturating_add_signed(headroom).min(max);
        let costs = model.expected(&forecast, most).into_iter().map(|outcome| model.price(outcome)).collect();
        let (situation, outlook) = (self.situation(&forecast, &model), outlook(&forecast, &model));
        let may_switch = self.settings.policy == PolicySpec::DQN;
        let choice = Choice { model, min, may_switch, costs, live, situation, outlook };
        let options = choice.options(previous);
        Draft { slot, forecast, model: own_model, parking, state: choice.state(&options), choice, options }
    }

    /// A substitute forecast for the `dqn` policy, which assumes that the latest load continues.
    pub(crate) fn latest_load(&self) -> Forecast {
        Forecast::certain(self.open.arrivals.max(self.errors.last_calls as u32))
    }

    fn queueing_model(&self, forecast: &Forecast, prices: Prices) -> QueueingModel {
        let Self { settings, slots, profile, open, .. } = self;
        let (start_time, calls) = (profile.start_time() + self.counting_lag(), forecast.calls_if_active());
        let idle_price = idle_price(prices, settings.memory_mb.unwrap_or(self.memory().mb.max(MIN_MEASURED_MB)));
        let model = QueueingModel::new(settings, *slots, idle_price, start_time, profile.duration(), calls);
        let carried_over = f64::from(open.running + open.queue) * (1.0 - model.slot / model.duration).max(0.0);
        let calls_before = self.pending.back().map_or(0.0, |before| before.expected_calls.round());
        let calls_before = calls_before.max(open.arrivals.into());
        let late_price = match (settings.warm_target, settings.late_cost) {
            (Some(target), _) => self.price_search.price(target),
            (None, None) if self.counting_lag() > Duration::ZERO => model.late_price * SCRAPED_LATE_PRICE_FACTOR,
            (None, _) => model.late_price,
        };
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
            (self.history.quiet_slots().min(KEPT_SLOTS as u64) as f64).ln_1p() / 3.0,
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
        let count = action.map_or(baseline, |action| options.counts[action]);
        let missing = self.history.missing();
        let verdict = if missing.slots + missing.active_slots > 0 {
            Verdict::TooLittleHistory
        } else if self.scorecard.is_losing(draft.model.late_price) {
            Verdict::LosingToKeepAlive
        } else if count == baseline {
            Verdict::Forecast
        } else {
            Verdict::Corrected
        };
        (baseline, count, verdict)
    }

    /// Bids for the count that this function is about to commit.
    pub(crate) fn place_bid(&mut self, draft: &Draft, action: Option<usize>) {
        let (_, count, verdict) = self.decide(draft, action);
        let Choice { model, costs, .. } = &draft.choice;
        // The sliding late price would make a busy function give way to a quiet one, and far more calls would be late.
        let weight = if self.settings.late_cost.is_some() || self.settings.warm_target.is_some() {
            1.0
        } else {
            late_price(&self.settings, self.slots, 1.0) / model.late_price
        };
        let costs = Vec::from_iter(
            costs.iter().take(if verdict.acts() { count as usize + 1 } else { 0 }).map(|cost| cost * weight),
        );
        let busy = (model.load(draft.forecast.expected_calls()) + model.carried_over).floor();
        let free = model.instances_for(busy).max(budget::floor(&self.settings, self.slots.start(draft.slot)));
        let is_parked = draft.warm_count(count, self.settings.min) == 0 && draft.parking.is_some();
        let memory_mb = if is_parked { self.memory().parked_mb() } else { self.memory().mb };
        self.bid = Bid::new(&self.settings, memory_mb, free, &costs);
    }

    /// Commits the baseline or the DQN's correction of it, limited to what the budget has `granted`. The plan is `None`
    /// while the function falls back, except for one that ends a sleep.
    pub(crate) fn commit(
        &mut self,
        draft: Draft,
        inputs: &Inputs,
        action: Option<usize>,
        granted: u32,
        open_slot: u64,
        now: Time,
    ) -> (Decision, Option<Plan>) {
        let (baseline, count, verdict) = self.decide(&draft, action);
        let worth_keeping_warm = draft.warm_count(count, self.settings.min);
        let Draft { slot, forecast, model: own_model, choice, options, state, .. } = draft;
        let (model, sizes_by_mean) = (choice.model, self.settings.policy == PolicySpec::LSTM);
        // The scorecard and the networks are scored on the wanted count, before the budget cuts it.
        let wanted = Some(count).filter(|count| verdict.acts() && *count > granted);
        let shadow = self.settings.mode == Some(Mode::Shadow);

        // An instance that the DQN adds is not held. Each further one would be added on top, and stay for hours.
        self.hysteresis.record(
            slot,
            if sizes_by_mean { 0 } else { count.min(baseline) },
            options.reference,
            forecast.expected_calls(),
        );
        // A call that the scaler has not seen may be the first of several, so the plan keeps its instance. That does
        // not apply to a call that the forecast expects in the open slot, such as a timer's.
        let is_call_expected = self.pending.back().is_some_and(|before| before.slot + 1 == slot && before.chance > 0.5);
        let seen_until = now - self.slots.report_interval();
        let if_called_since = Some(if is_call_expected { self.slots.start(slot) } else { seen_until });
        if let Some(before) = self.pending.back_mut().filter(|before| before.slot + 1 == slot)
            && let Some(transition) = &mut before.transition
        {
            transition.next = Some(before.options.counts.map(|count| choice.state(&choice.options(count))));
        }
        let missing = self.history.missing();
        let may_sleep = count == 0 && missing.slots == 0 && !sizes_by_mean;
        let until = if may_sleep { horizon::sleep_until(slot, &forecast, &model) } else { slot + 1 };
        let (expected_calls, acted) = (forecast.expected_calls(), verdict.acts() && !shadow && wanted.is_none());
        let ends_followed_sleep = self.latest.is_some_and(|(_, was_followed)| was_followed)
            && self.timetable.last().is_some_and(|entry| entry.until > slot);
        (self.asleep_until, self.latest) = (until, Some((own_model, acted)));
        // A sleep is followed by a next state only if a call ends it, so learning from it would be biased.
        let is_learnt_from = action.is_some() && until == slot + 1 && is_sampled_for_dqn(slot, expected_calls);
        let transition = is_learnt_from.then(|| Box::new(PendingTransition { state, next: None }));
        let (chance, inputs) = (forecast.chance, inputs.compact());
        let pending =
            PendingDecision { slot, inputs, chance, expected_calls, model, options, warm: count, acted, transition };
        self.pending.push_back(pending);
        if self.timetable.last().is_none() {
            // After a restart this plan replaces an unknown one, so the pool keeps its size until the decided slot.
            self.timetable.add_plan(SlotPlan { parked: self.open.parked, ..SlotPlan::new(open_slot, self.open.warm) });
        }
        let last_call = self.last_call(&forecast, &model).filter(|_| !sizes_by_mean);
        let entry = |instances: u32| {
            let (warm, until_calls) = (instances.min(worth_keeping_warm), last_call.filter(|_| instances > 0));
            SlotPlan { slot, until, warm, parked: instances - warm, until_calls, if_called_since }
        };
        self.scorecard.start(&self.settings, self.slots, open_slot);
        self.scorecard.add_plan(entry(count), &self.settings, self.slots, self.lead(), now + self.slots.delivery());
        let published = entry(wanted.map_or(count, |_| granted));
        self.timetable.forget_before(open_slot);
        self.timetable.add_plan(published);

        let Scorecard { plan: plan_score, keep_alive: keep_alive_score, .. } = self.scorecard;
        let late_price = own_model.late_price;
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
            warm: published.warm,
            parked: published.parked,
            baseline,
            forecast,
            late_price,
            plan_score,
            keep_alive_score,
            missing,
            target: self.settings.warm_target.and_then(|target| self.price_search.status(target, self.slots)),
            limit,
            wanted,
            shadow,
            model: None,
        };
        // The long plan of a sleep must not outlast a fallback, so it is replaced by one that ends at the decided slot.
        let outlook = Some(Outlook { chance: forecast.chance_soon(), as_of: seen_until });
        let plan = || Plan { outlook, ..self.timetable.plan(self.slots, self.lead()) };
        let ending = || Plan { expires: self.slots.start(slot), ..plan() };
        (decision, if verdict.acts() { Some(plan()) } else { ends_followed_sleep.then(ending) })
    }
}

/// The DQN's inputs for the chance of a call in each horizon, and for how uneven the calls are.
fn outlook(forecast: &Forecast, model: &QueueingModel) -> [f32; OUTLOOK_SIZE] {
    let [low, median, high, extreme] = forecast.calls;
    let [a, b, c, d, e] = forecast.later.unwrap_or_default().map(f32::sqrt);
    [a, b, c, d, e, model.burstiness as f32, (high / low).ln().min(4.0), (extreme / median).ln().min(4.0)]
}
