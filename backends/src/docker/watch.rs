//! Supervises a container from start to exit: readiness, health, output and stopping.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use bollard::container::LogOutput;
use bollard::models::{ContainerInspectResponse, ContainerState};
use bollard::query_parameters::{LogsOptions, StopContainerOptions, WaitContainerOptions};
use futures_util::{StreamExt, TryStreamExt, stream};
use preheat_core::Exit;
use tokio::time::{sleep, timeout};
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::address::{self, Address};
use super::engine::{Claim, is_missing, is_refusal, readable_error};
use super::events::was_told_to_stop;
use super::handle::{ContainerHandle, is_paused, started_at};
use super::health::HealthCheck;
use super::listed::OWNER_LABEL;
use crate::output::{self, Mask};
use crate::probe::{until_answering, until_staying_connected};
use crate::tasks::InstanceContext;
use crate::{Handle, Purpose, until_accepting};

pub(super) const PORT_LABEL: &str = "preheat.port";
const SIGKILL_EXIT_CODE: i64 = 137;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Docker tells us at once when a container exits. For other changes it has to be asked.
const INSPECT_INTERVAL: Duration = Duration::from_secs(2);
/// `docker commit` and backup tools pause a container briefly, and its calls just wait meanwhile.
const MAX_PAUSE: Duration = Duration::from_secs(3);
/// A worker is often made from a web app's image, and does not listen on the port that the image exposes.
const EXPOSED_PORT_TIMEOUT: Duration = Duration::from_secs(20);
/// After this long the log names the port that is waited for, since it may be the wrong one.
const SLOW_START: Duration = Duration::from_secs(5);
const MAX_REFUSED_STOPS: u32 = 10;
const OUTPUT_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Starts the container unless it is already running, and returns once it has stopped or someone else has changed it.
/// When the pool asks for a stop and `may_stop` says no, it returns with the container still running.
pub(super) async fn run<F: Future<Output = bool>>(
    claim: &Claim<'_>,
    port: Option<u16>,
    mask: Mask,
    instance: &InstanceContext,
    may_stop: impl FnOnce() -> F,
) -> Result<Exit> {
    let (docker, name) = (claim.engine.client()?, claim.name.as_str());
    let since = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs().try_into().unwrap_or(0);
    if instance.survivor.is_none() {
        docker.start_container(name, None).await.map_err(readable_error)?;
    }
    let container = claim.inspect().await.map_err(readable_error)?;
    let is_parked = instance.survivor.is_some() && is_paused(&container);
    let handle = Arc::new(ContainerHandle::new(docker.clone(), id_of(claim, &container), &container, is_parked));
    instance.observer.launched(instance.id, handle.clone());
    let options = LogsOptions { follow: true, stdout: true, stderr: true, since, ..LogsOptions::default() };
    let printed = docker.logs(name, Some(options)).map_ok(LogOutput::into_bytes).map_err(io::Error::other);
    let printing = output::forward(StreamReader::new(printed), mask, instance.id, instance.observer.clone());
    let printing = AbortOnDropHandle::new(tokio::spawn(printing));

    let exit = tokio::select! {
        exit = until_changed(claim, &container, &handle) => {
            let labels = container.config.as_ref().and_then(|config| config.labels.as_ref());
            let is_users = !labels.is_some_and(|labels| labels.contains_key(OWNER_LABEL));
            if is_users && was_told_to_stop(&docker, &container).await { Ok(Exit::StoppedByOwner) } else { exit }
        }
        failure = serve(claim, &container, port, instance) => {
            if failure.is_ok() {
                // Kill the container without a grace period, since it would keep receiving calls during one.
                let _ = docker.kill_container(id_of(claim, &container), None).await;
            } else if may_stop().await {
                stop(claim, &container, instance).await;
            }
            failure
        }
        () = instance.stop.cancelled() => {
            // Podman refuses to stop a paused container.
            let _ = handle.thaw().await;
            Ok(if may_stop().await { stop(claim, &container, instance).await } else { Exit::LeftRunning })
        }
    };
    let _ = timeout(OUTPUT_FLUSH_TIMEOUT, printing).await;
    exit
}

/// Reports the instance ready once the container answers. It returns only if the container cannot serve.
async fn serve(
    claim: &Claim<'_>,
    container: &ContainerInspectResponse,
    port: Option<u16>,
    instance: &InstanceContext,
) -> Result<Exit> {
    if let Some(exit) = container.state.as_ref().and_then(exit_of) {
        return Ok(exit);
    }
    let config = container.config.as_ref().context("Docker returned no configuration for the container")?;
    let labelled = || config.labels.as_ref()?.get(PORT_LABEL)?.parse().ok();
    let (port, exposed) = (port.or_else(labelled), config.exposed_ports.as_deref());
    let docker = claim.engine.client()?;
    let check = HealthCheck::of(&docker, &claim.name, config);
    let purpose @ Purpose { takes_calls, .. } = instance.observer.purpose();
    let address = if takes_calls {
        Some(address::find(claim.engine, container, port.unwrap_or_else(|| address::choose_port(exposed))).await?)
    } else if let Some(port) = port.or(address::tcp_ports(exposed).min().filter(|_| check.is_none())) {
        // It is enough that its dependants can reach it.
        address::find(claim.engine, container, port).await.ok()
    } else {
        None
    };

    let socket = match address {
        Some(Address::Direct(socket) | Address::Published(socket)) => socket,
        None => SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
    };
    if instance.survivor.is_some() && is_paused(container) {
        instance.observer.clone().found_frozen(instance.id, socket);
    } else {
        let listening = async {
            match address {
                Some(Address::Direct(_)) => until_accepting(socket).await,
                Some(Address::Published(_)) if !purpose.serves_others() => until_answering(socket).await,
                Some(Address::Published(_)) => until_staying_connected(socket).await,
                None => {}
            }
        };
        if takes_calls || port.is_some() {
            let mut listening = pin!(listening);
            if timeout(SLOW_START, &mut listening).await.is_err() {
                tracing::info!("{} does not accept connections yet; its port is taken to be {socket}", claim.name);
                listening.await;
            }
        } else if timeout(EXPOSED_PORT_TIMEOUT, listening).await.is_err() {
            let name = &claim.name;
            tracing::warn!("{name} does not listen on its exposed port, and counts as ready; give it a health check");
        }
        if let Some(check) = &check {
            check.until_passing().await;
        }
        instance.observer.clone().ready(instance.id, socket);
    }
    match check {
        // A database must not be killed because it is too busy for its check.
        Some(check) if !purpose.serves_others() => check.until_failing().await,
        _ => std::future::pending().await,
    }
    Ok(Exit::Other("Docker found it unhealthy".into()))
}

