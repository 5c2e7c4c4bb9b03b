//! The `devices` command, which runs the same work on the CPU and on a GPU, and compares the results and timings.

use std::io::Write;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, value_parser};
use preheat_planner::{ACTIONS, Example, Forecast, Inputs, State, Transition};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde::Serialize;
use tch::Device;

use crate::device;
use crate::networks::Networks;
use crate::train::Corpus;

/// The number of different functions in the workload. Larger sizes have copies of them.
const FUNCTIONS: usize = 10_000;
const STEPS: usize = 20;
const SMALLEST_SIZE: usize = 1000;
/// The most examples in one timed training step.
const TRAINING_BATCH: usize = 5000;
const LEARNING_RATE: f64 = 1e-5;
/// The largest accepted difference between forecasts. A GPU multiplies in TF32, which has a ten-bit mantissa.
const TOLERANCE: f32 = 0.02;
/// How many chosen actions may differ. Rounding can flip the choice between two actions of almost equal value.
const MAX_DIFFERING_ACTIONS: usize = FUNCTIONS / 100;

/// The arguments of `preheat devices`.
#[derive(Args)]
pub struct DevicesArgs {
    /// Time 1,000 functions, and then ten times as many, up to this number. A million need about 4 GB of memory
    #[arg(long, default_value_t = 10_000, value_name = "N", value_parser = value_parser!(u32).range(1000..=1_000_000))]
    functions: u32,
    /// Run the GPU's batches on the CPU instead, to try this check on a machine without a GPU
    #[arg(long)]
    without_gpu: bool,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

/// One side of the comparison.
#[derive(Clone, Copy)]
struct Side {
    name: &'static str,
    device: Device,
    /// Whether forecasts take the way that they take on a GPU.
    is_batched: bool,
}

const CPU: Side = Side { name: "cpu", device: Device::Cpu, is_batched: false };
const BATCHED_CPU: Side = Side { name: "cpu-batched", device: Device::Cpu, is_batched: true };

struct Answers {
    /// The forecasts from before and after training.
    forecasts: Vec<Forecast>,
    actions: Vec<usize>,
}

#[derive(Serialize)]
struct Timing {
    device: &'static str,
    functions: usize,
    /// The time for both networks to decide for every function.
    pass_ms: f64,
    /// The time for both networks to learn from one example of every function.
    training_ms: f64,
    step_ms: f64,
}

/// Times both devices and compares their results. Fails if they disagree, or if there is no GPU.
pub fn compare_devices(arguments: &DevicesArgs) -> Result<()> {
    let other = match arguments.without_gpu {
        true => Ok(BATCHED_CPU),
        false => device::find_gpu().map(|device| Side { name: "cuda", device, is_batched: true }),
    };
    let other =
        other.map_err(|cause| anyhow!("there is no GPU to compare with, as {cause}; --without-gpu times the CPU"))?;
    let (examples, transitions) = workload();
    let (mut output, mut timings) = (std::io::stdout(), Vec::new());
    let sizes = std::iter::successors(Some(SMALLEST_SIZE), |size| Some(size * 10));
    for size in sizes.take_while(|size| *size <= arguments.functions as usize) {
        let mut cpu_times = None;
        for side in [CPU, other] {
            let timing @ Timing { device, pass_ms, training_ms, .. } = side.time(size, &examples, &transitions)?;
            let (cpu_pass_ms, cpu_training_ms) = *cpu_times.get_or_insert((pass_ms, training_ms));
            if !arguments.json {
                let (rate, gains) =
                    (size as f64 / pass_ms * 1e3, [cpu_pass_ms / pass_ms, cpu_training_ms / training_ms]);
                write!(
                    output,
                    "{device:>11}, {size:>7} functions: deciding takes {pass_ms:.1} ms ({rate:.0} a second, "
                )?;
                writeln!(
                    output,
                    "{:.1} times one core's speed), and training {training_ms:.0} ms ({:.1} times its speed)",
                    gains[0], gains[1]
                )?;
            }
            timings.push(timing);
        }
    }
    let answers = |side: Side| side.answers(&examples, &transitions);
    let agreement = compare(&answers(CPU)?, &answers(other)?, other.name);
    if arguments.json {
        writeln!(output, "{}", serde_json::json!({ "devices": timings, "agree": agreement.is_ok() }))?;
    } else if let Ok(verdict) = &agreement {
        writeln!(output, "{verdict}")?;
    }
    agreement.map(drop)
}

fn workload() -> (Vec<Example>, Vec<Transition>) {
    let mut random = Pcg64Mcg::seed_from_u64(0);
    let examples = Corpus::new(&[], &mut random).batches(1, FUNCTIONS, &mut random).concat();
    let mut transition = || {
        let features = std::array::from_fn(|_| random.random_range(-1.0..1.0));
        let state = State { features, expected: std::array::from_fn(|_| -random.random::<f32>()), allowed: [true; _] };
        Transition { rewards: state.expected, next: [(); ACTIONS].map(|()| state.clone()), state }
    };
    (examples, (0..FUNCTIONS).map(|_| transition()).collect())
}

impl Side {
    fn pass(self, networks: &Networks, inputs: &[&Inputs], states: &[&State]) -> Answers {
        let lstm = &networks.lstm;
        let forecasts = if self.is_batched { lstm.forecast_in_batches(inputs) } else { lstm.forecast(inputs) };
        Answers { forecasts, actions: networks.dqn.correct(states) }
    }

