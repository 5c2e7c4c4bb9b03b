//! The `train` command, which produces the shipped weights. It trains the LSTM first, and then the DQNs.

mod corpus;
mod explorer;
mod series;
mod synthetic;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use preheat_bench::ReplayModel;
use preheat_common::progress_bar;
use preheat_core::{Duration, PolicySpec};
use preheat_planner::{Device, Example, Models};
use preheat_traces::{Trace, TraceOptions};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

pub(crate) use self::corpus::Corpus;
pub(crate) use self::series::{Member, Moment, Series};
use crate::networks::Networks;
use crate::{device, replay_buffer};

const BATCH: usize = 512;
/// The number of batches that are drawn at once.
const BATCHES_PER_ROUND: usize = 64;
const MIN_MINUTES: u32 = 10;
/// The number of steps, the LSTM's peak learning rate, and a DQN's peak learning rate.
const FROM_SCRATCH: (u64, f64, f64) = (60_000, 3e-3, 5e-4);
const FINE_TUNING: (u64, f64, f64) = (4000, 3e-4, 1e-4);
/// A DQN learns from this many minutes at the end of each trace, replayed once for each of `EXPLORED_POOLS`.
const EXPLORED_MINUTES: u32 = 1440;
/// Each pool's start time in seconds, its concurrency, and its cost per start in dollars.
const EXPLORED_POOLS: [(u64, u32, f64); 3] = [(15, 1, 0.0), (2, 4, 0.0001), (100, 1, 0.0)];
const TRANSITIONS_PER_REPLAY: usize = 250_000;
/// More functions would only slow the replay, since just `TRANSITIONS_PER_REPLAY` transitions are kept.
const MAX_EXPLORED_FUNCTIONS: usize = 250;

/// The arguments of `preheat train`.
#[derive(Args, Debug)]
pub struct TrainArgs {
    /// Traces to train on, in addition to synthetic traffic, in any format that `replay` reads. TRACE@8d and
    /// TRACE@1d..8d select part of a trace
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// Where to write the weights
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Start from the shipped weights, or from this file, instead of from scratch. Best for a trace with few functions
    #[arg(long, value_name = "FILE", require_equals = true)]
    fine_tune: Option<Option<PathBuf>>,
    /// Training steps of the LSTM; each DQN takes a quarter as many [default: 60000, or 4000 to fine-tune]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(4..))]
    steps: Option<u64>,
    /// Train only the forecaster, without its LSTM layer, so that `accuracy` can show how much recurrence helps
    #[arg(long, conflicts_with = "fine_tune")]
    no_recurrence: bool,
    /// The random seed for the starting weights and all sampling
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
    /// Where the networks run: auto, cpu or cuda
    #[arg(long, default_value = "auto")]
    device: Device,
    #[command(flatten)]
    trace_options: TraceOptions,
}

