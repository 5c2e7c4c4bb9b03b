//! One task for each Deployment, which keeps its count and its pods in step with a pool.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration as StdDuration, SystemTime};

use futures_util::future::{BoxFuture, Fuse, FusedFuture, try_join_all};
use futures_util::{FutureExt, TryFutureExt};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1 as core;
use preheat_cluster::{Cluster, DELETION_COST, Error, Events, Key, Move, Object, Severity, Subject, count};
use preheat_core::{Duration, Exit, Reason};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::failure::{self, Inspection};
use super::pod_map::PodMap;
use super::replicas::Replicas;
use super::{Pod, Pods, Target};
use crate::Observer;

/// Pods are looked at only when one is slow to come.
const INSPECTION_INTERVAL: StdDuration = StdDuration::from_secs(3);
/// Where the Deployment itself says that its pods are refused, there is less to wait for.
const REFUSED_INTERVAL: StdDuration = StdDuration::from_secs(1);
/// A failing pod is left for so long, so that it can be looked into, and is not made again and again.
const POST_MORTEM: StdDuration = StdDuration::from_secs(120);
/// The gateway that had the function before may still be writing.
const HANDOVER: StdDuration = StdDuration::from_secs(2);
/// A cost is minus the seconds since this, in 2020, so that a later victim goes before one that was passed over.
const COST_EPOCH: i64 = 1_600_000_000;

pub(super) struct DeploymentController {
    pods: Pods,
    service: Key,
    observer: Arc<dyn Observer>,
    events: Events,
    pod_map: PodMap,
    replicas: Replicas,
    began: Instant,
    inspect_at: Instant,
    /// The last inspection was about the instances that have been awaited since before this.
    inspected_before: Instant,
    drained_at: Instant,
    failing_until: Instant,
    /// Until then no further failure of a start gets an Event.
    quiet_until: Instant,
    /// Why the API server refused the last write of the count, if it did.
    write_refusal: Option<String>,
    /// Whether the last good version has been tried since a pod was last ready, or since a start last failed.
    has_fallen_back: bool,
    /// Whether a pod is being kept only because of a rollout.
    is_held: bool,
    /// Until then another gateway may have calls on its pods, so none is removed.
    inherited_until: Instant,
    /// Requests run beside the rest, so that a silent API server holds up no call. This one yields its Event's note.
    writing: Fuse<BoxFuture<'static, Result<(u64, String), Error>>>,
    inspecting: Fuse<BoxFuture<'static, Inspection>>,
}

impl DeploymentController {
    pub(super) fn new(pods: Pods, drain_timeout: Duration, observer: Arc<dyn Observer>) -> Self {
        let Pods { kubernetes, target, orders, wake, .. } = &pods;
        let service = Key::new(&target.deployment.namespace, &target.service);
        kubernetes.listen(target.deployment.clone(), wake);
        kubernetes.listen(service.clone(), wake);
        let subject = Subject::new::<Deployment>(target.deployment.clone(), target.uid.clone());
        let ((replicas, version), now) = (orders.lock().found, Instant::now());
        let is_inherited = replicas > 0 && kubernetes.gateways.is_some();
        Self {
            service,
            observer,
            events: Events::new(kubernetes.cluster.clone(), subject),
            pod_map: PodMap::default(),
            replicas: Replicas::new(replicas, version, now),
            began: now,
            inspect_at: now,
            inspected_before: now,
            drained_at: now,
            failing_until: now,
            quiet_until: now,
            write_refusal: None,
            has_fallen_back: false,
            is_held: false,
            inherited_until: if is_inherited { now + drain_timeout.min(Duration::DAY).into() } else { now },
            writing: Fuse::terminated(),
            inspecting: Fuse::terminated(),
            pods,
        }
    }

    pub(super) async fn run(mut self) {
        loop {
            let is_let_go = self.take_orders();
            if is_let_go && self.pod_map.is_empty() {
                return self.hand_back().await;
            }
            let wake_at = if is_let_go { None } else { self.reconcile(Instant::now()) };
            tokio::select! {
                () = self.pods.wake.notified() => {}
                () = sleep_until(wake_at.unwrap_or(self.began)), if wake_at.is_some() => {}
                written = &mut self.writing => self.note_write(written),
                inspection = &mut self.inspecting => self.fail(inspection),
            }
        }
    }

