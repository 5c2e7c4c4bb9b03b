//! The `preheat place` subcommands.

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
    /// Compare placement policies on the cluster from the research papers, or on a trace
    Simulate(Box<SimulateArgs>),
    /// Explain why a pod was placed on its node, or why it has not been placed
    Explain {
        /// The pod, as POD or NAMESPACE/POD
        pod: String,
        /// A config file that says how to reach the cluster [default: use $KUBECONFIG or the pod's service account]
        #[arg(long, value_name = "FILE", env = "PREHEAT_CONFIG")]
        config: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// Run the placer as a kube-scheduler extender
    Serve(ConfigFile),
    /// Run the node agent, which measures one node and trains a model on it
    Agent {
        #[command(flatten)]
        file: ConfigFile,
        /// The node's name
        #[arg(long, value_name = "NAME")]
        node: String,
    },
    /// Run the aggregator, which combines what the node agents learn
    Aggregator(ConfigFile),
}

impl PlaceCommand {
    pub(crate) fn run(self) -> Result<()> {
        match self {
            Self::Simulate(simulate) if simulate.needs_models() => ml::exec(Ml::find()?.with_forwarded_arguments()),
            Self::Simulate(simulate) => simulate.run(|| bail!("the neural networks are only available in preheat-ml")),
            Self::Explain { pod, config, output } => {
                let access = config.map(|path| Config::read(&path)).transpose()?.map(|config| config.placer.access);
                explain(&access.unwrap_or_default(), &pod, output)
            }
            Self::Serve(file) => {
                let config = Config::read(&file.config)?;
                if config.placer.settings.lstm {
                    return ml::exec(Ml::find()?.logging(config.logs_json()).placer(&config.placer)?);
                }
                let _log = log::start(config.logs_json());
                preheat_placer::run_placer(config.placer, None)
            }
            Self::Agent { file, node } => {
                let config = Config::read(&file.config)?;
                let path = std::env::current_exe()?.with_file_name("preheat-agent");
                let config_variable = [(PlacerConfig::VARIABLE, serde_json::to_string(&config.placer)?)];
                let format = config.logs_json().then_some((log::FORMAT_VARIABLE, "json"));
                let error = Command::new(&path).arg(node).envs(config_variable).envs(format).exec();
                Err(error).with_context(|| {
                    format!("cannot run {}, which must be installed in the same folder as preheat", path.display())
                })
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
