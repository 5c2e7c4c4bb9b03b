//! The `preheat` command. It builds and runs without libtorch, and delegates work on tensors to `preheat-ml`.

mod commands;
mod config;
mod ml;
mod reloads;
mod serve;
mod state;
mod state_location;
mod supervisor;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{Args, CommandFactory, Parser, Subcommand};
use preheat_backends::{KEEPER_NAME, run_keeper};
use preheat_bench::{ReplayArgs, StandInArgs, StandInConfigArgs};
use preheat_common::exit;
use preheat_traces::FetchArgs;

use crate::commands::client::{GatewayArgs, Target};
use crate::commands::functions::{self, DeployArgs, InvokeArgs, LogsArgs};
use crate::commands::inspect::{self, ExplainArgs, ModelsArgs};
use crate::commands::place::PlaceCommand;
use crate::commands::secret::{self, SecretArgs};
use crate::commands::setup::{self, InitArgs, LibtorchArgs};
use crate::commands::{ConfigFile, ReportArgs, doctor, operate, release};
use crate::ml::Ml;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Scale services to zero, and pre-warm instances just before they are needed
#[derive(Parser)]
#[command(name = "preheat", version)]
enum Command {
    /// Write a starter config file
    Init(InitArgs),
    /// Validate the config file and the files that it refers to
    Check(ReportArgs),
    /// Check that libtorch, the GPU, the database, Docker, the cluster and Prometheus work
    Doctor(ReportArgs),
    /// Run the gateway and the scaler together
    Up(ConfigFile),
    /// Run only the gateway, which scales to and from zero without the scaler
    Gateway(ConfigFile),
    /// Run only the scaler, either for a gateway that shares its database or as a sidecar
    Scaler(ConfigFile),
    /// Show each function's instance count, the reason for it, the savings and any failures
    Status(ReportArgs),
    /// Explain what woke a function, what keeps it awake, and how the scaler chose its instance count
    Explain(ExplainArgs),
    /// Print the dashboard's URL, including its access token
    Dashboard(ReportArgs),
    /// List, pin or roll back model checkpoints
    Models(ModelsArgs),
    /// Deploy an image as a function on a running gateway, replacing any existing one and all its settings
    Deploy(DeployArgs),
    /// Call a function and print its response
    Invoke(InvokeArgs),
    /// Print the output of a function's instances
    Logs(LogsArgs),
    /// Remove a deployed function
    Remove(Target),
    /// Make a running gateway read its config file again, and print the result or the error
    Reload(GatewayArgs),
    /// Start a function, and wait until it is ready
    Wake(Target),
    /// Stop a function once its calls have ended
    Sleep(Target),
    /// Replace a function's instances with new ones, without failing a call
    Restart(Target),
    /// Return a function to its previous version, without failing a call
    Rollback(Target),
    /// List, store or remove the secrets that deployed functions can read
    Secret(SecretArgs),
    /// Clean up after an uninstall: wake sleeping Deployments and remove Preheat's floors from Knative revisions
    Release(release::ReleaseArgs),
    /// Replay a trace under several policies, and compare what they cost
    Replay(Box<ReplayArgs>),
    /// Download a public trace, or prepare a live replay of one
    #[command(subcommand)]
    Trace(TraceCommand),
    /// Place containers on nodes, in a simulator or in a cluster
    #[command(subcommand)]
    Place(PlaceCommand),
    /// Train the LSTM and the DQN on traces
    Train(ForwardedArgs),
    /// Compare the forecast's error on a trace with that of simpler forecasts
    Accuracy(ForwardedArgs),
    /// Check that the CPU and a GPU give the same answers, and time both
    Devices(ForwardedArgs),
    /// Download the libtorch version that `preheat-ml` is built against, and print its folder
    Libtorch(LibtorchArgs),
    /// Print the JSON Schema of the config file
    Schema,
    /// Print a shell completion script
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
enum TraceCommand {
    /// Download a public trace and verify it
    Fetch(FetchArgs),
    /// Print a gateway config for `replay --live`, with a stand-in for each function of a trace
    Config(Box<StandInConfigArgs>),
    #[command(hide = true)]
    StandIn(StandInArgs),
}

/// Arguments that are passed on to `preheat-ml` unparsed.
#[derive(Args)]
#[command(disable_help_flag = true)]
struct ForwardedArgs {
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
        Command::Reload(gateway) => operate::reload(gateway),
        Command::Wake(target) => operate::wake(target),
        Command::Sleep(target) => operate::sleep(target),
        Command::Restart(target) => operate::restart(target),
        Command::Rollback(target) => operate::rollback(target),
        Command::Secret(arguments) => secret::run(arguments),
        Command::Release(arguments) => release::run(arguments),
        Command::Schema => Ok(writeln!(io::stdout(), "{:#}", config::schema())?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "preheat", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Replay(replay) if !replay.needs_models() => {
            replay.run(|_| bail!("the neural networks are only available in preheat-ml"))
        }
        Command::Trace(TraceCommand::Fetch(fetch)) => fetch.run(),
        Command::Trace(TraceCommand::Config(config)) => config.run(),
        Command::Trace(TraceCommand::StandIn(stand_in)) => stand_in.run(),
        Command::Place(command) => command.run(),
        Command::Replay(_) => {
            let ml =
                Ml::find().context("only policies without a forecast, such as --policy keep-alive, can be replayed")?;
            ml::exec(ml.with_forwarded_arguments())
        }
        Command::Train(_) | Command::Accuracy(_) | Command::Devices(_) => {
            ml::exec(Ml::find()?.with_forwarded_arguments())
        }
    }
}
