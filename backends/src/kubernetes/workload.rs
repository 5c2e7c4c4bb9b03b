//! A Deployment that is a function.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use preheat_cluster::{Cluster, Error, Key, Move, Object, PREFIX, ResourceExt, Subject, count, megabytes};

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
    pub(super) fn read(deployment: &Deployment) -> Option<Self> {
        let spec = deployment.spec.as_ref().filter(|_| deployment.is_function() && !deployment.is_deleting())?;
        let settings = deployment.annotations().iter().filter(|(key, _)| *key != Move::ANNOTATION);
        let ours = settings.filter_map(|(key, text)| Some((key.strip_prefix(PREFIX)?.into(), text.clone())));
        let containers = &spec.template.spec.as_ref()?.containers;
        let resources = containers.iter().filter_map(|container| container.resources.as_ref());
        let memory =
            resources.filter_map(|has| has.requests.iter().chain(&has.limits).find_map(|list| list.get("memory")));
        let labels = spec.selector.match_labels.iter().flatten().map(|(label, value)| format!("{label}={value}"));
        let mut conditions = deployment.status.iter().flat_map(|status| &status.conditions).flatten();
        let refusal = conditions.find(|one| {
            one.type_ == "ReplicaFailure" && one.status == "True" && one.reason.as_deref() == Some("FailedCreate")
        });
        Some(Self {
            subject: deployment.subject(),
            created: deployment.creation_timestamp().map_or(0, |time| time.0.as_second()),
            annotations: ours.collect(),
            image: containers.first().and_then(|container| container.image.clone()).unwrap_or_default(),
            memory_mb: megabytes(memory),
            selector: Vec::from_iter(labels).join(","),
            replicas: count(spec.replicas),
            version: deployment.revision(),
            moving: Move::read(deployment),
            rollout: Rollout::read(deployment),
            refusal: refusal.map(|condition| condition.message.clone().unwrap_or_default()),
        })
    }

    /// Without those of other workloads that have the same labels and more.
    pub async fn pods(&self, cluster: &Cluster) -> Result<Vec<Pod>, Error> {
        let Key { namespace, name } = &self.subject.key;
        let mut pods = cluster.within(namespace).list::<Pod>(&self.selector).await?;
        // Kubernetes cuts a name short to make room for its five random letters.
        let prefix = |hash: &String| format!("{:.58}", format!("{name}-{hash}-"));
        pods.retain(|pod| {
            pod.labels().get("pod-template-hash").is_some_and(|hash| pod.name_any().starts_with(&prefix(hash)))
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
    for workload in cluster.list::<Deployment>("").await?.iter().filter_map(Workload::read) {
        if workload.replicas == 0 {
            let outcome = cluster.scale::<Deployment>(&workload.subject.key, 1).await.map(drop);
            woken.push((workload.subject.key, outcome));
        }
    }
    Ok(woken)
}
