//! `preheat release`, which returns every service to the state that it would have without Preheat.

use anyhow::{Context, Result, ensure};
use clap::Args;
use preheat_cluster::{Access, Cluster, Key, is_dns_label};
use preheat_placer::PlacerConfig;

use super::ReportArgs;
use crate::config::Config;

#[derive(Args)]
pub(crate) struct ReleaseArgs {
    /// Comma-separated Kubernetes namespaces to release instead of those in the config. OpenFaaS is then skipped
    #[arg(long = "namespace", value_name = "NAMES", value_delimiter = ',', value_parser = namespace)]
    namespaces: Vec<String>,
    #[command(flatten)]
    report: ReportArgs,
}

fn namespace(text: &str) -> Result<String> {
    ensure!(text == "*" || is_dns_label(text), "expected `*`, or a name of lower-case letters, digits or `-`");
    Ok(text.to_owned())
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(ReleaseArgs { namespaces, report: ReportArgs { file, output } }: ReleaseArgs) -> Result<()> {
    let mut config = Config::read(&file.config)?;
    let mut scaler = config.scaler_config(false);
    if !namespaces.is_empty() {
        let gateways = config.cluster.as_mut().map(|options| &mut options.access);
        for access in gateways.into_iter().chain([&mut config.placer.access, &mut scaler.access]) {
            access.namespaces.clone_from(&namespaces);
        }
        scaler.floors.openfaas = None;
    }
    // One failure, such as a deleted namespace, must not stop the remaining services from being released.
    let mut outcomes = Vec::new();
    if let Some(options) = config.cluster.as_ref().filter(|_| !config.is_sidecar()) {
        for access in options.access.by_namespace() {
            outcomes.extend(wake(&access).await.unwrap_or_else(|error| vec![Err(error)]));
        }
    }
    for access in config.placer.access.by_namespace().into_iter().filter(|_| config.has_placer) {
        match preheat_placer::release(&PlacerConfig { access, ..config.placer.clone() }).await {
            Ok(lines) => outcomes.extend(lines.into_iter().map(Ok)),
            Err(error) => outcomes.push(Err(error.context("cannot undo the placer's work"))),
        }
    }
    outcomes.extend(preheat_scaler::release(&scaler).await);

    let (mut lines, mut failures) = (Vec::new(), Vec::new());
    for outcome in outcomes {
        match outcome {
            Ok(line) => lines.push(line),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    failures.dedup();
    if failures.is_empty() || !lines.is_empty() {
        let text = if lines.is_empty() { "Nothing was left to release.".into() } else { lines.join("\n") };
        output.print(text, serde_json::json!({ "released": lines }))?;
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

async fn wake(access: &Access) -> Result<Vec<Result<String>>> {
    let woken =
        preheat_backends::wake_all(&Cluster::new(access).await?).await.context("cannot wake the Deployments")?;
    let describe = |(key, outcome): (Key, Result<(), preheat_cluster::Error>)| {
        outcome.map(|()| format!("{key} has one replica again")).with_context(|| format!("cannot wake {key}"))
    };
    Ok(woken.into_iter().map(describe).collect())
}
