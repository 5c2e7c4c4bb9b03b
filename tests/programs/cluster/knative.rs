//! Tests of floors on Knative's objects. No Knative controller runs here, so the tests write the objects' status.
//!
//! `KNATIVE_CRDS` names a folder with Knative's own resource definitions. Without it, the tests use definitions that
//! have the same names but no schemas.

use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::helm::*;
use super::kubectl::*;
use super::prometheus::*;
use super::relay::{Relay, Way};
use crate::running::*;

const MIN_SCALE: &str = "autoscaling.knative.dev/min-scale";
pub(super) const REVISIONS: &str = "serving.knative.dev/v1/revisions";
const AUTOSCALERS: &str = "autoscaling.internal.knative.dev/v1alpha1/podautoscalers";

pub(super) fn install(namespace: &Namespace, version: &str) {
    static DEFINITIONS: Once = Once::new();
    DEFINITIONS.call_once(|| {
        for (group, version, kind) in [
            ("serving.knative.dev", "v1", "Service"),
            ("serving.knative.dev", "v1", "Revision"),
            ("autoscaling.internal.knative.dev", "v1alpha1", "PodAutoscaler"),
        ] {
            match std::env::var("KNATIVE_CRDS") {
                Ok(folder) => {
                    drop(namespace.kubectl(&format!("create --filename {folder}/{}.yaml", kind.to_lowercase())))
                }
                Err(_) => namespace.define(group, version, kind),
            }
        }
        namespace.kubectl("wait --for condition=Established crd --all");
    });
    let metadata = json!({ "name": "config-autoscaler", "labels": { "app.kubernetes.io/version": version } });
    namespace.apply(json!([{ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata }]));
}

/// Creates a Service whose second revision has all the traffic.
pub(super) fn service(namespace: &Namespace, name: &str, labels: Value, annotations: Value) {
    let spec = json!({ "containerConcurrency": 1, "containers": [{ "image": "none", "resources": { "requests": { "memory": "512Mi" } } }] });
    let mut objects = vec![json!({
        "apiVersion": "serving.knative.dev/v1", "kind": "Service",
        "metadata": { "name": name, "labels": labels }, "spec": { "template": { "spec": spec } },
    })];
    for metadata in [1, 2].map(|number| json!({ "name": format!("{name}-{number}"), "annotations": annotations })) {
        let target = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "name": "none" });
        objects.push(
            json!({ "apiVersion": "serving.knative.dev/v1", "kind": "Revision", "metadata": metadata, "spec": spec }),
        );
        objects.push(json!({
            "apiVersion": "autoscaling.internal.knative.dev/v1alpha1", "kind": "PodAutoscaler", "metadata": metadata,
            "spec": { "containerConcurrency": 1, "protocolType": "http1", "scaleTargetRef": target },
        }));
    }
    namespace.apply(objects.into());
    route(namespace, name, 2);
}

fn route(namespace: &Namespace, name: &str, revision: u32) {
    let status = json!({ "status": { "traffic": [{ "revisionName": format!("{name}-{revision}"), "percent": 100 }] } });
    namespace.kubectl(&format!(
        "patch services.serving.knative.dev {name} --subresource status --type merge --patch {status}"
    ));
}

pub(super) fn annotations(namespace: &Namespace, kind: &str, name: &str) -> Value {
    let mut annotations = namespace.get(&format!("{kind}/{name}"))["metadata"]["annotations"].clone();
    annotations.as_object_mut().unwrap().retain(|key, _| !key.starts_with("kubectl"));
    annotations
}

pub(super) fn min_scale(namespace: &Namespace, kind: &str, name: &str) -> u64 {
    annotations(namespace, kind, name)[MIN_SCALE].as_str().map_or(0, |count| count.parse().unwrap())
}

/// Creates the site for a scaler that runs outside the cluster and acts on every service in the namespace.
pub(super) fn sidecar(Namespace(name): &Namespace, prometheus: &str) -> Site {
    let tables = format!(
        "[prometheus]\nurl = 'http://{prometheus}'\nqueries = 'knative'\nlag = '1s'\n[kubernetes]\nnamespaces = ['{name}']\n\
         [knative]\nnamespace = '{name}'\n[floors]\nnamespaces = ['{name}']\nstart_time = '2s'"
    );
    Site::new(SQLITE, &tables)
}

