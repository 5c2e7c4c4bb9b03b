//! Sets the `min-scale` of revisions that get traffic. Knative's own autoscaler still scales them above that floor.

mod export;
mod installation;
mod mark;
mod objects;
mod reconciler;
mod resources;

use std::collections::BTreeMap;
use std::time::Duration as StdDuration;

use anyhow::{Context, Result};
use preheat_cluster::Cluster;
use preheat_core::{Duration, Time};
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use self::installation::Installation;
use self::mark::Mark;
use self::objects::Objects;
use self::reconciler::Reconciler;
use crate::registry::{Platform, ServiceRegistry};
use crate::{KnativeOptions, wall_clock};

pub(crate) use self::export::Export;

type Annotations = std::collections::BTreeMap<String, String>;

const MIN_PAUSE: StdDuration = StdDuration::from_millis(100);
const MAX_PAUSE: Duration = Duration::SECOND;
const INSTALLATION_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Keeps the floors on Knative up to date. Never returns. `lag` is given if demand is read from Knative's own counters.
pub(crate) async fn run(
    cluster: &Cluster,
    options: &KnativeOptions,
    owner: String,
    lag: Option<Duration>,
    registry: &ServiceRegistry,
) {
    let (objects, wake) = (&Objects::new(), Notify::new());
    let reconciler = async {
        let mut reconciler = Reconciler::new(cluster, &owner, registry, objects);
        let (mut plans, mut installation, mut read_at) = (registry.subscribe(), Err(String::new()), Time::ZERO);
        let mut export_problem = None;
        loop {
            if wall_clock() >= read_at {
                let read = Installation::read(cluster, options).await.map_err(|error| format!("{error:#}"));
                read_at = wall_clock() + if read.is_ok() { INSTALLATION_INTERVAL } else { RETRY_INTERVAL };
                installation = if read.is_ok() { read } else { installation.or(read) };
                if let Some(lag) = lag {
                    export_problem = Export::read(cluster, options).await.problem(lag);
                }
            }
            let mut next = Time::NEVER;
            match &installation {
                Ok(installation) if objects.is_listed() => {
                    next = reconciler.pass(installation, export_problem.clone()).await
                }
                _ => registry.set_services(
                    Platform::Knative,
                    BTreeMap::new(),
                    installation.as_ref().err().cloned().or(objects.problem()),
                ),
            }
            sleep(MIN_PAUSE).await;
            let changed = async {
                tokio::select! { _ = plans.changed() => {}, () = wake.notified() => {} }
            };
            let _ = timeout((next - wall_clock()).min(MAX_PAUSE).into(), changed).await;
        }
    };
    tokio::join!(
        objects.services.run(cluster, "", |_, _, _| wake.notify_one()),
        objects.revisions.run(cluster, "", |_, _, _| {}),
        objects.autoscalers.run(cluster, "", |key, was, is| objects.measure_start(key, was, is)),
        reconciler,
    );
}

/// Removes every floor that `owner` has set. Returns a message or an error for each revision.
pub(crate) async fn release(cluster: &Cluster, options: &KnativeOptions, owner: &str) -> Result<Vec<Result<String>>> {
    let (Installation { floor_target, settings }, mut released) =
        (Installation::read(cluster, options).await?, Vec::new());
    for (key, annotations) in floor_target.list(cluster).await? {
        if Mark::from_annotations(&annotations).is_some_and(|mark| mark.by == owner)
            && let Some(patch) = mark::patch(&annotations, &settings, owner, 0, false)
        {
            let patch = json!({ "metadata": { "annotations": patch } });
            let restored =
                floor_target.merge(cluster, &key, patch).await.with_context(|| format!("cannot restore {key}"));
            released.push(restored.map(|_| format!("restored the original min-scale of {key}")));
        }
    }
    Ok(released)
}
