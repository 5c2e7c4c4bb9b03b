//! Finds services whose ready pods are unknown to Prometheus, such as when no scrape is set up for them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use preheat_core::{Duration, Time};
use preheat_traces::prometheus::Series;

use super::counters::{Gap, Increase, service};

/// For each service, the time at which its ready pods were first missing from Prometheus.
#[derive(Default)]
pub(super) struct UnseenPods(HashMap<Arc<str>, Time>);

impl UnseenPods {
    /// Adds a gap for each service whose pods have been unseen for longer than `grace_period`. `exporters` is the
    /// result of [`Queries::exporters`](super::Queries::exporters), which is needed because a pod has no counter before
    /// its first call.
    pub(super) fn add_gaps(
        &mut self,
        increase: &mut Increase,
        ready: &[Arc<str>],
        exporters: &[Series],
        at: Time,
        grace_period: Duration,
    ) {
        let present = exporters.iter().filter(|series| series.readings().any(|(seen, _)| seen == at));
        let exporters = HashSet::<_>::from_iter(present.map(|series| service(&series.metric)));
        // Before Knative 1.19, no label ties an idle pod to its service, so any working scrape counts for all services.
        let any_scrape_counts = exporters.iter().all(Option::is_none)
            && (!exporters.is_empty() || increase.is_any_job_up || !increase.by_service.is_empty());
        let is_seen = |name: &Arc<str>| {
            any_scrape_counts || increase.by_service.contains_key(name) || exporters.contains(&Some(name.clone()))
        };
        let unseen = ready.iter().filter(|name| !is_seen(name));
        self.0 = unseen.map(|name| (name.clone(), *self.0.get(name).unwrap_or(&at))).collect();
        for (name, _) in self.0.iter().filter(|(_, since)| **since + grace_period < at) {
            increase.gaps.entry(name.clone()).or_insert(Gap::NotScraped);
        }
    }
}

#[test]
fn ready_pods_that_prometheus_never_sees_are_a_gap_and_idle_ones_that_it_scrapes_are_not() {
    let ready = ["idle", "unscraped"].map(Arc::from);
    let gaps = |labels: Option<&[(&str, &str)]>| {
        let mut pods = UnseenPods::default();
        [0_u32, 60, 120].map(|second| {
            let exporters = Vec::from_iter(labels.map(|labels| Series {
                metric: labels.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
                values: vec![(second.into(), "1".into())],
            }));
            let mut increase = Increase::default();
            pods.add_gaps(
                &mut increase,
                &ready,
                &exporters,
                Time::ZERO + Duration::from_secs(second.into()),
                Duration::MINUTE,
            );
            Vec::from_iter(increase.gaps.into_keys()).join(" ")
        })
    };
    assert_eq!(gaps(Some(&[("service", "idle")])), ["", "", "unscraped"]);
    assert_eq!(gaps(None), ["", "", "idle unscraped"]);
    assert_eq!(gaps(Some(&[])), ["", "", ""]);
}
