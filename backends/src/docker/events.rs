//! Asks the engine's record of events why a container has exited.

use std::collections::HashMap;
use std::time::SystemTime;

use bollard::Docker;
use bollard::models::{ContainerInspectResponse, EventMessage};
use bollard::query_parameters::EventsOptions;
use futures_util::{StreamExt, TryStreamExt};
use preheat_core::Time;
use tokio::time::timeout;

use super::engine::LIST_TIMEOUT;
use super::handle::started_at;

/// SIGHUP, SIGUSR1 and SIGUSR2, which people send to make a server reload its config or reopen its logs.
const RELOAD_SIGNALS: [&str; 3] = ["1", "10", "12"];

/// Whether someone has told the engine to stop or kill the container since its start. An exit code does not show that.
pub(super) async fn was_told_to_stop(docker: &Docker, at_start: &ContainerInspectResponse) -> bool {
    let started = started_at(at_start).and_then(|text| text.parse().ok());
    let Some((id, started)) = at_start.id.clone().zip(started) else { return false };
    let seconds = |time: Time| Some(format!("{}.{:06}", time.as_micros() / 1_000_000, time.as_micros() % 1_000_000));
    let filters = HashMap::from([("container".into(), vec![id]), ("event".into(), vec!["kill".into(), "stop".into()])]);
    let options =
        EventsOptions { since: seconds(started), until: seconds(SystemTime::now().into()), filters: Some(filters) };
    let is_stop = |event: EventMessage| {
        let signal = event.actor.and_then(|actor| actor.attributes?.remove("signal"));
        std::future::ready(signal.is_none_or(|signal| !RELOAD_SIGNALS.contains(&signal.as_str())))
    };
    let found = docker.events(Some(options)).boxed().try_any(is_stop);
    matches!(timeout(LIST_TIMEOUT, found).await, Ok(Ok(true)))
}