    fn answers(self, examples: &[Example], transitions: &[Transition]) -> Result<Answers> {
        let mut networks = Networks::from_weights(self.device, None, 0)?;
        let inputs = Vec::from_iter(examples.iter().map(|example| example.inputs.expand()));
        let (inputs, states) = (Vec::from_iter(&inputs), Vec::from_iter(transitions.iter().map(|one| &one.state)));
        let before = self.pass(&networks, &inputs, &states).forecasts;
        train(&mut networks, &Vec::from_iter(examples), &Vec::from_iter(transitions), FUNCTIONS / STEPS);
        let Answers { forecasts, actions } = self.pass(&networks, &inputs, &states);
        Ok(Answers { forecasts: [before, forecasts].concat(), actions })
    }

    fn time(self, functions: usize, examples: &[Example], transitions: &[Transition]) -> Result<Timing> {
        let mut networks = Networks::from_weights(self.device, None, 0)?;
        let examples = Vec::from_iter(examples.iter().cycle().take(functions));
        let transitions = Vec::from_iter(transitions.iter().cycle().take(functions));
        // Each function has inputs of its own, as in a scaler, so that they do not all fit in the processor's cache.
        let inputs = Vec::from_iter(examples.iter().map(|example| example.inputs.expand()));
        let (inputs, states) = (Vec::from_iter(&inputs), Vec::from_iter(transitions.iter().map(|one| &one.state)));
        // The first run of anything on a GPU also loads its kernels.
        let batch = functions.min(TRAINING_BATCH);
        self.pass(&networks, &inputs[..batch], &states[..batch]);
        train(&mut networks, &examples[..batch], &transitions[..batch], batch);

        let began = Instant::now();
        self.pass(&networks, &inputs, &states);
        let pass_ms = began.elapsed().as_secs_f64() * 1e3;
        train(&mut networks, &examples, &transitions, batch);
        if let Device::Cuda(index) = self.device {
            tch::Cuda::synchronize(index as i64);
        }
        let training_ms = began.elapsed().as_secs_f64() * 1e3 - pass_ms;
        Ok(Timing {
            device: self.name,
            functions,
            pass_ms,
            training_ms,
            step_ms: training_ms / (functions / batch) as f64,
        })
    }
}

fn train(networks: &mut Networks, examples: &[&Example], transitions: &[&Transition], batch: usize) {
    for (examples, transitions) in examples.chunks(batch).zip(transitions.chunks(batch)) {
        networks.lstm.train(examples, LEARNING_RATE);
        networks.dqn.train(transitions, LEARNING_RATE);
    }
}

fn compare(cpu: &Answers, gpu: &Answers, name: &str) -> Result<String> {
    ensure!(cpu.forecasts.len() == gpu.forecasts.len(), "{name} has left out some forecasts");
    let gaps = cpu.forecasts.iter().zip(&gpu.forecasts).flat_map(|(cpu, gpu)| {
        let calls = cpu.calls.iter().zip(gpu.calls).map(|(cpu, gpu)| (cpu / gpu).ln().abs());
        let later = cpu.later.into_iter().flatten().zip(gpu.later.into_iter().flatten());
        calls.chain(later.chain([(cpu.chance, gpu.chance)]).map(|(cpu, gpu)| (cpu - gpu).abs()))
    });
    let gap = gaps.max_by(f32::total_cmp).unwrap_or(0.0);
    let differing_actions = cpu.actions.iter().zip(&gpu.actions).filter(|(cpu, gpu)| cpu != gpu).count();
    let found =
        format!("forecasts differ by at most {gap:.5}, and {differing_actions} of {FUNCTIONS} corrections differ");
    ensure!(gap <= TOLERANCE && differing_actions <= MAX_DIFFERING_ACTIONS, "cpu and {name} disagree: {found}");
    Ok(format!("cpu and {name} agree: {found}"))
}

#[test]
fn batched_forecasts_agree_with_single_ones_but_a_wrong_forecast_does_not() -> Result<()> {
    let (examples, transitions) = workload();
    let (first, mut second) = (CPU.answers(&examples, &transitions)?, BATCHED_CPU.answers(&examples, &transitions)?);
    assert!(compare(&first, &second, "").is_ok());
    second.forecasts[7].chance = f32::NAN;
    assert!(compare(&first, &second, "").is_err());
    Ok(())
}
