//! Tests of floors for KEDA, read with grpcurl, and for OpenFaaS, which a second Preheat stands in for.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::prometheus::*;
use crate::openfaas::Admin;
use crate::running::*;

/// KEDA's external scaler protocol, written independently of the code that serves it.
pub(super) const CONTRACT: &str = r#"syntax = "proto3"; package externalscaler;
    service ExternalScaler {
        rpc IsActive(Ref) returns (Active); rpc StreamIsActive(Ref) returns (stream Active);
        rpc GetMetricSpec(Ref) returns (Specs); rpc GetMetrics(Ask) returns (Values);
        rpc StreamMetricSpec(Ref) returns (stream Specs);
    }
    message Ref { string name = 1; string namespace = 2; map<string, string> scalerMetadata = 3; }
    message Ask { Ref scaledObjectRef = 1; string metricName = 2; }
    message Active { bool result = 1; }
    message Specs { repeated Spec metricSpecs = 1; }
    message Spec { string metricName = 1; int64 targetSize = 2; double targetSizeFloat = 3; }
    message Values { repeated Reading metricValues = 1; }
    message Reading { string metricName = 1; int64 metricValue = 2; double metricValueFloat = 3; }"#;

/// Builds a grpcurl command. The site must have `CONTRACT` in the file `keda.proto`.
pub(super) fn grpcurl(site: &Site, address: &str, method: &str, message: &Value) -> Command {
    let mut command = Command::new("grpcurl");
    command.args(["-plaintext", "-emit-defaults", "-proto", "keda.proto", "-d", &message.to_string(), address]);
    command.arg(format!("externalscaler.ExternalScaler/{method}")).current_dir(site.path(""));
    command
}

