//! Converts Kubernetes nodes and pods to the placer's nodes and containers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use preheat_cluster::{Key, Move, Object, PREFIX, ResourceExt};
use preheat_core::quoted;
use preheat_placement::{Container, ContainerId, Node, Power, Resources, image_key, stable_hash};

/// A field selector that excludes finished pods, which hold no resources.
pub(super) const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
/// The label that marks an agent's pod. Its value is the name of the scheduler that the agent serves.
const AGENT_LABEL: &str = "com.preheat.agent";
/// The label that marks a scaler's pod. Its value is the name of the scheduler that the scaler's plans are for.
const SCALER_LABEL: &str = "com.preheat.plans";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// The annotations that stop Karpenter and the cluster autoscaler from removing a node.
pub(super) const NODE_PROTECTIONS: [&str; 2] = [DO_NOT_DISRUPT, "cluster-autoscaler.kubernetes.io/scale-down-disabled"];
/// The annotation that names the scheduler whose placer has set a node's `NODE_PROTECTIONS`, and will remove them.
pub(super) const KEPT: &str = "com.preheat.kept";
/// A pod that became ready later than this after it was scheduled has probably restarted, or lost its readiness once.
const MAX_START_SECONDS: i64 = 600;
/// The taints of a node that Karpenter or the cluster autoscaler is removing.
const REMOVAL_TAINTS: [&str; 2] = ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"];

/// Reads Preheat's labels and annotations from an object, and keeps the first error.
struct Settings<'a, K> {
    object: &'a K,
    setting_error: Option<String>,
}

