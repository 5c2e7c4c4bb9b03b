//! The task that keeps one Deployment's replica count and pods in step with a pool.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration as StdDuration, SystemTime};

use futures_util::future::{BoxFuture, Fuse, FusedFuture, ready, try_join_all};
use futures_util::{FutureExt, TryFutureExt};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1 as core;
use preheat_cluster::{Cluster, DELETION_COST, Error, Events, Key, Move, Object, Severity, Subject, count};
use preheat_core::{Duration, Exit, Reason};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::Observer;
use crate::kubernetes::failure::{self, Inspection};
use crate::kubernetes::pod_map::PodMap;
use crate::kubernetes::replicas::Replicas;
use crate::kubernetes::{Pod, PodsBackend, Target};

/// Pods are inspected only when an instance has waited this long for one.
const INSPECTION_INTERVAL: StdDuration = StdDuration::from_secs(3);
/// The shorter inspection interval that applies when the Deployment itself reports that its pods are refused.
const REFUSED_INTERVAL: StdDuration = StdDuration::from_secs(1);
/// A failing pod is kept for this long, so that someone can debug it and it is not recreated again and again.
const FAILED_POD_RETENTION: StdDuration = StdDuration::from_secs(120);
/// Conflicts are not reported for this long at first, since the function's previous gateway may still be writing.
const HANDOVER: StdDuration = StdDuration::from_secs(2);
/// A deletion cost is minus the seconds since this time in 2020, so that a newly marked pod is removed before one that
/// was marked earlier and survived.
const COST_EPOCH: i64 = 1_600_000_000;

pub(super) struct DeploymentController {
    backend: PodsBackend,
    service: Key,
    observer: Arc<dyn Observer>,
    events: Events,
    pod_map: PodMap,
    replicas: Replicas,
    began: Instant,
    inspect_at: Instant,
    /// The last inspection covered the instances that began to wait for a pod at or before this time.
    inspected_before: Instant,
    drained_at: Instant,
    failing_until: Instant,
    /// No further Event about a failed start is reported until this time.
    next_failure_event_at: Instant,
    /// Why the API server refused the last write of the replica count, if it did.
    write_refusal: Option<String>,
    /// Whether the last good version has been tried since a pod was last ready, or since a start last failed.
    has_fallen_back: bool,
    /// Whether a pod is being kept only because of a rollout.
    is_held: bool,
    /// The pods on lost nodes, as of the last inspection. They count as replicas, so the count is raised by as many
    /// until no instance waits for a pod. The ReplicaSet then removes them, since it takes unready pods first.
    stranded: u32,
    /// No pod is removed until this time, since another gateway may still have calls on the pods.
    inherited_until: Instant,
    /// The write in progress, which yields the new resource version and the note for its Event. Requests run
    /// concurrently with the control loop, so that an unresponsive API server delays no call.
    writing: Fuse<BoxFuture<'static, Result<(u64, String), Error>>>,
    inspecting: Fuse<BoxFuture<'static, Inspection>>,
}

