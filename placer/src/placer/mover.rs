//! Moves a pod by starting a replacement and then evicting the original. Each step is derived from the cluster's state,
//! so any replica can take over a move.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1 as core;
use preheat_cluster::{DELETION_COST, Election, Error, Events, Key, Move, Severity};
use preheat_placement::{Container, ContainerId, Migration};
use serde_json::json;

use super::plans::annotate_kept_nodes;
use super::{Owner, Shared};
use crate::ErrorLog;
use crate::objects::Pod;

const STEP_INTERVAL: Duration = Duration::from_millis(500);
/// After a move is abandoned, its Deployment is left alone for at least this long.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1800);
/// The pause after a Deployment's first move. Taints or affinities may keep a pod off the node that the placer
/// expected. To stop such a pod from moving for ever, a move within `PAUSES_REMEMBERED` pauses of the previous one
/// doubles the pause.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const MAX_PAUSE: Duration = Duration::from_secs(6 * 3600);
const PAUSES_REMEMBERED: u32 = 4;
/// How long a move waits for the replacement to find a node, or for a disruption budget to count the replacement.
const OBSTACLE_TIMEOUT: Duration = Duration::from_secs(30);
/// After this many seconds a gateway is assumed to have added the replacement, even if its pool has shrunk meanwhile.
const GATEWAY_SECONDS: u64 = 15;

struct Mover<'a> {
    shared: &'a Shared,
    began: Instant,
    /// The start and the length of each Deployment's pause.
    pauses: HashMap<Key, (Instant, Duration)>,
    /// For each blocked move, the time when it became blocked and the reason.
    obstacles: HashMap<(Key, i64), (Instant, &'static str)>,
}

/// Moves pods whenever this replica is the leader. Returns when `stop` completes.
pub(super) async fn run(shared: &Shared, stop: impl Future<Output = ()>) {
    let mut election = Election::new(shared.cluster.clone(), &format!("{}-mover", shared.config.scheduler));
    let mut mover = Mover { shared, began: Instant::now(), pauses: HashMap::new(), obstacles: HashMap::new() };
    let mut stop = pin!(stop);
    loop {
        let leading = async {
            election.win().await;
            tokio::select! {
                () = election.keep() => {}
                () = mover.work() => {}
            }
        };
        tokio::select! {
            () = leading => {}
            () = &mut stop => return election.resign().await,
        }
    }
}

