//! The `train` command, which makes the shipped weights: first the LSTM, then the DQN on top of it.

mod corpus;
mod explorer;
mod synthetic;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use preheat_bench::{ReplayModel, Trace, progress_bar};
use preheat_core::Span;
use preheat_scaler::{Device, Example, Models};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use self::corpus::Corpus;
use crate::networks::Networks;
use crate::{device, memory};

const BATCH: usize = 512;
const LSTM_RATE: f64 = 3e-3;
const DQN_RATE: f64 = 5e-4;
/// The DQN learns from this much of the end of each trace, once for each of these (start time, concurrency).
const EXPLORED_MINUTES: u32 = 1440;
const EXPLORED_POOLS: [(Span, u32); 3] = [(Span::from_secs(15), 1), (Span::from_secs(2), 4), (Span::from_secs(90), 1)];
const TRANSITIONS_PER_REPLAY: usize = 250_000;

/// The arguments of `preheat train`.
#[derive(Args, Debug)]
pub struct TrainArgs {
    /// Traces to learn from, beside made-up traffic. TRACE@8d stops at that time, keeping the rest unseen
    #[arg(required = true, value_name = "TRACE[@UNTIL]")]
    traces: Vec<String>,
    /// Where to write the weights
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Training steps of the LSTM; the DQN takes half as many
    #[arg(long, default_value_t = 30_000, value_name = "N", value_parser = clap::value_parser!(u64).range(2..))]
    steps: u64,
    /// Seeds the starting weights and every draw
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
    /// Where the networks run: auto, cpu or cuda
    #[arg(long, default_value = "auto")]
    device: Device,
}

impl TrainArgs {
    /// Trains both networks from scratch, and writes the weights in one step.
    pub fn run(&self) -> Result<()> {
        let unwritable = || format!("cannot write {}", self.out.display());
        let folder = self.out.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Made first, so that a bad path is found before the training and not after it.
        let mut file = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
        let traces: Vec<Trace> = self.traces.iter().map(|argument| read_until(argument)).collect::<Result<_>>()?;
        let device = device::choose(self.device)?;

        let mut networks = Networks::untrained(device, self.seed)?;
        self.train_lstm(&mut networks, &traces)?;
        self.train_dqn(&mut networks, &traces, device)?;

        file.write_all(&networks.checkpoint()?).and_then(|()| file.as_file().sync_all()).with_context(unwritable)?;
        file.persist(&self.out).with_context(unwritable)?;
        tracing::info!("wrote {}", self.out.display());
        Ok(())
    }

    fn train_lstm(&self, networks: &mut Networks, traces: &[Trace]) -> Result<()> {
        let mut random = Pcg64Mcg::from_rng(&mut networks.random);
        let corpus = Corpus::new(traces, &mut random);
        let (sender, batches) = std::sync::mpsc::sync_channel::<Vec<Example>>(4);
        std::thread::scope(|scope| {
            // Drawing a batch takes about as long as learning from it, so it gets a core of its own.
            scope.spawn(move || {
                let mut examples = std::iter::repeat_with(|| corpus.example(&mut random)).flatten();
                while sender.send(examples.by_ref().take(BATCH).collect()).is_ok() {}
            });
            descend("LSTM", self.steps, LSTM_RATE, move |rate| {
                Ok(networks.lstm.train(&batches.recv()?.iter().collect::<Vec<_>>(), rate))
            })
        })
    }

    fn train_dqn(&self, networks: &mut Networks, traces: &[Trace], device: tch::Device) -> Result<()> {
        let mut transitions = Vec::new();
        for trace in traces {
            let trace = trace.cut(trace.minutes.saturating_sub(EXPLORED_MINUTES), trace.minutes);
            for (start_time, concurrency) in EXPLORED_POOLS {
                let mut copy = Networks::untrained(device, self.seed)?;
                copy.restore(&networks.checkpoint()?)?;
                let model = ReplayModel { seed: self.seed, start_time, concurrency, ..ReplayModel::default() };
                let progress = progress_bar("Replaying", trace.minutes.into())?;
                transitions.extend(explorer::explore(copy, &trace, &model, TRANSITIONS_PER_REPLAY, progress)?);
            }
        }
        ensure!(!transitions.is_empty(), "the traces are too short, or have too few calls, to train on");
        descend("DQN", self.steps / 2, DQN_RATE, |rate| {
            Ok(networks.dqn.train(&memory::draw(&transitions, 2 * BATCH, &mut networks.random), rate))
        })
    }
}

/// Takes steps at a rate that warms up to `peak_rate` and then falls along a cosine.
fn descend(name: &'static str, steps: u64, peak_rate: f64, mut step: impl FnMut(f64) -> Result<f64>) -> Result<()> {
    let progress = progress_bar(name, steps)?;
    let mut recent_loss = 0.0;
    for index in 1..=steps {
        let done = index as f64 / steps as f64;
        let loss = step(peak_rate * (done * 50.0).min(1.0) * (0.5 + 0.5 * (done * std::f64::consts::PI).cos()))?;
        recent_loss += (loss - recent_loss) / index.min(1000) as f64;
        progress.inc(1);
    }
    drop(progress);
    tracing::info!("trained the {name}: loss {recent_loss:.4} after {steps} steps");
    Ok(())
}

fn read_until(argument: &str) -> Result<Trace> {
    match argument.rsplit_once('@').filter(|_| !Path::new(argument).exists()) {
        None => Trace::read(Path::new(argument)),
        Some((path, until)) => {
            let until: Span = until.parse().map_err(anyhow::Error::msg).with_context(|| format!("in {argument}"))?;
            Ok(Trace::read(Path::new(path))?.cut(0, until.ratio(Span::MINUTE) as u32))
        }
    }
}
