//! A test of the chart and the example ScaledObject beside KEDA, with the real Traefik and Prometheus.
//!
//! `make test-keda` runs it with the real KEDA, and `make test-cluster` with a stand-in.

mod real;
mod stand_in;

use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::real::RealKeda;
use super::helm::*;
use super::kubectl::*;
use super::prometheus::*;
use crate::running::*;
use crate::web_apps::web_tools;

/// Each service, with the query of its own trigger. `office` has a schedule, and `shop` has a periodic caller.
const SERVICES: [(&str, &str); 4] = [
    ("shop", r#"sum(rate(traefik_service_requests_total{service="shop@file"}[3s]))"#),
    ("busy", "vector(100)"),
    ("sleeping", "vector(0)"),
    ("office", "vector(0)"),
];
const CALL_PHASE: f64 = 0.5;

/// What one call of the periodic caller found.
#[derive(Debug)]
struct Visit {
    /// Whether the service had no pod at some moment since the previous call.
    had_slept: bool,
    was_served: bool,
}

/// Starts Traefik in front of the Service `shop`. Returns it with the address for calls and for its metrics.
fn traefik(site: &Site, namespace: &Namespace) -> (Running, String) {
    let shop = format!("http://{}", namespace.get("v1/services/shop")["spec"]["clusterIP"].as_str().unwrap());
    let routes = json!({ "http": {
        "routers": { "shop": { "rule": "PathPrefix(`/cgi-bin`)", "service": "shop" } },
        "services": { "shop": { "loadBalancer": { "servers": [{ "url": shop }] } } },
    }});
    std::fs::write(site.path("routes.yaml"), routes.to_string()).unwrap();
    let address = TcpListener::bind((HOST, 0)).unwrap().local_addr().unwrap().to_string();
    let mut command = Command::new(format!("{}/traefik", web_tools()));
    command.arg(format!("--providers.file.filename={}", site.path("routes.yaml").display()));
    command.args([&format!("--entryPoints.web.address={address}"), "--metrics.prometheus.entryPoint=web"]);
    command.args(["--global.checkNewVersion=false", "--serversTransport.forwardingTimeouts.dialTimeout=500ms"]);
    (Running::spawn(command.stdout(std::process::Stdio::null())), address)
}

/// The example, with this cluster's addresses and with times of seconds in place of minutes.
fn scaled_object((name, query): (&str, &str), namespace: &Namespace, prometheus: &Prometheus) -> Value {
    let example = format!("{ROOT}/examples/kubernetes/scaled-object.yaml");
    let mut object: Value =
        namespace.kubectl(&format!("create --dry-run=client --output json --filename {example}")).parse().unwrap();
    object["metadata"]["name"] = name.into();
    let (spec, scaler) = (&mut object["spec"], namespace.get("v1/services/preheat-scaler")["spec"]["clusterIP"].take());
    (spec["scaleTargetRef"]["name"], spec["pollingInterval"], spec["cooldownPeriod"]) =
        (name.into(), 2.into(), 1.into());
    let ours = &mut spec["triggers"][0]["metadata"];
    ours["scalerAddress"] = format!("{}:9092", scaler.as_str().unwrap()).into();
    // Traefik's services have no namespace.
    (ours["service"], ours["namespace"], ours["start_time"]) = (name.into(), "".into(), "4s".into());
    match name {
        // More than one pod would have to be asked for an HPA sync earlier, which is most of the period.
        "shop" => ours["concurrency"] = "0".into(),
        "office" => ours["schedule"] = "00:00-24:00 UTC min=3".into(),
        _ => {}
    }
    let own = &mut spec["triggers"][1]["metadata"];
    (own["serverAddress"], own["query"]) = (format!("http://{}", prometheus.address).into(), query.into());
    object
}

fn call_periodically(namespace: &Namespace, address: &str, visits: &Sender<Visit>, is_over: &AtomicBool) {
    while !is_over.load(SeqCst) {
        let mut had_slept = false;
        sleep(Duration::from_secs(2));
        while (CALL_PHASE - seconds()).rem_euclid(PERIOD as f64) > 2.0 {
            had_slept |= namespace.items("v1/pods?labelSelector=app=shop").is_empty();
            sleep(Duration::from_millis(300));
        }
        until_phase(CALL_PHASE);
        let was_served = is_served(&call(&format!("http://{address}/cgi-bin/run?hostname")), "shop");
        visits.send(Visit { had_slept, was_served }).unwrap();
    }
}

#[test]
#[ignore = "needs a cluster: make test-cluster, or make test-keda"]
fn beside_keda_a_pod_is_warm_just_in_time_and_neither_shadow_mode_nor_an_outage_changes_anything() {
    let (namespace, site) = (&Namespace::new("keda"), Site::new(SQLITE, ""));
    let real = std::env::var("PREHEAT_KEDA").ok().map(|source| RealKeda::start(&source, namespace));
    if real.is_none() {
        namespace.define("keda.sh", "v1alpha1", "ScaledObject");
    }
    SERVICES.iter().for_each(|(name, _)| namespace.function(name, "", |_| {}));
    let (_traefik, address) = traefik(&site, namespace);
    let prometheus = Prometheus::start(std::slice::from_ref(&address), "");
    let values = json!({
        "arrangement": "sidecar", "keda": { "enabled": true }, "persistence": { "enabled": false },
        "prometheus": { "url": format!("http://{}", prometheus.address), "queries": "traefik", "lag": "1s" },
    });
    let release = Release::install(namespace, values);
    // KEDA leaves out a trigger whose scaler it cannot reach when it makes the HPA.
    let scaler = format!("{}:9092", namespace.get("v1/services/preheat-scaler")["spec"]["clusterIP"].as_str().unwrap());
    eventually("the scaler's Service", || std::net::TcpStream::connect(&scaler).is_ok());
    let objects = SERVICES.map(|service| scaled_object(service, namespace, &prometheus));
    namespace.apply(json!(objects));

    let (is_over, (visited, visits)) = (&AtomicBool::new(false), channel());
    let counts = || ["busy", "sleeping", "office"].map(|name| namespace.replicas(name).0);
    scope(|scope| {
        let _stop = SetOnDrop(is_over);
        for object in objects.iter().filter(|_| real.is_none()) {
            scope.spawn(move || stand_in::scale(namespace, object, is_over));
        }
        scope.spawn(|| call_periodically(namespace, &address, &visited, is_over));
        eventually("KEDA to follow the users' own triggers", || counts() == [2, 0, 0]);

        let in_shadow = Vec::from_iter(visits.iter().take(4).inspect(|_| assert_eq!(counts(), [2, 0, 0])));
        assert!(
            release.console("scaler", "overview")["savings"]["shadow"]["since"].is_string(),
            "{}",
            release.status()
        );
        assert!(in_shadow.iter().all(|visit| !visit.was_served), "{in_shadow:?}");

        release.set("mode=on");
        eventually("the HPA to follow the schedule", || counts() == [2, 0, 3]);
        let mut seen = Vec::from_iter(visits.try_iter());
        while !seen.last_chunk::<2>().is_some_and(|last| last.iter().all(|visit| visit.had_slept && visit.was_served)) {
            assert!(seen.len() < 14, "{seen:?}\n{}", release.status());
            seen.push(visits.recv().unwrap());
        }
        println!("in shadow mode: {in_shadow:?}\nthen: {seen:?}\n{}", release.status());

        namespace.kubectl("scale deployment preheat-scaler --replicas 0");
        eventually("the scaler to stop", || {
            namespace.items("v1/pods?labelSelector=app.kubernetes.io/component=scaler").is_empty()
        });
        // This is longer than two syncs of the HPA.
        let began = Instant::now();
        while began.elapsed() < Duration::from_secs(35) {
            assert_eq!(counts(), [2, 0, 3]);
            sleep(Duration::from_secs(1));
        }

        let late = scaled_object(("late", "vector(1)"), namespace, &prometheus);
        namespace.function("late", "", |_| {});
        namespace.apply(json!([late]));
        if real.is_none() {
            scope.spawn(move || stand_in::scale(namespace, &late, is_over));
        }
        eventually("a user's own trigger to wake a service", || namespace.replicas("late").0 == 1);
        let status = || namespace.get("keda.sh/v1alpha1/scaledobjects/late")["status"].take();
        let has_our_metric = || status()["externalMetricNames"].to_string().contains("preheat-floor");
        eventually("KEDA to notice the failed trigger", || {
            let is_unready = |one: &Value| one["type"] == "Ready" && one["status"] != "True";
            status()["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(is_unready))
        });
        assert!(status()["externalMetricNames"].is_array() && !has_our_metric(), "{}", status());
        namespace.kubectl("scale deployment preheat-scaler --replicas 1");
        namespace.kubectl("rollout status deployment preheat-scaler");
        eventually("KEDA to add the metric that it left out", has_our_metric);
        eventually("no notice of it", || !release.status().contains("while this scaler was down"));
        assert_eq!(counts(), [2, 0, 3]);
    });
}
