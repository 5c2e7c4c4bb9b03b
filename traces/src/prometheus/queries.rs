//! The PromQL queries for each platform.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// While any target is scraped, a service without a series has had no calls.
const ANY_SCRAPE: &str = "max(timestamp(up) and up == 1)";

/// Queries for counters with a `service` label, and a `namespace` if needed. Each series belongs to one process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queries {
    /// The query for the number of calls that have ended.
    pub calls: String,
    /// The query for the seconds that those calls took.
    pub busy: Option<String>,
    /// The query for when the counters were last scraped, in seconds since 1970.
    pub scraped_at: String,
    /// The query for which services are scraped, if the counters come from the services' own pods. It gives a series
    /// for each such service. A series without a `service` label says only that some pods are scraped.
    pub exporters: Option<String>,
}

/// The platform whose metrics are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Preset {
    /// The metrics of Knative's queue-proxy, which sees every call once. The metric names of all releases are read.
    Knative,
    /// The metrics of the OpenFaaS gateway.
    Openfaas,
    /// The metrics of the ingress-nginx controller.
    IngressNginx,
    /// The metrics of Traefik. A service has Traefik's name for it, without the provider and without a namespace.
    Traefik,
    /// The metrics of the interceptor of KEDA's HTTP add-on, from version 0.14.
    KedaHttp,
}

impl Preset {
    /// The presets' names, for messages.
    pub const NAMES: &str = "knative, openfaas, ingress-nginx, traefik or keda-http";
}

impl Queries {
    /// Creates the queries for a custom `calls` counter, with no `busy` or `exporters` query.
    pub fn custom(calls: String) -> Self {
        Self { calls, busy: None, scraped_at: ANY_SCRAPE.into(), exporters: None }
    }
}

impl From<Preset> for Queries {
    fn from(preset: Preset) -> Self {
        let (calls, busy, scraped_at) = match preset {
            Preset::Knative => (
                knative("count", "revision_app_request_count"),
                knative("sum", "revision_app_request_latencies_sum / 1000"),
                ANY_SCRAPE,
            ),
            Preset::Openfaas => {
                let [calls, busy] = ["gateway_function_invocation_total", "gateway_functions_seconds_sum"]
                    .map(|counter| without_namespace(&copy(counter, "service", "function_name")));
                (calls, busy, "max(timestamp(gateway_service_count))")
            }
            Preset::IngressNginx => {
                // Prometheus renames a label that the target has too.
                let [calls, busy] = ["requests", "request_duration_seconds_sum"].map(|name| {
                    let counter = format!("nginx_ingress_controller_{name}");
                    copy(&copy(&counter, "service", "exported_service"), "namespace", "exported_namespace")
                });
                (calls, busy, "max(timestamp(nginx_ingress_controller_config_last_reload_successful))")
            }
            Preset::Traefik => {
                let [calls, busy] = ["requests_total", "request_duration_seconds_sum"].map(|name| {
                    let counter = copy(&format!("traefik_service_{name}"), "service", "exported_service");
                    // The full name stays in a label, because two providers may have services of one name.
                    let counter = copy(&counter, "traefik_service", "service");
                    without_namespace(&format!(r#"label_replace({counter}, "service", "$1", "service", "(.+)@.+")"#))
                });
                (calls, busy, "max(timestamp(traefik_config_last_reload_success))")
            }
            Preset::KedaHttp => {
                let [calls, busy] = ["count_total", "duration_seconds_sum"].map(|name| {
                    let counter = format!(r#"interceptor_request_{name}{{route_name!=""}}"#);
                    copy(&copy(&counter, "service", "route_name"), "namespace", "route_namespace")
                });
                (calls, busy, r#"max(timestamp(target_info{service_name="keda-http-interceptor"}))"#)
            }
        };
        Self {
            calls,
            busy: Some(busy),
            scraped_at: scraped_at.into(),
            exporters: (preset == Preset::Knative).then(queue_proxies),
        }
    }
}

fn queue_proxies() -> String {
    let owners = r#"count by (kn_service_name, k8s_namespace_name) (target_info{kn_service_name!=""})"#;
    let owners = copy(&copy(owners, "service", "kn_service_name"), "namespace", "k8s_namespace_name");
    format!(r#"{owners} or count(up{{container="queue-proxy"}} == 1)"#)
}

/// From Knative 1.19 on, only `target_info` names a series' service. The pod's name tells apart two pods at one
/// address.
fn knative(part: &str, until_1_18: &str) -> String {
    const OWNER: &str = "kn_service_name, k8s_namespace_name, k8s_pod_name";
    let counter = format!(r#"{{__name__=~"kn_(serving_invocation|queueproxy_app)_duration_seconds_{part}"}}"#);
    let owners = format!(
        r#"topk by (job, instance) (1, group by (job, instance, {OWNER}) (target_info{{kn_service_name!=""}}))"#
    );
    let joined = format!("{counter} * on (job, instance) group_left ({OWNER}) {owners}");
    let newer = copy(&copy(&joined, "service", "kn_service_name"), "namespace", "k8s_namespace_name");
    format!("{newer} or {}", copy(&copy(until_1_18, "service", "service_name"), "namespace", "namespace_name"))
}

/// Removes the label that Prometheus adds for the namespace of the exporter, which is not that of the service.
fn without_namespace(series: &str) -> String {
    format!(r#"label_replace({series}, "namespace", "", "namespace", ".*")"#)
}

fn copy(series: &str, to: &str, from: &str) -> String {
    format!(r#"label_replace({series}, "{to}", "$1", "{from}", "(.+)")"#)
}
