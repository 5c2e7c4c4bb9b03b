//! Makes training samples from a function's decisions, once their slots have closed.

use preheat_core::{Demand, PolicySpec};

use super::Tracker;
use crate::correction::Options;
use crate::features::HORIZON_SLOTS;
use crate::queueing::{Outcome, QueueingModel};
use crate::rollout::Rollout;
use crate::{ACTIONS, CompactInputs, Example, LEARNT_SHARE, Level, State, Transition, Wait};

/// Something that one of the two networks can learn from.
pub(crate) enum TrainingSample {
    Example(Example),
    Transition(Box<Transition>),
}

/// A decision whose slot has not closed.
pub(super) struct PendingDecision {
    pub(super) slot: u64,
    pub(super) inputs: CompactInputs,
    pub(super) chance: f32,
    pub(super) expected_calls: f64,
    pub(super) model: QueueingModel,
    pub(super) options: Options,
    pub(super) warm: u32,
    pub(super) acted: bool,
    /// The decision's transition, if it is one of those that the DQN learns from.
    pub(super) transition: Option<Box<PendingTransition>>,
}

pub(super) struct PendingTransition {
    pub(super) state: State,
    /// The state that each action leads to, which is known once the following slot is decided.
    pub(super) next: Option<[State; ACTIONS]>,
}

/// Whether the DQN learns from a decision. The draw is a hash, since taking every nth slot would always miss some
/// timers.
pub(super) fn is_sampled_for_dqn(slot: u64, expected_calls: f64) -> bool {
    let hash = (slot ^ expected_calls.to_bits()).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (hash as f64) < u64::MAX as f64 * LEARNT_SHARE
}

/// An example whose slot had no call, kept until the next call or the end of the horizon. A function has at most one,
/// because keeping them all would take too much memory.
pub(super) struct WaitingExample {
    slot: u64,
    example: Example,
}

/// The recent errors of the forecast and the queueing model.
#[derive(Default)]
pub(super) struct Errors {
    pub(super) last_calls: f64,
    pub(super) last: f64,
    pub(super) mean: f64,
    late_seen: f64,
    late_modelled: f64,
}

impl Errors {
    pub(super) fn late_bias(&self) -> f64 {
        const PRIOR_CALLS: f64 = 3.0;
        ((self.late_seen + PRIOR_CALLS) / (self.late_modelled + PRIOR_CALLS)).clamp(0.5, 4.0)
    }
}

impl Tracker {
    pub(super) fn take_samples(
        &mut self,
        slot: u64,
        level: Level,
        calls: f64,
        demand: &Demand,
        samples: &mut Vec<TrainingSample>,
    ) {
        let is_over =
            |waiting: &mut WaitingExample| level != Level::of(0) || (slot + 1 - waiting.slot) as i64 >= HORIZON_SLOTS;
        if let Some(WaitingExample { slot: began, example }) = self.waiting_example.take_if(is_over) {
            let quiet_slots = (slot - began) as u32 + u32::from(level == Level::of(0));
            let wait = Wait { quiet_slots, ends_in_call: level.is_active() };
            samples.push(TrainingSample::Example(Example { wait, ..example }));
        }

        let pending = self.pending.pop_front_if(|pending| pending.slot <= slot);
        let Some(pending) = pending.filter(|pending| pending.slot == slot && level.is_known()) else {
            self.errors.last_calls = if level.is_known() { calls } else { self.errors.last_calls };
            return;
        };
        self.record_errors(&pending, calls, demand.late);
        if let Some(PendingTransition { state, next: Some(next) }) = pending.transition.as_deref() {
            let rewards = self.rewards(&pending, calls, demand);
            let transition = Transition { state: state.clone(), rewards, next: next.clone() };
            samples.push(TrainingSample::Transition(Box::new(transition)));
        }
        match Example::new(pending.inputs, level).filter(|_| self.settings.policy != PolicySpec::DQN) {
            Some(example) if !level.is_active() && self.waiting_example.is_none() => {
                self.waiting_example = Some(WaitingExample { slot, example });
            }
            example => samples.extend(example.map(TrainingSample::Example)),
        }
    }

    fn record_errors(&mut self, pending: &PendingDecision, calls: f64, late: u32) {
        let (PendingDecision { model, warm, .. }, errors) = (pending, &mut self.errors);
        errors.last_calls = calls;
        errors.last = calls.ln_1p() - pending.expected_calls.ln_1p();
        errors.mean += (errors.last - errors.mean) / 16.0;
        if pending.acted && *warm > 0 && calls > 0.0 {
            errors.late_seen = errors.late_seen * 0.99 + f64::from(late);
            errors.late_modelled =
                errors.late_modelled * 0.99 + model.realised(calls, *warm)[*warm as usize].late_calls;
        }
    }

    /// What each action would have earned. Where a real pool cannot tell, the queueing model does, with its late calls
    /// scaled by how far it has been off.
    fn rewards(&self, pending: &PendingDecision, calls: f64, demand: &Demand) -> [f32; ACTIONS] {
        let PendingDecision { slot, model, options, .. } = pending;
        if let Some(rollout) = Rollout::new(&self.settings, self.slots, model, demand, *slot) {
            return options.rewards(model, |count| model.price(rollout.outcome(count)));
        }
        let outcomes = model.realised(calls, options.most());
        options.rewards(model, |count| {
            let (outcome, bias) = (outcomes[count as usize], if count == 0 { 1.0 } else { self.errors.late_bias() });
            model.price(Outcome { late_calls: outcome.late_calls * bias, ..outcome })
        })
    }
}
