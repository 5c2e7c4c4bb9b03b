//! The part of Preheat that needs libtorch. `preheat` runs it as a child process, or replaces itself with it.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use preheat_bench::{ReplayArgs, SimulateArgs};
use preheat_common::{exit, log};
use preheat_ml::{AccuracyArgs, DevicesArgs, TrainArgs};
use preheat_placer::PlacerConfig;
use preheat_planner::{Device, ModelChoice};
use preheat_scaler::ScalerConfig;
use rustix::process::{Signal, getpid, kill_process};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

// The replay buffers fragment the C library's heap, which then slows each of libtorch's many small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The part of Preheat that needs libtorch. Run `preheat` instead, which starts this program when needed.
#[derive(Parser)]
#[command(name = "preheat-ml", bin_name = "preheat", version)]
enum Command {
    /// Replay a trace under several policies, and compare what they cost
    Replay(Box<ReplayArgs>),
    /// Train the LSTM and the DQN on traces
    Train(Box<TrainArgs>),
    /// Compare the forecast's error on a trace with that of simpler forecasts
    Accuracy(Box<AccuracyArgs>),
    /// Check that the CPU and a GPU give the same answers, and time both
    Devices(DevicesArgs),
    /// Check whether a GPU can be used
    #[command(hide = true)]
    Gpu,
    /// Check whether the weights on standard input can be used
    #[command(hide = true)]
    CheckWeights,
    /// Run the scaler with the config that `preheat` has put in the environment
    #[command(hide = true)]
    Scaler,
    #[command(subcommand, hide = true)]
    Place(PlaceCommand),
}

#[derive(Subcommand)]
enum PlaceCommand {
    Simulate(Box<SimulateArgs>),
    /// Run the placer with the config that `preheat` has put in the environment
    Serve,
}

fn main() -> ExitCode {
    let command = Command::parse();
    let log = log::start(std::env::var(log::FORMAT_VARIABLE).is_ok_and(|format| format == "json"));
    let result: Result<()> = match command {
        Command::Replay(arguments) => arguments.run(preheat_ml::load),
        Command::Train(arguments) => arguments.run(),
        Command::Accuracy(arguments) => arguments.run(),
        Command::Devices(arguments) => preheat_ml::compare_devices(&arguments),
        Command::Gpu => preheat_ml::find_gpu().map(|gpu| println!("libtorch computes on {gpu:?}")),
        Command::CheckWeights => {
            let weights = Some("/dev/stdin".into());
            preheat_ml::load(&ModelChoice { device: Device::Cpu, weights, ..ModelChoice::default() }).map(drop)
        }
        Command::Scaler => run_scaler(),
        Command::Place(PlaceCommand::Simulate(arguments)) => arguments.run(preheat_ml::load_node_forecaster),
        Command::Place(PlaceCommand::Serve) => run_placer(),
    };
    drop(log);
    exit::code(result)
}

fn run_placer() -> Result<()> {
    let config =
        std::env::var(PlacerConfig::VARIABLE).context("start the placer with `preheat place serve --config FILE`")?;
    preheat_placer::run_placer(serde_json::from_str(&config)?, Some(preheat_ml::load_node_forecaster()?))
}

#[tokio::main(flavor = "current_thread")]
async fn run_scaler() -> Result<()> {
    let config =
        std::env::var(ScalerConfig::VARIABLE).context("start the scaler with `preheat scaler --config FILE`")?;
    let config: ScalerConfig = serde_json::from_str(&config)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (supervisor, supervisor_gone) = oneshot::channel::<()>();
    let (changes, changed) = mpsc::channel(1);
    // Standard input is read on its own thread, because the read cannot be cancelled. The input closes if `preheat` is
    // killed.
    std::thread::spawn(move || {
        for controls in std::io::stdin().lines().map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
            let _ = changes.blocking_send(controls);
        }
        if !config.is_beside_gateway {
            let _ = kill_process(getpid(), Signal::KILL);
        }
        drop(supervisor);
    });
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = supervisor_gone => {}
        }
    };

    let models = preheat_ml::load(&ModelChoice {
        device: config.device,
        weights: config.weights.clone(),
        seed: rand::random(),
        without_forecast: false,
    })?;
    preheat_scaler::serve(config, models, changed, stop).await
}