impl TrainArgs {
    /// Trains the networks, and writes the weights file atomically.
    pub fn run(&self) -> Result<()> {
        let unwritable = || format!("cannot write {}", self.out.display());
        let folder = self.out.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Try the output folder first, so that a bad path is reported before training instead of after it.
        tempfile::tempfile_in(folder).with_context(unwritable)?;
        ensure!(!self.out.is_dir(), "{}: it is a folder", unwritable());
        let traces: Vec<Trace> =
            self.traces.iter().map(|argument| Trace::read(argument, &self.trace_options)).collect::<Result<_>>()?;
        for (trace, position) in traces.iter().zip(1..) {
            let first_call = trace.functions.iter().filter_map(|function| Some(function.calls.first()?.0)).min();
            let is_enough = first_call.is_some_and(|minute| minute + MIN_MINUTES <= trace.minutes);
            ensure!(
                is_enough,
                "trace {position} is too short to train on: it needs {MIN_MINUTES} minutes from its first call"
            );
        }
        let device = device::choose(self.device)?;

        let (mut networks, (steps, lstm_rate, dqn_rate)) = match &self.fine_tune {
            Some(weights) => (Networks::from_weights(device, weights.as_deref(), self.seed)?, FINE_TUNING),
            None => (Networks::untrained(device, self.seed)?, FROM_SCRATCH),
        };
        let steps = self.steps.unwrap_or(steps);
        networks.origin = None;
        networks.lstm.is_recurrent &= !self.no_recurrence;
        networks.lstm.forecasts_later = true;
        train_lstm(&mut networks, &traces, steps, lstm_rate)?;
        for policy in [PolicySpec::HPRL_CAS, PolicySpec::DQN].into_iter().filter(|_| !self.no_recurrence) {
            self.train_dqn(&mut networks, policy, &traces, device, (steps / 4, dqn_rate))?;
            networks.swap_dqns();
        }

        let readable = std::fs::Permissions::from_mode(0o644);
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder).with_context(unwritable)?;
        file.write_all(&networks.checkpoint()?).and_then(|()| file.as_file().sync_all()).with_context(unwritable)?;
        file.persist(&self.out).with_context(unwritable)?;
        tracing::info!("wrote {}", self.out.display());
        Ok(())
    }

    fn train_dqn(
        &self,
        networks: &mut Networks,
        policy: PolicySpec,
        traces: &[Trace],
        device: tch::Device,
        (steps, rate): (u64, f64),
    ) -> Result<()> {
        let mut transitions = Vec::new();
        for (turn, (seconds, concurrency, start_cost)) in EXPLORED_POOLS.into_iter().enumerate() {
            tracing::info!("replaying under {policy} with a start time of {seconds}s");
            for trace in traces {
                let mut trace = trace.cut(trace.minutes.saturating_sub(EXPLORED_MINUTES), trace.minutes);
                let stride = trace.functions.len().div_ceil(MAX_EXPLORED_FUNCTIONS);
                trace.functions = trace.functions.into_iter().skip(turn % stride).step_by(stride).collect();

                let mut copy = Networks::untrained(device, self.seed)?;
                copy.restore(&networks.checkpoint()?)?;
                if policy == PolicySpec::DQN {
                    copy.swap_dqns();
                }
                let (start_time, concurrency) = (Some(Duration::from_secs(seconds)), Some(concurrency));
                let mut model = ReplayModel { seed: self.seed, start_time, concurrency, ..Default::default() };
                model.defaults.0.start_cost = start_cost;
                transitions.extend(explorer::explore(copy, policy, &trace, &model, TRANSITIONS_PER_REPLAY)?);
            }
        }
        ensure!(!transitions.is_empty(), "the traces are too short, or have too few calls, to train on");
        run_training(&format!("DQN of {policy}"), steps, rate, |rate| {
            Ok(networks.dqn.train(&replay_buffer::sample_batch(&transitions, BATCH, &mut networks.random), rate))
        })
    }
}

fn train_lstm(networks: &mut Networks, traces: &[Trace], steps: u64, peak_rate: f64) -> Result<()> {
    let mut random = Pcg64Mcg::from_rng(&mut networks.random);
    let mut corpus = Corpus::new(traces, &mut random);
    let (sender, batches) = std::sync::mpsc::sync_channel::<Vec<Example>>(BATCHES_PER_ROUND);
    std::thread::scope(|scope| {
        // Drawing a batch takes longer than learning from it, so the other cores do that meanwhile.
        scope.spawn(move || {
            let rounds = std::iter::repeat_with(|| corpus.batches(BATCHES_PER_ROUND, BATCH, &mut random));
            rounds.flatten().try_for_each(|batch| sender.send(batch)).ok()
        });
        run_training("forecaster", steps, peak_rate, move |rate| {
            Ok(networks.lstm.train(&batches.recv()?.iter().collect::<Vec<_>>(), rate))
        })
    })
}

/// Runs training steps at a learning rate that warms up to `peak_rate` and then decays along a cosine.
fn run_training(name: &str, steps: u64, peak_rate: f64, mut step: impl FnMut(f64) -> Result<f64>) -> Result<()> {
    let progress = progress_bar(name, steps)?;
    let mut recent_loss = 0.0;
    for index in 1..=steps {
        let done = index as f64 / steps as f64;
        let loss = step(peak_rate * (done * 50.0).min(1.0) * (0.5 + 0.5 * (done * std::f64::consts::PI).cos()))?;
        recent_loss += (loss - recent_loss) / index.min(1000) as f64;
        progress.inc(1);
        if index.is_multiple_of(steps.div_ceil(5)) || index == steps {
            progress.suspend(|| tracing::info!("{name}: loss {recent_loss:.4} after {index} of {steps} steps"));
        }
    }
    Ok(())
}
