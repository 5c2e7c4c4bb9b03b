//! `preheat place serve`: the placer that runs beside a kube-scheduler. Each replica keeps its own view of the cluster,
//! and one elected replica moves pods.

mod extender;
mod images_file;
mod mover;
mod owner;
mod plans;
mod release;
mod reports;
mod view;
mod webhook;

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1 as core;
use metrics::gauge;
use parking_lot::Mutex;
use preheat_cluster::{Cache, Cluster};

use self::images_file::read_images;
use self::owner::Owner;
pub use self::release::release;
use self::view::View;
use super::objects::{ClusterNode, Pod, UNFINISHED};
use super::rpc::{Credentials, Role};
use super::{PlacerConfig, http, stop_signal};
use preheat_placement::{AllowedImages, LoadForecaster, Placer, Table};

/// How long to keep serving after a stop signal, because the webhook's Service still sends reviews here for a moment.
const SHUTDOWN_DELAY: std::time::Duration = std::time::Duration::from_secs(3);

struct Shared {
    config: PlacerConfig,
    cluster: Cluster,
    nodes: Cache<core::Node, ClusterNode>,
    pods: Cache<core::Pod, Pod>,
    /// The Deployments in the configured namespaces.
    deployments: Cache<Deployment, Owner>,
    /// Code that needs both the view and a cache must lock the view first.
    view: Mutex<View>,
}

impl Shared {
    fn is_listed(&self) -> bool {
        self.nodes.is_listed() && self.pods.is_listed() && self.deployments.is_listed()
    }

    fn record_metrics(&self) {
        let view = self.view.lock();
        let measured = view.placer.measured_nodes();
        gauge!("preheat_placer_measured_nodes").set(measured as f64);
        gauge!("preheat_placer_measured_pods").set(view.placer.measured_containers() as f64);
        gauge!("preheat_placer_planned_workloads").set(view.placer.planned_workloads() as f64);
        gauge!("preheat_placer_table_version").set(view.placer.tables[0].version as f64);
    }
}

/// Runs the placer until SIGTERM or Ctrl-C.
#[tokio::main]
pub async fn run_placer(config: PlacerConfig, forecaster: Option<Box<dyn LoadForecaster>>) -> Result<()> {
    let stop = stop_signal()?;
    let needs_tls = config.tls.is_some() || config.aggregator.is_some() || config.webhook_listen.is_some();
    let credentials = needs_tls
        .then(|| Credentials::require(config.tls.as_ref(), Role::Placer(&config.cluster)).cloned())
        .transpose()?;
    let mut placer = Placer::new(config.settings, rand::random());
    placer.tables = vec![Table::shipped().into()];
    placer.round_seconds = config.interval.as_secs_f64() as f32;
    placer.images = config.images_file.as_deref().map(read_images).transpose()?.map(AllowedImages::new);
    let shared = Arc::new(Shared {
        cluster: Cluster::new(&config.access).await?,
        nodes: Cache::new(ClusterNode::read),
        pods: Cache::new(Pod::read).selecting(UNFINISHED.into()),
        deployments: Cache::new(Owner::read),
        view: Mutex::new(View::new(placer)),
        config,
    });
    let (config, everywhere) = (&shared.config, shared.cluster.everywhere());

    let extender = http::bind(config.extender_listen, "kube-scheduler").await?;
    tokio::spawn(axum::serve(extender, extender::routes(shared.clone())).into_future());
    if let Some((address, credentials)) = config.webhook_listen.zip(credentials.clone()) {
        let (listener, routes) = (http::bind(address, "the API server").await?, webhook::routes(shared.clone()));
        tokio::spawn(async move { http::serve_tls(listener, &credentials, false, routes).await });
    }
    let (probed, counted) = (shared.clone(), shared.clone());
    http::serve_health(config.listen, move || probed.is_listed(), move || counted.record_metrics()).await?;
    if let Some(credentials) = credentials {
        tokio::spawn(reports::follow_agents(shared.clone(), credentials.clone(), forecaster));
        tokio::spawn(reports::follow_table(shared.clone(), credentials));
    }
    if config.settings.plans {
        tokio::spawn(plans::follow(shared.clone()));
    }
    tokio::spawn(images_file::follow(shared.clone()));
    let leaving = async {
        mover::run(&shared, stop).await;
        if config.webhook_listen.is_some() {
            tokio::time::sleep(SHUTDOWN_DELAY).await;
        }
    };
    tokio::select! {
        () = shared.nodes.run(&everywhere, "", |_, was, is| shared.view.lock().node_changed(was, is)) => {}
        () = shared.pods.run(&everywhere, "", |_, was, is| shared.view.lock().pod_changed(was, is)) => {}
        () = shared.deployments.run(&shared.cluster, "", |_, _, _| {}) => {}
        () = leaving => {}
    }
    Ok(())
}
