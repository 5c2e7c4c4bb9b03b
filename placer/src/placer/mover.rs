//! Moves pods: a replacement first, then an eviction. Each step follows from what the cluster shows, so any replica can
//! take over.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1 as core;
use preheat_cluster::{DELETION_COST, Election, Error, Events, Key, Move, Severity};
use preheat_placement::{Container, ContainerId, Migration};
use serde_json::json;

use super::{Owner, Shared};
use crate::objects::Pod;

const STEP_INTERVAL: Duration = Duration::from_millis(500);
/// After a move that was given up, a Deployment is left alone for so long.
const TRUCE: Duration = Duration::from_secs(1800);
/// Taints or affinities may keep a pod from the home that the placer had in mind. So that it does not wander for ever,
/// a move that comes within a few pauses of the last doubles its Deployment's pause.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const MAX_PAUSE: Duration = Duration::from_secs(6 * 3600);
const PAUSES_REMEMBERED: u32 = 4;
/// A disruption budget gets so long to count the replacement, and the replacement so long to find a node.
const PATIENCE: Duration = Duration::from_secs(30);
/// By then a gateway has added its replica, though its pool may have shrunk meanwhile.
const GATEWAY_SECONDS: u64 = 15;

struct Mover<'a> {
    shared: &'a Shared,
    began: Instant,
    /// Since when each Deployment is left alone, and for how long.
    pauses: HashMap<Key, (Instant, Duration)>,
    /// Since when each move has been held up, and by what.
    obstacles: HashMap<(Key, i64), (Instant, &'static str)>,
}

