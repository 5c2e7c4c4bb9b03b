//! The functions that are planned for, with what their demand has shown so far.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use preheat_core::{Settings, SlotDemand, Slots, Span};

use crate::history::KEPT_SLOTS;
use crate::tracker::{Lesson, Tracker};

pub(crate) struct Watched {
    slots: Slots,
    pub(crate) settings: HashMap<Arc<str>, Settings>,
    /// Only functions that have been called lately, in an order that does not depend on the others.
    pub(crate) trackers: BTreeMap<Arc<str>, Tracker>,
    /// The latest slot that demand has been seen for, and how much of it.
    pub(crate) open: Option<(u64, Span)>,
    pub(crate) lessons: Vec<Lesson>,
    /// The functions that had unwatched time in the latest report.
    with_gaps: Vec<Arc<str>>,
}

impl Watched {
    pub(crate) fn new(slots: Slots) -> Self {
        Self {
            slots,
            settings: HashMap::new(),
            trackers: BTreeMap::new(),
            open: None,
            lessons: Vec::new(),
            with_gaps: Vec::new(),
        }
    }

    pub(crate) fn set_functions(&mut self, functions: impl IntoIterator<Item = (Arc<str>, Settings)>) {
        self.settings = functions.into_iter().filter(|(_, settings)| settings.policy.needs_scaler()).collect();
        self.trackers.retain(|name, tracker| {
            self.settings.get(name).inspect(|settings| tracker.settings.clone_from(settings)).is_some()
        });
    }

    pub(crate) fn observe(&mut self, demand: &SlotDemand) {
        let slot = demand.start.index(self.slots.length);
        if let Some((open, covered)) = self.open {
            if slot < open {
                return;
            }
            // Slots that nobody reported are gaps. Past a whole history of them, more change nothing.
            for closing in (open..slot).take(KEPT_SLOTS + 2) {
                self.close(closing, if closing == open { covered } else { Span::ZERO });
            }
        }
        self.open = Some((slot, demand.covered));
        // A gateway whose report comes late may have nothing to say of a function, which takes back its gap.
        for name in self.with_gaps.drain(..) {
            self.trackers.entry(name).and_modify(|tracker| tracker.open.unwatched = Span::ZERO);
        }
        for (name, record) in &demand.functions {
            self.with_gaps.extend((record.unwatched > Span::ZERO).then(|| name.clone()));
            if let Some(tracker) = self.trackers.get_mut(name) {
                tracker.open = *record;
            } else if let Some(settings) = self.settings.get(name).filter(|_| record.arrivals > 0) {
                self.trackers.entry(name.clone()).or_insert(Tracker::new(settings.clone(), self.slots)).open = *record;
            }
        }
    }

    fn close(&mut self, slot: u64, covered: Span) {
        self.trackers.retain(|_, tracker| {
            self.lessons.extend(
                Some(tracker.close(slot, covered))
                    .filter(|lesson| lesson.example.is_some() || lesson.transition.is_some()),
            );
            !tracker.is_dormant()
        });
    }
}
