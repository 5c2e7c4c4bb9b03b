//! A Deployment that is a function.

use std::collections::BTreeMap;

use preheat_cluster::{Cluster, Error, Key, Kind, Move, Object, PREFIX, Subject, megabytes};

use super::rollout::Rollout;

/// As much of it as matters here.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    /// Its name.
    pub subject: Subject,
    /// Seconds since 1970.
    pub created: i64,
    /// Ours, without their prefix.
    pub annotations: BTreeMap<String, String>,
    /// That of its first container.
    pub image: String,
    /// What its containers request, or else are limited to.
    pub memory_mb: Option<u32>,
    /// Picks the pods of all its versions.
    pub(super) selector: String,
    pub(super) replicas: u32,
    pub(super) version: u64,
    pub(super) moving: Option<Move>,
    pub(super) rollout: Rollout,
    /// Why the API server admits no pod of it, such as a quota or a PodSecurity level.
    pub(super) refusal: Option<String>,
}

/// Where a function's pods come from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The Deployment.
    pub deployment: Key,
    /// Tells it from an earlier one of that name.
    pub uid: String,
    /// The Service that lists its pods.
    pub service: String,
    /// A name of the Service's, or a number of the pod's. By default the only one, or `http`.
    pub port: Option<String>,
}

impl Workload {
    pub(super) fn read(object: &Object) -> Option<Self> {
        if !object.is_function() || object.is_deleting {
            return None;
        }
        let settings = object.annotations.iter().filter(|(key, _)| *key != Move::ANNOTATION);
        let ours = settings.filter_map(|(key, text)| Some((key.strip_prefix(PREFIX)?.into(), text.clone())));
        let containers = object.list("/spec/template/spec/containers").iter().map(|container| &container["resources"]);
        let memory =
            containers.filter_map(|has| has["requests"]["memory"].as_str().or(has["limits"]["memory"].as_str()));
        let labels = object.body.pointer("/spec/selector/matchLabels").and_then(|labels| labels.as_object());
        let labels =
            labels.into_iter().flatten().filter_map(|(label, value)| Some(format!("{label}={}", value.as_str()?)));
        let mut conditions = object.list("/status/conditions").iter();
        let refusal = conditions.find(|condition| {
            condition["type"] == "ReplicaFailure"
                && condition["status"] == "True"
                && condition["reason"] == "FailedCreate"
        });
        Some(Self {
            subject: object.subject(Kind::DEPLOYMENT),
            created: object.created,
            annotations: ours.collect(),
            image: object.text("/spec/template/spec/containers/0/image").unwrap_or_default().to_owned(),
            memory_mb: megabytes(memory),
            selector: Vec::from_iter(labels).join(","),
            replicas: object.count("/spec/replicas"),
            version: object.version,
            moving: Move::read(object),
            rollout: Rollout::read(object),
            refusal: refusal.map(|condition| condition["message"].as_str().unwrap_or_default().to_owned()),
        })
    }

    /// Without those of other workloads that have the same labels and more.
    pub async fn pods(&self, cluster: &Cluster) -> Result<Vec<Object>, Error> {
        let Key { namespace, name } = &self.subject.key;
        let mut pods = cluster.within(namespace).list(Kind::POD, &self.selector).await?;
        // Kubernetes cuts a name short to make room for its five random letters.
        let prefix = |hash: &String| format!("{:.58}", format!("{name}-{hash}-"));
        pods.retain(|pod| {
            pod.labels.get("pod-template-hash").is_some_and(|hash| pod.key.name.starts_with(&prefix(hash)))
        });
        Ok(pods)
    }

    pub(super) fn declares_the_same(&self, other: &Self) -> bool {
        (&self.subject, &self.annotations, &self.image, self.memory_mb, &self.selector)
            == (&other.subject, &other.annotations, &other.image, other.memory_mb, &other.selector)
    }
}

/// Gives a pod to each function that has none, for when no gateway is left to. Returns those, each with its outcome.
pub async fn wake_all(cluster: &Cluster) -> Result<Vec<(Key, Result<(), Error>)>, Error> {
    let mut woken = Vec::new();
    for workload in cluster.list(Kind::DEPLOYMENT, "").await?.iter().filter_map(Workload::read) {
        if workload.replicas == 0 {
            let outcome = cluster.scale(&workload.subject.key, 1).await.map(drop);
            woken.push((workload.subject.key, outcome));
        }
    }
    Ok(woken)
}
