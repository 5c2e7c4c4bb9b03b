//! `preheat release`: leaves every service as it would be without Preheat.

use anyhow::{Context, Result, ensure};
use clap::Args;
use preheat_cluster::{Access, Cluster, Key, is_dns_label};
use preheat_placer::PlacerConfig;

use super::Reporting;
use crate::config::Config;

#[derive(Args)]
pub(crate) struct ReleaseArgs {
    /// Kubernetes namespaces to act on in place of the config's, with commas; OpenFaaS is then left as it is
    #[arg(long = "namespace", value_name = "NAMES", value_delimiter = ',', value_parser = namespace)]
    namespaces: Vec<String>,
    #[command(flatten)]
    reporting: Reporting,
}

fn namespace(text: &str) -> Result<String> {
    ensure!(text == "*" || is_dns_label(text), "expected `*`, or a name of lower-case letters, digits or `-`");
    Ok(text.to_owned())
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(ReleaseArgs { namespaces, reporting: Reporting { file, output } }: ReleaseArgs) -> Result<()> {
    let mut config = Config::read(&file.config)?;
    let mut job = config.scaler_job(false);
    if !namespaces.is_empty() {
        let gateways = config.cluster.as_mut().map(|options| &mut options.access);
        for access in gateways.into_iter().chain([&mut config.placer.access, &mut job.access]) {
            access.namespaces.clone_from(&namespaces);
        }
        job.floors.openfaas = None;
    }
    // A failure, such as a namespace that has been deleted, must not leave the rest as it is.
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
    outcomes.extend(preheat_scaler::release(&job).await);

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
