//! Finds out why a Deployment's pods fail to start, in the cases where waiting will not help.

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{ContainerState, Pod};
use k8s_openapi::jiff::Timestamp;
use preheat_cluster::{Cluster, Object, ResourceExt, count};

use super::Workload;
use super::rollout::REVISION;

/// A kubelet that is running takes note of a new pod well within this many seconds.
const KUBELET_SECONDS: i64 = 10;
const FATAL_REASONS: [&str; 8] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
];

/// The result of inspecting a Deployment's pods.
#[derive(Default)]
pub(super) struct Inspection {
    /// One cause for each pod that will not start.
    pub(super) causes: Vec<String>,
    /// The number of pods that are ready or may still become ready.
    pub(super) viable: usize,
    /// The number of pods whose node has stopped responding.
    pub(super) stranded: u32,
    /// Whether a failing pod exists that someone could debug.
    pub(super) has_failing_pod: bool,
    /// The older ReplicaSet that has just been given a pod.
    pub(super) fallback: Option<String>,
}

/// Inspects a Deployment's pods, and falls back to the good revision if none of them is viable.
pub(super) async fn inspect(cluster: Cluster, workload: Workload, good_revision: Option<String>) -> Inspection {
    let Ok(pods) = workload.pods(&cluster).await else { return Inspection::default() };
    let (leaving, staying): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pod.is_deleting());
    // An evicted pod stays listed, and its ReplicaSet makes another.
    let has_failed = |pod: &Pod| pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Failed");
    let staying = Vec::from_iter(staying.into_iter().filter(|pod| !has_failed(pod)));
    let stranded = staying.iter().filter(|pod| is_stranded(pod, Timestamp::now())).count();
    let mut causes = Vec::from_iter(staying.iter().copied().filter_map(cause));
    let (viable, has_failing_pod) = ((staying.len() - causes.len()).saturating_sub(stranded), !causes.is_empty());
    // A terminating pod is about to free its share of a quota, so a quota refusal may be temporary.
    if let Some(refusal) = workload.refusal.as_ref().filter(|text| leaving.is_empty() || !text.contains("quota")) {
        let missing = (workload.replicas as usize).saturating_sub(staying.len());
        causes.extend(std::iter::repeat_n(format!("Kubernetes refuses its pod: {refusal}"), missing));
    }
    let fallback = match good_revision.filter(|_| viable == 0 && !causes.is_empty()) {
        Some(revision) => fall_back(&cluster, &workload, &revision).await,
        None => None,
    };
    let viable = viable + usize::from(fallback.is_some());
    Inspection { causes, viable, stranded: stranded as u32, has_failing_pod, fallback }
}

/// Whether the pod's node has stopped responding. Kubernetes replaces such a pod only after five minutes.
fn is_stranded(pod: &Pod, now: Timestamp) -> bool {
    let Some((spec, status)) = pod.spec.as_ref().zip(pod.status.as_ref()) else { return false };
    let holds = |kind: &str| status.conditions.iter().flatten().find(|one| one.type_ == kind && one.status == "True");
    // The node controller withdraws a pod's readiness, and leaves the rest as the kubelet last reported it.
    let is_marked = holds("ContainersReady").is_some() && holds("Ready").is_none() && spec.readiness_gates.is_none();
    let scheduled_at = holds("PodScheduled").and_then(|condition| condition.last_transition_time.as_ref());
    let is_overdue = scheduled_at.is_some_and(|at| now.as_second() - at.0.as_second() > KUBELET_SECONDS);
    is_marked || (is_overdue && status.start_time.is_none() && status.phase.as_deref() == Some("Pending"))
}

/// Gives the ReplicaSet of an older, good revision one pod, and returns its name if it did. That puts the Deployment
/// in the middle of a rollout, which Kubernetes ends as usual once the newest version is ready.
async fn fall_back(cluster: &Cluster, workload: &Workload, good_revision: &str) -> Option<String> {
    let (deployment, rollout) = (&workload.subject.key, &workload.rollout);
    if !rollout.allows_overlap || rollout.revision.as_deref() == Some(good_revision) {
        return None;
    }
    let sets = cluster.within(&deployment.namespace).list::<ReplicaSet>(&workload.selector).await.ok()?;
    let set = sets.into_iter().find(|set| {
        set.controller() == Some(("Deployment", &deployment.name))
            && set.annotations().get(REVISION).is_some_and(|revision| revision == good_revision)
            && count(set.spec.as_ref().and_then(|spec| spec.replicas)) == 0
    })?;
    cluster.scale::<ReplicaSet>(&set.key(), 1).await.ok().map(|_| set.name_any())
}

fn cause(pod: &Pod) -> Option<String> {
    let (name, status) = (pod.name_any(), pod.status.as_ref()?);
    let exit_code = |state: &Option<ContainerState>| Some(state.as_ref()?.terminated.as_ref()?.exit_code);
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten().find_map(|container| {
        let reason = container.state.as_ref().and_then(|state| state.waiting.as_ref()?.reason.as_deref());
        let ended = exit_code(&container.state).filter(|code| *code != 0 && container.restart_count != 0);
        let crashes = |code| format!("the pod {name} keeps crashing with exit code {code}");
        match (reason.filter(|reason| FATAL_REASONS.contains(reason)), ended.or(exit_code(&container.last_state))) {
            (Some("CrashLoopBackOff"), Some(code)) => Some(crashes(code)),
            (Some(reason), _) => Some(format!("the pod {name} is in {reason}")),
            (None, _) => ended.map(crashes),
        }
    })
}