    /// An instance is gone as soon as it is stopped: its pod gets no more calls, and the count does the rest.
    fn take_orders(&mut self) -> bool {
        let mut orders = self.pods.orders.lock();
        let (start, stop, is_let_go) =
            (std::mem::take(&mut orders.start), std::mem::take(&mut orders.stop), orders.is_let_go);
        drop(orders);
        start.into_iter().for_each(|id| self.pod_map.add(id, Instant::now()));
        for id in stop.into_iter().filter(|id| self.pod_map.remove(*id)) {
            self.observer.clone().gone(id, Exit::Code(0));
        }
        is_let_go
    }

    /// Returns when to look again if nothing happens.
    fn reconcile(&mut self, now: Instant) -> Option<Instant> {
        let listed = self.pods.kubernetes.endpoints.read().of(&self.service, self.pods.target.port.as_deref());
        let pods = listed.as_deref().unwrap_or_default();
        let workload = self.pods.workload();
        let moving = workload.as_ref().and_then(|workload| workload.moving.clone()).filter(|order| !order.is_overdue());
        self.pod_map.follow(moving.as_ref(), pods);
        self.pod_map.lose(pods).into_iter().for_each(|id| self.observer.clone().replace(id));
        for (id, address) in self.pod_map.bind(pods, now) {
            self.has_fallen_back = false;
            self.observer.clone().ready(id, address);
        }
        let workload = workload?;
        let drained_at = self.say_drained(moving.as_ref(), now);
        let orders = self.pods.orders.lock();
        // The count is between two changes that belong together.
        if !orders.start.is_empty() || !orders.stop.is_empty() || orders.is_let_go {
            return None;
        }
        let (reason, wanted) = (orders.reason.unwrap_or(Reason::Held), self.pod_map.wanted());
        let reason = moving.as_ref().map_or_else(|| reason.to_string(), |order| format!("{} is moving", order.pod));
        drop(orders);

        let is_held = wanted == 0 && self.replicas.known > 0 && workload.rollout.is_unfinished;
        if !std::mem::replace(&mut self.is_held, is_held) && is_held {
            let note = "one pod is kept until its rollout ends, since only the new version would come back from zero";
            self.events.report(Severity::Normal, "RolloutUnfinished", note);
        }
        let wanted = wanted.max(is_held.into());
        if self.replicas.observe(workload.replicas, workload.version, wanted, now) && now > self.began + HANDOVER {
            let note = format!(
                "another writer set the replicas to {}, where {wanted} are wanted; remove its HPA, or `replicas` from its manifest",
                workload.replicas
            );
            self.events.report(Severity::Warning, "ReplicasConflict", &note);
        }
        let mut write_at = self.replicas.due(wanted).filter(|_| self.writing.is_terminated());
        if wanted < self.replicas.known {
            write_at = write_at
                .max(write_at.and(Some(self.failing_until.max(self.inherited_until))))
                .filter(|_| !self.pods.kubernetes.is_leaving.load(Relaxed));
        }
        if write_at.take_if(|at| *at <= now).is_some() {
            self.write(wanted, pods, &reason, now);
        }

        let awaited = self.pod_map.awaited().next().filter(|_| self.inspecting.is_terminated());
        let is_refused = workload.refusal.is_some() && self.pod_map.bound() == 0;
        let interval = if is_refused { REFUSED_INTERVAL } else { INSPECTION_INTERVAL };
        let mut inspect_at = awaited.map(|(_, since)| self.inspect_at.max(since + interval));
        if inspect_at.take_if(|at| *at <= now).is_some() {
            (self.inspect_at, self.inspected_before) = (now + interval, now - interval);
            let cluster = self.pods.kubernetes.cluster.clone();
            let good_revision = self.pods.kubernetes.good_revisions.lock().get(&workload.subject.key).cloned();
            let write_refusal = self.write_refusal.clone().filter(|_| self.replicas.known == 0);
            self.inspecting = match listed.err().or(write_refusal) {
                None => failure::inspect(cluster, workload, good_revision.filter(|_| !self.has_fallen_back)).boxed(),
                Some(cause) => std::future::ready(Inspection::of_all(cause, wanted)).boxed(),
            }
            .fuse();
        }
        [write_at, inspect_at, drained_at, self.pod_map.next_free()].into_iter().flatten().min()
    }

    /// Tells the placer that it may evict, again and again until the move is over. Returns when to look again.
    fn say_drained(&mut self, moving: Option<&Move>, now: Instant) -> Option<Instant> {
        let order = moving?;
        if self.pod_map.drained().is_some() && now >= self.drained_at.max(self.inherited_until) {
            self.drained_at = now + INSPECTION_INTERVAL;
            let (cluster, pod) = (self.pods.kubernetes.cluster.clone(), Key::new(&self.service.namespace, &order.pod));
            let mark = json!({ "metadata": { "annotations": { Move::DRAINED: order.since.to_string() } } });
            tokio::spawn(async move { cluster.merge::<core::Pod>(&pod, mark).await.is_ok() });
        }
        Some(now + INSPECTION_INTERVAL)
    }

