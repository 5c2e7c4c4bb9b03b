//! `preheat place`.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use clap::Subcommand;
use preheat_bench::SimulateArgs;
use preheat_cluster::Access;
use preheat_common::log;
use preheat_placer::PlacerConfig;
use preheat_storage::Store;

use super::{ConfigFile, Output};
use crate::config::Config;
use crate::ml::{self, Ml};

#[derive(Subcommand)]
pub(crate) enum PlaceCommand {
    /// Compare placement policies on the papers' cluster, or on a trace
    Simulate(Box<SimulateArgs>),
    /// Say why a pod is on its node, or why it has none
    Explain {
        /// POD or NAMESPACE/POD
        pod: String,
        /// A config file that says how the cluster is reached. By default $KUBECONFIG, or the pod's account, does
        #[arg(long, value_name = "FILE", env = "PREHEAT_CONFIG")]
        config: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// Run the placer, as an extender of kube-scheduler
    Serve(ConfigFile),
    /// Run the agent that measures a node and learns there
    Agent {
        #[command(flatten)]
        file: ConfigFile,
        /// The node's name
        #[arg(long, value_name = "NAME")]
        node: String,
    },
    /// Run the aggregator of what the agents learn
    Aggregator(ConfigFile),
}

impl PlaceCommand {
    pub(crate) fn run(self) -> Result<()> {
        match self {
            Self::Simulate(simulate) if simulate.needs_models() => ml::hand_over(Ml::find()?.with_our_arguments()),
            Self::Simulate(simulate) => simulate.run(|| bail!("this program has no networks")),
            Self::Explain { pod, config, output } => {
                let access = config.map(|path| Config::read(&path)).transpose()?.map(|config| config.placer.access);
                explain(&access.unwrap_or_default(), &pod, output)
            }
            Self::Serve(file) => {
                let config = Config::read(&file.config)?;
                if config.placer.tuning.lstm {
                    return ml::hand_over(Ml::find()?.logging(config.logs_json()).placer(&config.placer)?);
                }
                let _log = log::start(config.logs_json());
                preheat_placer::run_placer(config.placer, None)
            }
            Self::Agent { file, node } => {
                let config = Config::read(&file.config)?;
                let path = std::env::current_exe()?.with_file_name("preheat-agent");
                let job = [(PlacerConfig::VARIABLE, serde_json::to_string(&config.placer)?)];
                let format = config.logs_json().then_some((log::FORMAT_VARIABLE, "json"));
                let error = Command::new(&path).arg(node).envs(job).envs(format).exec();
                Err(error).with_context(|| format!("cannot run {}, which is built with this program", path.display()))
            }
            Self::Aggregator(file) => {
                let config = Config::read(&file.config)?;
                let _log = log::start(config.logs_json());
                prepare_state(&config)?;
                preheat_placer::run_aggregator(config.placer, || Ok(Store::new(config.database)?))
            }
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn prepare_state(config: &Config) -> Result<()> {
    crate::state::prepare(config, false).await
}

#[tokio::main(flavor = "current_thread")]
async fn explain(access: &Access, pod: &str, output: Output) -> Result<()> {
    let explanation = preheat_placer::find_explanation(access, pod).await?;
    output.print(&explanation, &explanation)
}
