//! Tests that a sidecar follows Knative's own settings, and leaves nothing behind when its release changes.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::helm::*;
use super::knative::*;
use super::kubectl::*;
use super::prometheus::*;
use crate::running::*;

/// Nothing listens here.
const NO_PROMETHEUS: &str = "127.0.0.1:1";

fn set(namespace: &Namespace, config_map: &str, data: Value) {
    namespace
        .apply(json!([{ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": config_map }, "data": data }]));
}

/// Returns the settings that the scaler has stored for its only service.
fn settings(site: &Site) -> Value {
    eventually("the service", || {
        site.path("preheat.db").exists() && site.number("SELECT COUNT(*) FROM functions") == 1
    });
    let stored = sqlx::query_scalar::<_, String>("SELECT settings FROM functions");
    site.with_database(async |connection| stored.fetch_one(connection).await.unwrap()).parse().unwrap()
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_revision_is_sized_by_its_target_and_window_as_knative_sizes_it() {
    let namespace = Namespace::new("target");
    install(&namespace, "1.21.0");
    namespace.kubectl(r#"patch configmap config-autoscaler --patch {"data":{"enable-scale-to-zero":"false"}}"#);
    let own = [("target", "10"), ("window", "5m"), ("target-utilization-percentage", "50")];
    service(
        &namespace,
        "shop",
        json!({}),
        own.map(|(key, text)| (format!("autoscaling.knative.dev/{key}"), text)).into_iter().collect(),
    );
    namespace.kubectl(r#"patch revisions shop-2 --type merge --patch {"spec":{"containerConcurrency":100}}"#);
    let site = sidecar(&namespace, NO_PROMETHEUS);
    let _scaler = site.start("scaler");
    let settings = settings(&site);
    assert_eq!(
        json!([settings["concurrency"], settings["policy"], settings["standing"]]),
        json!([10, "kpa+floor:target=50%,window=5m,lag=1s", 1])
    );
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_knative_that_pushes_by_otlp_needs_no_change_and_our_instruction_for_scraping_is_safe_on_it() {
    let namespace = Namespace::new("otlp");
    install(&namespace, "1.21.0");
    service(&namespace, "shop", json!({}), json!({}));
    let export = |protocol: &str| {
        let endpoint = "http://prometheus:9090/api/v1/otlp/v1/metrics";
        let data = json!({ "request-metrics-protocol": protocol, "request-metrics-endpoint": endpoint });
        set(&namespace, "config-observability", data);
    };
    export("http/protobuf");
    let site = sidecar(&namespace, NO_PROMETHEUS);
    let scaler = site.start("scaler");
    assert_eq!(settings(&site)["policy"], "kpa+floor:lag=75s");
    drop(scaler);

    export("prometheus");
    let _scaler = site.start("scaler");
    eventually("a warning", || text(&site.run("status").stdout).contains("every new queue-proxy exits"));

    export("http/protobuf");
    let docs = std::fs::read_to_string(format!("{ROOT}/docs/sidecar.md")).unwrap();
    let instruction = docs.split("```").find(|block| block.starts_with("sh") && block.contains("config-observability"));
    run("sh", &["-c", &instruction.unwrap()[2..].replace("knative-serving", namespace.0)], "");
    let data = namespace.get("v1/configmaps/config-observability")["data"].take();
    assert_eq!(data, json!({ "request-metrics-protocol": "prometheus" }));
}

/// Creates a service whose schedule asks for two pods all day.
fn scheduled_service(namespace: &Namespace) {
    service(namespace, "shop", json!({ "com.preheat.enabled": "true" }), json!({}));
    let path = format!("/apis/serving.knative.dev/v1/namespaces/{}/services/shop", namespace.0);
    send("PATCH", &path, json!({ "metadata": { "annotations": { "com.preheat.schedule": "00:00-24:00 UTC min=2" } } }));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn an_upgrade_that_drops_a_namespace_or_knative_takes_its_floors_away() {
    let (kept, dropped) = (Namespace::new("kept"), Namespace::new("dropped"));
    install(&kept, "1.21.0");
    [&kept, &dropped].into_iter().for_each(scheduled_service);
    let values = json!({
        "arrangement": "sidecar", "mode": "on", "namespaces": ["kept", "dropped"], "persistence": { "enabled": false },
        "knative": { "enabled": true, "namespace": "kept" }, "prometheus": { "url": format!("http://{NO_PROMETHEUS}") },
    });
    let release = Release::install(&kept, values);
    let floors = || [&kept, &dropped].map(|namespace| min_scale(namespace, REVISIONS, "shop-2"));
    eventually("both floors", || floors() == [2, 2]);
    release.set("namespaces={kept}");
    assert_eq!(floors(), [2, 0]);
    release.set("knative.enabled=false,keda.enabled=true");
    assert_eq!(floors(), [0, 0]);
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_default_sidecar_keeps_its_savings_in_a_new_pod_and_a_rollback_strands_no_floor() {
    let namespace = Namespace::new("rollback");
    install(&namespace, "1.21.0");
    scheduled_service(&namespace);
    // The cluster has no StorageClass. The volume is reserved, so that no other test's release takes it.
    let folder = format!("{}/rollback-volume", std::env::var("PREHEAT_CLUSTER").unwrap());
    std::fs::create_dir(&folder).unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
    let spec = json!({
        "capacity": { "storage": "2Gi" }, "accessModes": ["ReadWriteOnce"], "hostPath": { "path": folder },
        "claimRef": { "namespace": namespace.0, "name": "preheat-scaler" },
    });
    namespace.apply(
        json!([{ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": "rollback" }, "spec": spec }]),
    );
    let shop = r#"{namespace_name="rollback",service_name="shop"}"#;
    let traffic = Traffic::serve(vec![(format!("revision_app_request_count{shop}"), |calls| calls)]);
    let prometheus = Prometheus::start(std::slice::from_ref(&traffic.target), &traffic.history);
    let values = json!({
        "arrangement": "sidecar", "knative": { "enabled": true, "namespace": namespace.0 },
        "prometheus": { "url": format!("http://{}", prometheus.address), "lag": "1s" },
    });
    let release = Release::install(&namespace, values);
    let counted_since = || release.console("scaler", "overview")["savings"]["shadow"]["since"].take();
    eventually("an estimate", || counted_since().is_string());
    let since = counted_since();

    release.set("mode=on");
    eventually("a floor", || min_scale(&namespace, REVISIONS, "shop-2") >= 2);
    let kept_since = counted_since();
    let over_ipv6 = std::process::Command::new("kubectl")
        .args(
            "--namespace rollback exec deploy/preheat-scaler -- busybox wget -qO- http://[::1]:9091/healthz".split(' '),
        )
        .output();
    release.helm("rollback preheat 1 --timeout 3m", "");
    assert_eq!(
        (kept_since, annotations(&namespace, REVISIONS, "shop-2"), text(&over_ipv6.unwrap().stdout)),
        (since, json!({}), "ok\n".into())
    );
}
