//! `preheat place serve`: the placer beside a kube-scheduler. Each replica keeps a view of its own, and one moves pods.

mod extender;
mod images_file;
mod mover;
mod owner;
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
use super::objects::{Machine, Pod, UNFINISHED};
use super::rpc::{Credentials, Role};
use super::{PlacerConfig, http, stop_signal};
use preheat_placement::{AllowedImages, LoadForecaster, Placer, Table};

/// The webhook's Service sends reviews here for a moment after the signal.
const LAME_DUCK: std::time::Duration = std::time::Duration::from_secs(3);

struct Shared {
    job: PlacerConfig,
    cluster: Cluster,
    nodes: Cache<core::Node, Machine>,
    pods: Cache<core::Pod, Pod>,
    /// Only those in the config's namespaces.
    deployments: Cache<Deployment, Owner>,
    /// It is locked before any cache is read.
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
        gauge!("preheat_placer_table_version").set(view.placer.tables[0].version as f64);
    }
}

/// Runs until a signal.
#[tokio::main]
pub async fn run_placer(job: PlacerConfig, forecaster: Option<Box<dyn LoadForecaster>>) -> Result<()> {
    let stop = stop_signal()?;
    let needs_tls = job.tls.is_some() || job.aggregator.is_some() || job.webhook_listen.is_some();
    let credentials =
        needs_tls.then(|| Credentials::needed(job.tls.as_ref(), Role::Placer(&job.cluster)).cloned()).transpose()?;
    let mut placer = Placer::new(job.tuning, rand::random());
    placer.tables = vec![Table::shipped().into()];
    placer.images = job.images_file.as_deref().map(read_images).transpose()?.map(AllowedImages::new);
    let shared = Arc::new(Shared {
        cluster: Cluster::new(&job.access).await?,
        nodes: Cache::new(Machine::read),
        pods: Cache::new(Pod::read).selecting(UNFINISHED.into()),
        deployments: Cache::new(Owner::read),
        view: Mutex::new(View::new(placer)),
        job,
    });
    let (job, everywhere) = (&shared.job, shared.cluster.everywhere());

    let extender = http::bind(job.extender_listen, "kube-scheduler").await?;
    tokio::spawn(axum::serve(extender, extender::routes(shared.clone())).into_future());
    if let Some((address, credentials)) = job.webhook_listen.zip(credentials.clone()) {
        let (listener, routes) = (http::bind(address, "the API server").await?, webhook::routes(shared.clone()));
        tokio::spawn(async move { http::serve_tls(listener, &credentials, false, routes).await });
    }
    let (probed, counted) = (shared.clone(), shared.clone());
    http::serve_health(job.listen, move || probed.is_listed(), move || counted.record_metrics()).await?;
    if let Some(credentials) = credentials {
        tokio::spawn(reports::follow_agents(shared.clone(), credentials.clone(), forecaster));
        tokio::spawn(reports::follow_table(shared.clone(), credentials));
    }
    tokio::spawn(images_file::follow(shared.clone()));
    let leaving = async {
        mover::run(&shared, stop).await;
        if job.webhook_listen.is_some() {
            tokio::time::sleep(LAME_DUCK).await;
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
