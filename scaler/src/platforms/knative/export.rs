//! How Knative's queue-proxies export the counters that demand is read from. The scaler never changes this setting.

use k8s_openapi::api::core::v1::ConfigMap;
use preheat_cluster::{Cluster, Key};
use preheat_core::Duration;

use super::Annotations;
use crate::KnativeOptions;

/// OpenTelemetry's default, which Knative keeps.
const DEFAULT_INTERVAL: Duration = Duration::MINUTE;
/// The time allowed for a push to pass through a collector and be stored.
const DELIVERY: Duration = Duration::from_secs(15);

/// The `request-metrics-*` keys of `config-observability`, which Knative has had since 1.19.
#[derive(Default)]
pub(crate) struct Export(Annotations);

impl Export {
    /// Reads the settings. If the ConfigMap cannot be read, they are empty, so no problem is reported.
    pub(crate) async fn read(cluster: &Cluster, options: &KnativeOptions) -> Self {
        let found = cluster.get::<ConfigMap>(&Key::new(&options.namespace, "config-observability")).await;
        let data = found.ok().flatten().and_then(|found| found.data);
        Self(data.unwrap_or_default())
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(&format!("request-metrics-{name}")).map_or("", |text| text.trim())
    }

    /// Returns the longest time until a call shows in Prometheus, or `None` if the counters are not pushed by OTLP.
    pub(crate) fn push_lag(&self) -> Option<Duration> {
        let interval = self.get("export-interval").parse().ok().filter(|interval| *interval > Duration::ZERO);
        let lag = (interval.unwrap_or(DEFAULT_INTERVAL) + DELIVERY).min(Duration::MINUTE * 5);
        matches!(self.get("protocol"), "grpc" | "http/protobuf").then_some(lag)
    }

    /// Describes what is wrong with the export settings, if anything, for a scaler that allows for this lag.
    pub(super) fn problem(&self, lag: Duration) -> Option<String> {
        let problem = match (self.get("protocol"), self.push_lag()) {
            // For this protocol the endpoint must be an address to listen on. The message does not quote the endpoint,
            // because a URL may hold a password.
            ("prometheus", _) if self.get("endpoint").contains('/') => {
                "has a URL in request-metrics-endpoint although the protocol is prometheus, \
                 so every new queue-proxy exits; remove that key, or go back to OTLP"
            }
            ("none", _) => "exports no request metrics; set request-metrics-protocol",
            (_, Some(needed)) if needed > lag => {
                "pushes its metrics less often than `lag` allows for; restart the scaler"
            }
            _ => return None,
        };
        Some(format!("Knative's config-observability {problem}"))
    }
}
