//! `preheat place`.

use std::io::{Write, stdout};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use clap::Subcommand;
use preheat_bench::SimulateArgs;
use preheat_cluster::Access;
use preheat_placement::live;
use preheat_storage::Store;

use crate::config::Config;
use crate::ml::{self, Ml};
use crate::{ConfigFile, log};

#[derive(Subcommand)]
pub(crate) enum PlaceCommand {
    /// Compare placement policies on the papers' cluster, or on a trace
    Simulate(Box<SimulateArgs>),
    /// Say why a pod is on its node, or why it has none
    Explain {
        /// POD or NAMESPACE/POD
        pod: String,
        /// A config file that says how the cluster is reached. By default $KUBECONFIG, or the pod's account, does
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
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
            Self::Explain { pod, config, json } => {
                let access = config.map(|path| Config::read(&path)).transpose()?.map(|config| config.placer.access);
                explain(&access.unwrap_or_default(), &pod, json)
            }
            Self::Serve(file) => {
                let job = Config::read(&file.config)?.placer;
                if job.tuning.lstm {
                    return ml::hand_over(Ml::find()?.placer(&job)?);
                }
                let _log = log::start();
                live::run_placer(job, None)
            }
            Self::Agent { file, node } => {
                let job = serde_json::to_string(&Config::read(&file.config)?.placer)?;
                let path = std::env::current_exe()?.with_file_name("preheat-agent");
                let error = Command::new(&path).arg(node).env(live::PlacerJob::VARIABLE, job).exec();
                Err(error).with_context(|| format!("cannot run {}, which is built with this program", path.display()))
            }
            Self::Aggregator(file) => {
                let (Config { placer, database, .. }, _log) = (Config::read(&file.config)?, log::start());
                live::run_aggregator(placer, || Ok(Store::new(database)?))
            }
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn explain(access: &Access, pod: &str, is_json: bool) -> Result<()> {
    let explanation = live::find_explanation(access, pod).await?;
    let text = if is_json { serde_json::to_string_pretty(&explanation)? } else { explanation.to_string() };
    Ok(writeln!(stdout(), "{text}")?)
}
