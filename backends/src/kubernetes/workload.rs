//! A Deployment that is a function.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use preheat_cluster::{Cluster, Error, Key, Move, Object, PREFIX, ResourceExt, Subject, count, megabytes};

use super::rollout::Rollout;

/// The parts of a function's Deployment that the gateway uses.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    /// The Deployment's namespace, name and UID.
    pub subject: Subject,
    /// The creation time, in seconds since 1970.
    pub created: i64,
    /// Preheat's annotations, without their prefix.
    pub annotations: BTreeMap<String, String>,
    /// The image of the first container.
    pub image: String,
    /// The total memory of the containers, counting each one's request, or else its limit.
    pub memory_mb: Option<u32>,
    /// The label selector that matches the pods of all the Deployment's versions.
    pub(super) selector: String,
    pub(super) replicas: u32,
    pub(super) version: u64,
    pub(super) moving: Option<Move>,
    pub(super) rollout: Rollout,
    /// Why the API server refuses the Deployment's pods, such as a quota or a PodSecurity level.
    pub(super) refusal: Option<String>,
}

/// Where a function's pods come from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The Deployment.
    pub deployment: Key,
    /// The Deployment's UID, which distinguishes it from an earlier Deployment of the same name.
    pub uid: String,
    /// The Service that lists the Deployment's pods.
    pub service: String,
    /// The name of a Service port, or a port number on the pod. The default is the Service's only port, or else `http`.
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
            resources.filter_map(|spec| spec.requests.iter().chain(&spec.limits).find_map(|list| list.get("memory")));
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

    /// Lists the Deployment's pods, leaving out those of other workloads that also match its selector.
    pub async fn pods(&self, cluster: &Cluster) -> Result<Vec<Pod>, Error> {
        let Key { namespace, name } = &self.subject.key;
        let mut pods = cluster.within(namespace).list::<Pod>(&self.selector).await?;
        // Kubernetes truncates a pod's name to make room for its five random characters.
        let prefix = |hash: &String| format!("{:.58}", format!("{name}-{hash}-"));
        pods.retain(|pod| {
            pod.labels().get("pod-template-hash").is_some_and(|hash| pod.name_any().starts_with(&prefix(hash)))
        });
        Ok(pods)
    }

    pub(super) fn has_same_spec(&self, other: &Self) -> bool {
        (&self.subject, &self.annotations, &self.image, self.memory_mb, &self.selector)
            == (&other.subject, &other.annotations, &other.image, other.memory_mb, &other.selector)
    }
}

/// Scales each function that is at zero to one pod, for when no gateway is left to wake it. Returns those functions,
/// each with the result of its request.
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
