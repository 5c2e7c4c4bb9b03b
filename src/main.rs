//! The `preheat` command. It builds and runs without libtorch; work on tensors goes to `preheat-ml`.

mod config;
mod explain;
mod log;
mod ml;
mod place;
mod release;
mod serve;
mod status;
mod supervisor;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, Parser, Subcommand};
use preheat_backends::{KEEPER_NAME, run_keeper};
use preheat_bench::{FetchArgs, ReplayArgs, StandInArgs, StandInConfigArgs};

use crate::config::Config;
use crate::explain::ExplainArgs;
use crate::ml::Ml;
use crate::place::PlaceCommand;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Scale to zero, with instances warm just before they are needed
#[derive(Parser)]
#[command(name = "preheat", version)]
enum Command {
    /// Run the gateway, and the scaler beside it
    Up(ConfigFile),
    /// Run only the gateway, which scales to and from zero by itself
    Gateway(ConfigFile),
    /// Run only the scaler, which plans for the gateway on the same database, or as a sidecar
    Scaler(ConfigFile),
    /// Show each function's instances, why there are that many, and what is failing
    Status(ConfigFile),
    /// Say how the scaler came to a function's count, now or earlier
    Explain(ExplainArgs),
    /// After an uninstall: wake the Deployments that sleep, and take our floors off Knative's revisions
    Release(ConfigFile),
    /// Replay a trace under several policies, and compare what they cost
    Replay(Box<ReplayArgs>),
    /// Fetch a public trace, or prepare a live run of one
    #[command(subcommand)]
    Trace(TraceCommand),
    /// Choose nodes for containers, in a simulator or in a cluster
    #[command(subcommand)]
    Place(PlaceCommand),
    /// Train the LSTM and the DQN on traces
    Train(HandedOver),
    /// Compare the forecast's error on a trace with that of simpler forecasts
    Accuracy(HandedOver),
    /// Check that the CPU and a GPU give the same answers, and time both
    Devices(HandedOver),
}

#[derive(Subcommand)]
enum TraceCommand {
    /// Download a public trace and verify it
    Fetch(FetchArgs),
    /// Print the config of a gateway with a stand-in for each function of a trace, for `replay --live`
    Config(Box<StandInConfigArgs>),
    #[command(hide = true)]
    StandIn(StandInArgs),
}

/// Arguments that only `preheat-ml` knows.
#[derive(Args)]
#[command(disable_help_flag = true)]
struct HandedOver {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

#[derive(Args)]
struct ConfigFile {
    /// The config file
    #[arg(long, default_value = "preheat.toml", value_name = "FILE")]
    config: PathBuf,
}

fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let is_keeper = arguments.next().is_some_and(|name| name == KEEPER_NAME);
    let result = if is_keeper { run_keeper(arguments.collect()).map_err(Into::into) } else { run(Command::parse()) };
    let is_cut_short = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match result {
        // Whoever read our output has seen enough, as `head` does.
        Err(error) if !error.downcast_ref().is_some_and(is_cut_short) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Up(file) => serve::run(&file.config, true),
        Command::Gateway(file) => serve::run(&file.config, false),
        Command::Scaler(file) => {
            let job = Config::read_for_scaler(&file.config)?.scaler_job(false);
            ml::hand_over(Ml::find()?.scaler(&job)?)
        }
        Command::Status(file) => status::print(Config::read(&file.config)?),
        Command::Explain(explain) => explain.run(),
        Command::Release(file) => release::run(Config::read(&file.config)?),
        Command::Replay(replay) if !replay.needs_models() => replay.run(|_| bail!("this program has no networks")),
        Command::Trace(TraceCommand::Fetch(fetch)) => fetch.run(),
        Command::Trace(TraceCommand::Config(config)) => config.run(),
        Command::Trace(TraceCommand::StandIn(stand_in)) => stand_in.run(),
        Command::Place(command) => command.run(),
        Command::Replay(_) | Command::Train(_) | Command::Accuracy(_) | Command::Devices(_) => {
            ml::hand_over(Ml::find()?.with_our_arguments())
        }
    }
}
