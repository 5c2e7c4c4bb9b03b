//! Runs the scaler as a `preheat-ml` child process, and forwards reloaded settings to it.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use preheat_scaler::{RuntimeSettings, ScalerConfig};
use preheat_storage::{Error, Store};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::watch::Receiver;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::ml::Ml;

const INITIAL_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// The time that the scaler gets to save a last checkpoint and to restore the replica counts in OpenFaaS.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// Keeps the scaler running next to the gateway. The gateway serves calls even while the scaler is down.
pub(crate) async fn supervise(
    config: &Config,
    store: &Store,
    mut controls: Receiver<RuntimeSettings>,
    stop: CancellationToken,
) {
    let ml = match tokio::task::spawn_blocking(Ml::find).await.map_err(Into::into).flatten() {
        Ok(ml) => ml.logging(config.logs_json()),
        Err(error) => return tracing::warn!("serving without pre-warming: {error:#}"),
    };
    let mut backoff = INITIAL_BACKOFF;
    while !stop.is_cancelled() {
        let started = Instant::now();
        let Err(error) = run(&ml, &config.scaler_config(true), &mut controls, &stop).await else { return };
        if started.elapsed() > MAX_BACKOFF {
            backoff = INITIAL_BACKOFF;
        }
        tracing::warn!("{error:#}; calls are still served, and the scaler restarts in {backoff:?}");
        if let Some(path) = config.scaler_config(true).weights {
            let ml = ml.clone();
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || ml.check_weights_file(&path)).await {
                store.report(&Error::Damaged(format!("{error:#}")));
            }
        }
        stop.run_until_cancelled(sleep(backoff)).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

/// Runs the scaler once. Returns `Ok` only if the scaler exited because it was asked to.
pub(crate) async fn run(
    ml: &Ml,
    config: &ScalerConfig,
    controls: &mut Receiver<RuntimeSettings>,
    stop: &CancellationToken,
) -> Result<()> {
    let mut command =
        Command::from(ml.scaler(&ScalerConfig { controls: *controls.borrow_and_update(), ..config.clone() })?);
    // The scaler gets its own process group, so that Ctrl-C does not reach it and look like a crash.
    command.stdin(Stdio::piped()).process_group(0).kill_on_drop(true);
    let mut scaler = command.spawn().context("cannot start the scaler")?;
    // The scaler exits when this pipe closes, which also happens if this process is killed.
    let mut stdin = scaler.stdin.take().context("cannot open the scaler's standard input")?;
    loop {
        tokio::select! {
            status = scaler.wait() => bail!("the scaler ended ({})", status?),
            Ok(()) = controls.changed() => {
                let line = serde_json::to_string(&*controls.borrow_and_update())? + "\n";
                let _ = stdin.write_all(line.as_bytes()).await;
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
