//! Reads the settings of a ScaledObject, which KEDA does not pass on to an external scaler.

use std::collections::BTreeMap;

use preheat_core::{Duration, KedaTiming, PolicySpec};
use serde::Deserialize;
use serde_json::Value;

use super::METRIC;
use crate::platforms::custom_resource::resource;

resource!(ScaledObject, "keda.sh", "v1alpha1", "scaledobjects");

const WINDOW: &str = "/horizontalPodAutoscalerConfig/behavior/scaleDown/stabilizationWindowSeconds";
const PUSH: &str = "external-push";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    polling_interval: Option<u64>,
    cooldown_period: Option<u64>,
    min_replica_count: Option<u32>,
    idle_replica_count: Option<u32>,
    fallback: Value,
    advanced: Value,
    triggers: Vec<Trigger>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    external_metric_names: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Trigger {
    #[serde(rename = "type")]
    kind: String,
    metadata: BTreeMap<String, String>,
}

/// How KEDA scales one service.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Scaling {
    timing: KedaTiming,
    /// The replicas of a sleeping service.
    pub(super) min: u32,
    /// The fewest replicas of a service that is awake.
    pub(super) min_awake: u32,
    has_fallback: bool,
    /// Whether KEDA has made the HPA without our metric, as it does if the scaler is down at that moment. KEDA adds the
    /// metric when the ScaledObject becomes ready again, so this lasts only if the outage was too short to make it unready.
    lacks_our_metric: bool,
    triggers: Vec<Trigger>,
}

impl Scaling {
    pub(super) fn read(ScaledObject { spec, status, .. }: &ScaledObject) -> Option<Self> {
        let (min, names) = (spec.min_replica_count.unwrap_or(0), &status.external_metric_names);
        let timing = KedaTiming {
            poll: spec.polling_interval.map(Duration::from_secs),
            cooldown: spec.cooldown_period.map(Duration::from_secs),
            delay: spec.advanced.pointer(WINDOW).and_then(Value::as_u64).map(Duration::from_secs),
            wakes_at_once: false,
        };
        Some(Self {
            timing,
            min: spec.idle_replica_count.unwrap_or(min),
            min_awake: spec.idle_replica_count.map_or(0, |_| min),
            has_fallback: spec.fallback["replicas"].as_u64().is_some_and(|replicas| replicas > 0),
            lacks_our_metric: !names.is_empty() && !names.iter().any(|name| name.ends_with(METRIC)),
            triggers: spec.triggers.clone(),
        })
    }

    /// Models the service. `address` is the scaler's address in our trigger, which tells that from the user's own.
    pub(super) fn policy(&self, address: Option<&String>) -> PolicySpec {
        let pushes = |trigger: &Trigger| trigger.kind == PUSH && trigger.metadata.get("scalerAddress") != address;
        PolicySpec::keda(KedaTiming { wakes_at_once: self.triggers.iter().any(pushes), ..self.timing })
    }

    /// How long KEDA can take to notice that the floor has risen from zero.
    pub(super) fn activation_delay(&self, address: Option<&String>) -> Duration {
        let is_polled = |trigger: &Trigger| trigger.kind != PUSH && trigger.metadata.get("scalerAddress") == address;
        if address.is_some() && self.triggers.iter().any(is_polled) {
            self.timing.poll_interval()
        } else {
            Duration::ZERO
        }
    }

    /// What the service's owner should change. `is_planned` says whether the service is pre-warmed.
    pub(super) fn notices(&self, is_planned: bool) -> impl Iterator<Item = &'static str> {
        let policy = PolicySpec::keda(self.timing);
        let is_costly = !self.triggers.is_empty() && (self.min > 0 || policy != policy.without_delay());
        let notices = [
            (
                self.has_fallback,
                "Its ScaledObject has a `fallback`, so KEDA will wake it whenever this scaler is down.",
            ),
            (
                self.lacks_our_metric,
                "KEDA made its HPA while this scaler was down, so it gets at most one warm pod, and only at a poll. \
                 Change the ScaledObject's spec to make KEDA ask again.",
            ),
            (
                is_planned && is_costly,
                "This service is now pre-warmed. To get the saving, set minReplicaCount to 0, cooldownPeriod to 60 or \
                 less, and the HPA's scaleDown.stabilizationWindowSeconds to 0.",
            ),
        ];
        notices.into_iter().filter_map(|(applies, notice)| applies.then_some(notice))
    }
}

#[test]
fn a_scaled_object_gives_the_policy_the_minimum_and_the_delay_of_a_poll() {
    let read =
        |spec: Value| serde_json::from_value(serde_json::json!({ "spec": spec })).ok().as_ref().and_then(Scaling::read);
    let ours = "preheat:9092".to_owned();
    let trigger =
        |kind: &str, address: &str| serde_json::json!({ "type": kind, "metadata": { "scalerAddress": address } });
    let spec = serde_json::json!({
        "pollingInterval": 10, "cooldownPeriod": 45, "minReplicaCount": 2, "fallback": { "replicas": 3 },
        "advanced": { "horizontalPodAutoscalerConfig": { "behavior": { "scaleDown": { "stabilizationWindowSeconds": 0 } } } },
        "triggers": [trigger("external", &ours), trigger(PUSH, "http-add-on:9090")],
    });
    let scaling = read(spec).unwrap();
    assert_eq!(scaling.policy(Some(&ours)).to_string(), "keda+floor:poll=10s,cooldown=45s,delay=0s,wake=0s");
    assert_eq!((scaling.min, scaling.activation_delay(Some(&ours))), (2, Duration::from_secs(10)));
    assert_eq!([false, true].map(|is_planned| scaling.notices(is_planned).count()), [1, 2]);

    let scaling = read(serde_json::json!({ "triggers": [trigger(PUSH, &ours)] })).unwrap();
    assert_eq!(scaling.policy(Some(&ours)).to_string(), "keda+floor");
    assert_eq!((scaling.min, scaling.activation_delay(Some(&ours))), (0, Duration::ZERO));
}

#[test]
fn an_hpa_without_our_metric_gets_a_notice() {
    for (names, notices) in [(vec![], 0), (vec!["s0-preheat-floor", "s1-prometheus"], 0), (vec!["s1-prometheus"], 1)] {
        let object = serde_json::from_value(serde_json::json!({ "status": { "externalMetricNames": names } })).unwrap();
        assert_eq!(Scaling::read(&object).unwrap().notices(false).count(), notices);
    }
}
