//! The `preheat` command. It builds and runs without libtorch; work on tensors goes to `preheat-ml`.

mod commands;
mod config;
mod ml;
mod reloads;
mod serve;
mod state;
mod supervisor;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, CommandFactory, Parser, Subcommand};
use preheat_backends::{KEEPER_NAME, run_keeper};
use preheat_bench::{ReplayArgs, StandInArgs, StandInConfigArgs};
use preheat_common::exit;
use preheat_traces::FetchArgs;

use crate::commands::functions::{self, DeployArgs, InvokeArgs, LogsArgs, Target};
use crate::commands::inspect::{self, ExplainArgs, ModelsArgs};
use crate::commands::place::PlaceCommand;
use crate::commands::setup::{self, InitArgs, LibtorchArgs};
use crate::commands::{ConfigFile, Reporting, doctor, release};
use crate::ml::Ml;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Scale to zero, with instances warm just before they are needed
#[derive(Parser)]
#[command(name = "preheat", version)]
enum Command {
    /// Write a config file to start from
    Init(InitArgs),
    /// Check the config file, and the files that it names
    Check(Reporting),
    /// Try libtorch, the GPU, the database, Docker, the cluster and Prometheus
    Doctor(Reporting),
    /// Run the gateway, and the scaler beside it
    Up(ConfigFile),
    /// Run only the gateway, which scales to and from zero by itself
    Gateway(ConfigFile),
    /// Run only the scaler, which plans for the gateway on the same database, or as a sidecar
    Scaler(ConfigFile),
    /// Show each function's instances, why there are that many, what is saved, and what is failing
    Status(Reporting),
    /// Say how the scaler came to a function's count, now or earlier
    Explain(ExplainArgs),
    /// Print the dashboard's address, with its token
    Dashboard(Reporting),
    /// List, pin or roll back the checkpoints of the networks
    Models(ModelsArgs),
    /// Make an image a function of a running gateway, or replace one with all its settings
    Deploy(DeployArgs),
    /// Call a function, and print its reply
    Invoke(InvokeArgs),
    /// Print what a function's instances have printed
    Logs(LogsArgs),
    /// Remove a function that was deployed
    Remove(Target),
    /// After an uninstall: wake the Deployments that sleep, and take our floors off Knative's revisions
    Release(release::ReleaseArgs),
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
    /// Fetch the libtorch that `preheat-ml` is built against, and print its folder
    Libtorch(LibtorchArgs),
    /// Print the JSON Schema of the config file
    Schema,
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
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

fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let is_keeper = arguments.next().is_some_and(|name| name == KEEPER_NAME);
    let result = if is_keeper { run_keeper(arguments.collect()).map_err(Into::into) } else { run(Command::parse()) };
    exit::code(result)
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Up(file) => serve::run(&file.config, true),
        Command::Gateway(file) => serve::run(&file.config, false),
        Command::Scaler(file) => serve::run_scaler(&file.config),
        Command::Init(arguments) => setup::init(arguments),
        Command::Check(arguments) => setup::check(arguments),
        Command::Libtorch(arguments) => setup::libtorch(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Status(arguments) => inspect::status(arguments),
        Command::Explain(arguments) => inspect::explain(arguments),
        Command::Dashboard(arguments) => inspect::dashboard(arguments),
        Command::Models(arguments) => inspect::models(arguments),
        Command::Deploy(arguments) => functions::deploy(arguments),
        Command::Invoke(arguments) => functions::invoke(arguments),
        Command::Logs(arguments) => functions::logs(arguments),
        Command::Remove(target) => functions::remove(target),
        Command::Release(arguments) => release::run(arguments),
        Command::Schema => Ok(writeln!(io::stdout(), "{:#}", config::schema())?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "preheat", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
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
