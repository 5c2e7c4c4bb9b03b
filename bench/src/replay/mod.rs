//! Replays a trace under one policy. Functions advance side by side, so that one planning pass serves all.

mod arrivals;
mod budget;
mod cluster;
mod export;
mod figures;
mod flags;
mod function;
mod memory_limit;
mod model;
mod planned;
mod scrapes;
mod tally;

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use preheat_core::{Duration, PolicySpec, Time};
use preheat_planner::Models;
use preheat_traces::{Trace, minute_start};
use rayon::prelude::*;

use self::cluster::ClusterRun;
use self::export::Export;
use self::function::FunctionReplay;
use crate::ClusterFigures;
use crate::placement::AutoscaledCluster;

pub(crate) use self::arrivals::Arrivals;
pub use self::figures::{Figures, FunctionOutcome, Interval, Outcome};
pub use self::flags::SettingFlags;
pub use self::model::ReplayModel;
pub(crate) use self::model::{CONCURRENCY, MEMORY_MB};
pub use self::planned::clock_of;

/// How far the replay advances between writes, which bounds the rows that an export holds in memory.
const EXPORT_STRIDE: Duration = Duration::from_secs(600);
/// Above this mean rate of calls, even a few functions are worth splitting among cores.
const BUSY_CALLS_PER_MINUTE: u64 = 200;

/// A trace and the conditions under which policies are compared on it.
pub struct Replay<'a> {
    /// The trace that supplies the calls.
    pub trace: &'a Trace,
    /// The assumptions of the replay.
    pub model: &'a ReplayModel,
    /// The start of the scored window, which must be before the trace's end. Earlier time is replayed and may be learnt
    /// from, but is not counted.
    pub score_from: Time,
    /// The trace times, in ascending order, that divide the scored window into the intervals of a timeline.
    pub marks: &'a [Time],
    /// For each function, the minutes of the trace that its timeline records individually. The slice may be empty.
    pub details: &'a [Range<u32>],
    /// The folder to write `calls.csv` and `instances.csv` into, if any.
    pub export: Option<&'a Path>,
    /// The progress bar. The replay sets its length and its position.
    pub progress: ProgressBar,
}

impl<'a> Replay<'a> {
    /// Creates a replay that scores the whole trace, shows no progress and exports nothing.
    pub fn new(trace: &'a Trace, model: &'a ReplayModel) -> Self {
        Self {
            trace,
            model,
            score_from: Time::ZERO,
            marks: &[],
            details: &[],
            export: None,
            progress: ProgressBar::hidden(),
        }
    }