impl Mover<'_> {
    async fn work(&mut self) {
        let (mut last_check, mut error_log) = (self.began, ErrorLog::default());
        loop {
            tokio::time::sleep(STEP_INTERVAL).await;
            if !self.shared.is_listed() || self.shared.pods.error().is_some() {
                continue;
            }
            let moving = self.shared.deployments.filter(|_, one| one.moving.is_some()).into_values();
            for owner in moving {
                log_failure(&owner, self.step(&owner).await);
            }
            if self.shared.config.interval <= last_check.elapsed().into() {
                last_check = Instant::now();
                error_log.record("cannot annotate a node", annotate_kept_nodes(self.shared).await.map_err(Into::into));
                for (owner, pod, migration, node) in self.wanted() {
                    log_failure(&owner, self.begin(&owner, &pod, &node, migration).await);
                }
            }
        }
    }

    fn wanted(&mut self) -> Vec<(Owner, Key, Migration, String)> {
        self.pauses.retain(|_, (since, pause)| since.elapsed() < *pause * PAUSES_REMEMBERED);
        self.obstacles.retain(|_, (since, _)| since.elapsed() < PAUSE_AFTER_FAILURE);
        let (shared, mut view) = (self.shared, self.shared.view.lock());
        let (pods, owners) = (shared.pods.items(), shared.deployments.items());
        let busy_nodes = Vec::from_iter(owners.values().filter_map(|owner| Some(&owner.moving.as_ref()?.node)));
        let movable = pods.iter().filter(|(_, pod)| pod.scheduler == shared.config.scheduler && pod.is_ready);
        let movable: HashMap<ContainerId, (&Key, &Owner)> = HashMap::from_iter(movable.filter_map(|(key, pod)| {
            let owner =
                owners.get(pod.deployment.as_ref()?).filter(|owner| owner.is_settled && owner.moving.is_none())?;
            let is_free = self.pauses.get(&owner.subject.key).is_none_or(|(since, pause)| since.elapsed() > *pause)
                && !busy_nodes.contains(&pod.node.as_ref()?);
            is_free.then_some((pod.container.id, (key, owner)))
        }));
        let may_move = |container: &Container| movable.contains_key(&container.id);
        let migrations = view.placer.migrations(self.began.elapsed().as_secs_f64(), may_move);
        let described = migrations.into_iter().map(|migration| {
            let (pod, owner) = movable[&migration.container];
            (owner.clone(), pod.clone(), migration, view.placer.state.nodes()[migration.from].node.name.to_string())
        });
        described.collect()
    }

    /// Starts a move. The gateway owns a function's replica count, and adds the replacement when it sees the move.
    async fn begin(&mut self, owner: &Owner, pod: &Key, node: &str, migration: Migration) -> Result<(), Error> {
        let pod_move = Move::new(&pod.name, node, owner.replicas);
        owner.write(&self.shared.cluster, Some(&pod_move), Some(owner.replicas + 1)).await?;
        let pause = self.pauses.get(&owner.subject.key).map_or(FIRST_PAUSE, |last| MAX_PAUSE.min(last.1 * 2));
        self.pauses.insert(owner.subject.key.clone(), (Instant::now(), pause));
        let note = format!("moving {} off {node}, {}", pod.name, migration.cause);
        self.report(owner, Severity::Normal, "Moving", &note);
        Ok(())
    }

    async fn step(&mut self, owner: &Owner) -> Result<(), Error> {
        let Some(pod_move) = &owner.moving else { return Ok(()) };
        let (key, mut others) =
            (Key::new(&owner.subject.key.namespace, &pod_move.pod), self.pods_of(&owner.subject.key));
        let Some(pod) = others.remove(&key).filter(|pod| !pod.is_deleting) else {
            return owner.end_move(&self.shared.cluster).await;
        };
        let this_move = (owner.subject.key.clone(), pod_move.since);
        let cause = match self.obstacles.get(&this_move) {
            _ if !owner.is_function && pod_move.replicas.checked_add(1) != Some(owner.replicas) => {
                Some("another writer has changed the replica count")
            }
            Some((since, obstacle)) if since.elapsed() > OBSTACLE_TIMEOUT => Some(*obstacle),
            _ => pod_move.is_overdue().then_some("the move has taken too long"),
        };
        if let Some(cause) = cause {
            return self.give_up(owner, pod_move, cause).await;
        }
        // A gateway's replica count also includes the pod that is leaving.
        let ready = others.values().filter(|pod| pod.is_ready).count() as u32;
        let is_replaced =
            ready + 1 >= owner.replicas && (ready >= pod_move.replicas || pod_move.age() > GATEWAY_SECONDS);
        let obstacle = if !is_replaced {
            others.values().any(|pod| pod.is_unschedulable).then_some("no other node can take its replacement")
        } else if pod_move.is_draining && pod.drained_for != Some(pod_move.since) {
            None
        } else {
            self.evict(owner, pod_move, &key, &pod.uid).await?
        };
        let earlier = self.obstacles.remove(&this_move).filter(|earlier| Some(earlier.1) == obstacle);
        self.obstacles.extend(obstacle.map(|obstacle| (this_move, earlier.unwrap_or((Instant::now(), obstacle)))));
        Ok(())
    }

    /// Evicts the pod, or returns the reason why it cannot be evicted yet. For a function, the first call is only a dry
    /// run, after which the gateway is asked to drain the pod.
    async fn evict(&self, owner: &Owner, pod_move: &Move, pod: &Key, uid: &str) -> Result<Option<&'static str>, Error> {
        let is_dry_run = owner.is_function && !pod_move.is_draining;
        match self.shared.cluster.evict(pod, uid, is_dry_run).await {
            Err(error) if error.status == Some(429) => {
                return Ok(Some("a disruption budget does not allow its eviction"));
            }
            Err(error) => return Err(error),
            Ok(()) if is_dry_run => {
                owner.write(&self.shared.cluster, Some(&Move { is_draining: true, ..pod_move.clone() }), None).await?
            }
            Ok(()) => {
                metrics::counter!("preheat_placer_moves_total", "outcome" => "moved").increment(1);
                // A later step restores the replica count. If it were lowered now, a ReplicaSet that has not yet seen
                // this pod leave would remove a second pod.
                let note = format!("evicted {} because its replacement is ready", pod_move.pod);
                self.report(owner, Severity::Normal, "Moved", &note);
            }
        }
        Ok(None)
    }

    fn pods_of(&self, deployment: &Key) -> HashMap<Key, Pod> {
        self.shared.pods.filter(|_, pod| pod.deployment.as_ref() == Some(deployment)).into_iter().collect()
    }

    /// Abandons a move. The replacement is removed, not the old pod, which a disruption budget may protect.
    async fn give_up(&mut self, owner: &Owner, pod_move: &Move, cause: &str) -> Result<(), Error> {
        let keep = json!({ "metadata": { "annotations": { DELETION_COST: "1" } } });
        self.shared.cluster.merge::<core::Pod>(&Key::new(&owner.subject.key.namespace, &pod_move.pod), keep).await?;
        owner.end_move(&self.shared.cluster).await?;
        let pause =
            self.pauses.get(&owner.subject.key).map_or(PAUSE_AFTER_FAILURE, |last| PAUSE_AFTER_FAILURE.max(last.1));
        self.pauses.insert(owner.subject.key.clone(), (Instant::now(), pause));
        metrics::counter!("preheat_placer_moves_total", "outcome" => "given_up").increment(1);
        self.report(
            owner,
            Severity::Warning,
            "NotMoved",
            &format!("{} stays on {}: {cause}", pod_move.pod, pod_move.node),
        );
        Ok(())
    }

    fn report(&self, owner: &Owner, severity: Severity, reason: &str, note: &str) {
        Events::new(self.shared.cluster.clone(), owner.subject.clone()).report(severity, reason, note);
    }
}

/// Logs a failed step. A conflict (409) is ignored, because it only means that the watch was behind.
fn log_failure(owner: &Owner, result: Result<(), Error>) {
    if let Some(error) = result.err().filter(|error| error.status != Some(409)) {
        tracing::warn!("{}: cannot move a pod: {error}", owner.subject.key);
    }
}
