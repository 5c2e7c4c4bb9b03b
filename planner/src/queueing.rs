//! What a slot costs at each warm count, by queueing theory.
//!
//! Demand does not depend on the count. So the same model sizes the pool for a forecast, and afterwards prices every
//! count that was not chosen. That lets the DQN learn without exploring on live traffic.

use preheat_core::{Duration, Prices, Settings, Slots, gigabytes};

use crate::Forecast;

/// Bounds the work for one function, whatever is forecast.
pub(crate) const MAX_INSTANCES: u32 = 20_000;
/// The price in dollars of a late call, for a function with one call per active minute. The price falls as the function
/// gets busier, because a flat price overspends on busy functions and a price on the share of late calls starves them.
const LATE_PRICE: f64 = 0.0033;
const LATE_PRICE_SLOPE: f64 = -0.6;
/// Free idle time is planned as nearly free, at a thousandth of the default price, because rewards are measured in it.
const MIN_IDLE_PRICE: f64 = 4e-9;

/// The price in dollars of a late call, in a slot with this many calls.
pub fn late_price(settings: &Settings, slots: Slots, calls: f64) -> f64 {
    // The price scales with the slot length, so that a sped-up replay with shorter slots gets the same decisions.
    let sliding = || LATE_PRICE * slots.length.ratio(Duration::MINUTE) * calls.powf(LATE_PRICE_SLOPE);
    settings.late_cost.unwrap_or_else(sliding)
}

/// The price in dollars of one idle instance for one second.
pub(crate) fn idle_price(prices: Prices, memory_mb: u32) -> f64 {
    prices.idle.max(MIN_IDLE_PRICE) * gigabytes(memory_mb)
}

/// One function's pool over one slot. Times are in seconds and prices in dollars.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueingModel {
    pub(crate) slot: f64,
    pub(crate) duration: f64,
    pub(crate) start_time: f64,
    pub(crate) slo: f64,
    /// The calls that one instance can run at once. Zero means no limit.
    pub(crate) concurrency: u32,
    /// The number of earlier calls that will run throughout the slot.
    pub(crate) carried_over: f64,
    /// The calls of the previous slot, the last of which run into this slot.
    pub(crate) calls_before: f64,
    /// The share of a slot's calls that arrive at the same moment, beyond what chance explains.
    pub(crate) burstiness: f64,
    /// The price of one idle instance for one second.
    pub(crate) idle_price: f64,
    pub(crate) late_price: f64,
    /// The price of one start, on top of its idle time.
    pub(crate) start_price: f64,
}

/// The result of one warm count in one slot.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outcome {
    pub(crate) idle_seconds: f64,
    pub(crate) late_calls: f64,
    /// The unplanned starts that the guard makes.
    pub(crate) starts: f64,
}

impl QueueingModel {
    /// Creates a model for random arrivals, with about `calls` calls in an active slot.
    pub(crate) fn new(
        settings: &Settings,
        slots: Slots,
        idle_price: f64,
        start_time: Duration,
        duration: f64,
        calls: f64,
    ) -> Self {
        Self {
            slot: slots.length.as_secs_f64(),
            duration,
            start_time: start_time.as_secs_f64(),
            slo: settings.slo.as_secs_f64(),
            concurrency: settings.concurrency,
            carried_over: 0.0,
            calls_before: 0.0,
            burstiness: 0.0,
            idle_price,
            late_price: late_price(settings, slots, calls),
            start_price: settings.start_cost,
        }
    }

    /// The idle cost of one instance for the whole slot, which is the unit of the DQN's rewards.
    pub(crate) fn unit(&self) -> f64 {
        self.idle_price * self.slot
    }

    pub(crate) fn price(&self, outcome: Outcome) -> f64 {
        outcome.idle_seconds * self.idle_price
            + outcome.late_calls * self.late_price
            + outcome.starts * self.start_price
    }

    /// What share of a late call a cold start counts as. A start that is shorter than the objective makes no call
    /// late, but callers still notice it.
    pub(crate) fn severity(&self) -> f64 {
        (self.start_time / self.slo).clamp(0.25, 1.0)
    }