/// Waits until the floor is raised just before a peak. This can take several periods, as a stalled
/// scaler may miss a peak.
fn until_just_before_a_peak(is_raised: impl Fn() -> bool) {
    eventually("a floor before a peak", || {
        until_phase(PERIOD as f64 - 1.5);
        is_raised()
    });
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_sidecars_floor_rises_before_a_peak_falls_after_it_and_is_restored() {
    let namespace = Namespace::new("sidecar");
    install(&namespace, "1.21.2");
    let own = json!({ MIN_SCALE: "1", "autoscaling.knative.dev/scale-down-delay": "5m" });
    service(&namespace, "shop", json!({}), own.clone());
    let owner = r#"kn_service_name="shop",k8s_namespace_name="sidecar",k8s_pod_name="a""#;
    let traffic = Traffic::serve(vec![
        (format!("target_info{{{owner}}}"), |_| 1.0),
        (r#"kn_serving_invocation_duration_seconds_count{http_response_status_code="200"}"#.into(), |calls| calls),
        (r#"kn_serving_invocation_duration_seconds_sum{http_response_status_code="200"}"#.into(), |calls| calls),
    ]);
    let prometheus = Prometheus::start(std::slice::from_ref(&traffic.target), &traffic.history);
    let values = json!({
        "arrangement": "sidecar", "knative": { "enabled": true, "namespace": namespace.0 }, "floors": { "start_time": "2s" },
        "prometheus": { "url": format!("http://{}", prometheus.address), "lag": "1s" },
    });
    let release = Release::install(&namespace, values);
    let floor = || min_scale(&namespace, REVISIONS, "shop-2");
    until_phase(PERIOD as f64 - 0.5);
    assert_eq!(annotations(&namespace, REVISIONS, "shop-2"), own, "it has not opted in");

    namespace.kubectl("label services.serving.knative.dev shop com.preheat.enabled=true");
    eventually("a plan in shadow", || {
        let slots = release
            .status()
            .contains("forecast (shadow)")
            .then(|| release.console("scaler", "functions/shop.sidecar/timeline"));
        slots.is_some_and(|slots| {
            slots["slots"].as_array().unwrap().iter().any(|slot| slot["plan"]["warm"].as_u64() >= Some(2))
        })
    });
    let estimate = release.console("scaler", "overview")["savings"]["shadow"].take();
    assert!(estimate["without"]["cost_usd"].as_f64() > Some(0.0), "{estimate}");
    assert_eq!(annotations(&namespace, REVISIONS, "shop-2"), own, "it is installed in shadow");
    let rights = namespace.kubectl("auth can-i --list --as system:serviceaccount:sidecar:preheat-scaler");
    let is_ours = |line: &&str| !line.starts_with("selfsubject");
    let may_write = |line: &str| ["create", "patch", "update", "delete"].iter().any(|verb| line.contains(verb));
    assert!(rights.contains("revisions") && !rights.lines().filter(is_ours).any(may_write), "{rights}");

    release.set("mode=on");
    eventually("a plan from the history alone", || !namespace.events("shop", "Advice").is_empty());
    let advice = "remove min-scale=1 in its template and scale-down-delay=5m in its template";
    eventually("the advice, which is stored after its Event is sent", || release.status().contains(advice));
    assert_it_follows_the_peaks(floor, 2, 1);
    // Nothing but the routed revision's annotations has changed.
    for (kind, name) in [(REVISIONS, "shop-1"), (AUTOSCALERS, "shop-2"), (REVISIONS, "shop-2")] {
        assert_eq!(
            (annotations(&namespace, kind, name), &namespace.get(&format!("{kind}/{name}"))["metadata"]["generation"]),
            (own.clone(), &json!(1))
        );
    }
    let scraping = Prometheus::start(&[format!("{}:9091", release.pods("scaler")[0].1)], "");

    // The floor follows the traffic to another revision. Demand then becomes unknown, so the floor is held.
    route(&namespace, "shop", 1);
    until_just_before_a_peak(|| min_scale(&namespace, REVISIONS, "shop-1") > 1);
    traffic.is_down.store(true, SeqCst);
    until_phase(14.0);
    assert!(min_scale(&namespace, REVISIONS, "shop-1") > 1 && floor() == 1);
    // No autoscaler has started pods for the floor.
    assert_eq!(annotations(&namespace, REVISIONS, "shop-1")["autoscaling.knative.dev/target-burst-capacity"], "-1");
    scraping.assert_the_dashboard_has_data(|query| query.contains("preheat_scaler"));

    // An uninstall restores the revision's own annotations.
    release.uninstall();
    assert_eq!(annotations(&namespace, REVISIONS, "shop-1"), own);
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_floor_is_held_while_demand_is_unknown_and_an_older_knative_gets_it_on_its_autoscaler() {
    let namespace = Namespace::new("older");
    install(&namespace, "1.18.0");
    service(&namespace, "shop", json!({}), json!({}));
    service(&namespace, "private", json!({ "com.preheat.enabled": "false" }), json!({}));
    let of = |name: &str, revision: &str| {
        format!(r#"{{namespace_name="older",service_name="{name}",revision_name="{revision}"}}"#)
    };
    let traffic = Traffic::serve(vec![
        (format!("revision_app_request_count{}", of("shop", "shop-1")), |calls| calls / 3.0),
        (format!("revision_app_request_count{}", of("shop", "shop-2")), |calls| calls * 2.0 / 3.0),
        (format!("revision_app_request_count{}", of("private", "private-2")), |calls| calls),
        (format!("revision_app_request_latencies_sum{}", of("shop", "shop-2")), |calls| calls * 1000.0),
    ]);
    let prometheus = Prometheus::start(std::slice::from_ref(&traffic.target), &traffic.history);
    let relay = Relay::new(prometheus.address.clone(), Way::Open);
    let site = sidecar(&namespace, &relay.address.to_string());
    let scaler = site.start("scaler");
    let floor = || min_scale(&namespace, AUTOSCALERS, "shop-2");
    assert_it_follows_the_peaks(floor, 2, 0);
    assert_eq!(site.number("SELECT MAX(arrivals) FROM demand WHERE function = 'shop.older' AND slot_start_us < (SELECT MIN(slot_start_us) + 500000000 FROM demand)"), 3);
    assert_eq!(
        [annotations(&namespace, REVISIONS, "shop-2"), annotations(&namespace, AUTOSCALERS, "private-2")],
        [json!({}), json!({})]
    );

    assert_eq!(site.number("SELECT settings ->> 'memory_mb' FROM functions"), 512);
    let says = |cause: &str| {
        eventually(cause, || text(&site.run("status").stdout).contains(&format!("floors are held: {cause}")))
    };
    until_just_before_a_peak(|| floor() >= 2);
    traffic.is_garbled.store(true, SeqCst);
    says("Prometheus gives no number for the calls of");
    let covered = site.number("SELECT COUNT(*) FROM coverage");
    traffic.is_down.store(true, SeqCst);
    says("Prometheus has not scraped");
    relay.set(Way::Cut);
    says("cannot use Prometheus at");
    until_phase(14.0);
    assert!(floor() >= 2);
    relay.set(Way::Open);
    says("Prometheus has not scraped");
    assert_eq!(site.number("SELECT COUNT(*) FROM coverage"), covered, "a gap is stored as no slot at all");

    // Setting the mode to `off` is enough to remove the floor.
    std::fs::write(site.path("preheat.toml"), site.read("preheat.toml").replace("[scaler]", "[scaler]\nmode = 'off'"))
        .unwrap();
    scaler.reload();
    eventually("the floor gone", || annotations(&namespace, AUTOSCALERS, "shop-2") == json!({}));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_sidecar_keeps_a_schedule_and_gives_the_plans_what_is_left_of_the_budget() {
    let namespace = Namespace::new("rationed");
    install(&namespace, "1.18.0");
    ["shop", "office"].iter().for_each(|name| service(&namespace, name, json!({}), json!({})));
    let schedule = r#"{"metadata":{"annotations":{"com.preheat.schedule":"00:00-24:00\u0020UTC\u0020min=1"}}}"#;
    namespace.kubectl(&format!("patch services.serving.knative.dev office --type merge --patch {schedule}"));
    let shop = r#"{namespace_name="rationed",service_name="shop"}"#;
    let traffic = Traffic::serve(vec![
        (format!("revision_app_request_count{shop}"), |calls| calls),
        (format!("revision_app_request_latencies_sum{shop}"), |calls| calls * 1000.0),
    ]);
    let prometheus = Prometheus::start(std::slice::from_ref(&traffic.target), &traffic.history);
    let site = sidecar(&namespace, &prometheus.address);
    let free = site.read("preheat.toml");
    // The budget fits two instances, and the schedule takes one of them.
    std::fs::write(site.path("preheat.toml"), format!("warm_budget_mb = 1100\n{free}")).unwrap();
    let scaler = site.start("scaler");
    let floor = |revision: &str| min_scale(&namespace, AUTOSCALERS, revision);
    let rationed = || Some(floor("shop-2")).filter(|floor| *floor <= 1).expect("a floor within the budget");
    assert_it_follows_the_peaks(rationed, 1, 0);
    assert_eq!(floor("office-2"), 1);
    eventually("the status", || {
        text(&site.run("status").stdout).contains("1024 MB are kept warm by floors, of a budget of 1100")
    });
    assert_eq!(site.json("status")["functions"][0]["running"], Value::Null);

    std::fs::write(site.path("preheat.toml"), free).unwrap();
    scaler.reload();
    eventually("the whole plan", || floor("shop-2") >= 2);
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn in_front_of_knative_our_gateway_counts_the_calls_and_the_scaler_sets_the_floor() {
    let namespace = Namespace::new("fronted");
    install(&namespace, "v1.23.0");
    service(&namespace, "shop", json!({}), json!({}));
    let behind = Site::new(SQLITE, "[functions.shop]\nmin = 1");
    let behind = (behind.start("gateway"), behind);
    let tables = format!(
        "[functions.front]\nurl = '{}/function/shop'\nfloor = 'knative:shop.fronted'\n\
         [kubernetes]\nnamespaces = ['fronted']\n[knative]\nnamespace = 'fronted'\n[floors]\nstart_time = '2s'",
        behind.0.url
    );
    let site = Site::new(SQLITE, &tables);
    let gateway = site.start("up");
    super::keda_and_openfaas::assert_calls_are_forecast(&gateway, || min_scale(&namespace, REVISIONS, "shop-2"));
    sleep(Duration::from_secs(2));
    assert!(site.number("SELECT COUNT(*) FROM invocations WHERE function = 'front'") >= 4);
}
