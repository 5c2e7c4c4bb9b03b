//! Tests of the chart with Preheat's gateway in the request path, from install to uninstall.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::helm::*;
use super::kubectl::*;
use super::prometheus::Prometheus;
use crate::running::*;

pub(super) const TIMER_PERIOD: Duration = Duration::from_secs(16);

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn the_chart_scales_a_deployment_from_zero_to_five_and_back_and_then_pre_warms_it() {
    let (namespace, functions) = (Namespace::new("scaling"), Namespace::new("scaling-functions"));
    functions.function("web", "concurrency=1 max=5 idle=4s", |_| {});
    functions.function("timer", "idle=2s", |_| {});
    let values =
        json!({ "namespaces": [functions.0], "gateway": { "deployTo": functions.0 }, "scaler": { "replicas": 2 } });
    let release = Release::install(&namespace, values);
    let url = release.url();
    let targets = [("gateway", 8080), ("scaler", 9091)]
        .map(|(part, port)| release.pods(part).into_iter().map(move |pod| format!("{}:{port}", pod.1)));
    let prometheus = Prometheus::start(&Vec::from_iter(targets.into_iter().flatten()), "");

    let first = call(&working(&url, "web", 0.0));
    assert!(is_served(&first, "web") && first.as_ref().unwrap().start_wait > Some(0), "{first:?}");
    assert_eq!(functions.replicas("web").0, 1);
    let replies = under_load(&vec![working(&url, "web", 1.0); 8], || {
        eventually("five pods", || functions.replicas("web") == (5, 5))
    });
    assert_all_served(&replies, "web");
    // The idle pods are removed, and the pod that always has a call stays.
    let replies =
        under_load(&[working(&url, "web", 1.0)], || eventually("fewer pods", || functions.replicas("web").0 <= 2));
    assert_all_served(&replies, "web");
    eventually("no pod", || functions.replicas("web") == (0, 0));
    assert!(functions.events("web", "Scaled").iter().any(|note| note == "scaled from 0 to 1: backlog"));

    scope(|scope| {
        scope.spawn(|| the_openfaas_api_makes_a_deployment(&namespace, &functions, &url));
        a_periodic_caller_finds_its_pod_warm(&functions, &url);
    });
    let leaders = release
        .pods("scaler")
        .into_iter()
        .filter_map(|pod| metric(&format!("{}:9091", pod.1), "preheat_scaler_leader"));
    assert_eq!(leaders.sum::<f64>(), 1.0);
    assert!(release.status().contains("| timer "));
    prometheus.assert_the_dashboard_has_data(|query| !query.contains("preheat_scaler_floor"));

    // An uninstall leaves every function with at least one replica.
    eventually("no pod", || functions.replicas("web").0 == 0);
    release.uninstall();
    sleep(Duration::from_secs(6));
    assert!(["web", "timer"].iter().all(|name| functions.replicas(name).0 > 0));
}

pub(super) fn a_periodic_caller_finds_its_pod_warm(functions: &Namespace, url: &str) {
    // Start calling in the middle of a slot.
    sleep(Duration::from_millis(1500 - u64::from(std::time::UNIX_EPOCH.elapsed().unwrap().subsec_millis())));
    let (began, mut waits, mut has_slept) = (Instant::now(), Vec::new(), false);
    for round in 1..=24 {
        let reply = call(&working(url, "timer", 0.0));
        assert!(is_served(&reply, "timer"), "{reply:?}");
        waits.push(reply.unwrap().start_wait.unwrap());
        if std::mem::take(&mut has_slept) && waits.ends_with(&[0]) {
            return assert!(waits[0] > 0);
        }
        while began.elapsed() + Duration::from_secs(1) < TIMER_PERIOD * round {
            has_slept |= functions.replicas("timer") == (0, 0);
            sleep(Duration::from_millis(300));
        }
        sleep((TIMER_PERIOD * round).saturating_sub(began.elapsed()));
    }
    panic!("never warm after a sleep: {waits:?}");
}

fn the_openfaas_api_makes_a_deployment(namespace: &Namespace, functions: &Namespace, url: &str) {
    let password =
        BASE64_STANDARD.decode(namespace.get("v1/secrets/preheat-gateway")["data"]["admin-password"].as_str().unwrap());
    let user = format!("admin:{}", text(&password.unwrap()));
    let send = |method: &str, path: &str, body: Value| {
        let (body, url) = (body.to_string(), format!("{url}/system/{path}"));
        run(
            "curl",
            &[
                "--silent",
                "--noproxy",
                "*",
                "--user",
                &user,
                "--request",
                method,
                "--data",
                &body,
                "--write-out",
                "%{http_code}",
                &url,
            ],
            "",
        )
    };
    let mut function = json!({
        "service": "api", "image": *FUNCTION_IMAGE, "secrets": ["key"], "envVars": { "A": "$(HOSTNAME)" },
        "labels": { "app": "web" }, "limits": { "memory": "64Mi" }, "readOnlyRootFilesystem": true,
    });
    assert!(send("POST", "functions", function.clone()).ends_with("create it first\n400"));
    assert_eq!(send("POST", "secrets", json!({ "name": "key", "value": "sesame" })), "202");
    assert!(send("PUT", "functions", function.clone()).ends_with("404"));
    assert_eq!(send("POST", "functions", function.clone()), "202");
    let inside =
        || call(&format!("{url}/function/api/cgi-bin/run?echo%20$A;cat%20/var/openfaas/secrets/key")).unwrap().body;
    eventually("the function", || inside() == "$(HOSTNAME)\nsesame");
    let has_pods =
        |more: &str| !functions.items(&format!("v1/pods?labelSelector=com.preheat.deployed=api{more}")).is_empty();
    assert!(has_pods("") && !has_pods(",app=web"));
    assert!(send("GET", "logs?name=api", Value::Null).contains(r#""text":"serving "#));

    // The request may reach either gateway, but only one of them owns the function.
    for replicas in [2, 1, 2, 1] {
        assert_eq!(send("POST", "scale-function/api", json!({ "replicas": replicas })), "202");
        eventually("its replicas", || {
            send("GET", "function/api", Value::Null).contains(&format!(r#""availableReplicas":{replicas}"#))
        });
    }
    function["envVars"]["A"] = "new".into();
    assert_eq!(send("PUT", "functions", function.clone()), "202");
    eventually("the new version", || inside() == "new\nsesame");

    function["service"] = "web".into();
    assert!(send("PUT", "functions", function).ends_with("409"));
    assert!(send("DELETE", "functions", json!({ "functionName": "web" })).ends_with("409"));
    assert!(send("DELETE", "secrets", json!({ "name": "key" })).ends_with("409"));
    assert_eq!(send("DELETE", "functions", json!({ "functionName": "api" })), "202");
    eventually("its Service gone", || functions.items("v1/services").len() == 2);
    assert_eq!(send("DELETE", "secrets", json!({ "name": "key" })), "202");
    assert_eq!(call(&format!("{url}/function/api")).unwrap().status, 404);
    // Cause an error, so that the dashboard's panel of errors has data.
    functions.kubectl("annotate deployment web com.preheat.rate_limit=0.001");
    eventually("a refusal", || call(&format!("{url}/function/web")).unwrap().status == 429);
}