    /// The cost of growing from one count to another.
    pub(crate) fn start_cost(&self, from: u32, to: u32) -> f64 {
        f64::from(to.saturating_sub(from)) * (self.start_time * self.idle_price + self.start_price)
    }

    /// The mean number of calls that run at once.
    pub(crate) fn load(&self, calls: f64) -> f64 {
        calls * self.duration.min(self.slot) / self.slot
    }

    /// A count beyond which more instances prevent no late calls.
    pub(crate) fn max_useful_count(&self, calls: f64) -> u32 {
        let load = self.load(calls).max(self.others_load(calls));
        let at_once = (load + 5.0 * load.sqrt() + 1.0).max(calls * self.burstiness).min(calls + self.calls_before);
        self.instances_for(at_once + self.carried_over)
    }

    /// The mean load that an arriving call finds. It excludes the call itself, and includes calls from the previous
    /// slot.
    fn others_load(&self, calls: f64) -> f64 {
        let others = (calls - 1.0).max(0.0);
        let spilling = (self.duration / self.slot).min(1.0).powi(2) / 2.0;
        self.load(others) + (self.calls_before - others).max(0.0) * spilling
    }

    pub(crate) fn instances_for(&self, calls_at_once: f64) -> u32 {
        match self.concurrency {
            0 => u32::from(calls_at_once > 0.0),
            limit => (calls_at_once / f64::from(limit)).ceil() as u32,
        }
    }

    /// The outcome of each count in `0..=most`, weighted over a forecast.
    pub(crate) fn expected(&self, forecast: &Forecast, most: u32) -> Vec<Outcome> {
        let chance = f64::from(forecast.chance);
        let mut outcomes = vec![Outcome::default(); most as usize + 1];
        self.add(0.0, 1.0 - chance, &mut outcomes);
        for (calls, weight) in forecast.scenarios() {
            self.add(calls, chance * weight, &mut outcomes);
        }
        outcomes
    }

    /// The outcome of each count in `0..=most`, for a known number of calls.
    pub(crate) fn realised(&self, calls: f64, most: u32) -> Vec<Outcome> {
        let mut outcomes = vec![Outcome::default(); most as usize + 1];
        self.add(calls, 1.0, &mut outcomes);
        outcomes
    }

    fn add(&self, calls: f64, weight: f64, outcomes: &mut [Outcome]) {
        let per_instance = if self.concurrency == 0 { f64::INFINITY } else { f64::from(self.concurrency) };
        let busy_instances = (self.load(calls) + self.carried_over) / per_instance;
        let mut queue = Erlang::new(self.others_load(calls));
        let late_without_instance = self.late_with_no_instance(calls);
        let severity = self.severity();

        for (count, outcome) in outcomes.iter_mut().enumerate() {
            let mut idle_seconds = (count as f64 - busy_instances).max(0.0) * self.slot;
            let places = if count == 0 { 0.0 } else { (count as f64 * per_instance - self.carried_over).round() };
            let late_calls = if calls == 0.0 || calls + self.calls_before <= places {
                0.0
            } else if places < 1.0 {
                // The guard starts an instance, which then stays idle for about one more start time.
                idle_seconds += 2.0 * self.start_time;
                outcome.starts += weight;
                late_without_instance
            } else {
                let rounds_within_slo = 1.0 + (self.slo / self.duration).floor();
                let left_of_burst = calls * self.burstiness - places * rounds_within_slo;
                (calls * queue.late_share(places, self.slo / self.duration))
                    .max(left_of_burst)
                    .min(late_without_instance)
            };
            outcome.idle_seconds += weight * idle_seconds;
            outcome.late_calls += weight * severity * late_calls;
        }
    }

    /// The late calls with no warm instance: the first call, and those that arrive while an instance starts and clears
    /// the backlog.
    fn late_with_no_instance(&self, calls: f64) -> f64 {
        let recovery = self.start_time * (1.0 + self.load(calls).min(1.0)) + self.duration;
        let share = (recovery / self.slot).max(self.burstiness).min(1.0);
        1.0 + (calls - 1.0) * share
    }
}

