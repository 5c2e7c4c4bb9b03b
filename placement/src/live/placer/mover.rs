//! Moves pods: a replacement first, then an eviction. Each step follows from what the cluster shows, so any replica can
//! take over.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use preheat_cluster::{Election, Error, Events, Key, Kind, Move, Object, Severity, Subject};
use serde_json::{Value, json};

use super::Shared;
use crate::live::objects::Pod;
use crate::{Cause, Container, ContainerId, Migration};

const STEP_INTERVAL: Duration = Duration::from_millis(500);
/// After a move that was given up, a Deployment is left alone for so long.
const TRUCE: Duration = Duration::from_secs(1800);
/// Taints or affinities may keep a pod from the home that the placer had in mind. So that it does not wander for ever,
/// each move to empty a node doubles its Deployment's pause.
const FIRST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(86_400);
/// Disruption budgets get so long to count the replacement.
const BUDGET_PATIENCE: Duration = Duration::from_secs(30);
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// A Deployment.
#[derive(Clone, PartialEq)]
pub(super) struct Owner {
    pub(super) is_function: bool,
    pub(super) moving: Option<Move>,
    subject: Subject,
    version: u64,
    replicas: u32,
    /// All its pods are ready and of its latest template, and no other controller owns it, as Knative does.
    is_settled: bool,
}

impl Owner {
    pub(super) fn read(object: &Object) -> Option<Self> {
        let replicas = object.count("/spec/replicas");
        let counts =
            ["replicas", "readyReplicas", "updatedReplicas"].map(|count| object.count(&format!("/status/{count}")));
        Some(Self {
            is_function: object.is_function(),
            moving: Move::read(object),
            subject: object.subject(Kind::DEPLOYMENT),
            version: object.version,
            replicas,
            is_settled: counts == [replicas; 3] && object.owner.is_none() && !object.is_deleting,
        })
    }
}

struct Mover<'a> {
    shared: &'a Shared,
    began: Instant,
    truces: HashMap<Key, Instant>,
    /// The last move to empty a node, and the pause after it.
    drainings: HashMap<Key, (Instant, Duration)>,
    /// Since when each Deployment's eviction has been refused.
    refused: HashMap<Key, Instant>,
}