    /// Replays one policy. Without `models`, a planned policy gets no plans, like a gateway without its scaler.
    pub fn run(&self, policy: PolicySpec, models: Option<Box<dyn Models>>) -> Result<Outcome> {
        let edges = Vec::from_iter((0..self.trace.functions.len()).map(|index| self.edges_of(index)));
        let sped_up = |edges: &Vec<Time>| Vec::from_iter(edges.iter().map(|&edge| self.model.sped_up_time(edge)));
        let sped_up = Vec::from_iter(edges.iter().map(sped_up));
        let end = self.model.sped_up_time(self.trace.end());
        let schedule = (policy == PolicySpec::SCHEDULE).then(|| self.model.schedule_for(self.trace)).transpose()?;
        let replay = |index: usize| FunctionReplay::new(self, index, policy, schedule.clone(), &sped_up[index]);
        let mut total = Figures::default();

        let mut functions: Vec<FunctionOutcome> = if models.is_none()
            && self.export.is_none()
            && self.model.warm_budget_mb.is_none()
            && self.model.memory_limit_mb.is_none()
            && self.model.cluster.nodes.is_none()
        {
            // The functions are independent, so each runs to its end while its data is in the CPU cache.
            self.progress.set_length(self.trace.functions.len() as u64);
            let alone = |mut replay: FunctionReplay<'_>| {
                replay.advance(end).for_each(drop);
                self.progress.inc(1);
                replay.finish()
            };
            (0..edges.len()).into_par_iter().with_max_len(1).map(replay).map(alone).collect()
        } else {
            self.progress.set_length(self.trace.minutes.into());
            let export = self
                .export
                .map(|folder| Export::create(folder, self.model.park.is_some()))
                .transpose()
                .with_context(|| self.export_error())?;
            let replays = (0..edges.len()).into_par_iter().map(replay).collect();
            let calls = self.trace.functions.iter().flat_map(|f| &f.calls).map(|minute| u64::from(minute.1));
            let is_busy = calls.sum::<u64>() > BUSY_CALLS_PER_MINUTE * u64::from(self.trace.minutes);
            let cluster =
                |nodes| AutoscaledCluster::new(&self.model.cluster, nodes, self.model.seed).map(ClusterRun::new);
            let cluster_run = self.model.cluster.nodes.map(cluster).transpose()?;
            let mut run =
                Run { replay: self, replays, edges: &sped_up, export, cluster_run, now: Time::ZERO, end, is_busy };
            if let Some(models) = models {
                total = run.run_with_scaler(policy, models)?;
            }
            let (functions, cluster) = run.finish()?;
            total.cluster = cluster;
            functions
        };
        functions.iter().for_each(|function| total += &function.figures);
        functions.iter_mut().zip(edges).for_each(|(function, edges)| function.edges = edges);
        Ok(Outcome { total, functions })
    }

    fn edges_of(&self, index: usize) -> Vec<Time> {
        let detail =
            self.details.get(index).into_iter().flat_map(|minutes| minutes.start..=minutes.end).map(minute_start);
        let mut edges = [&[self.score_from], self.marks, &[self.trace.end()]].concat();
        edges.extend(detail.filter(|edge| (self.score_from..self.trace.end()).contains(edge)));
        edges.sort_unstable();
        edges.dedup();
        edges
    }

    fn export_error(&self) -> String {
        format!("cannot write the export to {}", self.export.unwrap_or(Path::new("")).display())
    }
}

/// A replay in which all functions advance side by side.
struct Run<'a> {
    replay: &'a Replay<'a>,
    /// The functions' replays, in order of name like the trace's functions.
    replays: Vec<FunctionReplay<'a>>,
    /// The edges of each function's timeline.
    edges: &'a [Vec<Time>],
    export: Option<Export>,
    cluster_run: Option<ClusterRun<'a>>,
    now: Time,
    end: Time,
    /// Whether the trace has so many calls that a minute of them is worth splitting among cores.
    is_busy: bool,
}

impl Run<'_> {
    fn finish(mut self) -> Result<(Vec<FunctionOutcome>, Option<ClusterFigures>)> {
        while self.now < self.end {
            let until = (self.now + EXPORT_STRIDE).min(self.end);
            self.enforce_budget(until);
            self.share_memory(until);
            self.run_cluster(until);
            self.replays.par_iter_mut().for_each(|replay| replay.advance(until).for_each(drop));
            self.reached(until)?;
        }
        self.share_memory(Time::NEVER);
        let cluster = self.leave_cluster();
        let outcomes: Vec<FunctionOutcome> = self.replays.par_iter_mut().map(FunctionReplay::finish).collect();
        self.reached(self.end)?;
        if let Some(export) = self.export {
            let names = self.replays.iter().map(|replay| &*replay.function.name);
            let tables = names.zip(&outcomes).filter_map(|(name, outcome)| Some((name, outcome.q_table.as_ref()?)));
            export.finish(tables).with_context(|| self.replay.export_error())?;
        }
        Ok((outcomes, cluster))
    }

    /// Records that every function has advanced to `now`: updates the progress bar and writes any export rows.
    fn reached(&mut self, now: Time) -> Result<()> {
        self.now = now;
        self.replay.progress.set_position(now.index(self.replay.model.slots().length));
        let Some(export) = &mut self.export else { return Ok(()) };
        for replay in &mut self.replays {
            let Some(rows) = &mut replay.record.rows else { continue };
            export.write(&replay.function.name, replay.memory_mb, rows).with_context(|| self.replay.export_error())?;
        }
        Ok(())
    }
}
