//! The half of Preheat that needs libtorch. `preheat` starts it, or hands over to it.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use preheat_bench::{ReplayArgs, SimulateArgs};
use preheat_ml::{AccuracyArgs, TrainArgs};
use preheat_placement::live::{self, PlacerJob};
use preheat_scaler::{ModelChoice, ScalerJob};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The half of Preheat that needs libtorch. Run `preheat`, which starts it when needed.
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
    Devices,
    /// Run the scaler with the job that `preheat` has put in the environment
    #[command(hide = true)]
    Scaler,
    #[command(subcommand, hide = true)]
    Place(PlaceCommand),
}

#[derive(Subcommand)]
enum PlaceCommand {
    Simulate(Box<SimulateArgs>),
    /// With the job that `preheat` has put in the environment
    Serve,
}

fn main() -> ExitCode {
    let command = Command::parse();
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal());
    log.with_target(false).finish().with(Targets::new().with_target("preheat", Level::INFO)).init();
    let result: Result<()> = match command {
        Command::Replay(arguments) => arguments.run(preheat_ml::load),
        Command::Train(arguments) => arguments.run(),
        Command::Accuracy(arguments) => arguments.run(),
        Command::Devices => preheat_ml::compare_devices(),
        Command::Scaler => run_scaler(),
        Command::Place(PlaceCommand::Simulate(arguments)) => arguments.run(preheat_ml::load_foresight),
        Command::Place(PlaceCommand::Serve) => run_placer(),
    };
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    ExitCode::from(u8::from(result.is_err()))
}

fn run_placer() -> Result<()> {
    let job =
        std::env::var(PlacerJob::VARIABLE).context("start the placer with `preheat place serve --config FILE`")?;
    live::run_placer(serde_json::from_str(&job)?, Some(preheat_ml::load_foresight()?))
}

#[tokio::main(flavor = "current_thread")]
async fn run_scaler() -> Result<()> {
    let job = std::env::var(ScalerJob::VARIABLE).context("start the scaler with `preheat scaler --config FILE`")?;
    let job: ScalerJob = serde_json::from_str(&job)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (supervisor, supervisor_gone) = oneshot::channel::<()>();
    if job.supervised {
        // On a thread of its own, since a read of standard input cannot be cancelled.
        std::thread::spawn(move || {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            drop(supervisor);
        });
    }
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = supervisor_gone => {}
        }
    };

    let models = preheat_ml::load(&ModelChoice {
        device: job.device,
        weights: job.weights.clone(),
        seed: rand::random(),
        without_forecast: false,
    })?;
    preheat_scaler::serve(job, models, stop).await
}
