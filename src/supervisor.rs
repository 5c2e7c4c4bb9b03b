//! Runs the scaler in `preheat-ml`, and tells it of reloads.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use preheat_scaler::{Controls, ScalerConfig};
use preheat_storage::{Error, Store};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::watch::Receiver;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::ml::Ml;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// Long enough for its last checkpoint, and to give OpenFaaS its counts back.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// Keeps it running beside the gateway, which serves calls whatever becomes of it.
pub(crate) async fn supervise(
    config: &Config,
    store: &Store,
    mut controls: Receiver<Controls>,
    stop: CancellationToken,
) {
    let ml = match tokio::task::spawn_blocking(Ml::find).await.map_err(Into::into).flatten() {
        Ok(ml) => ml.logging(config.logs_json()),
        Err(error) => return tracing::warn!("serving without pre-warming: {error:#}"),
    };
    let mut pause = FIRST_PAUSE;
    while !stop.is_cancelled() {
        let started = Instant::now();
        let Err(error) = run(&ml, &config.scaler_job(true), &mut controls, &stop).await else { return };
        if started.elapsed() > MAX_PAUSE {
            pause = FIRST_PAUSE;
        }
        tracing::warn!("{error:#}; calls are still served, and it starts again in {pause:?}");
        if let Some(path) = config.scaler_job(true).weights {
            let ml = ml.clone();
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || ml.check_weights_file(&path)).await {
                store.report(&Error::Damaged(format!("{error:#}")));
            }
        }
        stop.run_until_cancelled(sleep(pause)).await;
        pause = MAX_PAUSE.min(pause * 2);
    }
}

/// Succeeds only when the scaler ended because it was asked to.
pub(crate) async fn run(
    ml: &Ml,
    job: &ScalerConfig,
    controls: &mut Receiver<Controls>,
    stop: &CancellationToken,
) -> Result<()> {
    let mut command =
        Command::from(ml.scaler(&ScalerConfig { controls: *controls.borrow_and_update(), ..job.clone() })?);
    // In a group of its own, so that Ctrl-C is not taken for a crash.
    command.stdin(Stdio::piped()).process_group(0).kill_on_drop(true);
    let mut scaler = command.spawn().context("cannot start the scaler")?;
    // It ends when this closes, as happens if we are killed.
    let mut lifeline = scaler.stdin.take().context("the scaler has no input")?;
    loop {
        tokio::select! {
            status = scaler.wait() => bail!("the scaler ended ({})", status?),
            Ok(()) = controls.changed() => {
                let line = serde_json::to_string(&*controls.borrow_and_update())? + "\n";
                let _ = lifeline.write_all(line.as_bytes()).await;
            }
            () = stop.cancelled() => break,
        }
    }
    if let Some(pid) = scaler.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        let _ = kill_process(pid, Signal::TERM);
    }
    let _ = timeout(STOP_TIMEOUT, scaler.wait()).await;
    Ok(())
}
