//! Tests of the whole chart on three real nodes, with Kubernetes' default timeouts. `make test-nodes` runs them.

mod load;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::load::*;
use super::helm::*;
use super::kubectl::*;
use crate::running::*;

/// It divides 60 slots, so that the scaler's plans for the placer show each peak.
const TIMER_PERIOD: Duration = Duration::from_secs(15);

fn values(functions: &Namespace) -> Value {
    let small = json!({ "requests": { "cpu": "1m" } });
    let placer = json!({
        "enabled": true, "aggregatorService": { "clusterIP": "198.51.100.9" }, "settings": { "interval": "1s" }, "resources": small,
    });
    json!({ "namespaces": [functions.0], "gateway": { "replicas": 3 }, "scaler": { "replicas": 2 }, "placer": placer })
}

fn machine(action: &str, node: &str) {
    let mut script = std::process::Command::new(format!("{ROOT}/scripts/machine.sh"));
    assert!(script.args([action, node.trim_start_matches("node-")]).status().unwrap().success());
}

fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    object["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|one| one["type"] == "Ready" && one["status"] == "True")
}

/// Returns the node and the address of each ready pod with this label.
fn ready_pods(namespace: &Namespace, label: &str) -> Vec<(String, String)> {
    let pods = namespace.items(&format!("v1/pods?labelSelector={label}")).into_iter().filter(is_ready);
    pods.map(|pod| (pod["spec"]["nodeName"].as_str().unwrap().into(), pod["status"]["podIP"].as_str().unwrap().into()))
        .collect()
}

fn kept_nodes() -> Vec<Value> {
    let mut nodes = api("/api/v1/nodes")["items"].as_array().unwrap().clone();
    nodes.retain(|node| node["metadata"]["annotations"].to_string().contains("karpenter.sh/do-not-disrupt"));
    nodes
}

struct Installation<'a> {
    namespace: &'a Namespace,
    functions: &'a Namespace,
    release: Release<'a>,
    outbox: Outbox,
}

