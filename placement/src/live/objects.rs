//! Kubernetes' nodes and pods, as the placer's nodes and containers.

use std::sync::Arc;

use preheat_cluster::{Key, Move, Object, PREFIX};
use serde_json::Value;

use crate::{Amounts, Container, ContainerId, Node, Power, key_of};

/// Pods that have ended hold nothing.
pub(super) const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
/// Marks an agent's pod, and names the scheduler that it serves.
const AGENT_LABEL: &str = "com.preheat.agent";
const NOT_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// For a node that says nothing of its power.
const USUAL_WATTS_PER_CORE: Power = Power { idle: 2.5, peak: 6.0 };

/// Reads our labels and annotations, and keeps the first mistake.
struct Settings<'a> {
    object: &'a Object,
    mistake: Option<String>,
}

impl Settings<'_> {
    fn get<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, &'static str>) -> Option<T> {
        let text = self.object.setting(name)?;
        let complain =
            |expected| _ = self.mistake.get_or_insert(format!("{PREFIX}{name}: {expected}, found {text:.40?}"));
        parse(text).map_err(complain).ok()
    }

    /// Bandwidth and I/O.
    fn wires(&mut self) -> [Option<u64>; 2] {
        let bits = |text: &str| preheat_cluster::quantity(text, 1.0).ok_or("expected bits a second, such as 100M");
        let bytes = |text: &str| preheat_cluster::quantity(text, 1.0).ok_or("expected bytes a second, such as 50Mi");
        [self.get("bandwidth", bits), self.get("io", bytes)]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Machine {
    pub(super) node: Node,
    /// Ready, and not cordoned.
    pub(super) is_in_service: bool,
    pub(super) mistake: Option<String>,
}

impl Machine {
    pub(super) fn read(object: &Object) -> Option<Self> {
        let mut settings = Settings { object, mistake: None };
        let allocatable = &object.body["status"]["allocatable"];
        let ([cpu, memory], [bandwidth, io]) = (cpu_and_memory(allocatable), settings.wires());
        let watts = |text: &str| text.parse().ok().filter(|watts| (0.0..=1e6).contains(watts)).ok_or("expected watts");
        let (idle, peak) = (settings.get("idle_watts", watts), settings.get("peak_watts", watts));
        let Power { idle: usual_idle, peak: usual_peak } = USUAL_WATTS_PER_CORE;
        let peak: f32 =
            peak.or(idle.map(|idle| idle * usual_peak / usual_idle)).unwrap_or(usual_peak * cpu as f32 / 1e3);
        let idle = idle.unwrap_or(peak * usual_idle / usual_peak);
        if idle > peak {
            settings.mistake.get_or_insert(format!("{PREFIX}idle_watts: expected no more than peak_watts"));
        }
        let node = Node {
            name: object.key.name.as_str().into(),
            capacity: [cpu, memory, bandwidth.unwrap_or(u64::MAX), io.unwrap_or(u64::MAX)],
            slots: amount(&allocatable["pods"], 1.0).try_into().unwrap_or(u32::MAX),
            trust: settings.get("trust", str::parse).unwrap_or_default(),
            power: Power { idle, peak },
        };
        let is_in_service = has_condition(object, "Ready") && object.body["spec"]["unschedulable"] != true;
        Some(Self { node, is_in_service, mistake: settings.mistake })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pod {
    pub(super) container: Container,
    pub(super) uid: String,
    pub(super) scheduler: String,
    pub(super) node: Option<String>,
    pub(super) deployment: Option<Key>,
    /// Ready, and not on its way out.
    pub(super) is_ready: bool,
    pub(super) is_deleting: bool,
    pub(super) is_evicted: bool,
    pub(super) is_unschedulable: bool,
    /// The move for which a gateway has drained it.
    pub(super) drained_for: Option<i64>,
    /// The scheduler that it is an agent of, and its address.
    pub(super) agent: Option<(String, String)>,
    pub(super) mistake: Option<String>,
}

impl Pod {
    pub(super) fn read(object: &Object) -> Option<Self> {
        let (mut settings, namespace) = (Settings { object, mistake: None }, &object.key.namespace);
        let (kind, owner) = object.owner.as_ref().map_or(("", &object.key.name), |owner| (owner.0.as_str(), &owner.1));
        let hash = object.labels.get("pod-template-hash").filter(|_| kind == "ReplicaSet");
        let deployment = hash.and_then(|hash| owner.strip_suffix(hash.as_str())?.strip_suffix('-'));
        let all = ["/spec/initContainers", "/spec/containers"].into_iter().flat_map(|list| object.list(list));
        let mounted = object.list("/spec/volumes").iter().filter_map(|volume| volume["image"]["reference"].as_str());
        let images = all.map(|container| container["image"].as_str().unwrap_or_default()).chain(mounted);
        let is_rooted =
            |volume: &Value| ["hostPath", "persistentVolumeClaim"].iter().any(|kind| !volume[kind].is_null());
        let is_pinned = object.list("/spec/volumes").iter().any(is_rooted)
            || object.annotations.get(NOT_TO_EVICT).is_some_and(|safe| safe == "false");
        let switch = |text: &str| text.to_ascii_lowercase().parse::<bool>().map_err(|_| "expected true or false");
        let [bandwidth, io] = settings.wires().map(Option::unwrap_or_default);
        let [cpu, memory, ..] = requests(object);
        let container = Container {
            id: ContainerId(key_of(&object.uid)),
            workload: key_of(&format!("{namespace}/{}", deployment.unwrap_or(owner))),
            images: Arc::from_iter(images.map(String::from)),
            request: [cpu, memory, bandwidth, io],
            qos: settings.get("qos", str::parse).unwrap_or_default(),
            clearance: settings.get("clearance", str::parse).unwrap_or_default(),
            is_movable: settings.get("movable", switch).unwrap_or(!is_pinned) && deployment.is_some(),
            is_daemon: matches!(kind, "DaemonSet" | "Node"),
        };
        let has_reason = |reason: &str| object.list("/status/conditions").iter().any(|one| one["reason"] == reason);
        let agent = object.labels.get(AGENT_LABEL).zip(object.text("/status/podIP"));
        Some(Self {
            container,
            uid: object.uid.clone(),
            scheduler: object.text("/spec/schedulerName").unwrap_or_default().into(),
            node: object.text("/spec/nodeName").map(String::from),
            deployment: deployment.map(|name| Key::new(namespace, name)),
            is_ready: has_condition(object, "Ready") && !object.is_deleting,
            is_deleting: object.is_deleting,
            is_evicted: has_reason("EvictionByEvictionAPI"),
            is_unschedulable: has_reason("Unschedulable"),
            drained_for: object.annotations.get(Move::DRAINED).and_then(|since| since.parse().ok()),
            agent: agent.map(|(scheduler, address)| (scheduler.clone(), address.into())),
            mistake: settings.mistake,
        })
    }
}

/// As kube-scheduler counts them: sidecars run throughout, and other init containers one at a time.
fn requests(pod: &Object) -> Amounts {
    let of = |holder: &Value| cpu_and_memory(&holder["resources"]["requests"]);
    let count = |kind: usize| {
        let (mut lasting, mut peak) = (0_u64, 0);
        for container in pod.list("/spec/initContainers") {
            let with = lasting.saturating_add(of(container)[kind]);
            (lasting, peak) = (if container["restartPolicy"] == "Always" { with } else { lasting }, with.max(peak));
        }
        let running = pod.list("/spec/containers").iter().map(|one| of(one)[kind]).fold(lasting, u64::saturating_add);
        let own = running.max(peak).max(of(&pod.body["spec"])[kind]);
        own.saturating_add(cpu_and_memory(&pod.body["spec"]["overhead"])[kind])
    };
    [count(0), count(1), 0, 0]
}

fn cpu_and_memory(amounts: &Value) -> [u64; 2] {
    [amount(&amounts["cpu"], 1e3), amount(&amounts["memory"], 1.0)]
}

/// The API server has checked it.
fn amount(quantity: &Value, parts: f64) -> u64 {
    quantity.as_str().and_then(|text| preheat_cluster::quantity(text, parts)).unwrap_or(0)
}

fn has_condition(object: &Object, name: &str) -> bool {
    object.list("/status/conditions").iter().any(|condition| condition["type"] == name && condition["status"] == "True")
}

#[test]
fn a_pod_requests_the_most_that_runs_at_once() {
    use serde_json::json;
    let asking = |cpu: &str, memory: &str| json!({ "resources": { "requests": { "cpu": cpu, "memory": memory } } });
    let mut sidecar = asking("100m", "10");
    sidecar["restartPolicy"] = "Always".into();
    let spec = json!({
        "initContainers": [sidecar, asking("2", "1")],
        "containers": [asking("500m", "20"), asking("250m", "30"), {}],
        "overhead": { "cpu": "5m" },
    });
    let pod = Object::try_from(json!({ "metadata": { "labels": { "com.preheat.io": "1k" } }, "spec": spec })).unwrap();
    assert_eq!(Pod::read(&pod).unwrap().container.request, [2105, 60, 0, 1000]);
}