/// Returns once the container has exited or changed since its start. If the engine is unreachable, this waits for it,
/// since it may come back with its containers still running.
async fn until_changed(
    claim: &Claim<'_>,
    at_start: &ContainerInspectResponse,
    handle: &ContainerHandle,
) -> Result<Exit> {
    let docker = claim.engine.client()?;
    let wait = async |()| {
        docker.wait_container(&claim.name, None::<WaitContainerOptions>).next().await;
        Some(((), ()))
    };
    let mut exits = Box::pin(stream::unfold((), wait));
    let mut paused_since = None;
    loop {
        let has_wait_ended = timeout(INSPECT_INTERVAL, exits.next()).await.is_ok();
        match claim.inspect().await {
            Err(error) if is_missing(&error) => return Ok(Exit::Other("its container was removed".into())),
            Err(_) => {}
            Ok(container) => {
                if let Some(exit) = detect_change(at_start, &container) {
                    return Ok(exit);
                }
                let is_paused_by_others = is_paused(&container) && !handle.is_parked.load(Relaxed);
                paused_since = is_paused_by_others.then(|| paused_since.unwrap_or_else(Instant::now));
                if paused_since.is_some_and(|since: Instant| since.elapsed() >= MAX_PAUSE) {
                    return Ok(Exit::Other("its container was paused".into()));
                }
            }
        }
        if has_wait_ended {
            sleep(RETRY_INTERVAL).await;
        }
    }
}

/// Detects an exit, a restart or a lost network. After any of these, the container's old address may be given to
/// another container, so no more calls may go there.
fn detect_change(before: &ContainerInspectResponse, now: &ContainerInspectResponse) -> Option<Exit> {
    if let Some(exit) = now.state.as_ref().and_then(exit_of) {
        Some(exit)
    } else if (&before.id, started_at(before)) != (&now.id, started_at(now)) {
        Some(Exit::Other("its container was restarted".into()))
    } else if !address::all(before).is_subset(&address::all(now)) {
        Some(Exit::Other("its container was disconnected from a network".into()))
    } else {
        None
    }
}

/// Prefers the id to the name, since someone may rename a container and give its name to another.
fn id_of<'a>(claim: &'a Claim<'_>, container: &'a ContainerInspectResponse) -> &'a str {
    container.id.as_deref().unwrap_or(&claim.name)
}

/// Stops the container, retrying until Docker confirms the stop or has refused it `MAX_REFUSED_STOPS` times.
async fn stop(claim: &Claim<'_>, container: &ContainerInspectResponse, instance: &InstanceContext) -> Exit {
    // A container may set a longer stop timeout of its own, and a negative one means no limit.
    let stop_seconds = instance.stop_timeout().as_secs_f64().ceil() as i32;
    let is_own_longer = |own: i64| own < 0 || own > stop_seconds.into();
    let keeps_own = container.config.as_ref().and_then(|config| config.stop_timeout).is_some_and(is_own_longer);
    let options = StopContainerOptions { t: (!keeps_own).then_some(stop_seconds), signal: None };
    let (mut refusals, mut has_warned) = (0, false);
    loop {
        if let Ok(docker) = claim.engine.client() {
            // Docker answers only once the container has stopped.
            let docker = docker.with_timeout(Duration::from_secs(86_400));
            let error = match docker.stop_container(id_of(claim, container), Some(options.clone())).await {
                Err(error) if !is_missing(&error) => error,
                _ => return Exit::Code(0),
            };
            let has_exited = |now: ContainerInspectResponse| {
                now.id == container.id && now.state.as_ref().and_then(exit_of).is_some()
            };
            if claim.inspect().await.is_ok_and(has_exited) {
                return Exit::Code(0);
            }
            refusals += u32::from(is_refusal(&error));
            let cause = format!("{:#}", readable_error(error));
            if refusals == MAX_REFUSED_STOPS {
                return Exit::NotStopped(cause);
            }
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("cannot stop the container {} yet: {cause}", claim.name);
            }
        }
        sleep(RETRY_INTERVAL).await;
    }
}

fn exit_of(state: &ContainerState) -> Option<Exit> {
    // Podman does not count a paused container as running.
    if (state.running == Some(true) || state.paused == Some(true)) && state.restarting != Some(true) {
        None
    } else if state.oom_killed == Some(true) {
        Some(Exit::Other("it ran out of memory".into()))
    } else if state.exit_code == Some(SIGKILL_EXIT_CODE) {
        // Docker may record the exit before it learns that the container ran out of memory.
        Some(Exit::Other(format!(
            "it was killed (exit code {SIGKILL_EXIT_CODE}), perhaps because it ran out of memory"
        )))
    } else {
        Some(Exit::Code(state.exit_code.and_then(|code| code.try_into().ok()).unwrap_or(-1)))
    }
}