impl Installation<'_> {
    fn parts(&self, component: &str) -> Vec<(String, String)> {
        ready_pods(self.namespace, &format!("app.kubernetes.io/component={component}"))
    }

    fn all_report(&self, component: &str, series: &str, least: f64) -> bool {
        let port = if component == "gateway" { 8080 } else { 9091 };
        let pods = self.parts(component);
        !pods.is_empty() && pods.iter().all(|pod| metric(&format!("{}:{port}", pod.1), series) >= Some(least))
    }

    fn wait_until_whole(&self) {
        for (component, count) in [("gateway", 3), ("scaler", 2), ("placer", 2), ("agent", 3), ("aggregator", 1)] {
            eventually(component, || self.parts(component).len() == count);
        }
        eventually("three gateways that agree", || self.all_report("gateway", "preheat_gateways", 3.0));
        eventually("three agents' loads", || self.all_report("placer", "preheat_placer_measured_nodes", 3.0));
        eventually("three agents' deltas", || self.all_report("aggregator", "preheat_aggregator_agents", 3.0));
        let is_planning =
            |pod: &(String, String)| metric(&format!("{}:9091", pod.1), "preheat_scaler_demand_up") == Some(1.0);
        eventually("a scaler", || self.parts("scaler").iter().any(is_planning));
        eventually("the function's pods", || self.functions.replicas(FUNCTION).1 >= 2);
    }

    /// The node with the most of the function's pods.
    fn busiest_node(&self) -> String {
        let pods = ready_pods(self.functions, &format!("app={FUNCTION}"));
        pods.iter().max_by_key(|pod| pods.iter().filter(|other| other.0 == pod.0).count()).unwrap().0.clone()
    }

    /// The node of the gateway that owns the function.
    fn owners_node(&self) -> String {
        let series = format!(r#"preheat_instances{{function="{FUNCTION}",state="ready"}}"#);
        self.parts("gateway").into_iter().find(|pod| metric(&format!("{}:8080", pod.1), &series).is_some()).unwrap().0
    }

    /// Applies a fault to a node until the function has recovered without it, and then mends the node.
    fn survives(&self, event: &str, node: &str, [fault, mending]: [&str; 2]) {
        let (gateways, mut lost_at) = (self.parts("gateway"), None);
        let url = |pod: &(String, String)| format!("http://{}:8080", pod.1);
        let others = Vec::from_iter(gateways.iter().filter(|pod| pod.0 != node).map(url));
        let calls = calls_during(&others, &Vec::from_iter(gateways.iter().map(url)), &self.outbox, || {
            machine(fault, node);
            lost_at = Some(Instant::now());
            eventually("Kubernetes to notice", || !is_ready(&api(&format!("/api/v1/nodes/{node}"))));
            let pods = || ready_pods(self.functions, &format!("app={FUNCTION}"));
            eventually("pods on other nodes", || pods().iter().filter(|pod| pod.0 != node).count() >= 2);
            sleep(Duration::from_secs(10));
            machine(mending, node);
            self.wait_until_whole();
        });
        assert_served(event, &calls, lost_at, &self.outbox);
    }

    /// Asserts that no call through the gateways' Service fails while `change` runs.
    fn serves_through(&self, event: &str, change: impl FnOnce()) {
        let service = vec![self.release.url(); 2];
        assert_served(event, &calls_during(&service, &service, &self.outbox, change), None, &self.outbox);
    }

    fn pods_are_scheduled_without_any_placer(&self) {
        self.namespace.kubectl("scale deployment preheat-placer --replicas 0");
        eventually("no placer", || {
            self.namespace.items("v1/pods?labelSelector=app.kubernetes.io/component=placer").is_empty()
        });
        self.functions.function("late", "", |_| {});
        eventually("a call", || is_served(&call(&working(&self.release.url(), "late", 0.0)), "late"));
        assert_eq!(
            self.functions.items("v1/pods?labelSelector=app=late")[0]["spec"]["schedulerName"],
            "default-scheduler"
        );
        let secret =
            format!("--namespace {} run secret --image none --labels com.preheat.clearance=2", self.functions.0);
        let refused = std::process::Command::new("kubectl").args(secret.split(' ')).output().unwrap();
        assert!(text(&refused.stderr).contains("failed calling webhook"), "{refused:?}");
    }
}

/// Calls the function `timer` once in each period, and collects the pods that the placer has scheduled.
fn call_timer_and_watch_pods(functions: &Namespace, url: &str, is_over: &AtomicBool) -> BTreeMap<String, Value> {
    let (began, mut pods) = (Instant::now(), BTreeMap::new());
    for round in (1..).take_while(|_| !is_over.load(SeqCst)) {
        let url = working(url, "timer", 0.0);
        std::thread::spawn(move || call(&url));
        while began.elapsed() < TIMER_PERIOD * round {
            let placed = functions.items("v1/pods?fieldSelector=spec.schedulerName=preheat,spec.nodeName!=");
            pods.extend(placed.into_iter().map(|pod| (pod["metadata"]["name"].to_string(), pod)));
            sleep((TIMER_PERIOD * round).saturating_sub(began.elapsed()).min(Duration::from_secs(3)));
        }
    }
    pods
}

