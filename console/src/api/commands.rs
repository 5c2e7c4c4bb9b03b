//! An operator's commands. Each answers once it has been carried out, or has failed.

use std::time::{Duration as StdDuration, SystemTime};

use axum::Json;
use axum::extract::{Path, State};
use preheat_core::{Duration, PoolStatus, Settings, Time, WakeState};
use preheat_gateway::Command;
use serde::Serialize;
use tokio::sync::oneshot;
use tokio::time::sleep;
use utoipa::ToSchema;

use crate::error::{Error, Result};
use crate::{Console, Reloaded};

const CHECK_INTERVAL: StdDuration = StdDuration::from_millis(50);
/// Covers the pauses between attempts, and the time for which a new version is watched.
const MARGIN: Duration = Duration::from_secs(30);

#[derive(Serialize, ToSchema)]
pub(super) struct Outcome {
    function: String,
    state: WakeState,
    /// What is wrong with the newest version, if the last good one serves in its place.
    rolled_back_because: Option<String>,
    /// Whether the version that now serves differs from the config file's, and so is lost at a restart.
    differs_from_config: bool,
}

/// Reload the config file. The response says what is wrong with it, if it is refused.
#[utoipa::path(post, path = "/system/reload", responses((status = OK, body = Reloaded)))]
pub(super) async fn reload(State(console): State<Console>) -> Result<Json<Reloaded>> {
    let (reply, result) = oneshot::channel();
    let _ = console.reloads.send(reply).await;
    result.await.map_err(|_| Error::Unavailable("the gateway is stopping".into()))?.map(Json).map_err(Error::Invalid)
}

/// Start a function if it is not awake, and keep it for its `idle` period.
#[utoipa::path(post, path = "/system/wake/{name}", responses((status = OK, body = Outcome)))]
pub(super) async fn wake(State(console): State<Console>, Path(name): Path<String>) -> Result<Json<Outcome>> {
    console.start_and_wait(name, Command::Wake).await.map(Json)
}

/// Replace a function's instances with new ones.
#[utoipa::path(post, path = "/system/restart/{name}", responses((status = OK, body = Outcome)))]
pub(super) async fn restart(State(console): State<Console>, Path(name): Path<String>) -> Result<Json<Outcome>> {
    if let Some(cause) = console.pool_status(&name).await.and_then(|pool| pool.wakefulness?.kept_because) {
        return Err(Error::Conflict(format!("{name} cannot be stopped, because {cause}")));
    }
    console.start_and_wait(name, Command::Restart).await.map(Json)
}

/// Replace a function's instances with those of its previous version.
#[utoipa::path(post, path = "/system/rollback/{name}", responses((status = OK, body = Outcome)))]
pub(super) async fn rollback(State(console): State<Console>, Path(name): Path<String>) -> Result<Json<Outcome>> {
    let rolling_back = tokio::spawn(console.catalog.clone().roll_back(name.clone()));
    let lasts = rolling_back.await.map_err(|error| Error::Unavailable(error.to_string()))??;
    Ok(Json(Outcome { differs_from_config: !lasts, ..console.start_and_wait(name, Command::Wake).await? }))
}

/// Stop a function's instances once their calls have ended.
#[utoipa::path(post, path = "/system/sleep/{name}", responses((status = OK, body = Outcome)))]
pub(super) async fn put_to_sleep(State(console): State<Console>, Path(name): Path<String>) -> Result<Json<Outcome>> {
    let settings = console.settings(&name)?;
    let wakefulness = console.pool_status(&name).await.and_then(|pool| pool.wakefulness).unwrap_or_default();
    let dependant = wakefulness.dependants.first().map(|dependant| format!("{dependant} depends on it"));
    let min = (settings.min > 0).then(|| format!("its `min` is {}", settings.min));
    if let Some(cause) = min.or(dependant).or(wakefulness.kept_because) {
        return Err(Error::Conflict(format!("{name} cannot sleep, because {cause}")));
    }
    console.command(&name, Command::Sleep).await?;
    let limit = settings.drain_timeout + settings.stop_timeout + MARGIN;
    console.wait_for(name, limit, |pool| Ok(pool.instances.leaving == 0)).await.map(Json)
}

impl Console {
    /// Returns the status of a function's pool, whichever gateway owns it.
    pub(super) async fn pool_status(&self, name: &str) -> Option<PoolStatus> {
        match self.control.status(name) {
            Some(status) => Some(status.pool),
            None => self.control.peer_statuses().await.remove(name).map(|status| status.pool),
        }
    }

    fn settings(&self, name: &str) -> Result<Settings> {
        self.control.settings(name).ok_or_else(|| Error::no_function(name))
    }

    async fn command(&self, name: &str, command: Command) -> Result<()> {
        let exists = self.control.command(name, command).await;
        let exists =
            exists.map_err(|error| Error::Unavailable(format!("cannot reach the function's gateway: {error}")))?;
        exists.then_some(()).ok_or_else(|| Error::no_function(name))
    }

    async fn start_and_wait(&self, name: String, command: Command) -> Result<Outcome> {
        let (began, settings) = (Time::from(SystemTime::now()), self.settings(&name)?);
        self.command(&name, command).await?;
        let has_started = |pool: &PoolStatus| match &pool.failure {
            Some(failure) if pool.failed_at >= Some(began) => Err(Error::Unavailable(format!("{name}: {failure}"))),
            _ => Ok(pool.instances.ready > 0 && !pool.rolling),
        };
        let limit = settings.drain_timeout + settings.stop_timeout + settings.start_timeout * 2 + MARGIN;
        self.wait_for(name.clone(), limit, has_started).await
    }

    async fn wait_for(
        &self,
        name: String,
        limit: Duration,
        is_done: impl Fn(&PoolStatus) -> Result<bool>,
    ) -> Result<Outcome> {
        let give_up_at = Time::from(SystemTime::now()) + limit;
        loop {
            self.settings(&name)?;
            if let Some(pool) = self.pool_status(&name).await
                && is_done(&pool)?
            {
                let state = pool.wakefulness.unwrap_or_default().state;
                let rolled_back_because = pool.rollback.map(|cause| cause.to_string());
                return Ok(Outcome { function: name, state, rolled_back_because, differs_from_config: false });
            } else if Time::from(SystemTime::now()) >= give_up_at {
                return Err(Error::Unavailable(format!("{name} is not done after {limit}; `preheat status` says why")));
            }
            tokio::select! {
                () = sleep(CHECK_INTERVAL) => {}
                () = self.control.until_draining() => return Err(Error::Unavailable("the gateway is stopping".into())),
            }
        }
    }
}
