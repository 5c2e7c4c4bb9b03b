//! Tracks which Prometheus targets could not be scraped. A counter that is missing for that reason is not idle.

use std::collections::{BTreeMap, HashMap, HashSet};

use preheat_core::Time;

use super::Series;

/// A target's `job` and `instance`.
pub type Target = (String, String);

/// The state of the targets over a range.
#[derive(Default)]
pub struct Targets {
    down: HashMap<Time, HashSet<Target>>,
    jobs_up: HashMap<Time, HashSet<String>>,
}

impl Targets {
    /// Gives a 0 for each target that is down. Targets that are up can be too many to list, so they are counted by job.
    pub const QUERY: &str = "(up == 0) or count by (job) (up == 1)";

    /// Builds the state from the answer to [`QUERY`](Self::QUERY).
    pub fn new(found: &[Series]) -> Self {
        let mut targets = Self::default();
        for series in found {
            for (at, up) in series.readings() {
                if up == Some(0.0) {
                    targets.down.entry(at).or_default().extend(Self::from_labels(&series.metric));
                } else {
                    targets.jobs_up.entry(at).or_default().extend(series.metric.get("job").cloned());
                }
            }
        }
        targets
    }

    /// The target that a series was scraped from, or `None` if the query dropped those labels.
    pub fn from_labels(labels: &BTreeMap<String, String>) -> Option<Target> {
        Some((labels.get("job")?.clone(), labels.get("instance")?.clone()))
    }

    /// The targets whose last scrape had failed.
    pub fn down(&self, at: Time) -> impl Iterator<Item = &Target> {
        self.down.get(&at).into_iter().flatten()
    }

    /// The times at which any target was down, in no order.
    pub fn failures(&self) -> impl Iterator<Item = Time> {
        self.down.keys().copied()
    }

    /// Whether Prometheus failed to scrape the target at that time.
    pub fn is_down(&self, target: &Target, at: Time) -> bool {
        self.down.get(&at).is_some_and(|down| down.contains(target))
    }

    /// Whether any of the job's targets was up.
    pub fn is_job_up(&self, job: &str, at: Time) -> bool {
        self.jobs_up.get(&at).is_some_and(|jobs| jobs.contains(job))
    }
}
