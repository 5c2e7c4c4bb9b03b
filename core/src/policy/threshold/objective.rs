//! What a threshold is rewarded for.

use serde::{Deserialize, Serialize};

use crate::Duration;
use crate::policy::hpa::SYNC_PERIOD;

/// The paper's `p`.
const STEEPNESS: f64 = 1.0;
/// The cap on a step's ratio to its objective. Without it, one cold start would outweigh a whole day.
const MAX_RATIO: usize = 4;
const BINS_PER_UNIT: usize = 16;

/// The high-level objective.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Objective {
    /// 95% of calls wait no longer than the function's `slo`.
    Wait,
    /// 95% of calls end within this time of their arrival.
    Latency(Duration),
    /// Each instance serves at least this many calls a second that were not late.
    Efficiency(f64),
}

/// The calls and the instance time since a threshold was last evaluated.
pub(super) struct Step {
    objective: Objective,
    slo: Duration,
    /// A histogram of the calls' times, as a fraction of the time limit, rounded up.
    bins: [u64; MAX_RATIO * BINS_PER_UNIT + 1],
    syncs: u32,
    instance_time: Duration,
}

/// How a step compared with its objective.
#[derive(Clone, Copy)]
pub(super) struct StepOutcome {
    objective: Objective,
    /// The step's result relative to the objective. A ratio above 1 is a violation.
    ratio: f64,
}

impl Step {
    pub(super) fn new(objective: Objective, slo: Duration) -> Self {
        Self { objective, slo, bins: [0; _], syncs: 0, instance_time: Duration::ZERO }
    }

    pub(super) fn add_call(&mut self, wait: Duration, duration: Duration) {
        let (time, limit) = match self.objective {
            Objective::Latency(limit) => (wait + duration, limit),
            Objective::Wait | Objective::Efficiency(_) => (wait, self.slo),
        };
        let bin = (time * BINS_PER_UNIT as u64).as_micros().div_ceil(limit.as_micros().max(1));
        self.bins[bin.min((MAX_RATIO * BINS_PER_UNIT) as u64) as usize] += 1;
    }

    /// Records a sync, and returns how many syncs the step has had.
    pub(super) fn add_sync(&mut self, replicas: u32) -> u32 {
        self.instance_time += SYNC_PERIOD * replicas.into();
        self.syncs += 1;
        self.syncs
    }

    /// Ends this step and begins the next. Returns `None` if the step had no calls, since it then says
    /// nothing about the threshold.
    pub(super) fn finish(&mut self) -> Option<StepOutcome> {
        let Self { objective, bins, instance_time, .. } = std::mem::replace(self, Self::new(self.objective, self.slo));
        let calls: u64 = bins.iter().sum();
        let ratio = match objective {
            Objective::Efficiency(target) => {
                let on_time: u64 = bins[..=BINS_PER_UNIT].iter().sum();
                (target * instance_time.as_secs_f64() / on_time as f64).min(MAX_RATIO as f64)
            }
            Objective::Wait | Objective::Latency(_) => {
                let within = bins.iter().scan(0, |within, count| {
                    *within += count;
                    Some(*within)
                });
                within.take_while(|within| within * 20 < calls * 19).count() as f64 / BINS_PER_UNIT as f64
            }
        };
        (calls > 0).then_some(StepOutcome { objective, ratio })
    }
}

impl StepOutcome {
    pub(super) fn is_violation(self) -> bool {
        self.ratio > 1.0
    }

    /// The reward for the step. For latency it is the paper's equation 1, in which a higher threshold earns more, and
    /// loses more in a violation. The efficiency objective is only a lower bound and already accounts for the cost of
    /// instances, so higher efficiency always earns more.
    pub(super) fn reward(self, threshold_percent: u32) -> f64 {
        let curve = |ratio: f64| 1.0 - (-STEEPNESS * (1.0 - ratio)).exp();
        match self.objective {
            Objective::Efficiency(_) => curve(self.ratio),
            _ => curve(if self.is_violation() { self.ratio } else { 0.0 }) * 100.0 / f64::from(100 - threshold_percent),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reward for one minute with two instances and a hundred calls of 300 ms, of which `waiting` wait 700 ms.
    fn reward(objective: Objective, waiting: u64, percent: u32) -> f64 {
        let mut step = Step::new(objective, Duration::from_millis(500));
        (0..100).for_each(|call| {
            step.add_call(Duration::from_millis(700) * u64::from(call < waiting), Duration::from_millis(300))
        });
        assert_eq!([(); 4].map(|()| step.add_sync(2)), [1, 2, 3, 4]);
        step.finish().unwrap().reward(percent)
    }

    #[test]
    fn the_latency_reward_is_the_papers() {
        let p95 = Objective::Latency(Duration::from_millis(500));
        assert!((reward(p95, 5, 50) - (1.0 - (-1.0_f64).exp()) / 0.5).abs() < 1e-12);
        assert!((reward(p95, 6, 80) - (1.0 - 1.0_f64.exp()) / 0.2).abs() < 1e-12);
    }

    #[test]
    fn efficiency_counts_timely_calls_for_each_instance_second() {
        assert_eq!(reward(Objective::Efficiency(0.5), 40, 50), 0.0);
        assert!(reward(Objective::Efficiency(0.5), 41, 50) < 0.0 && reward(Objective::Efficiency(0.5), 39, 50) > 0.0);
    }
}
