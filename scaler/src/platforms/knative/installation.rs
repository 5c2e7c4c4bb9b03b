//! How Knative is set up: its version, and the scaling settings of the cluster and of a revision.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use preheat_cluster::{Cluster, Key, ResourceExt};
use preheat_core::Duration;

use super::Annotations;
use super::objects::FloorTarget;
use crate::KnativeOptions;
use crate::platforms::number;

/// From this release on, a Revision's annotations reach its PodAutoscaler. In earlier releases, changing them restarts
/// the Revision's pods.
const REVISIONS_TAKE_FLOORS: (u32, u32) = (1, 21);
const DEFAULT_TARGET: f64 = 100.0;

pub(super) struct Installation {
    /// The kind of object that floors are set on.
    pub(super) floor_target: FloorTarget,
    /// The contents of the `config-autoscaler` ConfigMap.
    pub(super) settings: Annotations,
}

impl Installation {
    pub(super) async fn read(cluster: &Cluster, options: &KnativeOptions) -> Result<Self> {
        let key = Key::new(&options.namespace, "config-autoscaler");
        let found = cluster.get::<ConfigMap>(&key).await.with_context(|| format!("cannot read Knative's {key}"))?;
        let found = found.with_context(|| format!("Knative's {key} does not exist; check `knative.namespace`"))?;
        let version =
            options.version.as_ref().or(found.labels().get("app.kubernetes.io/version")).cloned().unwrap_or_default();
        // The version is never guessed, because a wrong guess would restart pods.
        let release = KnativeOptions::release(&version).with_context(|| {
            format!("cannot parse Knative's version {version:?}; set `knative.version` to a value such as \"1.21\"")
        })?;
        let floor_target =
            if release >= REVISIONS_TAKE_FLOORS { FloorTarget::Revision } else { FloorTarget::PodAutoscaler };
        Ok(Self { floor_target, settings: found.data.unwrap_or_default() })
    }
}

/// A revision's scaling settings, which override the cluster's.
#[derive(Clone, Copy)]
pub(super) struct ScalingSettings<'a> {
    pub(super) annotations: &'a Annotations,
    pub(super) cluster: &'a Annotations,
}

