//! Gathers every pool's demand and status for the recorder, several times a slot.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use preheat_core::{Demand, PoolStatus, SlotDemand, Span, Time};

use crate::{Functions, Shared};

/// After a longer pause the machine was asleep or frozen. Nobody was watching, so that time is a gap.
const LONGEST_PAUSE: Span = Span::from_secs(10);

pub(crate) struct Reporter {
    shared: Arc<Shared>,
    functions: Arc<Functions>,
    through: Time,
    /// By their start. A pool may be a slot ahead of a report that straddles a boundary.
    unfinished: BTreeMap<Time, Gathered>,
    statuses: Vec<Option<PoolStatus>>,
    /// Until then the stored statuses have not been read, and must not be replaced.
    is_registered: bool,
}

#[derive(Default)]
struct Gathered {
    covered: Span,
    functions: HashMap<Arc<str>, Demand>,
}

impl Reporter {
    pub(crate) fn new(shared: Arc<Shared>, functions: Arc<Functions>) -> Self {
        let (through, statuses) = (shared.clock.now(), vec![None; functions.len()]);
        Self { shared, functions, through, unfinished: BTreeMap::new(), statuses, is_registered: false }
    }

    pub(crate) async fn run(&mut self) {
        let interval = self.shared.slots.report_interval();
        loop {
            self.shared.clock.sleep_until(self.through.floor(interval) + interval).await;
            if self.shared.clock.catch_up() {
                self.functions.values().for_each(|function| function.wake());
            }
            self.report();
            self.shared.reported.notify_one();
            self.shared.metrics.tidy();
            self.functions.values().for_each(|function| function.close_stale_connections());
        }
    }

    pub(crate) fn report(&mut self) {
        let Shared { clock, slots, recorder, .. } = &*self.shared;
        let now = clock.now();
        // A status that was written before its function was registered went nowhere.
        let is_refresh = self.shared.newly_registered.swap(false, Ordering::Relaxed);
        self.is_registered |= is_refresh;
        for ((name, function), reported) in self.functions.iter().zip(&mut self.statuses) {
            for (start, demand) in function.take_demand(now) {
                self.unfinished.entry(start).or_default().functions.insert(name.clone(), demand);
            }
            let status = function.status();
            if is_refresh || (self.is_registered && reported.as_ref() != Some(&status)) {
                recorder.record_status(name.clone(), reported.insert(status).clone());
            }
        }

        let watched_from = if now - self.through > LONGEST_PAUSE { now } else { self.through };
        for start in (watched_from.index(slots.length)..=now.index(slots.length)).map(|slot| slots.start(slot)) {
            self.unfinished.entry(start).or_default().covered +=
                now.min(start + slots.length) - watched_from.max(start);
        }
        self.through = now;

        recorder.record_demand(self.unfinished.range(..=now).map(|(&start, slot)| SlotDemand {
            start,
            covered: slot.covered,
            functions: slot.functions.iter().map(|(name, demand)| (name.clone(), *demand)).collect(),
        }));
        self.unfinished.retain(|&start, _| start + slots.length > now);
    }
}
