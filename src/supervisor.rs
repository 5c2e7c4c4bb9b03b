//! Keeps the scaler running beside the gateway, which serves calls whatever becomes of it.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use preheat_scaler::ScalerJob;
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::ml::Ml;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Long enough for its last checkpoint.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn supervise(job: ScalerJob, stop: CancellationToken) {
    let ml = match tokio::task::spawn_blocking(Ml::find).await.map_err(Into::into).flatten() {
        Ok(ml) => ml,
        Err(error) => return tracing::warn!("serving without pre-warming: {error:#}"),
    };
    let mut pause = FIRST_PAUSE;
    while !stop.is_cancelled() {
        let started = Instant::now();
        let Err(error) = run(&ml, &job, &stop).await else { return };
        if started.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        tracing::warn!("{error:#}; calls are still served, and it starts again in {pause:?}");
        stop.run_until_cancelled(sleep(pause)).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Succeeds only when the scaler ended because it was asked to.
async fn run(ml: &Ml, job: &ScalerJob, stop: &CancellationToken) -> Result<()> {
    let mut command = Command::from(ml.scaler(job)?);
    // In a group of its own, so that Ctrl-C is not taken for a crash.
    command.stdin(Stdio::piped()).process_group(0).kill_on_drop(true);
    let mut scaler = command.spawn().context("cannot start the scaler")?;
    // It stops when this closes, which also happens if the gateway is killed.
    let lifeline = scaler.stdin.take();
    if let Some(status) = stop.run_until_cancelled(scaler.wait()).await {
        anyhow::bail!("the scaler ended ({})", status?);
    }
    drop(lifeline);
    let _ = timeout(STOP_TIMEOUT, scaler.wait()).await;
    Ok(())
}