#[test]
#[ignore = "needs three nodes: make test-nodes"]
fn calls_and_placement_outlast_a_lost_node_a_partition_and_a_drain() {
    let (namespace, functions) = (&Namespace::new("preheat"), &Namespace::new("functions"));
    let release = Release::install(namespace, values(functions));
    let installation = Installation { namespace, functions, release, outbox: Outbox::new() };
    // A pod that is drained finishes its calls first, as the manual asks of a function.
    let pause = json!({ "preStop": { "sleep": { "seconds": 3 } } });
    functions.function(FUNCTION, "min=2 max=4 concurrency=8", |container| container["lifecycle"] = pause);
    // Its pod needs most of a node, so the plans need a node that the other pods do not.
    let cores: f64 = api("/api/v1/nodes/node-1")["status"]["allocatable"]["cpu"].as_str().unwrap().parse().unwrap();
    let large = json!({ "requests": { "cpu": format!("{:.0}m", 950.0 * cores) } });
    functions.function("timer", "idle=2s max=1", |container| container["resources"] = large);
    installation.wait_until_whole();
    if std::path::Path::new("/sys/fs/cgroup/cpuacct").exists() {
        eventually("the pods' cgroups", || installation.all_report("placer", "preheat_placer_measured_pods", 13.0));
    } else {
        println!("skipped the check of the pods' cgroups, because this machine has no cgroup v1");
    }

    let (is_over, url) = (&AtomicBool::new(false), &installation.release.url());
    let pods = scope(|scope| {
        let (timer, stop) = (scope.spawn(|| call_timer_and_watch_pods(functions, url, is_over)), SetOnDrop(is_over));
        installation.survives("a lost node", &installation.busiest_node(), ["kill", "start"]);
        installation.survives("a partition", &installation.owners_node(), ["unplug", "plug"]);
        // The gateway that was cut off must not wait for its old watches to catch up.
        let logs = namespace.kubectl("logs --selector app.kubernetes.io/component=gateway --tail -1");
        assert!(logs.contains("cannot watch endpointslices"), "{logs}");
        let node = installation.busiest_node();
        installation.serves_through("a drain", || {
            run("kubectl", &["drain", &node, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=3m"], "");
            run("kubectl", &["uncordon", &node], "");
            installation.wait_until_whole();
        });
        eventually("the plans", || installation.all_report("placer", "preheat_placer_planned_workloads", 2.0));
        eventually("a node that is kept for the timer", || !kept_nodes().is_empty());
        drop(stop);
        timer.join().unwrap()
    });

    println!("the placer scheduled {} pods", pods.len());
    assert!(pods.len() > 5);
    for pod in pods.values() {
        let why: Value = pod["metadata"]["annotations"]["com.preheat.placement"].as_str().unwrap().parse().unwrap();
        let is_best = why["best_other"][1].as_f64().is_none_or(|other| other <= why["score"].as_f64().unwrap());
        assert!(why["node"] == pod["spec"]["nodeName"] && is_best, "{why}");
    }
    installation.pods_are_scheduled_without_any_placer();
    run(
        "kubectl",
        &["annotate", "--overwrite", "node/node-1", "karpenter.sh/do-not-disrupt=true", "com.preheat.kept=preheat"],
        "",
    );
    installation.release.uninstall();
    assert_eq!(kept_nodes(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs three nodes and builds release 0.1.0: make test-nodes"]
fn an_upgrade_from_the_first_release_fails_no_call_and_keeps_the_data() {
    let (namespace, functions) = (&Namespace::new("preheat"), &Namespace::new("functions"));
    let old = std::env::var("PREHEAT_OLD_RELEASE").unwrap();
    let release =
        Release::install_from(&old, &images(&old, &format!("{old}/built"), "old"), namespace, values(functions));
    let installation = Installation { namespace, functions, release, outbox: Outbox::new() };
    functions.function(FUNCTION, "min=2 max=4 concurrency=8", |_| {});
    installation.wait_until_whole();

    let database = installation.release.postgres.as_ref().unwrap().url();
    let number =
        |query: &str| run("psql", &["--tuples-only", "--command", query, &database], "").parse::<u64>().unwrap();
    let new_images = ["gateway", "scaler"].map(|part| format!("images.{part}={}", IMAGES[part].as_str().unwrap()));
    let (first_call, mut before) = ("SELECT MIN(id) FROM invocations", [0; 2]);
    installation.serves_through("an upgrade", || {
        eventually("recorded calls", || number("SELECT COUNT(*) FROM invocations") > 0);
        before = [first_call, "SELECT COUNT(*) FROM invocations"].map(number);
        installation.release.set(&new_images.join(","));
        eventually("the old pods to go", || !namespace.get("v1/pods").to_string().contains("gateway:old"));
        installation.wait_until_whole();
    });
    assert!(number(first_call) == before[0] && number("SELECT COUNT(*) FROM invocations") > before[1]);
    eventually("the plans", || installation.all_report("placer", "preheat_placer_planned_workloads", 1.0));
}
