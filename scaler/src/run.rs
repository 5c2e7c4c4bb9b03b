//! The live scaler whole: its listeners, its election, and all that a leader does.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Error, Result};
use axum::Router;
use axum::routing::get;
use futures_util::future::OptionFuture;
use preheat_cluster::{Cluster, Election};
use preheat_core::{Duration, Slots};
use preheat_planner::Models;
use preheat_storage::{Database, Store};
use preheat_traces::prometheus::{Preset, Queries};
use tokio::net::TcpListener;
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinSet;

use crate::plan_loop::PlanLoop;
use crate::platforms::{keda, knative, openfaas};
use crate::registry::ServiceRegistry;
use crate::sources::prometheus;
use crate::{Controls, PrometheusOptions, ScalerConfig, report, wall_clock};

/// Plans until `stop` completes, then saves a checkpoint. It waits out whatever is away.
pub async fn serve(
    mut job: ScalerConfig,
    models: Box<dyn Models>,
    mut changes: Receiver<Controls>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let store = Store::new(Database::parse(&job.database, Path::new("/")).map_err(Error::msg)?)?;
    let cluster = OptionFuture::from(job.cluster().map(Cluster::new)).await.transpose()?;
    let knative_lag = allow_for_pushes(&mut job, cluster.as_ref()).await;
    let (slots, lag) = (Slots { length: job.slot }, job.prometheus.as_ref().map(|prometheus| prometheus.lag));
    let registry = Arc::new(ServiceRegistry::new(slots, job.floors.clone(), lag, wall_clock()));
    registry.set_controls(job.controls);
    let mut election = cluster
        .clone()
        .zip(job.lease.as_ref().filter(|_| job.elects))
        .map(|(cluster, lease)| Election::new(cluster, lease));

    let (mut listeners, measured) = (JoinSet::new(), registry.clone());
    let own =
        Router::new().route("/healthz", get("ok\n")).route("/metrics", get(async move || report::metrics(&measured)));
    listen(&mut listeners, job.listen, "/metrics", own).await?;
    listen(&mut listeners, job.floors.keda, "KEDA", keda::routes(registry.clone())).await?;

    let mut planning = PlanLoop::new(store.clone(), slots, job.prices, models, registry.clone())?;
    let mut openfaas = job.floors.openfaas.clone().map(|options| openfaas::Provider::new(options, store.clone()));
    let campaign = async {
        loop {
            OptionFuture::from(election.as_mut().map(Election::win)).await;
            registry.set_leading(true, wall_clock());
            let knative = cluster.as_ref().zip(job.floors.knative.as_ref());
            let around = async {
                tokio::join!(
                    report::keep_stored(&registry, &store),
                    OptionFuture::from(job.prometheus.as_ref().map(|source| prometheus::collect(
                        source,
                        &store,
                        slots,
                        &job.recording,
                        &registry
                    ))),
                    OptionFuture::from(knative.map(|(cluster, options)| knative::steer(
                        cluster,
                        options,
                        job.owner(cluster),
                        knative_lag,
                        &registry
                    ))),
                    OptionFuture::from(openfaas.as_mut().map(|provider| provider.steer(&registry, slots))),
                )
            };
            tokio::select! {
                error = planning.run() => return error,
                _ = around => {}
                Some(()) = OptionFuture::from(election.as_mut().map(Election::keep)) => {}
            }
            tracing::warn!("the Lease could not be kept, so this scaler stands by");
            registry.set_leading(false, wall_clock());
        }
    };
    let obeying = async {
        while let Some(controls) = changes.recv().await {
            tracing::info!("the mode is {}", controls.mode);
            registry.set_controls(controls);
        }
        std::future::pending().await
    };
    tokio::select! {
        error = campaign => return Err(error),
        () = obeying => {}
        () = stop => {}
    }
    if registry.state().is_leading {
        tokio::join!(planning.finish(), OptionFuture::from(openfaas.as_mut().map(openfaas::Provider::restore)));
    }
    OptionFuture::from(election.map(Election::resign)).await;
    Ok(())
}

/// If demand is read from Knative's counters, raises the lag to what their export needs, and returns it.
async fn allow_for_pushes(job: &mut ScalerConfig, cluster: Option<&Cluster>) -> Option<Duration> {
    let is_knatives = |source: &&mut PrometheusOptions| source.queries.calls == Queries::from(Preset::Knative).calls;
    let source = job.prometheus.as_mut().filter(is_knatives)?;
    let export = knative::Export::read(cluster?, job.floors.knative.as_ref()?).await;
    if let Some(needed) = export.push_lag().filter(|needed| *needed > source.lag) {
        tracing::info!("Knative pushes its metrics by OTLP, so the lag is {needed}");
        source.lag = needed;
    }
    Some(source.lag)
}

async fn listen(
    tasks: &mut JoinSet<std::io::Result<()>>,
    address: Option<SocketAddr>,
    purpose: &str,
    routes: Router,
) -> Result<()> {
    let Some(address) = address else { return Ok(()) };
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("serving {purpose} on {}", listener.local_addr()?);
    tasks.spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

/// Takes away the floors that a scaler with this job has set on Knative, and the replicas that it has added in
/// OpenFaaS. Returns a line for each, and each failure, since one must not keep the others from being released.
pub async fn release(job: &ScalerConfig) -> Vec<Result<String>> {
    let mut outcomes = Vec::new();
    if let Some(options) = &job.floors.knative {
        for access in job.access.by_namespace() {
            let releasing = async {
                let cluster = Cluster::new(&access).await?;
                knative::release(&cluster, options, &job.owner(&cluster)).await
            };
            outcomes.extend(releasing.await.unwrap_or_else(|error| vec![Err(error)]));
        }
    }
    if let Some(options) = &job.floors.openfaas {
        let releasing = async {
            let database = Database::parse(&job.database, Path::new("/")).map_err(Error::msg)?;
            if matches!(&database, Database::Sqlite(path) if !path.exists()) {
                return Ok(Vec::new());
            }
            anyhow::Ok(openfaas::Provider::new(options.clone(), Store::new(database)?).release().await)
        };
        outcomes.extend(releasing.await.unwrap_or_else(|error| vec![Err(error)]));
    }
    outcomes
}