/// Returns after `stop`.
pub(super) async fn run(shared: &Shared, stop: impl Future<Output = ()>) {
    let mut election = Election::new(shared.cluster.clone(), &format!("{}-mover", shared.job.scheduler));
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
        let mut looked = self.began;
        loop {
            tokio::time::sleep(STEP_INTERVAL).await;
            if !self.shared.is_listed() || self.shared.pods.error().is_some() {
                continue;
            }
            let moving = self.shared.deployments.filter(|_, one| one.moving.is_some()).into_values();
            for owner in moving {
                note(&owner, self.step(&owner).await);
            }
            if looked.elapsed() >= self.shared.job.interval.into() {
                looked = Instant::now();
                for (owner, pod, migration, node) in self.wanted() {
                    note(&owner, self.begin(&owner, &pod, &node, migration).await);
                }
            }
        }
    }

    fn wanted(&mut self) -> Vec<(Owner, Key, Migration, String)> {
        self.pauses.retain(|_, (since, pause)| since.elapsed() < *pause * PAUSES_REMEMBERED);
        self.obstacles.retain(|_, (since, _)| since.elapsed() < TRUCE);
        let (shared, mut view) = (self.shared, self.shared.view.lock());
        let (pods, owners) = (shared.pods.items(), shared.deployments.items());
        let busy_nodes = Vec::from_iter(owners.values().filter_map(|owner| Some(&owner.moving.as_ref()?.node)));
        let movable = pods.iter().filter(|(_, pod)| pod.scheduler == shared.job.scheduler && pod.is_ready);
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
            (owner.clone(), pod.clone(), migration, view.placer.ledger.accounts()[migration.from].node.name.to_string())
        });
        described.collect()
    }

    /// A function's count is the gateway's, which adds the replacement when it sees the move.
    async fn begin(&mut self, owner: &Owner, pod: &Key, node: &str, migration: Migration) -> Result<(), Error> {
        let order = Move::new(&pod.name, node, owner.replicas);
        owner.write(&self.shared.cluster, Some(&order), Some(owner.replicas + 1)).await?;
        let pause = self.pauses.get(&owner.subject.key).map_or(FIRST_PAUSE, |last| MAX_PAUSE.min(last.1 * 2));
        self.pauses.insert(owner.subject.key.clone(), (Instant::now(), pause));
        let note = format!("moving {} off {node}, {}", pod.name, migration.cause);
        self.report(owner, Severity::Normal, "Moving", &note);
        Ok(())
    }

    async fn step(&mut self, owner: &Owner) -> Result<(), Error> {
        let Some(order) = &owner.moving else { return Ok(()) };
        let (key, mut others) = (Key::new(&owner.subject.key.namespace, &order.pod), self.pods_of(&owner.subject.key));
        let Some(pod) = others.remove(&key).filter(|pod| !pod.is_deleting) else {
            return owner.end_move(&self.shared.cluster).await;
        };
        let this_move = (owner.subject.key.clone(), order.since);
        let cause = match self.obstacles.get(&this_move) {
            _ if !owner.is_function && order.replicas.checked_add(1) != Some(owner.replicas) => {
                Some("another writer has set the replicas")
            }
            Some((since, obstacle)) if since.elapsed() > PATIENCE => Some(*obstacle),
            _ => order.is_overdue().then_some("it has taken too long"),
        };
        if let Some(cause) = cause {
            return self.give_up(owner, order, cause).await;
        }
        // A gateway has the pod that is leaving among its count too.
        let ready = others.values().filter(|pod| pod.is_ready).count() as u32;
        let is_replaced = ready + 1 >= owner.replicas && (ready >= order.replicas || order.age() > GATEWAY_SECONDS);
        let obstacle = if !is_replaced {
            others.values().any(|pod| pod.is_unschedulable).then_some("no other node can take it")
        } else if order.is_draining && pod.drained_for != Some(order.since) {
            None
        } else {
            self.evict(owner, order, &key, &pod.uid).await?
        };
        let earlier = self.obstacles.remove(&this_move).filter(|earlier| Some(earlier.1) == obstacle);
        self.obstacles.extend(obstacle.map(|obstacle| (this_move, earlier.unwrap_or((Instant::now(), obstacle)))));
        Ok(())
    }

    /// For a function it first only asks, and has the gateway drain the pod. Returns what stands in the way.
    async fn evict(&self, owner: &Owner, order: &Move, pod: &Key, uid: &str) -> Result<Option<&'static str>, Error> {
        let is_trial = owner.is_function && !order.is_draining;
        match self.shared.cluster.evict(pod, uid, is_trial).await {
            Err(error) if error.status == Some(429) => return Ok(Some("a disruption budget does not allow it")),
            Err(error) => return Err(error),
            Ok(()) if is_trial => {
                owner.write(&self.shared.cluster, Some(&Move { is_draining: true, ..order.clone() }), None).await?
            }
            Ok(()) => {
                metrics::counter!("preheat_placer_moves_total", "outcome" => "moved").increment(1);
                // The count goes back at a later step. A ReplicaSet that has not yet seen this pod go would remove another.
                let note = format!("evicted {}, as its replacement is ready", order.pod);
                self.report(owner, Severity::Normal, "Moved", &note);
            }
        }
        Ok(None)
    }

    fn pods_of(&self, deployment: &Key) -> HashMap<Key, Pod> {
        self.shared.pods.filter(|_, pod| pod.deployment.as_ref() == Some(deployment)).into_iter().collect()
    }

    /// The replacement is what goes then, since the old pod may be one that a budget protects.
    async fn give_up(&mut self, owner: &Owner, order: &Move, cause: &str) -> Result<(), Error> {
        let keep = json!({ "metadata": { "annotations": { DELETION_COST: "1" } } });
        self.shared.cluster.merge::<core::Pod>(&Key::new(&owner.subject.key.namespace, &order.pod), keep).await?;
        owner.end_move(&self.shared.cluster).await?;
        let pause = self.pauses.get(&owner.subject.key).map_or(TRUCE, |last| TRUCE.max(last.1));
        self.pauses.insert(owner.subject.key.clone(), (Instant::now(), pause));
        metrics::counter!("preheat_placer_moves_total", "outcome" => "given_up").increment(1);
        self.report(owner, Severity::Warning, "NotMoved", &format!("{} stays on {}: {cause}", order.pod, order.node));
        Ok(())
    }

    fn report(&self, owner: &Owner, severity: Severity, reason: &str, note: &str) {
        Events::new(self.shared.cluster.clone(), owner.subject.clone()).report(severity, reason, note);
    }
}

/// A conflict means only that the watch was behind.
fn note(owner: &Owner, result: Result<(), Error>) {
    if let Some(error) = result.err().filter(|error| error.status != Some(409)) {
        tracing::warn!("{}: cannot move a pod: {error}", owner.subject.key);
    }
}