impl<K: Object> Settings<'_, K> {
    fn get<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, &'static str>) -> Option<T> {
        let text = self.object.setting(name)?;
        let record_error = |expected| {
            _ = self.setting_error.get_or_insert(format!("{PREFIX}{name}: {expected}, found {}", quoted(text)))
        };
        parse(text).map_err(record_error).ok()
    }

    /// Reads the `bandwidth` and `io` settings, in that order.
    fn bandwidth_and_io(&mut self) -> [Option<u64>; 2] {
        let bits = |text: &str| preheat_cluster::quantity(text, 1.0).ok_or("expected bits a second, such as 100M");
        let bytes = |text: &str| preheat_cluster::quantity(text, 1.0).ok_or("expected bytes a second, such as 50Mi");
        [self.get("bandwidth", bits), self.get("io", bytes)]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ClusterNode {
    pub(super) node: Node,
    /// Whether the node is ready, not cordoned and not being removed.
    pub(super) is_in_service: bool,
    /// The scheduler whose placer keeps the node, if any does.
    pub(super) kept_by: Option<String>,
    pub(super) setting_error: Option<String>,
}

impl ClusterNode {
    pub(super) fn read(object: &core::Node) -> Option<Self> {
        let mut settings = Settings { object, setting_error: None };
        let status = object.status.as_ref();
        let allocatable = status.and_then(|status| status.allocatable.as_ref());
        let ([cpu, memory], [bandwidth, io]) = (cpu_and_memory(allocatable), settings.bandwidth_and_io());
        let watts = |text: &str| {
            text.parse()
                .ok()
                .filter(|watts| (0.0..=1e6).contains(watts))
                .ok_or("expected a number of watts from 0 to 1000000")
        };
        let (idle, peak) = (settings.get("idle_watts", watts), settings.get("peak_watts", watts));
        let Power { idle: default_idle, peak: default_peak } = Power::of_cores(1.0);
        let peak: f32 =
            peak.or(idle.map(|idle| idle * default_peak / default_idle)).unwrap_or(default_peak * cpu as f32 / 1e3);
        let idle = idle.unwrap_or(peak * default_idle / default_peak);
        if idle > peak {
            settings.setting_error.get_or_insert(format!("{PREFIX}idle_watts: expected no more than peak_watts"));
        }
        let kept_by = object.annotations().get(KEPT).cloned();
        let images = status.into_iter().flat_map(|status| &status.images).flatten();
        let images = BTreeSet::from_iter(images.flat_map(|image| &image.names).flatten().map(|name| image_key(name)));
        let node = Node {
            name: object.name_any().into(),
            capacity: [cpu, memory, bandwidth.unwrap_or(u64::MAX), io.unwrap_or(u64::MAX)],
            slots: amount(allocatable, "pods", 1.0).try_into().unwrap_or(u32::MAX),
            trust: settings.get("trust", str::parse).unwrap_or_default(),
            power: Power { idle, peak },
            is_protected: kept_by.is_none() && NODE_PROTECTIONS.iter().any(|key| is_set(object, key)),
            images: images.into_iter().collect(),
        };
        let mut conditions = status.into_iter().flat_map(|status| &status.conditions).flatten();
        let is_cordoned = object.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true);
        let mut taints = object.spec.iter().flat_map(|spec| &spec.taints).flatten();
        let is_leaving = is_cordoned || taints.any(|taint| REMOVAL_TAINTS.contains(&&*taint.key));
        let is_in_service = conditions.any(|one| one.type_ == "Ready" && one.status == "True") && !is_leaving;
        Some(Self { node, is_in_service, kept_by, setting_error: settings.setting_error })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pod {
    pub(super) container: Container,
    pub(super) uid: String,
    pub(super) scheduler: String,
    pub(super) node: Option<String>,
    pub(super) deployment: Option<Key>,
    /// Whether the pod is ready and not being deleted.
    pub(super) is_ready: bool,
    pub(super) is_deleting: bool,
    pub(super) is_evicted: bool,
    pub(super) is_unschedulable: bool,
    /// The start time of the move for which a gateway has drained this pod.
    pub(super) drained_for: Option<i64>,
    /// For an agent's pod, the scheduler that it serves and the pod's IP address.
    pub(super) agent: Option<(String, String)>,
    /// For a scaler's pod, the scheduler that its plans are for and the address that serves them.
    pub(super) scaler: Option<(String, SocketAddr)>,
    pub(super) setting_error: Option<String>,
}

impl Pod {
    pub(super) fn read(object: &core::Pod) -> Option<Self> {
        let (mut settings, Key { namespace, name }) = (Settings { object, setting_error: None }, &object.key());
        let (spec, uid) = (object.spec.as_ref()?, object.uid().unwrap_or_default());
        let (kind, owner) = object.controller().unwrap_or(("", name));
        let hash = object.labels().get("pod-template-hash").filter(|_| kind == "ReplicaSet");
        let deployment = hash.and_then(|hash| owner.strip_suffix(hash.as_str())?.strip_suffix('-'));
        let (containers, volumes) =
            (spec.init_containers.iter().flatten().chain(&spec.containers), spec.volumes.iter().flatten());
        let mounted = volumes.clone().filter_map(|volume| volume.image.as_ref()?.reference.as_deref());
        let images = containers.map(|container| container.image.as_deref().unwrap_or_default()).chain(mounted);
        let is_pinned =
            volumes.clone().any(|volume| volume.host_path.is_some() || volume.persistent_volume_claim.is_some())
                || object.annotations().get(SAFE_TO_EVICT).is_some_and(|safe| safe != "true")
                || is_set(object, DO_NOT_DISRUPT);
        let switch = |text: &str| text.to_ascii_lowercase().parse::<bool>().map_err(|_| "expected true or false");
        let [bandwidth, io] = settings.bandwidth_and_io().map(Option::unwrap_or_default);
        let [cpu, memory, ..] = requests(spec);
        let since = |kind: &str| {
            let condition = conditions(object).find(|one| one.type_ == kind && one.status == "True")?;
            Some(condition.last_transition_time.as_ref()?.0.as_second())
        };
        let start_seconds = since("Ready").zip(since("PodScheduled")).map_or(0, |(ready, scheduled)| ready - scheduled);
        let container = Container {
            id: ContainerId(stable_hash(&uid)),
            workload: workload(&Key::new(namespace, deployment.unwrap_or(owner))),
            images: Arc::from_iter(images.map(String::from)),
            request: [cpu, memory, bandwidth, io],
            qos: settings.get("qos", str::parse).unwrap_or_default(),
            clearance: settings.get("clearance", str::parse).unwrap_or_default(),
            start_seconds: start_seconds.clamp(0, MAX_START_SECONDS) as f32,
            is_movable: settings.get("movable", switch).unwrap_or(!is_pinned) && deployment.is_some(),
            is_daemon: matches!(kind, "DaemonSet" | "Node"),
        };
        let has_reason = |reason: &str| conditions(object).any(|one| one.reason.as_deref() == Some(reason));
        let agent =
            object.labels().get(AGENT_LABEL).zip(object.status.as_ref().and_then(|status| status.pod_ip.as_ref()));
        Some(Self {
            container,
            uid,
            scheduler: spec.scheduler_name.clone().unwrap_or_default(),
            node: spec.node_name.clone(),
            deployment: deployment.map(|name| Key::new(namespace, name)),
            is_ready: conditions(object).any(|one| one.type_ == "Ready" && one.status == "True")
                && !object.is_deleting(),
            is_deleting: object.is_deleting(),
            is_evicted: has_reason("EvictionByEvictionAPI"),
            is_unschedulable: has_reason("Unschedulable"),
            drained_for: object.annotations().get(Move::DRAINED).and_then(|since| since.parse().ok()),
            agent: agent.map(|(scheduler, address)| (scheduler.clone(), address.into())),
            scaler: object.labels().get(SCALER_LABEL).and_then(|name| Some((name.clone(), http_address(object)?))),
            setting_error: settings.setting_error,
        })
    }
}

/// Returns the key that the pods of one Deployment or other owner share.
pub(super) fn workload(owner: &Key) -> u64 {
    stable_hash(&owner.to_string())
}

/// Whether an annotation is there with any value but `false`. Karpenter also takes a duration.
fn is_set(object: &impl Object, annotation: &str) -> bool {
    object.annotations().get(annotation).is_some_and(|value| !value.trim().eq_ignore_ascii_case("false"))
}

fn http_address(pod: &core::Pod) -> Option<SocketAddr> {
    let mut ports = pod.spec.as_ref()?.containers.iter().flat_map(|container| &container.ports).flatten();
    let port = ports.find(|port| port.name.as_deref() == Some("http"))?.container_port.try_into().ok()?;
    Some(SocketAddr::new(pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?, port))
}

/// A pod's requests of CPU and memory.
pub(super) fn requests(pod: &core::PodSpec) -> Resources {
    [request(pod, 0), request(pod, 1), 0, 0]
}

/// A pod's request of CPU (0) or memory (1). As in kube-scheduler, sidecars run throughout, and other init containers
/// run one at a time.
fn request(pod: &core::PodSpec, resource: usize) -> u64 {
    let of = |resources: &Option<core::ResourceRequirements>| {
        cpu_and_memory(resources.as_ref().and_then(|resources| resources.requests.as_ref()))[resource]
    };
    let (mut sidecars, mut peak) = (0_u64, 0);
    for container in pod.init_containers.iter().flatten() {
        let with_it = sidecars.saturating_add(of(&container.resources));
        peak = with_it.max(peak);
        if container.restart_policy.as_deref() == Some("Always") {
            sidecars = with_it;
        }
    }
    let running = pod.containers.iter().map(|container| of(&container.resources)).fold(sidecars, u64::saturating_add);
    running.max(peak).max(of(&pod.resources)).saturating_add(cpu_and_memory(pod.overhead.as_ref())[resource])
}

fn cpu_and_memory(amounts: Option<&BTreeMap<String, Quantity>>) -> [u64; 2] {
    [amount(amounts, "cpu", 1e3), amount(amounts, "memory", 1.0)]
}

fn amount(amounts: Option<&BTreeMap<String, Quantity>>, name: &str, parts: f64) -> u64 {
    amounts.and_then(|amounts| preheat_cluster::quantity(&amounts.get(name)?.0, parts)).unwrap_or(0)
}

pub(super) fn conditions(pod: &core::Pod) -> impl Iterator<Item = &core::PodCondition> {
    pod.status.iter().flat_map(|status| &status.conditions).flatten()
}

#[test]
fn a_pod_requests_the_peak_of_the_containers_that_run_together() {
    use serde_json::json;
    let asking = |cpu: &str, memory: &str| json!({ "resources": { "requests": { "cpu": cpu, "memory": memory } } });
    let mut sidecar = asking("100m", "10");
    sidecar["restartPolicy"] = "Always".into();
    let spec = json!({
        "initContainers": [sidecar, asking("2", "1")],
        "containers": [asking("500m", "20"), asking("250m", "30"), {}],
        "overhead": { "cpu": "5m" },
    });
    let pod =
        serde_json::from_value(json!({ "metadata": { "labels": { "com.preheat.io": "1k" } }, "spec": spec })).unwrap();
    assert_eq!(Pod::read(&pod).unwrap().container.request, [2105, 60, 0, 1000]);
}

#[test]
fn the_annotations_and_taints_of_node_autoscalers_are_honoured() {
    use serde_json::{Value, json};
    let is_movable = |annotations: Value| {
        let owner =
            json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "", "controller": true });
        let metadata =
            json!({ "annotations": annotations, "labels": { "pod-template-hash": "1" }, "ownerReferences": [owner] });
        let pod = serde_json::from_value(json!({ "metadata": metadata, "spec": { "containers": [] } })).unwrap();
        Pod::read(&pod).unwrap().container.is_movable
    };
    assert!(is_movable(json!({ DO_NOT_DISRUPT: "false", SAFE_TO_EVICT: "true" })));
    for (key, value) in [(DO_NOT_DISRUPT, "true"), (DO_NOT_DISRUPT, "30m"), (SAFE_TO_EVICT, "false")] {
        assert!(!is_movable(json!({ key: value })), "{key}={value}");
    }

    let node = |annotations: Value, taint: &str| {
        let status = json!({
            "conditions": [{ "type": "Ready", "status": "True" }], "images": [{ "names": ["docker.io/library/nginx:latest"] }],
        });
        let spec = json!({ "taints": [{ "key": taint, "effect": "NoSchedule" }] });
        let node = json!({ "metadata": { "annotations": annotations }, "spec": spec, "status": status });
        ClusterNode::read(&serde_json::from_value(node).unwrap()).unwrap()
    };
    let plain = node(json!({}), "dedicated");
    assert!(plain.is_in_service && !plain.node.is_protected && *plain.node.images == [image_key("nginx")]);
    for (protection, taint) in NODE_PROTECTIONS.into_iter().zip(REMOVAL_TAINTS) {
        assert!(node(json!({ protection: "true" }), "").node.is_protected && !node(json!({}), taint).is_in_service);
        assert!(!node(json!({ protection: "true", KEPT: "preheat" }), "").node.is_protected);
    }
}