/// Returns after `stop`.
pub(super) async fn run(shared: &Shared, stop: impl Future<Output = ()>) {
    let mut election = Election::new(shared.cluster.clone(), &format!("{}-mover", shared.job.scheduler));
    let mut mover = Mover {
        shared,
        began: Instant::now(),
        truces: HashMap::new(),
        drainings: HashMap::new(),
        refused: HashMap::new(),
    };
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
            if !self.shared.is_listed() || self.shared.pods.trouble().is_some() {
                continue;
            }
            let moving =
                Vec::from_iter(self.shared.deployments.items().values().filter(|one| one.moving.is_some()).cloned());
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
        self.truces.retain(|_, since| since.elapsed() < TRUCE);
        self.drainings.retain(|_, last| last.0.elapsed() < LONGEST_PAUSE * 2);
        let (shared, mut view) = (self.shared, self.shared.view.lock());
        let (pods, owners) = (shared.pods.items(), shared.deployments.items());
        let busy_nodes = Vec::from_iter(owners.values().filter_map(|owner| Some(&owner.moving.as_ref()?.node)));
        let movable = pods.iter().filter(|(_, pod)| pod.scheduler == shared.job.scheduler && pod.is_ready);
        let movable: HashMap<ContainerId, (&Key, &Owner)> = HashMap::from_iter(movable.filter_map(|(key, pod)| {
            let owner =
                owners.get(pod.deployment.as_ref()?).filter(|owner| owner.is_settled && owner.moving.is_none())?;
            let is_free = !self.truces.contains_key(&owner.subject.key) && !busy_nodes.contains(&pod.node.as_ref()?);
            is_free.then_some((pod.container.id, (key, owner)))
        }));
        let may_move = |container: &Container, cause: Cause| {
            let is_paused =
                |owner: &Owner| self.drainings.get(&owner.subject.key).is_some_and(|last| last.0.elapsed() < last.1);
            movable.get(&container.id).is_some_and(|(_, owner)| cause != Cause::Thin || !is_paused(owner))
        };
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
        self.write(owner, Some(&order), Some(owner.replicas + 1)).await?;
        if migration.cause == Cause::Thin {
            let pause =
                self.drainings.get(&owner.subject.key).map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(last.1 * 2));
            self.drainings.insert(owner.subject.key.clone(), (Instant::now(), pause));
        }
        let note = format!("moving {} off {node}, {}", pod.name, migration.cause);
        self.report(owner, Severity::Normal, "Moving", &note);
        Ok(())
    }

    async fn step(&mut self, owner: &Owner) -> Result<(), Error> {
        let Some(order) = &owner.moving else { return Ok(()) };
        let (cluster, deployment) = (&self.shared.cluster, &owner.subject.key);
        let key = Key::new(&deployment.namespace, &order.pod);
        let (pod, others) = {
            let pods = self.shared.pods.items();
            let near = pods.range(Key::new(&deployment.namespace, &deployment.name)..);
            let near = near.take_while(|(key, _)| key.name.starts_with(&deployment.name));
            let own = Vec::from_iter(near.filter(|(_, pod)| pod.deployment.as_ref() == Some(deployment)));
            let others = own.iter().filter(|(other, pod)| **other != key && pod.is_ready).count() as u32;
            (own.iter().find(|(other, _)| **other == key).map(|(_, pod)| Pod::clone(pod)), others)
        };
        let Some(pod) = pod.filter(|pod| !pod.is_deleting) else { return self.end(owner, order).await };
        let is_overruled = !owner.is_function && owner.replicas != order.replicas + 1;
        let cause = match self.refused.get(deployment) {
            _ if is_overruled => Some("another writer has set the replicas"),
            Some(since) if since.elapsed() > BUDGET_PATIENCE => Some("a disruption budget does not allow it"),
            _ => order.is_overdue().then_some("it has taken too long"),
        };
        if let Some(cause) = cause {
            return self.give_up(owner, order, cause).await;
        }
        // A gateway has the pod that is leaving among its count too.
        let is_replaced = others + 1 >= owner.replicas && (others >= order.replicas || order.is_draining);
        if !is_replaced || (order.is_draining && pod.drained_for != Some(order.since)) {
            return Ok(());
        }
        let is_trial = owner.is_function && !order.is_draining;
        match cluster.evict(&key, &pod.uid, is_trial).await {
            Ok(()) if is_trial => self.write(owner, Some(&Move { is_draining: true, ..order.clone() }), None).await,
            Ok(()) => {
                self.shared.count("moves_total{outcome=\"moved\"}");
                self.report(
                    owner,
                    Severity::Normal,
                    "Moved",
                    &format!("evicted {}, as its replacement is ready", order.pod),
                );
                self.end(owner, order).await
            }
            Err(error) if error.status == Some(429) => {
                self.refused.entry(deployment.clone()).or_insert_with(Instant::now);
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// The replacement is what goes then, since the old pod may be one that a budget protects.
    async fn give_up(&mut self, owner: &Owner, order: &Move, cause: &str) -> Result<(), Error> {
        let keep = json!({ "metadata": { "annotations": { DELETION_COST: "1" } } });
        self.shared.cluster.merge(Kind::POD, &Key::new(&owner.subject.key.namespace, &order.pod), keep).await?;
        self.end(owner, order).await?;
        self.truces.insert(owner.subject.key.clone(), Instant::now());
        self.shared.count("moves_total{outcome=\"given_up\"}");
        self.report(owner, Severity::Warning, "NotMoved", &format!("{} stays on {}: {cause}", order.pod, order.node));
        Ok(())
    }

    async fn end(&mut self, owner: &Owner, order: &Move) -> Result<(), Error> {
        self.write(owner, None, (owner.replicas == order.replicas + 1).then_some(order.replicas)).await?;
        self.refused.remove(&owner.subject.key);
        Ok(())
    }

    /// Fails if the Deployment has changed since it was seen.
    async fn write(&self, owner: &Owner, order: Option<&Move>, replicas: Option<u32>) -> Result<(), Error> {
        let order = order.map_or(Value::Null, |order| json!(order).to_string().into());
        let metadata =
            json!({ "resourceVersion": owner.version.to_string(), "annotations": { Move::ANNOTATION: order } });
        let mut patch = json!({ "metadata": metadata });
        if let Some(replicas) = replicas.filter(|_| !owner.is_function) {
            patch["spec"] = json!({ "replicas": replicas });
        }
        self.shared.cluster.merge(Kind::DEPLOYMENT, &owner.subject.key, patch).await.map(drop)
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
