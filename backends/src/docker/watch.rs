//! A container from its start to its end: readiness, health, output and stopping.

use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use bollard::Docker;
use bollard::container::LogOutput;
use bollard::models::ContainerState;
use bollard::query_parameters::{LogsOptions, WaitContainerOptions};
use futures_util::{StreamExt, TryStreamExt};
use preheat_core::Exit;
use tokio::time::{sleep, timeout};
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::address::{self, Address};
use super::engine::{Claim, is_missing, plain};
use super::health::HealthCheck;
use crate::output::{self, Mask};
use crate::probe::until_answering;
use crate::tasks::Life;
use crate::until_accepting;

pub(super) const PORT_LABEL: &str = "preheat.port";
const KILLED: i64 = 137;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

/// Starts the container unless it runs, and returns once it has stopped.
pub(super) async fn run(claim: &Claim<'_>, port: Option<u16>, mask: Mask, life: &Life) -> Result<Exit> {
    let (docker, name) = (claim.engine.client()?, claim.name.as_str());
    let since = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs().try_into().unwrap_or(0);
    if life.survivor.is_none() {
        docker.start_container(name, None).await.map_err(plain)?;
    }
    let options = LogsOptions { follow: true, stdout: true, stderr: true, since, ..LogsOptions::default() };
    let printed = docker.logs(name, Some(options)).map_ok(LogOutput::into_bytes).map_err(io::Error::other);
    let printing = output::pass_on(StreamReader::new(printed), mask, life.id, life.observer.clone());
    let printing = AbortOnDropHandle::new(tokio::spawn(printing));

    let exit = tokio::select! {
        exit = until_ended(&docker, name) => Ok(exit),
        trouble = serve(&docker, claim, port, life) => {
            // One that has been given calls gets no time to tidy up, as it would be sent more meanwhile.
            let _ = if trouble.is_ok() { docker.kill_container(name, None).await } else { docker.stop_container(name, None).await };
            trouble
        }
        () = life.stop.cancelled() => {
            docker.stop_container(name, None).await.map(|()| Exit::Code(0)).map_err(plain)
        }
    };
    let _ = timeout(LAST_OUTPUT_TIMEOUT, printing).await;
    exit
}

/// Reports it ready, and returns only if it cannot serve.
async fn serve(docker: &Docker, claim: &Claim<'_>, port: Option<u16>, life: &Life) -> Result<Exit> {
    let container = docker.inspect_container(&claim.name, None).await.map_err(plain)?;
    if let Some(exit) = container.state.as_ref().and_then(exit_of) {
        return Ok(exit);
    }
    let config = container.config.as_ref().context("Docker does not describe it")?;
    let labelled = || config.labels.as_ref()?.get(PORT_LABEL)?.parse().ok();
    let port = port.or_else(labelled).unwrap_or_else(|| address::port_among(config.exposed_ports.as_deref()));
    let address = address::find(&container, port, claim.engine.options().publish_ports)?;

    let check = HealthCheck::of(docker, &claim.name, config);
    let (Address::Direct(socket) | Address::Published(socket)) = address;
    match address {
        Address::Direct(_) => until_accepting(socket).await,
        Address::Published(_) => until_answering(socket).await,
    }
    if let Some(check) = &check {
        check.until_passing().await;
    }
    life.observer.clone().ready(life.id, socket);
    match check {
        Some(check) => check.until_failing().await,
        None => std::future::pending().await,
    }
    Ok(Exit::Other("Docker found it unhealthy".into()))
}

/// An engine that is away may come back with its containers still running.
async fn until_ended(docker: &Docker, name: &str) -> Exit {
    loop {
        docker.wait_container(name, None::<WaitContainerOptions>).next().await;
        match docker.inspect_container(name, None).await.map(|container| exit_of(&container.state?)) {
            Ok(Some(exit)) => return exit,
            Err(error) if is_missing(&error) => return Exit::Other("its container was removed".into()),
            _ => sleep(RETRY_INTERVAL).await,
        }
    }
}

fn exit_of(state: &ContainerState) -> Option<Exit> {
    if state.running == Some(true) && state.restarting != Some(true) {
        None
    } else if state.oom_killed == Some(true) {
        Some(Exit::Other("it ran out of memory".into()))
    } else if state.exit_code == Some(KILLED) {
        // Docker may hear of the exit before it hears of the cause.
        Some(Exit::Other(format!("it was killed (exit code {KILLED}), perhaps as it ran out of memory")))
    } else {
        Some(Exit::Code(state.exit_code.and_then(|code| code.try_into().ok()).unwrap_or(-1)))
    }
}
