//! Replays a trace under one policy. Functions advance side by side, so that one planning pass serves all.

mod arrivals;
mod driver;
mod export;
mod model;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use preheat_core::{PolicySpec, SlotDemand, Slots, Span, Time};
use preheat_scaler::{Models, Planner};
use rayon::prelude::*;
use serde::Serialize;

use self::driver::Driver;
use self::export::Export;
use crate::Trace;

pub use self::model::ReplayModel;

const SLOTS: Slots = Slots { length: Span::MINUTE };
/// Without a scaler, functions need not wait for each other. This only bounds an export's memory.
const REACTIVE_STRIDE: Span = Span::from_secs(600);

/// What a policy led to in the scored window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    /// Calls that arrived.
    pub calls: u64,
    /// Busy and idle instance time.
    pub cost_usd: f64,
    /// The idle part of that.
    pub idle_usd: f64,
    /// Instances whose first call arrived more than the `slo` before they were ready.
    pub cold_starts: u64,
    /// All instances started, ahead of time or not.
    pub starts: u64,
    /// Calls that waited longer than the `slo`.
    pub late_calls: u64,
    /// Calls that a bounded queue turned away.
    pub refused_calls: u64,
    /// For a planned policy: of each function's slots since its first call, the share left to keep-alive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_share: Option<f64>,
    /// For a planned policy: of the same slots, the share in which the DQN changed the count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrected_share: Option<f64>,
}

/// A trace with the terms that policies are compared on.
pub struct Replay<'a> {
    /// The calls.
    pub trace: &'a Trace,
    /// The assumptions.
    pub model: &'a ReplayModel,
    /// Time before this is replayed and may be learnt from, but not counted. It is before the trace's end.
    pub score_from: Time,
    /// A folder for `calls.csv` and `instances.csv`.
    pub export: Option<&'a Path>,
    /// Counts replayed minutes.
    pub progress: ProgressBar,
}

impl Replay<'_> {
    /// Replays one policy. Without `models`, a planned one gets no plans, like a gateway without its scaler.
    pub fn run(&self, policy: PolicySpec, models: Option<Box<dyn Models>>) -> Result<Figures> {
        let functions =
            || self.trace.functions.iter().map(|function| (function, self.model.settings(function, policy)));
        let mut run = Run {
            replay: self,
            drivers: functions().map(|(function, settings)| Driver::new(self, function, settings)).collect(),
            export: self.export.map(Export::create).transpose().with_context(|| self.export_error())?,
            now: Time::ZERO,
        };
        let mut figures = Figures::default();
        if let Some(models) = models {
            let mut planner = Planner::new(SLOTS, self.model.prices(), models);
            planner.set_functions(functions().map(|(function, settings)| (function.name.clone(), settings)));
            figures = run.under(planner)?;
        }
        while run.now < self.trace.end() {
            run.advance(run.now + REACTIVE_STRIDE)?;
        }
        run.finish(figures)
    }

    fn export_error(&self) -> String {
        format!("cannot write the export to {}", self.export.unwrap_or(Path::new("")).display())
    }

    /// Slots in the scored window, summed over functions, from the one after each function's first call.
    fn plannable_slots(&self) -> u64 {
        let first_scored = self.score_from.as_micros().div_ceil(SLOTS.length.as_micros());
        let first_calls = self.trace.functions.iter().filter_map(|function| function.calls.first());
        first_calls
            .map(|call| u64::from(self.trace.minutes).saturating_sub(first_scored.max(u64::from(call.0) + 1)))
            .sum()
    }
}

struct Run<'a> {
    replay: &'a Replay<'a>,
    /// In order of name, like the trace's functions.
    drivers: Vec<Driver<'a>>,
    export: Option<Export>,
    now: Time,
}

impl Run<'_> {
    /// Replays the trace with the delays of a live scaler: it reads the last report but one when a
    /// count is due, and its plan reaches the pool one delivery later. Returns the scaler's own figures.
    fn under(&mut self, mut planner: Planner) -> Result<Figures> {
        let Replay { trace, score_from, .. } = *self.replay;
        let interval = SLOTS.report_interval();
        let (mut planned, mut corrected) = (0_u64, 0_u64);
        while self.now < trace.end() {
            let slot_ends = self.now.floor(SLOTS.length) + SLOTS.length;
            let reported_at = (planner.next_due() - interval).clamp(self.now + interval, slot_ends);
            self.advance(reported_at)?.iter().for_each(|slot| planner.observe(slot));

            let read_at = self.now + interval;
            for advice in planner.plan(read_at) {
                let Some(plan) = advice.plan else { continue };
                if (score_from..trace.end()).contains(&advice.slot_start) {
                    planned += 1;
                    corrected += u64::from(advice.decision.warm != advice.decision.baseline);
                }
                let index = trace.functions.binary_search_by(|function| function.name.cmp(&advice.function));
                self.drivers[index.ok().context("a trace's functions must be in order of name")?]
                    .send(read_at + SLOTS.delivery(), plan);
            }
            planner.learn();
        }
        let plannable = self.replay.plannable_slots().max(1);
        let share = |slots: u64| slots as f64 / plannable as f64;
        let fallback_share = Some(share(plannable.saturating_sub(planned)));
        Ok(Figures { fallback_share, corrected_share: Some(share(corrected)), ..Figures::default() })
    }

    /// Moves every function to `until`, or to the trace's end, and returns the slots that a gateway would report.
    fn advance(&mut self, until: Time) -> Result<Vec<SlotDemand>> {
        let (from, until) = (self.now, until.min(self.replay.trace.end()));
        let reports: Vec<_> = self.drivers.par_iter_mut().map(|driver| driver.advance(until)).collect();
        self.now = until;
        self.write_rows()?;
        self.replay.progress.set_position(until.index(Span::MINUTE));

        let mut slots: BTreeMap<Time, SlotDemand> = (from.index(SLOTS.length)..=until.index(SLOTS.length))
            .map(|slot| SLOTS.start(slot))
            .map(|start| (start, SlotDemand { start, covered: SLOTS.length.min(until - start), functions: Vec::new() }))
            .collect();
        for (driver, report) in self.drivers.iter().zip(reports) {
            for (start, demand) in report {
                slots.entry(start).and_modify(|slot| slot.functions.push((driver.function.name.clone(), demand)));
            }
        }
        Ok(slots.into_values().collect())
    }

    fn finish(mut self, mut total: Figures) -> Result<Figures> {
        for figures in self.drivers.par_iter_mut().map(Driver::finish).collect::<Vec<_>>() {
            total.calls += figures.calls;
            total.cost_usd += figures.cost_usd;
            total.idle_usd += figures.idle_usd;
            total.cold_starts += figures.cold_starts;
            total.starts += figures.starts;
            total.late_calls += figures.late_calls;
            total.refused_calls += figures.refused_calls;
        }
        self.write_rows()?;
        self.export.as_mut().map(Export::flush).transpose().with_context(|| self.replay.export_error())?;
        Ok(total)
    }

    fn write_rows(&mut self) -> Result<()> {
        let Some(export) = &mut self.export else { return Ok(()) };
        for driver in &mut self.drivers {
            let Some(rows) = &mut driver.rows else { continue };
            export.write(&driver.function.name, driver.memory_mb, rows).with_context(|| self.replay.export_error())?;
        }
        Ok(())
    }
}
