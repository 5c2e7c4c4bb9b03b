//! Runs the live scaler: its listeners, its leader election, and the leader's tasks.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Error, Result};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use futures_util::future::OptionFuture;
use preheat_cluster::{Cluster, Election};
use preheat_core::{Duration, Slots, TimeZone};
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
use crate::{PrometheusOptions, RuntimeSettings, ScalerConfig, report, wall_clock};

/// Plans until `stop` completes, then saves a checkpoint. If a dependency is unavailable, the scaler waits and retries.
pub async fn serve(
    mut config: ScalerConfig,
    models: Box<dyn Models>,
    mut changes: Receiver<RuntimeSettings>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let store = Store::new(Database::parse(&config.database, Path::new("/")).map_err(Error::msg)?)?;
    let needs_cluster = config.lease.is_some() || config.floors.knative.is_some();
    let cluster = if needs_cluster { Some(Cluster::new(&config.access).await?) } else { None };
    let knative_lag = raise_lag_for_pushes(&mut config, cluster.as_ref()).await;
    let (slots, lag) = (Slots { length: config.slot }, config.prometheus.as_ref().map(|prometheus| prometheus.lag));
    let registry = Arc::new(ServiceRegistry::new(slots, config.floors.clone(), lag, wall_clock()));
    registry.set_controls(config.controls);
    let mut election = cluster
        .clone()
        .zip(config.lease.as_ref().filter(|_| config.elects))
        .map(|(cluster, lease)| Election::new(cluster, lease));

    let (mut listeners, metrics_registry, plans_registry) = (JoinSet::new(), registry.clone(), registry.clone());
    let plans = async move || plans_registry.plans_ahead().map(Json).ok_or(StatusCode::SERVICE_UNAVAILABLE);
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/plans", get(plans))
        .route("/metrics", get(async move || report::metrics(&metrics_registry)));
    listen(&mut listeners, config.listen, "/metrics", routes).await?;
    let keda_cluster = cluster.clone().filter(|_| config.floors.keda.is_some());
    listen(&mut listeners, config.floors.keda, "KEDA", keda::routes(registry.clone(), keda_cluster)).await?;

    let time_zone = config.time_zone.clone().unwrap_or_else(TimeZone::of_this_machine);
    let mut planning = PlanLoop::new(store.clone(), slots, config.prices, time_zone, models, registry.clone())?;
    let mut openfaas = config.floors.openfaas.clone().map(|options| openfaas::Provider::new(options, store.clone()));
    let campaign = async {
        loop {
            OptionFuture::from(election.as_mut().map(Election::win)).await;
            registry.set_leading(true, wall_clock());
            let knative = cluster.as_ref().zip(config.floors.knative.as_ref());
            let leader_tasks = async {
                tokio::join!(
                    report::store_status(&registry, &store),
                    OptionFuture::from(config.prometheus.as_ref().map(|source| prometheus::collect(
                        source,
                        &store,
                        slots,
                        &config.recording,
                        &registry
                    ))),
                    OptionFuture::from(knative.map(|(cluster, options)| knative::run(
                        cluster,
                        options,
                        config.owner(cluster),
                        knative_lag,
                        &registry
                    ))),
                    OptionFuture::from(openfaas.as_mut().map(|provider| provider.run(&registry, slots))),
                )
            };
            tokio::select! {
                error = planning.run() => return error,
                _ = leader_tasks => {}
                Some(()) = OptionFuture::from(election.as_mut().map(Election::keep)) => {}
            }
            tracing::warn!("the Lease could not be kept, so this scaler is now on standby");
            registry.set_leading(false, wall_clock());
        }
    };
    let applying_controls = async {
        while let Some(controls) = changes.recv().await {
            tracing::info!("the mode is {}", controls.mode);
            registry.set_controls(controls);
        }
        std::future::pending().await
    };
    tokio::select! {
        error = campaign => return Err(error),
        () = applying_controls => {}
        () = stop => {}
    }
    if registry.state().is_leading {
        tokio::join!(planning.finish(), OptionFuture::from(openfaas.as_mut().map(openfaas::Provider::restore)));
    }
    OptionFuture::from(election.map(Election::resign)).await;
    Ok(())
}

/// If demand is read from Knative's counters, raises the lag to what their export needs, and returns the lag.
async fn raise_lag_for_pushes(config: &mut ScalerConfig, cluster: Option<&Cluster>) -> Option<Duration> {
    let uses_knative_counters =
        |source: &&mut PrometheusOptions| source.queries.calls == Queries::from(Preset::Knative).calls;
    let source = config.prometheus.as_mut().filter(uses_knative_counters)?;
    let export = knative::Export::read(cluster?, config.floors.knative.as_ref()?).await;
    if let Some(needed) = export.push_lag().filter(|needed| *needed > source.lag) {
        tracing::info!("Knative pushes its metrics by OTLP, so `lag` has been raised to {needed}");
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

/// Removes the floors that a scaler with this config has set on Knative, and the replicas that it has added in
/// OpenFaaS. Returns a message or an error for each, so that one failure does not stop the others from being released.
pub async fn release(config: &ScalerConfig) -> Vec<Result<String>> {
    let mut outcomes = Vec::new();
    if let Some(options) = &config.floors.knative {
        for access in config.access.by_namespace() {
            let releasing = async {
                let cluster = Cluster::new(&access).await?;
                knative::release(&cluster, options, &config.owner(&cluster)).await
            };
            outcomes.extend(releasing.await.unwrap_or_else(|error| vec![Err(error)]));
        }
    }
    if let Some(options) = &config.floors.openfaas {
        let releasing = async {
            let database = Database::parse(&config.database, Path::new("/")).map_err(Error::msg)?;
            if matches!(&database, Database::Sqlite(path) if !path.exists()) {
                return Ok(Vec::new());
            }
            anyhow::Ok(openfaas::Provider::new(options.clone(), Store::new(database)?).release().await)
        };
        outcomes.extend(releasing.await.unwrap_or_else(|error| vec![Err(error)]));
    }
    outcomes
}
