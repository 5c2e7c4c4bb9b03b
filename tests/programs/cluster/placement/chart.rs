//! Tests of the chart with `placer.enabled`, on the real node.

use std::sync::mpsc::{RecvTimeoutError::Timeout, channel};
use std::time::Instant;

use serde_json::json;

use super::super::helm::*;
use super::super::kubectl::*;
use super::super::scaling::{TIMER_PERIOD, a_periodic_caller_finds_its_pod_warm};
use super::programs::explain;
use crate::running::*;

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn with_one_value_a_pre_warmed_pod_is_placed_by_q_lito_and_both_decisions_are_explained() {
    let (namespace, functions) = (Namespace::new("placing"), Namespace::new("placing-functions"));
    functions.function("timer", "idle=2s", |_| {});
    // Only `enabled` is essential. The other values suit this cluster, which has no DNS, few cores, and
    // nodes without a kubelet.
    let small = json!({ "requests": { "cpu": "1m" } });
    let placer = json!({
        "enabled": true, "aggregatorService": { "clusterIP": "198.51.100.9" }, "settings": { "interval": "1s" },
        "allowedImages": [*FUNCTION_IMAGE], "resources": small, "agent": { "nodeSelector": { "kubernetes.io/hostname": "node" } },
    });
    let values = json!({ "namespaces": [functions.0], "gateway": { "replicas": 1 }, "placer": placer });
    let release = Release::install(&namespace, values);
    let has = |component: &str, series: &str| {
        let pods = release.pods(component);
        !pods.is_empty() && pods.iter().all(|pod| metric(&format!("{}:9091", pod.1), series) >= Some(1.0))
    };
    eventually("the agent's figures", || has("placer", "preheat_placer_measured_nodes"));
    eventually("the agent's deltas", || has("aggregator", "preheat_aggregator_agents"));
    assert_eq!(release.pods("placer").len(), 2);

    let url = release.url();
    a_periodic_caller_finds_its_pod_warm(&functions, &url);
    // The timer keeps calling, because a pre-warmed pod may be gone before a slow check sees it.
    let (began, (timer, stopped)) = (Instant::now(), channel::<()>());
    std::thread::spawn(move || {
        let is_due =
            |round: &u32| stopped.recv_timeout((TIMER_PERIOD * *round).saturating_sub(began.elapsed())) == Err(Timeout);
        (1..).take_while(is_due).for_each(|_| drop(call(&working(&url, "timer", 0.0))));
    });
    let mut explanation = String::new();
    eventually("a pre-warmed pod", || {
        let pods = functions.items("v1/pods");
        let name = pods.first().and_then(|pod| pod["metadata"]["name"].as_str());
        explanation = name.map(|name| explain(&format!("{}/{name}", functions.0))).unwrap_or_default();
        explanation.contains("Placed on node, in the medium class")
    });
    assert!(explanation.contains("suitability"), "{explanation}");
    eventually("the dashboard's placements", || {
        let node = release.console("gateway", "placements")["nodes"][0].take();
        node["name"] == "node" && node["pods"][0]["explanation"].as_str().unwrap().contains("Placed on node")
    });
    let why_warm =
        || namespace.kubectl("exec deploy/preheat-scaler -- preheat explain timer --config /etc/preheat/preheat.toml");
    eventually("the scaler's reasons", || why_warm().contains("the plan was 1 warm"));
    assert!(functions.events("timer", "Scaled").iter().any(|note| note == "scaled from 0 to 1: plan"));
    drop(timer);

    run("kubectl", &["--namespace", functions.0, "run", "other", "--image", &FUNCTION_IMAGE], "");
    assert_eq!(functions.get("v1/pods/other")["spec"]["schedulerName"], "default-scheduler");
    release.uninstall();
    eventually("a pod without us", || functions.replicas("timer") == (1, 1));
}
