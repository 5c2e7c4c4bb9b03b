//! Tests of what the chart renders for different values.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::helm::ROOT;
use super::kubectl::run;

/// Renders one template for a sidecar. `values` has the form that `--set` takes. Helm does not contact the cluster.
fn render(values: &str, template: &str) -> String {
    let values = format!("arrangement=sidecar,prometheus.url=http://prometheus:9090,{values}");
    let (chart, template) = (format!("{ROOT}/deploy/chart"), format!("templates/{template}.yaml"));
    run("helm", &["template", "preheat", &chart, "--set", &values, "--show-only", &template], "")
}

fn config(values: &str, template: &str) -> Value {
    let rendered = render(values, template);
    let encoded = rendered.lines().find_map(|line| line.trim().strip_prefix("preheat.toml: ")).unwrap();
    toml::from_slice(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

#[test]
#[ignore = "needs Helm: make test-cluster"]
fn the_charts_queries_follow_the_platform() {
    for (values, queries) in [
        ("knative.enabled=true", Some("knative")),
        ("openfaas.url=http://gateway:8080", Some("openfaas")),
        ("keda.enabled=true", Some("ingress-nginx")),
        ("keda.enabled=true,prometheus.queries=openfaas", Some("openfaas")),
        ("keda.enabled=true,prometheus.calls=calls_total", None),
    ] {
        assert_eq!(config(values, "config")["prometheus"]["queries"].as_str(), queries, "{values}");
    }
}

#[test]
#[ignore = "needs Helm: make test-cluster"]
fn the_chart_fits_ipv6_a_runtime_class_and_a_private_clusters_firewall() {
    let values = "keda.enabled=true,placer.enabled=true,images.scheduler=scheduler,scaler.runtimeClassName=nvidia";
    let (scaler, placer) = (config(values, "config"), config(values, "placer/placer"));
    assert_eq!([&scaler["scaler"]["listen"], &scaler["keda"]["listen"]], ["[::]:9091", "[::]:9092"]);
    assert_eq!(placer["placer"]["webhook_listen"], "[::]:10250");
    assert!(render(values, "placer/placer").contains("targetPort: 10250"));
    assert!(render(values, "scaler").contains(r#"runtimeClassName: "nvidia""#));
}

#[test]
#[ignore = "needs Helm: make test-cluster"]
fn the_chart_scrapes_the_queue_proxies_and_opens_kedas_port_to_keda_alone() {
    let monitors = render("knative.enabled=true,monitoring.podMonitor=true,namespaces={shop}", "monitoring");
    assert!(
        monitors.contains("port: http-usermetric") && monitors.contains(r#"{"matchNames":["shop"]}"#),
        "{monitors}"
    );
    let scaler = render("keda.enabled=true,keda.namespaces={ours}", "scaler");
    assert!(scaler.contains("kind: NetworkPolicy") && scaler.contains(r#"values: ["default","ours"]"#), "{scaler}");
}
