//! The `devices` command, which runs the same work on the CPU and on a GPU, and compares the results and timings.

use std::io::Write;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use preheat_planner::{ACTIONS, Example, Forecast, State, Transition};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde_json::json;
use tch::Device;

use crate::device;
use crate::networks::Networks;
use crate::train::Corpus;

const FUNCTIONS: usize = 10_000;
const STEPS: usize = 20;
/// The largest accepted difference between forecasts. A GPU multiplies in TF32, which has a ten-bit mantissa.
const TOLERANCE: f32 = 0.02;
/// How many chosen actions may differ. Rounding can flip the choice between two actions of almost equal value.
const MAX_DIFFERING_ACTIONS: usize = FUNCTIONS / 100;

struct DeviceResults {
    /// The forecasts from before and after training.
    forecasts: Vec<Forecast>,
    actions: Vec<usize>,
    pass_seconds: f64,
    step_seconds: f64,
}

/// Times both devices and compares their results. Fails if they disagree, or, after timing the CPU, if there is no GPU.
pub fn compare_devices(is_json: bool) -> Result<()> {
    let (examples, transitions) = workload();
    let (mut lines, mut timings) = (Vec::new(), Vec::new());
    let mut run = |name: &str, device: Device| -> Result<DeviceResults> {
        let results = run_on(device, &examples, &transitions)?;
        let [pass, step] = [results.pass_seconds, results.step_seconds].map(|seconds| seconds * 1000.0);
        lines.push(format!("{name}: {pass:.1} ms per pass for {FUNCTIONS} functions, {step:.1} ms per training step"));
        timings.push(json!({ "device": name, "functions": FUNCTIONS, "pass_ms": pass, "step_ms": step }));
        Ok(results)
    };
    let cpu = run("cpu", Device::Cpu)?;
    let found = device::find_gpu().map_err(|cause| anyhow!("there is nothing to compare the CPU with, as {cause}"));
    let agreement = found.and_then(|gpu| compare(&cpu, &run("cuda", gpu)?));
    lines.extend(agreement.as_ref().ok().cloned());
    let text =
        if is_json { json!({ "devices": timings, "agree": agreement.is_ok() }).to_string() } else { lines.join("\n") };
    writeln!(std::io::stdout(), "{text}")?;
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

fn run_on(device: Device, examples: &[Example], transitions: &[Transition]) -> Result<DeviceResults> {
    let mut networks = Networks::from_weights(device, None, 0)?;
    let inputs = Vec::from_iter(examples.iter().map(|example| example.inputs.expand()));
    let inputs = Vec::from_iter(&inputs);
    let states: Vec<_> = transitions.iter().map(|transition| &transition.state).collect();
    let pass = |networks: &Networks| (networks.lstm.forecast(&inputs), networks.dqn.correct(&states));
    let (mut forecasts, _) = pass(&networks);

    // Keep the fastest step, since the first run of anything on a GPU also loads its kernels.
    let mut step_seconds = f64::INFINITY;
    for (examples, transitions) in examples.chunks(FUNCTIONS / STEPS).zip(transitions.chunks(FUNCTIONS / STEPS)) {
        let began = Instant::now();
        networks.lstm.train(&examples.iter().collect::<Vec<_>>(), 1e-5);
        networks.dqn.train(&transitions.iter().collect::<Vec<_>>(), 1e-5);
        step_seconds = step_seconds.min(began.elapsed().as_secs_f64());
    }
    let began = Instant::now();
    let (learnt, actions) = pass(&networks);
    forecasts.extend(learnt);
    Ok(DeviceResults { forecasts, actions, pass_seconds: began.elapsed().as_secs_f64(), step_seconds })
}

fn compare(cpu: &DeviceResults, gpu: &DeviceResults) -> Result<String> {
    let gaps = cpu.forecasts.iter().zip(&gpu.forecasts).flat_map(|(cpu, gpu)| {
        let calls = cpu.calls.iter().zip(gpu.calls).map(|(cpu, gpu)| (cpu / gpu).ln().abs());
        let later = cpu.later.into_iter().flatten().zip(gpu.later.into_iter().flatten());
        calls.chain(later.chain([(cpu.chance, gpu.chance)]).map(|(cpu, gpu)| (cpu - gpu).abs()))
    });
    let gap = gaps.max_by(f32::total_cmp).unwrap_or(0.0);
    let differing_actions = cpu.actions.iter().zip(&gpu.actions).filter(|(cpu, gpu)| cpu != gpu).count();
    let found =
        format!("forecasts differ by at most {gap:.5}, and {differing_actions} of {FUNCTIONS} corrections differ");
    ensure!(gap <= TOLERANCE && differing_actions <= MAX_DIFFERING_ACTIONS, "the CPU and the GPU disagree: {found}");
    Ok(format!("the CPU and the GPU agree: {found}"))
}

#[test]
fn a_device_agrees_with_itself_but_not_with_a_wrong_forecast() -> Result<()> {
    let (examples, transitions) = workload();
    let (first, mut second) =
        (run_on(Device::Cpu, &examples, &transitions)?, run_on(Device::Cpu, &examples, &transitions)?);
    assert!(compare(&first, &second).is_ok());
    second.forecasts[7].chance = f32::NAN;
    assert!(compare(&first, &second).is_err());
    Ok(())
}
