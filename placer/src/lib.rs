//! The three programs that place pods in a cluster: the placer, the node agent and the aggregator.
//!
//! ```text
//! kube-scheduler ──► placer ──► agents        the placer asks each for its node's load
//!                      └─► aggregator ◄─┘     both fetch the table, and agents send their deltas
//! ```

mod agent;
mod aggregator;
mod explain;
mod http;
mod objects;
mod placer;
mod rpc;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use preheat_cluster::Access;
use preheat_core::Duration;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

pub use self::agent::run_agent;
pub use self::aggregator::run_aggregator;
pub use self::explain::{Placements, find_explanation, find_placements};
pub use self::placer::{release, run_placer};
pub use self::rpc::Credentials;
use preheat_placement::{Averaging, PlacerSettings};

/// The `[placer]` table of the config file, for all three programs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlacerConfig {
    /// How to reach Kubernetes, and the namespaces in which pods may be moved.
    pub access: Access,
    /// The `schedulerName` of the pods that this placer schedules.
    pub scheduler: String,
    /// The name that distinguishes this cluster from others that share its aggregator.
    pub cluster: String,
    /// Where the program serves `/healthz`, `/readyz` and `/metrics`.
    pub listen: Option<SocketAddr>,
    /// Where kube-scheduler reaches the placer.
    pub extender_listen: SocketAddr,
    /// Where the API server reaches the webhook that assigns new pods to this scheduler.
    pub webhook_listen: Option<SocketAddr>,
    /// Where an agent listens. The placer looks for that port on each agent's pod.
    pub agent_listen: SocketAddr,
    /// Where the aggregator listens.
    pub aggregator_listen: SocketAddr,
    /// The host and port at which placers and agents reach the aggregator.
    pub aggregator: Option<String>,
    /// The TLS files. Without them, the placer contacts neither the agents nor the aggregator.
    pub tls: Option<Credentials>,
    /// The time between two measurements.
    pub interval: Duration,
    /// A file that lists the allowed images, one per line.
    pub images_file: Option<PathBuf>,
    /// Where an agent finds the node's `proc` and `sys/fs/cgroup`.
    pub host_root: PathBuf,
    /// How the aggregator averages the agents' deltas.
    pub averaging: Averaging,
    /// The placer's score weights and migration settings.
    pub settings: PlacerSettings,
}

impl PlacerConfig {
    /// The environment variable that passes this config to `preheat-ml` or `preheat-agent`.
    pub const VARIABLE: &str = "PREHEAT_PLACER_JOB";
}

/// Completes on SIGTERM or Ctrl-C.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Logs a recurring error only when it first occurs, when it changes and when it clears.
#[derive(Default)]
struct ErrorLog(Option<String>);

impl ErrorLog {
    fn record<T>(&mut self, subject: &str, result: Result<T>) -> Option<T> {
        let cause = result.as_ref().err().map(|error| format!("{error:#}"));
        match (&cause, &self.0) {
            (Some(cause), earlier) if earlier.as_ref() != Some(cause) => tracing::warn!("{subject}: {cause}"),
            (None, Some(_)) => tracing::info!("{subject}: this error has cleared"),
            _ => {}
        }
        self.0 = cause;
        result.ok()
    }
}

/// Returns a timer whose first tick is immediate, and which does not catch up on missed ticks.
fn every(interval: Duration) -> tokio::time::Interval {
    let mut ticks = tokio::time::interval(interval.into());
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    ticks
}