impl DeploymentController {
    pub(super) fn new(backend: PodsBackend, drain_timeout: Duration, observer: Arc<dyn Observer>) -> Self {
        let PodsBackend { kubernetes, target, requests, wake, .. } = &backend;
        let service = Key::new(&target.deployment.namespace, &target.service);
        kubernetes.listen(target.deployment.clone(), wake);
        kubernetes.listen(service.clone(), wake);
        let subject = Subject::new::<Deployment>(target.deployment.clone(), target.uid.clone());
        let ((replicas, version), now) = (requests.lock().found, Instant::now());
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
            next_failure_event_at: now,
            write_refusal: None,
            has_fallen_back: false,
            is_held: false,
            stranded: 0,
            inherited_until: if is_inherited { now + drain_timeout.min(Duration::DAY).into() } else { now },
            writing: Fuse::terminated(),
            inspecting: Fuse::terminated(),
            backend,
        }
    }

    pub(super) async fn run(mut self) {
        loop {
            let is_closed = self.apply_requests();
            if is_closed && self.pod_map.is_empty() {
                return self.release().await;
            }
            let wake_at = if is_closed { None } else { self.reconcile(Instant::now()) };
            tokio::select! {
                () = self.backend.wake.notified() => {}
                () = sleep_until(wake_at.unwrap_or(self.began)), if wake_at.is_some() => {}
                written = &mut self.writing => self.record_write(written),
                inspection = &mut self.inspecting => self.handle_failures(inspection),
            }
        }
    }

    /// Applies the pool's pending starts and stops, and returns whether the pool has closed. A stopped instance is
    /// reported gone at once: its pod gets no more calls, and the lower replica count then removes the pod.
    fn apply_requests(&mut self) -> bool {
        let mut requests = self.backend.requests.lock();
        let (start, stop, is_closed) =
            (std::mem::take(&mut requests.start), std::mem::take(&mut requests.stop), requests.is_closed);
        drop(requests);
        start.into_iter().for_each(|id| self.pod_map.add(id, Instant::now()));
        for id in stop.into_iter().filter(|id| self.pod_map.remove(*id)) {
            self.observer.clone().gone(id, Exit::Code(0));
        }
        is_closed
    }

    /// Brings the instances and the replica count up to date. Returns when to run again if no event arrives.
    fn reconcile(&mut self, now: Instant) -> Option<Instant> {
        let listed = self.backend.kubernetes.endpoints.read().pods(&self.service, self.backend.target.port.as_deref());
        let pods = listed.as_deref().unwrap_or_default();
        let workload = self.backend.workload();
        let moving =
            workload.as_ref().and_then(|workload| workload.moving.clone()).filter(|pod_move| !pod_move.is_overdue());
        self.pod_map.track_move(moving.as_ref(), pods);
        self.pod_map.mark_lost(pods).into_iter().for_each(|id| self.observer.clone().replace(id));
        for (id, address) in self.pod_map.bind(pods, now) {
            self.has_fallen_back = false;
            self.observer.clone().ready(id, address);
        }
        let workload = workload?;
        let drained_at = self.report_drained(moving.as_ref(), now);
        let requests = self.backend.requests.lock();
        // The pool has requests pending or has closed, so the wanted count may be halfway through a change.
        if !requests.start.is_empty() || !requests.stop.is_empty() || requests.is_closed {
            return None;
        }
        let (reason, wanted) = (requests.reason.unwrap_or(Reason::Held), self.pod_map.wanted());
        let reason =
            moving.as_ref().map_or_else(|| reason.to_string(), |pod_move| format!("{} is moving", pod_move.pod));
        drop(requests);

        let is_held = wanted == 0 && self.replicas.known > 0 && workload.rollout.is_unfinished;
        if !std::mem::replace(&mut self.is_held, is_held) && is_held {
            let note = "keeping one pod until the rollout ends, since only the new version would start from zero";
            self.events.report(Severity::Normal, "RolloutUnfinished", note);
        }
        if self.pod_map.waiting().next().is_none() {
            self.stranded = 0;
        }
        let wanted = wanted.max(is_held.into()) + self.stranded;
        let reason = if self.stranded > 0 { "a node is not responding".to_owned() } else { reason };
        if self.replicas.observe(workload.replicas, workload.version, wanted, now) && now > self.began + HANDOVER {
            let note = format!(
                "another writer set the replicas to {}, but Preheat wants {wanted}; \
                 remove the Deployment's HPA, or remove `replicas` from its manifest",
                workload.replicas
            );
            self.events.report(Severity::Warning, "ReplicasConflict", &note);
        }
        let mut write_at = self.replicas.due(wanted).filter(|_| self.writing.is_terminated());
        if wanted < self.replicas.known {
            write_at = write_at
                .max(write_at.and(Some(self.failing_until.max(self.inherited_until))))
                .filter(|_| !self.backend.kubernetes.is_leaving.load(Relaxed));
        }
        if write_at.take_if(|at| *at <= now).is_some() {
            self.write(wanted, pods, &reason, now);
        }

        let waiting = self.pod_map.waiting().next().filter(|_| self.inspecting.is_terminated());
        let is_refused = workload.refusal.is_some() && self.pod_map.bound() == 0;
        let interval = if is_refused { REFUSED_INTERVAL } else { INSPECTION_INTERVAL };
        let mut inspect_at = waiting.map(|(_, since)| self.inspect_at.max(since + interval));
        if inspect_at.take_if(|at| *at <= now).is_some() {
            (self.inspect_at, self.inspected_before) = (now + interval, now - interval);
            let cluster = self.backend.kubernetes.cluster.clone();
            let good_revision = self.backend.kubernetes.good_revisions.lock().get(&workload.subject.key).cloned();
            let write_refusal = self.write_refusal.clone().filter(|_| self.replicas.known == 0);
            self.inspecting = match listed.err().or(write_refusal) {
                None => failure::inspect(cluster, workload, good_revision.filter(|_| !self.has_fallen_back)).boxed(),
                Some(cause) => ready(Inspection { causes: vec![cause; wanted as usize], ..Default::default() }).boxed(),
            }
            .fuse();
        }
        [write_at, inspect_at, drained_at, self.pod_map.next_free()].into_iter().flatten().min()
    }

    /// Tells the placer that it may evict the drained pod, and repeats this until the move ends. Returns when to check
    /// again.
    fn report_drained(&mut self, moving: Option<&Move>, now: Instant) -> Option<Instant> {
        let pod_move = moving?;
        if self.pod_map.drained().is_some() && now >= self.drained_at.max(self.inherited_until) {
            self.drained_at = now + INSPECTION_INTERVAL;
            let (cluster, pod) =
                (self.backend.kubernetes.cluster.clone(), Key::new(&self.service.namespace, &pod_move.pod));
            let mark = json!({ "metadata": { "annotations": { Move::DRAINED: pod_move.since.to_string() } } });
            tokio::spawn(async move { cluster.merge::<core::Pod>(&pod, mark).await.is_ok() });
        }
        Some(now + INSPECTION_INTERVAL)
    }

    fn write(&mut self, wanted: u32, pods: &[Pod], reason: &str, now: Instant) {
        let mut victims = if wanted < self.replicas.known { self.pod_map.offer_spare(pods, now) } else { Vec::new() };
        victims.retain(|_| wanted > 0);
        let note = format!("scaled from {} to {wanted}: {reason}", self.replicas.known);
        self.replicas.attempt(wanted);
        let writing =
            scale(self.backend.kubernetes.cluster.clone(), self.backend.target.deployment.clone(), wanted, victims);
        self.writing = writing.map_ok(|version| (version, note)).boxed().fuse();
    }

    fn record_write(&mut self, written: Result<(u64, String), Error>) {
        self.pod_map.start_removal_grace(Instant::now());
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

    /// Handles the failures that an inspection found. The newest waiting instances fail first, since older ones may be
    /// about to get healthy pods.
    fn handle_failures(&mut self, Inspection { causes, viable, stranded, has_failing_pod, fallback }: Inspection) {
        self.stranded = stranded;
        let (now, Some(first_cause)) = (Instant::now(), causes.first()) else { return };
        if now >= self.next_failure_event_at {
            self.next_failure_event_at = now + FAILED_POD_RETENTION;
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
        let waiting = self.pod_map.waiting().skip(coming);
        let waiting = Vec::from_iter(waiting.filter(|(_, since)| *since <= self.inspected_before));
        for ((id, _), cause) in waiting.into_iter().rev().zip(causes) {
            // Without a failing pod to keep, the count falls at once. Its next rise makes the ReplicaSet retry without
            // a back-off.
            if has_failing_pod {
                self.failing_until = now + FAILED_POD_RETENTION;
            }
            self.has_fallen_back = false;
            self.pod_map.remove(id);
            self.observer.clone().gone(id, Exit::Other(cause));
        }
    }

    /// Scales the Deployment from zero to one if it is no longer a function, since no gateway would wake it.
    async fn release(mut self) {
        let (cluster, Target { deployment, uid, .. }) = (&self.backend.kubernetes.cluster, &self.backend.target);
        if self.backend.workload().is_none()
            && let Ok(Some(found)) = cluster.get::<Deployment>(deployment).await
            && found.metadata.uid.as_ref() == Some(uid)
            && !found.is_deleting()
            && count(found.spec.and_then(|spec| spec.replicas)) == 0
            && cluster.scale::<Deployment>(deployment, 1).await.is_ok()
        {
            self.events.report(Severity::Normal, "Released", "scaled from 0 to 1, because it is no longer a function");
        }
    }
}

/// Sets the replica count. A ReplicaSet removes the pods with the lowest deletion cost, so the pods without calls are
/// given a low cost first.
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
    for batch in victims.chunks(16) {
        try_join_all(batch.iter().map(mark)).await?;
    }
    cluster.scale::<Deployment>(&deployment, replicas).await
}
