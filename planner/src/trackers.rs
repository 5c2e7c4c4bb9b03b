//! The trackers of all functions that take plans.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use preheat_core::{Duration, Settings, SlotDemand, Slots};
use rayon::prelude::*;

use crate::history::KEPT_SLOTS;
use crate::tracker::{Tracker, TrainingSample};

/// A tracker for each function that has been called lately.
#[derive(Default)]
pub struct Trackers {
    slots: Slots,
    pub(crate) settings: HashMap<Arc<str>, Settings>,
    /// The trackers of recently called functions. They are sorted by name, so that the order is deterministic.
    pub(crate) by_name: BTreeMap<Arc<str>, Tracker>,
    /// The latest slot with a demand report, and how much of that slot the report covered.
    pub(crate) open: Option<(u64, Duration)>,
    pub(crate) samples: Vec<TrainingSample>,
    /// The functions that had a gap in the latest report.
    with_gaps: Vec<Arc<str>>,
}

impl Trackers {
    /// Creates an empty set of trackers.
    pub fn new(slots: Slots) -> Self {
        Self { slots, ..Self::default() }
    }

    /// Whether there is no function that takes plans.
    pub fn is_empty(&self) -> bool {
        self.settings.is_empty()
    }

    /// Sets the functions that exist, ignoring those whose policy takes no plans.
    pub fn set_functions(&mut self, functions: impl IntoIterator<Item = (Arc<str>, Settings)>) {
        self.settings = functions.into_iter().filter(|(_, settings)| settings.policy.needs_scaler()).collect();
        self.by_name.retain(|name, tracker| {
            self.settings.get(name).inspect(|settings| tracker.settings.clone_from(settings)).is_some()
        });
    }

    /// Records the demand of one slot. Slots come in order, and a later slot closes the earlier ones.
    pub fn observe(&mut self, demand: &SlotDemand) {
        let slot = demand.start.index(self.slots.length);
        if let Some((open, covered)) = self.open {
            if slot < open {
                return;
            }
            // Unreported slots are gaps. Once they fill the whole history, further gaps change nothing.
            for closing in (open..slot).take(KEPT_SLOTS + 2) {
                self.close(closing, if closing == open { covered } else { Duration::ZERO });
            }
        }
        self.open = Some((slot, demand.covered));
        // A late report from a gateway may omit a function, and that cancels the function's gap.
        for name in self.with_gaps.drain(..) {
            self.by_name.entry(name).and_modify(|tracker| tracker.open.gap_time = Duration::ZERO);
        }
        for (name, record) in &demand.functions {
            self.with_gaps.extend((record.gap_time > Duration::ZERO).then(|| name.clone()));
            if let Some(tracker) = self.by_name.get_mut(name) {
                tracker.open = *record;
            } else if let Some(settings) = self.settings.get(name).filter(|_| record.arrivals > 0) {
                self.by_name.entry(name.clone()).or_insert(Tracker::new(settings.clone(), self.slots)).open = *record;
            }
        }
    }

    fn close(&mut self, slot: u64, covered: Duration) {
        let samples = self.by_name.par_iter_mut().map(|(_, tracker)| tracker.close(slot, covered));
        self.samples.par_extend(samples.filter(|sample| sample.example.is_some() || sample.transition.is_some()));
        self.by_name.retain(|_, tracker| !tracker.is_dormant());
    }
}