impl<'a> ScalingSettings<'a> {
    /// Returns a setting from the revision's annotations. Knative also accepts camel case, such as `minScale`.
    fn own(self, name: &str) -> Option<&'a str> {
        let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
        let camel: String = name
            .split('-')
            .enumerate()
            .map(|(at, word)| if at == 0 { word.into() } else { capitalised(word) })
            .collect();
        [name, &camel]
            .iter()
            .find_map(|name| self.annotations.get(&format!("autoscaling.knative.dev/{name}")))
            .map(|text| text.trim())
    }

    fn get(self, name: &str) -> Option<&'a str> {
        self.own(name).or(self.shared(name))
    }

    fn shared(self, name: &str) -> Option<&'a str> {
        self.cluster.get(name).map(|text| text.trim())
    }

    fn count(self, name: &str) -> Option<u32> {
        self.get(name)?.parse().ok().filter(|count| *count > 0)
    }

    fn duration(self, name: &str) -> Option<Duration> {
        self.get(name)?.parse().ok().filter(|duration| *duration > Duration::ZERO)
    }

    pub(super) fn min(self) -> u32 {
        self.count("min-scale").unwrap_or(0)
    }

    /// Returns the highest floor that Knative's webhook accepts for the revision.
    pub(super) fn highest_floor(self) -> u32 {
        ["max-scale", "activation-scale"].iter().filter_map(|name| self.count(name)).min().unwrap_or(u32::MAX)
    }

    /// How long an unused pod is kept, beyond the stable window.
    pub(super) fn delay(self) -> Duration {
        self.duration("scale-down-delay").unwrap_or_default()
            + self.duration("scale-to-zero-pod-retention-period").unwrap_or_default()
    }

    /// Whether Kubernetes' HPA scales the revision. If so, `target` refers to CPU or memory, and the revision never
    /// scales to zero.
    fn is_hpa(self) -> bool {
        self.own("class").or(self.shared("pod-autoscaler-class")) == Some("hpa.autoscaling.knative.dev")
    }

    fn counts_concurrency(self) -> bool {
        self.own("metric").map_or(!self.is_hpa(), |metric| metric == "concurrency")
    }

    /// Returns the number of concurrent calls that a pod is meant for: its `target`, capped by the hard `limit`.
    pub(super) fn concurrency(self, limit: u32) -> u32 {
        let target = number(self.own("target")).filter(|_| self.counts_concurrency());
        let calls = match (target, limit) {
            (Some(target), 0) => target,
            (Some(target), limit) => target.min(limit.into()),
            (None, 0) => number(self.shared("container-concurrency-target-default")).unwrap_or(DEFAULT_TARGET),
            (None, limit) => limit.into(),
        };
        calls.max(1.0) as u32
    }

    /// Returns the percentage of the target concurrency at which Knative adds a pod. The cluster's setting may be given
    /// as a fraction.
    pub(super) fn utilization(self) -> Option<f64> {
        let shared = number(self.shared("container-concurrency-target-percentage"));
        let shared = shared.map(|value| if value > 1.0 { value } else { value * 100.0 });
        number(self.own("target-utilization-percentage")).or(shared).filter(|_| self.counts_concurrency())
    }

    /// Returns the window that demand is averaged over, which is also the shortest time that an unused pod is kept.
    pub(super) fn window(self) -> Option<Duration> {
        self.own("window").or(self.shared("stable-window"))?.parse().ok()
    }

    fn is_zero_disabled(self) -> bool {
        let is_false = |text: &str| ["false", "f", "0"].contains(&&*text.to_ascii_lowercase());
        self.shared("enable-scale-to-zero").is_some_and(is_false)
    }

    /// Returns the number of pods that Knative keeps without any floor from the scaler.
    pub(super) fn kept(self) -> u32 {
        self.min().max((self.is_zero_disabled() || self.is_hpa()).into())
    }

    /// Lists the settings that keep pods running regardless of demand, each with the place where it is set.
    pub(super) fn costly_settings(self) -> Vec<String> {
        let delays = ["scale-down-delay", "scale-to-zero-pod-retention-period"]
            .into_iter()
            .filter(|name| self.duration(name).is_some());
        let describe = |name: &str| {
            let place = if self.own(name).is_some() { "its template" } else { "config-autoscaler" };
            format!("{name}={} in {place}", self.get(name).unwrap_or_default())
        };
        let zero = self.is_zero_disabled().then_some("enable-scale-to-zero");
        (self.min() > 0).then_some("min-scale").into_iter().chain(zero).chain(delays).map(describe).collect()
    }
}

#[test]
fn a_revision_is_sized_as_knative_resolves_its_target() {
    let pairs = |prefix: &str, text: &str| -> Annotations {
        let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (format!("{prefix}{key}"), value.to_owned())).collect()
    };
    for (limit, own, shared, expected) in [
        (0, "", "", (100, None, 0)),
        (100, "target=10", "", (10, None, 0)),
        (
            5,
            "target=10 targetUtilizationPercentage=90",
            "container-concurrency-target-percentage=50",
            (5, Some(90.0), 0),
        ),
        (
            50,
            "",
            "container-concurrency-target-default=20 container-concurrency-target-percentage=0.5",
            (50, Some(50.0), 0),
        ),
        (0, "", "container-concurrency-target-default=20 enable-scale-to-zero=False", (20, None, 1)),
        (8, "metric=rps target=2 min-scale=3", "enable-scale-to-zero=false", (8, None, 3)),
        (0, "class=hpa.autoscaling.knative.dev target=60", "", (100, None, 1)),
    ] {
        let (annotations, cluster) = (&pairs("autoscaling.knative.dev/", own), &pairs("", shared));
        let scaling = ScalingSettings { annotations, cluster };
        assert_eq!((scaling.concurrency(limit), scaling.utilization(), scaling.kept()), expected, "{own}; {shared}");
    }
}
