//! `preheat release`: leaves every service as it would be without Preheat.

use anyhow::{Context, Result};
use preheat_cluster::Cluster;

use super::Reporting;
use crate::config::Config;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(Reporting { file, output }: Reporting) -> Result<()> {
    let config = Config::read(&file.config)?;
    let mut lines = Vec::new();
    if let Some(options) = config.cluster.as_ref().filter(|_| !config.is_sidecar()) {
        let woken = preheat_backends::wake_all(&Cluster::new(&options.access).await?).await;
        lines.extend(
            woken.context("cannot wake the Deployments")?.iter().map(|key| format!("{key} has one replica again")),
        );
    }
    if config.has_placer {
        lines.extend(preheat_placement::live::release(&config.placer).await.context("cannot undo the placer's work")?);
    }
    let restored = preheat_scaler::release(&config.scaler_job(false)).await?;
    lines.extend(restored.iter().map(|revision| format!("{revision} has its own min-scale again")));
    let text = if lines.is_empty() { "Nothing was left to release.".into() } else { lines.join("\n") };
    output.print(text, serde_json::json!({ "released": lines }))
}
