//! From counters to demand. `increase()` would miss the first calls of each new pod, which may be all that it gets.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use preheat_core::{Demand, Slots, Span, Time};

use super::Series;

/// A series that comes back after longer than this is taken for a new one.
const MEMORY: Span = Span::from_secs(6 * 3600);
/// A Kubernetes name with its namespace.
const LONGEST_NAME: usize = 317;

/// The demand record of a slot in which so many calls were seen to end, after so much time in all.
pub fn scraped_demand(calls: u32, busy: Span, slots: Slots) -> Demand {
    let peak = (busy.ratio(slots.length).ceil() as u32).clamp(calls.min(1), calls);
    Demand { arrivals: calls, finished: calls, busy, peak, ..Demand::default() }
}

/// The last value of each series, and when it had it.
#[derive(Default)]
pub(super) struct Counters(HashMap<BTreeMap<String, String>, (f64, Time)>);

/// What one step of a range brought.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Rise {
    pub(super) by_service: HashMap<Arc<str>, f64>,
    /// The services whose counters were no numbers.
    pub(super) unknown: Vec<Arc<str>>,
}

impl Counters {
    /// By the end of each step.
    pub(super) fn rises(&mut self, found: Vec<Series>, now: Time) -> BTreeMap<Time, Rise> {
        let mut rises = BTreeMap::<Time, Rise>::new();
        for Series { mut metric, values } in found {
            metric.remove("__name__");
            let Some(service) = service(&metric) else { continue };
            let last = self.0.entry(metric).or_insert((0.0, now));
            for (seconds, text) in values {
                let at = Time::ZERO + Span::from_secs(seconds.round() as u64);
                let Some(value) = text.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0) else {
                    rises.entry(at).or_default().unknown.push(service.clone());
                    continue;
                };
                // A fall is a restart.
                let rise = if value < last.0 { value } else { value - last.0 };
                *last = (value, at);
                if rise > 0.0 {
                    *rises.entry(at).or_default().by_service.entry(service.clone()).or_default() += rise;
                }
            }
        }
        self.0.retain(|_, (_, seen)| now - *seen < MEMORY);
        rises
    }
}

fn service(labels: &BTreeMap<String, String>) -> Option<Arc<str>> {
    let service = labels.get("service")?;
    let name = labels.get("namespace").map_or_else(|| service.clone(), |namespace| format!("{service}.{namespace}"));
    (name.len() <= LONGEST_NAME && !name.contains(char::is_control)).then(|| name.into())
}

#[test]
fn pods_that_come_go_and_restart_are_summed_and_no_number_is_no_zero() {
    let series = |pod: &str, values: &[(f64, &str)]| Series {
        metric: [("service", "a"), ("namespace", "n"), ("pod", pod)]
            .map(|(label, value)| (label.into(), value.into()))
            .into(),
        values: values.iter().map(|(at, value)| (*at, value.to_string())).collect(),
    };
    let mut counters = Counters::default();
    let mut rises = |found| {
        let rises = counters.rises(found, Time::ZERO).into_values();
        Vec::from_iter(rises.map(|rise| rise.unknown.is_empty().then(|| rise.by_service["a.n"])))
    };
    assert_eq!(rises(vec![series("x", &[(1.0, "5"), (2.0, "7")]), series("y", &[(2.0, "1")])]), [Some(5.0), Some(3.0)]);
    assert_eq!(rises(vec![series("x", &[(3.0, "NaN"), (4.0, "8"), (5.0, "2")])]), [None, Some(1.0), Some(2.0)]);
}
