//! `preheat place serve`: the placer beside a kube-scheduler. Each replica keeps a view of its own, and one moves pods.

mod extender;
mod images_file;
mod mover;
mod owner;
mod release;
mod reports;
mod view;
mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use preheat_cluster::{Cluster, Kind, Mirror};

use self::images_file::read_images;
use self::owner::Owner;
pub use self::release::release;
use self::view::View;
use super::objects::{Machine, Pod, UNFINISHED};
use super::rpc::{Credentials, Role};
use super::{PlacerJob, http, stop_signal};
use crate::{AllowedImages, Foresight, Placer, Table};

/// The webhook's Service sends reviews here for a moment after the signal.
const LAME_DUCK: std::time::Duration = std::time::Duration::from_secs(3);

struct Shared {
    job: PlacerJob,
    cluster: Cluster,
    nodes: Mirror<Machine>,
    pods: Mirror<Pod>,
    /// Only those in the config's namespaces.
    deployments: Mirror<Owner>,
    /// It is locked before any mirror is read.
    view: Mutex<View>,
    counts: Mutex<BTreeMap<&'static str, u64>>,
}

impl Shared {
    fn is_listed(&self) -> bool {
        self.nodes.is_listed() && self.pods.is_listed() && self.deployments.is_listed()
    }

    fn count(&self, series: &'static str) {
        *self.counts.lock().entry(series).or_default() += 1;
    }

    fn metrics(&self) -> Vec<(String, u64)> {
        let view = self.view.lock();
        let measured = view.placer.loads.nodes.iter().filter(|load| load.is_measured()).count();
        let gauges = [("measured_nodes", measured as u64), ("table_version", view.placer.tables[0].version)];
        self.counts
            .lock()
            .clone()
            .into_iter()
            .chain(gauges)
            .map(|(series, value)| (format!("placer_{series}"), value))
            .collect()
    }
}

/// Runs until a signal.
#[tokio::main]
pub async fn run_placer(job: PlacerJob, foresight: Option<Box<dyn Foresight>>) -> Result<()> {
    let stop = stop_signal()?;
    let needs_tls = job.tls.is_some() || job.aggregator.is_some() || job.webhook_listen.is_some();
    let credentials =
        needs_tls.then(|| Credentials::needed(job.tls.as_ref(), Role::Placer(&job.cluster)).cloned()).transpose()?;
    let mut placer = Placer::new(job.tuning, rand::random());
    placer.tables = vec![Table::shipped().into()];
    placer.images = job.images_file.as_deref().map(read_images).transpose()?.map(AllowedImages::new);
    let shared = Arc::new(Shared {
        cluster: Cluster::new(&job.access).await?,
        nodes: Mirror::new(Kind::NODE, Machine::read),
        pods: Mirror::new(Kind::POD, Pod::read).selecting(UNFINISHED.into()),
        deployments: Mirror::new(Kind::DEPLOYMENT, Owner::read),
        view: Mutex::new(View::new(placer)),
        counts: Mutex::default(),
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
    http::serve_health(job.listen, move || probed.is_listed(), move || counted.metrics()).await?;
    if let Some(credentials) = credentials {
        tokio::spawn(reports::follow_agents(shared.clone(), credentials.clone(), foresight));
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
        () = shared.nodes.follow(&everywhere, "", |_, was, is| shared.view.lock().node_changed(was, is)) => {}
        () = shared.pods.follow(&everywhere, "", |_, was, is| shared.view.lock().pod_changed(was, is)) => {}
        () = shared.deployments.follow(&shared.cluster, "", |_, _, _| {}) => {}
        () = leaving => {}
    }
    Ok(())
}
