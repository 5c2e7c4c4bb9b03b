//! The trackers of all functions that take plans.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use preheat_core::{Duration, Settings, SlotDemand, Slots, Time};
use rayon::prelude::*;

use crate::history::KEPT_SLOTS;
use crate::tracker::{Tracker, TrainingSample};
use crate::weeks::{Fleet, Totals};
use crate::{Level, Summary};

/// Fewer functions than this are not worth handing to another core.
pub(crate) const FUNCTIONS_PER_TASK: usize = 64;

/// A tracker for each function that has been called in the last four weeks.
#[derive(Default)]
pub struct Trackers {
    slots: Slots,
    pub(crate) settings: HashMap<Arc<str>, Settings>,
    /// The trackers of recently called functions. They are sorted by name, so that the order is deterministic.
    pub(crate) by_name: BTreeMap<Arc<str>, Tracker>,
    /// The latest slot with a demand report, and how much of that slot the report covered.
    pub(crate) open: Option<(u64, Duration)>,
    pub(crate) samples: Vec<TrainingSample>,
    /// The sum of the trackers' activity. It is `None` if it has to be added up again.
    pub(crate) fleet: Option<Fleet>,
    /// The functions that had a gap in the latest report.
    with_gaps: Vec<Arc<str>>,
}

impl Trackers {
    /// Creates an empty set of trackers.
    pub fn new(slots: Slots) -> Self {
        Self { slots, ..Self::default() }
    }

    /// Sets the functions that exist, ignoring those whose policy takes no plans.
    pub fn set_functions(&mut self, functions: impl IntoIterator<Item = (Arc<str>, Settings)>) {
        self.settings = functions.into_iter().filter(|(_, settings)| settings.policy.needs_scaler()).collect();
        self.by_name.retain(|name, tracker| {
            self.settings.get(name).inspect(|settings| tracker.reconfigure(settings)).is_some()
        });
    }

    /// Resumes a function from its stored summary, and returns the time at which the summary ends. Call this before any
    /// demand is observed.
    ///
    /// Returns `None` if the function takes no plans, if the summary is for another length of slot, or if it ends after
    /// `now`, which means that it was saved while the clock was wrong.
    pub fn restore(&mut self, function: &Arc<str>, summary: Summary, now: Time) -> Option<Time> {
        let settings = self.settings.get(function).filter(|_| summary.slot == self.slots.length)?;
        let end = summary.activity.all().until.unsigned_abs();
        let until = (end <= now.index(self.slots.length)).then(|| self.slots.start(end))?;
        self.by_name.insert(function.clone(), Tracker::restored(settings.clone(), self.slots, summary));
        Some(until)
    }

    /// Records the demand of one slot. Slots come in order, and a later slot closes the earlier ones.
    pub fn observe(&mut self, demand: &SlotDemand) {
        let slot = demand.start.index(self.slots.length);
        if let Some((open, covered)) = self.open {
            if slot < open {
                return;
            }
            // Unreported slots are gaps. Once they fill the whole history, further gaps change nothing.
            let gaps = (open + 1).max(slot.saturating_sub(KEPT_SLOTS as u64))..slot;
            if slot > open {
                self.close(open, covered);
                gaps.for_each(|gap| self.close(gap, Duration::ZERO));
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
                self.by_name.entry(name.clone()).or_insert(Tracker::new(settings.clone(), self.slots, slot)).open =
                    *record;
            }
        }
    }

    fn close(&mut self, slot: u64, covered: Duration) {
        let close = |trackers: &mut [&mut Tracker]| {
            let mut samples = Vec::new();
            let levels = Vec::from_iter(trackers.iter_mut().map(|tracker| tracker.close(slot, covered, &mut samples)));
            (levels, samples)
        };
        let mut trackers = Vec::from_iter(self.by_name.values_mut());
        let (levels, samples): (Vec<_>, Vec<_>) = trackers.par_chunks_mut(FUNCTIONS_PER_TASK).map(close).unzip();
        self.samples.extend(samples.into_iter().flatten());

        let levels: Vec<Level> = levels.concat();
        let active = levels.iter().filter(|level| level.is_active()).count() as u32;
        let active = levels.iter().any(|level| level.is_known()).then_some(active);
        self.fleet.take_if(|fleet| !fleet.push(slot.cast_signed(), active));
        self.by_name.retain(|_, tracker| !tracker.is_dormant());
    }

    /// Adds up the fleet's activity, if that is not up to date.
    pub(crate) fn ensure_fleet(&mut self) {
        if self.fleet.is_none() {
            self.fleet = Fleet::of(&Vec::from_iter(self.by_name.values().map(|tracker| &tracker.history.activity)));
        }
    }
}
