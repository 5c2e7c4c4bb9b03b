//! HPAQT and the two Q-Threshold methods (Mayerhofer et al., UCC 2025). They use Q-learning to adjust an autoscaler's
//! thresholds, rather than to choose the instance count directly.
//!
//! The paper's pools are never empty. Here a pool scales to zero after `idle` without calls, and a call wakes it.

mod objective;
mod table;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use self::objective::Step;
use super::PolicySpec;
use super::hpa::{Sample, Sampler, Stabiliser, by_utilisation};
use super::option::PolicyOption;
use super::spec::PolicyKind;
use crate::{Decision, Duration, Load, Policy, Reason, ScaleDown, Time};

pub use self::objective::Objective;
pub use self::table::{Bound, QCell, QRow, QTable};

/// The number of syncs over which a threshold is evaluated. Four syncs are one minute.
const SYNCS_PER_STEP: u32 = 4;

/// How thresholds become a count, and how they are learnt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    /// Each instance count has an upper and a lower threshold. Q-values that no action can reach are forgotten.
    Original,
    /// One upper and one lower threshold serve all counts (the paper's 1STATE), no Q-value is forgotten (MEMORY), and a
    /// tie goes to the smallest move.
    Augmented,
    /// The same as `Augmented`, but with a single threshold, which is an HPA's target.
    Hpaqt,
}

inventory::submit!(PolicyKind { runs_live: true, ..Threshold::kind("hpaqt") });
inventory::submit!(Threshold::kind("q-threshold"));
inventory::submit!(Threshold::kind("augmented-q-threshold"));

/// The options that choose the objective. By default, 95% of calls should wait no longer than the function's `slo`.
const OPTIONS: &[PolicyOption] =
    &[PolicyOption::duration("p95", None, Duration::from_millis(1), Duration::DAY), PolicyOption::number("efficiency")];

struct Threshold {
    method: Method,
    table: QTable,
    rng: Pcg64Mcg,
    sampler: Sampler,
    stabiliser: Stabiliser,
    step: Step,
    replicas: u32,
    /// The instance count at which this step's thresholds were chosen.
    state: u32,
    /// Whether the count last changed downward. If so, a violation is attributed to the lower threshold.
    scaled_in: bool,
    last_call: Time,
}

impl Threshold {
    const fn kind(name: &'static str) -> PolicyKind {
        let kind = PolicyKind::new(name, |spec, settings, _| Box::new(Self::new(spec, settings.slo)));
        PolicyKind { options: OPTIONS, has_exclusive_options: true, measures_utilisation: true, ..kind }
    }

    fn new(spec: PolicySpec, slo: Duration) -> Self {
        let method = match spec.name() {
            "q-threshold" => Method::Original,
            "augmented-q-threshold" => Method::Augmented,
            _ => Method::Hpaqt,
        };
        let latency = spec.duration("p95").map(Objective::Latency);
        let objective = latency.or(spec.number("efficiency").map(Objective::Efficiency)).unwrap_or(Objective::Wait);
        Self {
            method,
            table: QTable::new(objective),
            rng: Pcg64Mcg::seed_from_u64(0),
            sampler: Sampler::default(),
            stabiliser: Stabiliser::new(None),
            step: Step::new(objective, slo),
            replicas: 0,
            state: 1,
            scaled_in: false,
            last_call: Time::ZERO,
        }
    }

    fn scale(&mut self, now: Time, sample: Sample) -> u32 {
        let Self { method, replicas, .. } = *self;
        let mut threshold = |bound: Bound| self.table.row(method, bound, replicas).percent;
        match method {
            Method::Hpaqt => {
                let recommended = by_utilisation(sample.pods(replicas), threshold(Bound::Target));
                self.stabiliser.apply(now, replicas, recommended)
            }
            // The count changes by one at a time, and only when all replicas are ready.
            _ if sample.ready < replicas => replicas,
            _ if sample.percent > threshold(Bound::Upper) => replicas + 1,
            _ if sample.percent < threshold(Bound::Lower) => replicas - 1,
            _ => replicas,
        }
    }

    fn learn(&mut self) {
        let Some(outcome) = self.step.finish() else { return };
        let bounds: &[Bound] = match (self.method, outcome.is_violation()) {
            (Method::Hpaqt, _) => &[Bound::Target],
            (_, true) if self.scaled_in => &[Bound::Lower],
            (_, true) => &[Bound::Upper],
            (_, false) => &[Bound::Upper, Bound::Lower],
        };
        for &bound in bounds {
            self.table.reward(self.method, bound, [self.state, self.replicas], |percent| outcome.reward(percent));
            self.table.act(self.method, bound, self.replicas, &mut self.rng);
        }
        self.table.steps += 1;
        self.state = self.replicas;
    }
}

impl Policy for Threshold {
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision {
        let (settings, sample) = (load.settings, self.sampler.observe(now, load));
        if load.running + load.waiting > 0 || !self.sampler.is_quiet() {
            self.last_call = now;
            self.replicas = self.replicas.max(1);
        } else if now >= self.last_call + settings.idle {
            (self.replicas, self.stabiliser) = (0, Stabiliser::new(None));
        }
        self.replicas = self.replicas.max(settings.min);

        if let Some(sample) = sample.filter(|_| self.replicas > 0) {
            if self.step.add_sync(self.replicas) >= SYNCS_PER_STEP {
                self.learn();
            }
            let replicas = self.scale(now, sample).max(settings.min).clamp(1, settings.max);
            self.scaled_in = if replicas == self.replicas { self.scaled_in } else { replicas < self.replicas };
            self.replicas = replicas;
        }
        Decision {
            target: self.replicas,
            surplus: ScaleDown::Immediately,
            reason: Reason::Utilisation,
            wake_at: if self.replicas == 0 { Time::NEVER } else { self.sampler.next_sync },
        }
    }

    fn call_ended(&mut self, wait: Duration, duration: Duration) {
        self.step.add_call(wait, duration);
    }

    fn q_table(&self) -> Option<QTable> {
        Some(self.table.clone())
    }

    fn restore(&mut self, table: QTable) {
        if table.objective == self.table.objective && table.steps > self.table.steps && table.is_valid() {
            self.rng = Pcg64Mcg::seed_from_u64(table.steps);
            self.table = table;
        }
    }
}