    fn write(&mut self, wanted: u32, pods: &[Pod], reason: &str, now: Instant) {
        let mut victims = if wanted < self.replicas.known { self.pod_map.offer_spare(pods, now) } else { Vec::new() };
        victims.retain(|_| wanted > 0);
        let note = format!("scaled from {} to {wanted}: {reason}", self.replicas.known);
        self.replicas.attempt(wanted);
        let writing = scale(self.pods.kubernetes.cluster.clone(), self.pods.target.deployment.clone(), wanted, victims);
        self.writing = writing.map_ok(|version| (version, note)).boxed().fuse();
    }

    fn note_write(&mut self, written: Result<(u64, String), Error>) {
        self.pod_map.offered_at(Instant::now());
        let refusal = written.as_ref().err().filter(|error| matches!(error.status, Some(400 | 403 | 422)));
        self.write_refusal = refusal.map(|error| format!("Kubernetes refuses to scale it: {error}"));
        match written {
            Ok((version, note)) => {
                self.replicas.written(version, Instant::now());
                self.events.report(Severity::Normal, "Scaled", &note);
            }
            Err(error) if self.replicas.failed(Instant::now()) => {
                self.events.report(Severity::Warning, "ScalingFailed", &format!("cannot scale it: {error}"));
            }
            Err(_) => {}
        }
    }

    /// The newest instances are given up, since older ones may be about to get pods that are well.
    fn fail(&mut self, Inspection { causes, viable, has_failing_pod, fallback }: Inspection) {
        let (now, Some(first_cause)) = (Instant::now(), causes.first()) else { return };
        if now >= self.quiet_until {
            self.quiet_until = now + POST_MORTEM;
            self.events.report(Severity::Warning, "StartFailed", first_cause);
        }
        if let Some(name) = fallback {
            self.has_fallen_back = true;
            let note = format!("started {name}, the last version that worked, because {first_cause}");
            self.events.report(Severity::Warning, "FellBack", &note);
        }
        // A quota may have room again at any moment, and meanwhile the pods that exist take the calls.
        if !has_failing_pod && self.pod_map.bound() > 0 {
            return;
        }
        let coming = viable.saturating_sub(self.pod_map.bound());
        let awaited = self.pod_map.awaited().skip(coming);
        let awaited = Vec::from_iter(awaited.filter(|(_, since)| *since <= self.inspected_before));
        for ((id, _), cause) in awaited.into_iter().rev().zip(causes) {
            // Otherwise the count falls at once. Its next rise makes the ReplicaSet try again without a back-off.
            if has_failing_pod {
                self.failing_until = now + POST_MORTEM;
            }
            self.has_fallen_back = false;
            self.pod_map.remove(id);
            self.observer.clone().gone(id, Exit::Other(cause));
        }
    }

    /// A Deployment that is no function any more must not be left without a pod.
    async fn hand_back(mut self) {
        let (cluster, Target { deployment, uid, .. }) = (&self.pods.kubernetes.cluster, &self.pods.target);
        if self.pods.workload().is_none()
            && let Ok(Some(found)) = cluster.get::<Deployment>(deployment).await
            && found.metadata.uid.as_ref() == Some(uid)
            && !found.is_deleting()
            && count(found.spec.and_then(|spec| spec.replicas)) == 0
            && cluster.scale::<Deployment>(deployment, 1).await.is_ok()
        {
            self.events.report(Severity::Normal, "Released", "scaled from 0 to 1, as it is no function any more");
        }
    }
}

/// The ReplicaSet removes the pods that cost least, so those without calls are marked first.
async fn scale(cluster: Cluster, deployment: Key, replicas: u32, victims: Vec<String>) -> Result<u64, Error> {
    let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
    let cost = json!({ "metadata": { "annotations": { DELETION_COST: (COST_EPOCH - seconds).to_string() } } });
    let mark = async |pod: &String| match cluster
        .merge::<core::Pod>(&Key::new(&deployment.namespace, pod), cost.clone())
        .await
    {
        Err(error) if error.status != Some(404) => Err(error),
        _ => Ok(()),
    };
    for some in victims.chunks(16) {
        try_join_all(some.iter().map(mark)).await?;
    }
    cluster.scale::<Deployment>(&deployment, replicas).await
}