#[test]
#[ignore = "needs grpcurl and Prometheus: make test-cluster"]
fn keda_is_told_the_floor_when_it_asks_and_is_woken_by_a_push() {
    let labels =
        r#"{namespace="ingress",service="controller",exported_namespace="shop",exported_service="web",status="200"}"#;
    let traffic = Traffic::serve(vec![
        (format!("nginx_ingress_controller_requests{labels}"), |calls| calls),
        (format!("nginx_ingress_controller_request_duration_seconds_sum{labels}"), |calls| calls),
        (r#"nginx_ingress_controller_config_last_reload_successful{a="b"}"#.into(), |_| 1.0),
    ]);
    let prometheus = Prometheus::guarded(&traffic);
    let tables = format!(
        "[prometheus]\nurl = 'https://{}'\nca_file = '{}/ca.crt'\nusername = 'me'\npassword_file = 'password'\n\
         queries = 'ingress-nginx'\nlag = '1s'\n[keda]\nlisten = '127.0.0.1:0'",
        prometheus.address,
        std::env::var("PREHEAT_CLUSTER").unwrap()
    );
    let site = Site::new(SQLITE, &tables);
    std::fs::write(site.path("keda.proto"), CONTRACT).unwrap();
    std::fs::write(site.path("password"), "barley").unwrap();
    let scaler = site.start("scaler");
    scaler.wait_for_log("it answered 401 Unauthorized");
    std::fs::write(site.path("password"), "\u{feff}sesame\r\n").unwrap();
    scaler.wait_for_log("demand is coming in");
    let address = scaler.log().split("serving KEDA on ").nth(1).unwrap().lines().next().unwrap().to_owned();
    let grpcurl = |method: &str, message: &Value| grpcurl(&site, &address, method, message);
    let ask = |method: &str, message: &Value| {
        let output = grpcurl(method, message).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).map_err(|_| text(&output.stderr))
    };
    let object = |metadata: Value| json!({ "name": "scaled", "namespace": "shop", "scalerMetadata": metadata });
    let web = object(json!({ "scalerAddress": address, "service": "web", "start_time": "2s" }));

    let spec = json!({ "metricSpecs": [{ "metricName": "preheat-floor", "targetSize": "1", "targetSizeFloat": 1 }] });
    assert_eq!(ask("GetMetricSpec", &web), Ok(spec));
    assert!(ask("StreamMetricSpec", &web).unwrap_err().contains("Unimplemented"));
    assert!(
        ask("IsActive", &object(json!({ "max": "many" })))
            .unwrap_err()
            .contains(r#"`max` is ignored: invalid type: string "many", expected a whole number"#)
    );
    let mut push = grpcurl("StreamIsActive", &web).stdout(Stdio::piped()).spawn().unwrap();
    let floor = || {
        let answer =
            ask("GetMetrics", &json!({ "scaledObjectRef": web, "metricName": "preheat-floor" })).unwrap_or_default();
        let value = &answer["metricValues"][0];
        assert_eq!(
            value["metricValue"].as_str().map(|whole| whole.parse().unwrap()),
            value["metricValueFloat"].as_u64()
        );
        value["metricValueFloat"].as_u64().unwrap_or(0)
    };
    assert_it_follows_the_peaks(floor, 1, 0);
    for object in [&web, &object(json!({}))] {
        assert_eq!(ask("IsActive", object), Ok(json!({ "result": false })));
    }
    push.kill().unwrap();
    let pushed = BufReader::new(push.stdout.take().unwrap())
        .lines()
        .filter_map(|line| line.ok()?.trim().strip_prefix("\"result\": ").map(String::from));
    let pushed = Vec::from_iter(pushed);
    assert!(!pushed.is_empty() && pushed.iter().all(|result| result == "true"), "{pushed:?}");
    push.wait().unwrap();
}

/// KEDA takes an error as a failure of the trigger, and up to 2.17 a pushed `false` as an order to scale to zero.
#[test]
#[ignore = "needs grpcurl: make test-cluster"]
fn while_demand_is_unknown_keda_gets_no_error_and_no_push_of_false() {
    let tables = "[prometheus]\nurl = 'http://127.0.0.1:1'\nqueries = 'ingress-nginx'\n[keda]\nlisten = '127.0.0.1:0'";
    let site = Site::new(SQLITE, tables);
    std::fs::write(site.path("keda.proto"), CONTRACT).unwrap();
    let scaler = site.start("scaler");
    scaler.wait_for_log("cannot use Prometheus");
    let address = scaler.log().split("serving KEDA on ").nth(1).unwrap().lines().next().unwrap().to_owned();
    let ask = |method: &str, message: Value| {
        let output = grpcurl(&site, &address, method, &message).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).map_err(|_| text(&output.stderr))
    };
    let object = |metadata: Value| json!({ "name": "web", "namespace": "shop", "scalerMetadata": metadata });
    let floor = |object: Value| {
        ask("GetMetrics", json!({ "scaledObjectRef": object }))
            .map(|found| found["metricValues"][0]["metricValue"].clone())
    };
    let mut push =
        grpcurl(&site, &address, "StreamIsActive", &object(json!({}))).stdout(Stdio::piped()).spawn().unwrap();
    eventually("the stream", || text(&site.run("status").stdout).contains("web.shop"));
    assert_eq!(ask("IsActive", object(json!({}))), Ok(json!({ "result": false })));
    assert_eq!(floor(object(json!({}))), Ok("0".into()));
    assert_eq!(floor(object(json!({ "schedule": "00:00-24:00 UTC min=2" }))), Ok("2".into()));
    assert_eq!(floor(object(json!({}))), Ok("2".into()), "the last floor is held");
    let mut lines = BufReader::new(push.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first = lines.find(|line| line.contains("result")).unwrap();
    push.kill().unwrap();
    push.wait().unwrap();
    assert_eq!(first.trim(), r#""result": true"#);
}

#[test]
#[ignore = "needs Prometheus: make test-cluster"]
fn a_sidecar_raises_an_openfaas_function_that_has_opted_in_and_lowers_it_again() {
    let provider_site = Site::new(SQLITE, "idle = '3s'\n[functions.web]\n[functions.other]");
    let provider = provider_site.start("gateway");
    let admin = Admin::of(&provider_site, &provider);
    let traffic = Traffic::serve(vec![
        (
            r#"gateway_function_invocation_total{function_name="web.openfaas-fn",code="200",namespace="openfaas"}"#
                .into(),
            |calls| calls,
        ),
        (
            r#"gateway_functions_seconds_sum{function_name="web.openfaas-fn",code="200",namespace="openfaas"}"#.into(),
            |calls| calls,
        ),
        (r#"gateway_service_count{function_name="web.openfaas-fn"}"#.into(), |_| 0.0),
    ]);
    let prometheus = Prometheus::start(std::slice::from_ref(&traffic.target), &traffic.history);
    let tables = format!(
        "concurrency = 1\n[prometheus]\nurl = 'http://{}'\nqueries = 'openfaas'\nlag = '1s'\n\
         [openfaas]\nurl = '{}'\npassword_file = 'password'\n[floors]\nnamespaces = ['openfaas-fn']\nstart_time = '2s'",
        prometheus.address, provider.url
    );
    let site = Site::new(SQLITE, &tables);
    std::fs::write(site.path("password"), "not the right one").unwrap();
    let mut scaler = site.start("scaler");
    eventually("the cause", || {
        text(&site.run("status").stdout).contains("it answered 401 Unauthorized: check `openfaas.password_file`")
    });
    std::fs::copy(provider_site.path("preheat.state/admin-password"), site.path("password")).unwrap();

    let replicas = |name: &str| admin.get(&format!("function/{name}"))["replicas"].as_u64().unwrap();
    assert_it_follows_the_peaks(|| replicas("web"), 2, 0);
    assert_eq!(provider.metric(r#"preheat_starts_total{function="other"}"#), 0.0);
    eventually("the next peak", || replicas("web") >= 2);
    assert!(scaler.end(Signal::TERM) && replicas("web") <= 1);
}

/// Calls the function `front` on a timer, until its floor has been up before a call and down after it.
pub(super) fn assert_calls_are_forecast(gateway: &Running, floor: impl Fn() -> u64) {
    const PERIOD: Duration = Duration::from_secs(12);
    until_phase(seconds().ceil() + 0.5);
    let (began, mut seen) = (Instant::now(), Vec::new());
    while seen.last() != Some(&(1, 0)) {
        assert!(seen.len() < 10, "the floors before and after each call were {seen:?}");
        sleep((PERIOD * seen.len() as u32).saturating_sub(began.elapsed()));
        let before = floor();
        assert_eq!(gateway.get("/function/front").0, 200);
        sleep(PERIOD / 2);
        seen.push((before, floor()));
    }
    assert_eq!(seen[0], (0, 0));
}

#[test]
#[ignore = "takes a minute: make test-cluster"]
fn in_front_of_openfaas_our_gateway_counts_the_calls_and_the_scaler_raises_the_replicas() {
    let provider_site = Site::new(SQLITE, "[functions.web]\nidle = '3s'");
    let provider = provider_site.start("gateway");
    let tables = format!(
        "[functions.front]\nurl = '{0}/function/web'\nfloor = 'openfaas'\n[floors]\nstart_time = '1s'\n\
         [openfaas]\nurl = '{0}'\npassword_file = '{1}'",
        provider.url,
        provider_site.path("preheat.state/admin-password").display()
    );
    let (site, admin) = (Site::new(SQLITE, &tables), Admin::of(&provider_site, &provider));
    assert_calls_are_forecast(&site.start("up"), || admin.get("function/web")["replicas"].as_u64().unwrap());
}