/// Erlang's formulas, stepped up one server at a time.
struct Erlang {
    load: f64,
    servers: f64,
    blocking: f64,
}

impl Erlang {
    fn new(load: f64) -> Self {
        // With far fewer servers than the load, nearly all are busy, so the recurrence need not start from zero.
        let servers = (load - 8.0 * load.sqrt()).max(0.0).floor();
        Self { load, servers, blocking: if servers > 0.0 { 1.0 - servers / load } else { 1.0 } }
    }

    /// The share of calls that wait longer than `patience` call durations. `servers` must not fall.
    fn late_share(&mut self, servers: f64, patience: f64) -> f64 {
        const NEGLIGIBLE: f64 = 1e-12;
        if servers <= self.load {
            return 1.0;
        }
        while self.servers < servers && self.blocking > NEGLIGIBLE {
            self.servers += 1.0;
            self.blocking = self.load * self.blocking / (self.servers + self.load * self.blocking);
        }
        if self.blocking <= NEGLIGIBLE {
            return 0.0;
        }
        let utilisation = self.load / servers;
        let waits = self.blocking / (1.0 - utilisation * (1.0 - self.blocking));
        // The exponent is fitted to calls of equal length, whose queues clear faster than with exponential durations.
        waits * utilisation.powf(1.5 * servers * patience)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) const MODEL: QueueingModel = QueueingModel {
        slot: 60.0,
        duration: 1.0,
        start_time: 15.0,
        slo: 1.0,
        concurrency: 1,
        carried_over: 0.0,
        calls_before: 0.0,
        burstiness: 0.0,
        idle_price: 1e-6,
        late_price: 1e-3,
        start_price: 0.0,
    };

    fn late(model: QueueingModel, calls: f64, count: usize) -> f64 {
        model.realised(calls, count as u32)[count].late_calls
    }

    #[test]
    fn the_chance_of_waiting_is_erlang_c() {
        for (load, servers, tabulated) in
            [(0.5, 1.0, 0.5), (2.0, 3.0, 0.4444), (10.0, 12.0, 0.4494), (100.0, 110.0, 0.237)]
        {
            let waits = Erlang::new(load).late_share(servers, 0.0);
            assert!((waits - tabulated).abs() < 1e-3, "{waits} for {load} on {servers}");
        }
    }

    #[test]
    fn more_instances_never_make_more_calls_late() {
        for (duration, concurrency) in [(0.001, 1), (1.0, 1), (1.0, 10), (1.0, 0), (200.0, 1)] {
            for calls in [0.0, 1.0, 7.0, 5000.0] {
                let model = QueueingModel { duration, concurrency, ..MODEL };
                let outcomes = model.realised(calls, model.max_useful_count(calls));
                assert!(outcomes.windows(2).all(|pair| pair[1].late_calls <= pair[0].late_calls));
                assert!(outcomes.last().unwrap().late_calls < 0.05, "{calls} calls of {duration} s");
            }
        }
    }

    #[test]
    fn a_lone_call_is_late_only_without_a_free_instance() {
        assert_eq!((late(MODEL, 1.0, 0), late(MODEL, 1.0, 1)), (1.0, 0.0));
        assert_eq!(late(QueueingModel { carried_over: 1.0, ..MODEL }, 1.0, 1), 1.0);
        let after_a_long_one = QueueingModel { duration: 59.0, calls_before: 1.0, ..MODEL };
        assert!((late(after_a_long_one, 1.0, 1) - 0.48).abs() < 0.02 && late(after_a_long_one, 1.0, 2) == 0.0);
    }

    #[test]
    fn calls_that_come_together_need_more_than_their_mean_load() {
        let slow = QueueingModel { duration: 2.0, ..MODEL };
        assert!(late(slow, 10.0, 3) < 0.1);
        assert_eq!(late(QueueingModel { burstiness: 1.0, ..slow }, 10.0, 3), 7.0);
    }
}
