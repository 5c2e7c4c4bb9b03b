//! A stand-in for KEDA and its HPA. It does what KEDA 2.20 does in the same test, and speaks gRPC through grpcurl.
//!
//! - A trigger that fails makes the ScaledObject not ready, unless that poll wakes the service.
//! - Its metrics are listed at the start, and whenever it becomes ready. A trigger whose scaler is down is left out.
//! - A poll asks each trigger for its metric and whether it is active. A push of `true` counts as an active poll.
//! - A trigger that fails keeps the service from going to zero, and keeps the HPA from lowering the count.
//! - The HPA acts only on a service that has a replica, every 15 seconds.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::super::keda_and_openfaas::{CONTRACT, grpcurl};
use super::super::kubectl::*;
use crate::running::*;

const HPA_SYNC: Duration = Duration::from_secs(15);

/// Scales the Deployment of one ScaledObject until `is_over` is set. Its first trigger is Preheat's, and its second
/// is a query of Prometheus.
pub(super) fn scale(namespace: &Namespace, object: &Value, is_over: &AtomicBool) {
    let (site, name) = (Site::new(SQLITE, ""), object["metadata"]["name"].as_str().unwrap());
    std::fs::write(site.path("keda.proto"), CONTRACT).unwrap();
    let [ours, own] = [0, 1].map(|index| &object["spec"]["triggers"][index]["metadata"]);
    let [poll, cooldown] =
        ["pollingInterval", "cooldownPeriod"].map(|key| Duration::from_secs(object["spec"][key].as_u64().unwrap()));
    let reference = json!({ "name": name, "namespace": namespace.0, "scalerMetadata": ours });
    let command =
        |method: &str, message: &Value| grpcurl(&site, ours["scalerAddress"].as_str().unwrap(), method, message);
    let ask = |method: &str, message: &Value| {
        serde_json::from_slice::<Value>(&command(method, message).output().ok()?.stdout).ok()
    };
    // Each trigger gives the replicas that its metric asks for, and whether it is active.
    let ask_preheat = || {
        let metrics = ask("GetMetrics", &json!({ "scaledObjectRef": reference, "metricName": "preheat-floor" }))?;
        Some((metrics["metricValues"][0]["metricValueFloat"].as_f64()?, ask("IsActive", &reference)?["result"] == true))
    };
    let ask_prometheus = || {
        let query = String::from_iter(own["query"].as_str()?.bytes().map(|byte| format!("%{byte:02X}")));
        let answer: Value =
            call(&format!("{}/api/v1/query?query={query}", own["serverAddress"].as_str()?)).ok()?.body.parse().ok()?;
        let value: f64 = answer["data"]["result"][0]["value"][1].as_str().unwrap_or("0").parse().ok()?;
        Some((value / own["threshold"].as_str()?.parse::<f64>().ok()?, value > 0.0))
    };

    let path = format!("/apis/keda.sh/v1alpha1/namespaces/{}/scaledobjects/{name}/status", namespace.0);
    let set_ready = |is_ready: bool| {
        let mut status =
            json!({ "conditions": [{ "type": "Ready", "status": if is_ready { "True" } else { "False" } }] });
        if is_ready {
            let ours = ask("GetMetricSpec", &reference).map(|_| "s0-preheat-floor");
            status["externalMetricNames"] = json!(Vec::from_iter(ours.into_iter().chain(["s1-prometheus"])));
        }
        send("PATCH", &path, json!({ "status": status }));
        is_ready
    };
    let mut is_ready = set_ready(true);

    let ((pushes, pushed), mut stream) = (channel(), None::<Child>);
    let (mut active_at, mut synced_at) = (None::<Instant>, Instant::now());
    while !is_over.load(SeqCst) {
        if stream.as_mut().is_none_or(|child| child.try_wait().unwrap().is_some()) {
            let child = command("StreamIsActive", &reference).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
            forward_pushes(stream.insert(child.unwrap()), pushes.clone());
        }
        let answers = if pushed.recv_timeout(poll).is_ok() {
            [Some((0.0, true)), None]
        } else {
            [ask_preheat(), ask_prometheus()]
        };
        let (is_active, has_error) = (answers.iter().flatten().any(|answer| answer.1), answers.contains(&None));
        let replicas = namespace.replicas(name).0;
        if is_ready != (!has_error || (is_active && replicas == 0)) {
            is_ready = set_ready(!is_ready);
        }
        let mut wanted = replicas;
        if is_active {
            (wanted, active_at) = (replicas.max(1), Some(Instant::now()));
        } else if !has_error && active_at.is_none_or(|at| at.elapsed() > cooldown) {
            wanted = 0;
        }
        if replicas > 0 && wanted > 0 && synced_at.elapsed() > HPA_SYNC {
            let most = answers.iter().flatten().map(|answer| answer.0.ceil() as u64).max().unwrap_or(0);
            (wanted, synced_at) = (most.max(if has_error { replicas } else { 1 }), Instant::now());
        }
        if wanted != replicas {
            let path = format!("/apis/apps/v1/namespaces/{}/deployments/{name}/scale", namespace.0);
            send("PATCH", &path, json!({ "spec": { "replicas": wanted } }));
        }
    }
    stream.into_iter().for_each(|mut child| drop(child.kill().and_then(|()| child.wait())));
}

fn forward_pushes(stream: &mut Child, pushes: Sender<()>) {
    let lines = BufReader::new(stream.stdout.take().unwrap()).lines().map_while(Result::ok);
    std::thread::spawn(move || lines.filter(|line| line.contains("true")).try_for_each(|_| pushes.send(())));
}
