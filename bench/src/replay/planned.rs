//! Replays a trace under the scaler, with the same delays as a live scaler.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use preheat_core::{Demand, Duration, PolicySpec, Savings, SlotDemand, Time};
use preheat_planner::{Advice, Clock, Estimator, Models, Planner};
use preheat_traces::{Function, Trace};
use rayon::prelude::*;

use super::{Figures, Replay, Run};

/// Relates a trace's minutes to local time.
pub fn clock_of(trace: &Trace) -> Clock {
    Clock { first_minute: trace.first_minute, time_zone: trace.time_zone.clone() }
}

impl Run<'_> {
    /// Runs the replay with a planner, and returns the scaler's own figures. When a count is due, the scaler reads the
    /// second-to-last report, and its plan reaches the pool one delivery time later.
    pub(super) fn run_with_scaler(&mut self, policy: PolicySpec, models: Box<dyn Models>) -> Result<Figures> {
        let Replay { trace, model, .. } = *self.replay;
        let (slots, interval) = (model.slots(), model.slots().report_interval());
        let mut planner = Planner::new(slots, model.prices(), models);
        planner.set_clock(clock_of(trace));
        planner.set_functions(trace.functions.iter().map(|f| (f.name.clone(), model.settings(f, policy))));
        planner.set_budget(model.warm_budget_mb);
        let indices: HashMap<&str, usize> = trace.functions.iter().map(|function| &*function.name).zip(0..).collect();
        let (mut planned, mut corrected) = (0_u64, 0_u64);
        // The slots that each function's latest plan covers. They are counted once the next advice has cut them short.
        let mut covered = vec![Time::ZERO..Time::ZERO; indices.len()];
        let (score_from, end) = (model.sped_up_time(self.replay.score_from), self.end);
        let scored_slots = |covered: Range<Time>, until: Time| {
            (covered.end.min(until).min(end) - covered.start.max(score_from)).as_micros() / slots.length.as_micros()
        };
        let (mut estimator, mut saved) =
            (model.estimate.then(|| Estimator::new(slots, model.prices())), Savings::default());

        while self.now < self.end {
            let slot_ends = self.now.floor(slots.length) + slots.length;
            let reported_at = (planner.next_due() - interval).max(self.now + interval).min(slot_ends);
            for slot in self.report(reported_at)? {
                planner.observe(&slot);
                let closed = estimator.iter_mut().flat_map(|estimator| estimator.observe(&planner, &slot));
                closed.filter(|_| slot.start > score_from).for_each(|(_, savings)| saved += savings);
            }

            let read_at = self.now + interval;
            for advice in planner.plan(read_at) {
                estimator
                    .iter_mut()
                    .for_each(|estimator| estimator.advise(&planner, &advice, read_at + slots.delivery()));
                let Advice { function, slot_start, until, decision, plan } = advice;
                let index = indices[&*function];
                let replay = &mut self.replays[index];
                let covers = slot_start..if decision.verdict.acts() { until } else { slot_start };
                planned += scored_slots(std::mem::replace(&mut covered[index], covers), slot_start);
                let begun = self.edges[index].partition_point(|edge| *edge <= slot_start);
                if let Some(totals) = begun.checked_sub(1).and_then(|index| replay.record.tally.timeline.get_mut(index))
                {
                    totals.forecast_calls += decision.forecast.expected_calls() as f32;
                    corrected += u64::from(
                        decision.verdict.acts() && decision.wanted.unwrap_or(decision.instances()) != decision.baseline,
                    );
                }
                plan.into_iter().for_each(|plan| replay.simulator.send(read_at + slots.delivery(), plan));
            }
            planner.learn();
            if reported_at == slot_ends {
                self.share_plans(&planner, &indices);
            }
        }

        planned += covered.into_iter().map(|covered| scored_slots(covered, end)).sum::<u64>();
        let plannable = self.plannable_slots().max(1);
        let share = |slots: u64| Some(slots as f64 / plannable as f64);
        Ok(Figures {
            fallback_share: share(plannable.saturating_sub(planned)),
            corrected_share: share(corrected),
            estimate: saved.on,
            ..Figures::default()
        })
    }

    /// Advances every function to `until`, which is within the open slot or at its end. Returns the demand that a
    /// gateway would report.
    fn report(&mut self, until: Time) -> Result<Vec<SlotDemand>> {
        let slots = self.replay.model.slots();
        self.enforce_budget(until);
        self.share_memory(until);
        self.run_cluster(until);
        // Handing functions to another core takes longer than advancing them, unless they are many or busy.
        let functions_per_task = if self.is_busy { 1 } else { 64 };
        let records: Vec<_> = (self.replays.par_iter_mut().with_min_len(functions_per_task))
            .flat_map_iter(|replay| {
                let name = &replay.function.name;
                replay.advance(until).map(move |(start, demand)| (start, name, demand))
            })
            .collect();
        let slot = |minute: u64| {
            let start = slots.start(minute);
            let functions = records.iter().filter(|record| record.0 == start);
            let is_gap = self.replay.trace.is_gap(minute as u32);
            let covered = if is_gap { Duration::ZERO } else { slots.length.min(until - start) };
            let mut functions = Vec::from_iter(functions.map(|&(_, name, demand)| (name.clone(), demand)));
            for Function { name, .. } in
                self.replay.trace.functions.iter().filter(|function| function.is_gap(minute as u32))
            {
                match functions.iter_mut().find(|(listed, _)| listed == name) {
                    Some((_, demand)) => demand.gap_time = covered,
                    None => functions.push((name.clone(), Demand { gap_time: covered, ..Demand::default() })),
                }
            }
            SlotDemand { start, covered, functions }
        };
        let reported = (self.now.index(slots.length)..=until.index(slots.length)).map(slot).collect();
        self.reached(until)?;
        Ok(reported)
    }

    /// Counts the slots in the scored window that come after each function's first call, summed over functions.
    fn plannable_slots(&self) -> u64 {
        let Replay { trace, score_from, .. } = *self.replay;
        let first_scored = score_from.as_micros().div_ceil(Duration::MINUTE.as_micros());
        let first_calls = trace.functions.iter().filter_map(|function| function.calls.first());
        first_calls.map(|call| u64::from(trace.minutes).saturating_sub(first_scored.max(u64::from(call.0) + 1))).sum()
    }
}
