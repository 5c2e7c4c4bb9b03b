//! How Knative's queue-proxies export the counters that demand is read from. We only read this setting.

use preheat_cluster::{Cluster, Key, Kind};
use preheat_core::Span;

use super::KnativeOptions;
use super::mark::Annotations;

/// OpenTelemetry's default, which Knative keeps.
const USUAL_INTERVAL: Span = Span::MINUTE;
/// For a push to pass a collector and be stored.
const DELIVERY: Span = Span::from_secs(15);

/// The keys `request-metrics-*` of `config-observability`, which Knative has had since 1.19.
#[derive(Default)]
pub(crate) struct Export(Annotations);

impl Export {
    /// If the ConfigMap cannot be read, nothing is known against the settings.
    pub(crate) async fn read(cluster: &Cluster, options: &KnativeOptions) -> Self {
        let found = cluster.get(Kind::CONFIG_MAP, &Key::new(&options.namespace, "config-observability")).await;
        let data = found.ok().flatten().and_then(|found| serde_json::from_value(found.body["data"].clone()).ok());
        Self(data.unwrap_or_default())
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(&format!("request-metrics-{name}")).map_or("", |text| text.trim())
    }

    /// If the counters are pushed by OTLP, the longest until a call shows.
    pub(crate) fn push_lag(&self) -> Option<Span> {
        let interval = self.get("export-interval").parse().ok().filter(|interval| *interval > Span::ZERO);
        let lag = (interval.unwrap_or(USUAL_INTERVAL) + DELIVERY).min(Span::MINUTE * 5);
        matches!(self.get("protocol"), "grpc" | "http/protobuf").then_some(lag)
    }

    /// What is wrong with it, for a scaler that allows for this lag.
    pub(super) fn trouble(&self, lag: Span) -> Option<String> {
        let mistake = match (self.get("protocol"), self.push_lag()) {
            // For this protocol the endpoint is an address to listen on. It is not quoted, as a URL may hold a password.
            ("prometheus", _) if self.get("endpoint").contains('/') => {
                "has a URL in request-metrics-endpoint beside the protocol prometheus, so every new queue-proxy exits; \
                 remove that key, or go back to OTLP"
            }
            ("none", _) => "exports no request metrics; set request-metrics-protocol",
            (_, Some(needed)) if needed > lag => {
                "pushes its metrics less often than `lag` allows for; restart the scaler"
            }
            _ => return None,
        };
        Some(format!("Knative's config-observability {mistake}"))
    }
}
