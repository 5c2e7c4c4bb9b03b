//! Times the replay engine and the planner, each against a baseline. Run it with `make bench-speed`.

mod engine;
mod planning;

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use preheat_bench::{Replay, ReplayModel};
use preheat_core::PolicySpec;
use preheat_traces::{Function, Trace};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

// This is the allocator of `preheat-ml`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["planning"] => planning::measure(),
        ["replay", policy, functions, minutes] => {
            let (trace, policy) =
                (traffic(functions.parse()?, minutes.parse()?), policy.parse().map_err(anyhow::Error::msg)?);
            let models = PolicySpec::needs_scaler(policy).then(|| preheat_ml::load(&Default::default())).transpose()?;
            let (outcome, seconds) = timed(|| Replay::new(&trace, &ReplayModel::default()).run(policy, models));
            outcome.map(drop)?;
            println!("{seconds} {}", peak_megabytes()?);
            Ok(())
        }
        _ => {
            engine::measure()?;
            print!("{}", run_in_subprocess(&["planning"])?);
            growth()
        }
    }
}

fn growth() -> Result<()> {
    println!("\nAt ten times the size:");
    for (policy, functions, minutes) in [("keep-alive", 400, 1440), ("hprl-cas", 100, 720)] {
        let run = |functions: u32, minutes: u32| -> Result<(f64, f64)> {
            let output = run_in_subprocess(&["replay", policy, &functions.to_string(), &minutes.to_string()])?;
            let (seconds, megabytes) =
                output.trim().split_once(' ').context("the benchmark subprocess printed no results")?;
            Ok((seconds.parse()?, megabytes.parse()?))
        };
        let base = run(functions, minutes)?;
        println!("  {policy}, {functions} functions for {minutes} minutes: {:.2} s, {:.0} MB", base.0, base.1);
        for (what, (seconds, megabytes)) in
            [("functions", run(functions * 10, minutes)?), ("minutes", run(functions, minutes * 10)?)]
        {
            println!(
                "    ten times the {what}: {:.1} times the time, {:.1} times the memory",
                seconds / base.0,
                megabytes / base.1
            );
        }
    }
    Ok(())
}

/// Runs a benchmark in a child process, so that its peak memory is measured separately.
fn run_in_subprocess(arguments: &[&str]) -> Result<String> {
    let output = Command::new(std::env::current_exe()?).args(arguments).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Generates a trace of timers, rare callers, and streams of up to 200 calls a minute.
fn traffic(functions: u32, minutes: u32) -> Trace {
    let function = |index: u32| {
        let mut random = Pcg64Mcg::seed_from_u64(index.into());
        let calls = (0..minutes).map(|minute| match index % 4 {
            0 => (minute, u32::from(minute % (2 + index % 59) == 0)),
            1 => (minute, u32::from(random.random_bool(0.05))),
            2 => (minute, random.random_range(0..4)),
            _ => (minute, random.random_range(50..=100) * (1 + index % 100) / 50),
        });
        let calls = calls.filter(|call| call.1 > 0).collect();
        Function { name: format!("f{index:06}").into(), calls, ..Function::default() }
    };
    Trace { functions: (0..functions).map(function).collect(), minutes, ..Trace::default() }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let began = Instant::now();
    (work(), began.elapsed().as_secs_f64())
}

fn on_one_core<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    Ok(rayon::ThreadPoolBuilder::new().num_threads(1).build()?.install(work))
}

fn peak_megabytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    Ok(peak.context("the kernel reports no peak memory")?.parse::<f64>()? / 1024.0)
}
