//! A function's call duration, burstiness, start time and memory, as estimated from its demand records.

use std::collections::VecDeque;

use preheat_core::{Demand, Duration, Measurements};
use serde::{Deserialize, Serialize};

const REMEMBERED_STARTS: usize = 8;
/// The decay factor. It applies only in active slots, so that rarely called functions keep their estimates.
const DECAY: f64 = 0.9;

/// It is stored in a function's summary, and a field that an older release did not store gets its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Profile {
    busy_seconds: f64,
    finished: f64,
    arrivals: f64,
    arrivals_in_bursts: f64,
    /// The peak as a share of the arrivals, in the latest active slots.
    peak_shares: [f32; 8],
    start_times: VecDeque<Duration>,
    /// The quartiles of `start_times`, or `None` before the first start.
    start_time_quartiles: Option<[Duration; 3]>,
    was_active: bool,
    /// The share of active slots that were followed by a slot without calls.
    followed_by_quiet: f64,
    /// The latest memory and resume time. Its other fields are not used.
    pub(crate) measured: Measurements,
}

impl Profile {
    pub(crate) fn observe(&mut self, demand: &Demand, slot: Duration) {
        if demand.finished > 0 {
            self.busy_seconds *= DECAY;
            self.finished *= DECAY;
        }
        self.busy_seconds += demand.busy.as_secs_f64();
        self.finished += f64::from(demand.finished);

        if std::mem::replace(&mut self.was_active, demand.arrivals > 0) {
            self.followed_by_quiet = self.followed_by_quiet * DECAY + f64::from(demand.arrivals == 0) * (1.0 - DECAY);
        }
        if demand.arrivals > 0 {
            self.arrivals = self.arrivals * DECAY + f64::from(demand.arrivals);
            self.arrivals_in_bursts = self.arrivals_in_bursts * DECAY + self.burst(demand, slot);
            let is_informative = demand.peak > 2 && self.duration() < slot.as_secs_f64();
            self.peak_shares.rotate_right(1);
            self.peak_shares[0] = if is_informative { demand.peak as f32 / demand.arrivals as f32 } else { 0.0 };
        }
        if demand.memory_mb > 0 {
            self.measured.memory_mb = Some(demand.memory_mb);
            self.measured.parked_mb = Some(demand.parked_mb).filter(|parked_mb| *parked_mb > 0);
        }
        if demand.resume_time > Duration::ZERO {
            // One slow resume must not end all parking, because no later resume would then correct it.
            self.measured.resume_time = Some((self.resume_time() * 3 + demand.resume_time.min(self.start_time())) / 4);
        }
        if demand.start_time > Duration::ZERO {
            self.start_times.truncate(REMEMBERED_STARTS - 1);
            self.start_times.push_front(demand.start_time);
            let mut sorted = Vec::from(self.start_times.clone());
            sorted.sort_unstable();
            self.start_time_quartiles = Some([1, 2, 3].map(|quarters| sorted[sorted.len() * quarters / 4]));
        }
    }

    /// The slot's peak if random arrivals would hardly have reached it, and otherwise zero.
    fn burst(&self, demand: &Demand, slot: Duration) -> f64 {
        let share_of_slot = self.duration() / slot.as_secs_f64();
        let load = f64::from(demand.arrivals) * share_of_slot;
        let by_chance = load + 5.0 * load.sqrt() + 2.0;
        Some(f64::from(demand.peak)).filter(|&peak| peak > by_chance && share_of_slot < 1.0).unwrap_or(0.0)
    }

    /// The share of calls that arrive together. A peak that recurs in every slot counts even if chance could explain it
    /// once.
    pub(crate) fn burstiness(&self) -> f64 {
        let recurring = self.peak_shares.into_iter().fold(1.0, f32::min);
        (self.arrivals_in_bursts / self.arrivals.max(1.0)).max(recurring.into()).min(1.0)
    }

    /// Whether an active slot is often followed by one without calls.
    pub(crate) fn is_intermittent(&self) -> bool {
        self.followed_by_quiet > 0.4
    }

    /// The mean duration of a call, in seconds.
    pub(crate) fn duration(&self) -> f64 {
        (self.busy_seconds / self.finished.max(1.0)).max(0.001)
    }

    /// The median of the recent start times.
    pub(crate) fn start_time(&self) -> Duration {
        self.start_time_quartiles()[1]
    }

    /// The mean of the recent resume times. It starts from zero, so that resuming gets tried.
    pub(crate) fn resume_time(&self) -> Duration {
        self.measured.resume_time.unwrap_or_default()
    }

    /// How long before a slot its instances are started. This is the upper quartile of the start times plus their
    /// interquartile range.
    pub(crate) fn lead(&self) -> Duration {
        let [quick, _, slow] = self.start_time_quartiles();
        // Without the cap, one very slow start would keep the function warm for good, and no new start would correct
        // it.
        (slow + (slow - quick)).min(quick * 2) + Duration::from_millis(100)
    }

    fn start_time_quartiles(&self) -> [Duration; 3] {
        self.start_time_quartiles.unwrap_or([Duration::SECOND; 3])
    }
}

#[test]
fn the_lead_allows_for_starts_that_vary_but_not_for_one_outlier() {
    for (starts, lead) in [([2000, 2000], 2100), ([2000, 2300], 2700), ([2000, 50_000], 4100)] {
        let mut profile = Profile::default();
        for start_time in starts.map(Duration::from_millis) {
            profile.observe(&Demand { start_time, ..Demand::default() }, Duration::MINUTE);
        }
        assert_eq!(profile.lead(), Duration::from_millis(lead));
    }
}
