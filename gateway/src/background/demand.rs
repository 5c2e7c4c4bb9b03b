//! Collects every pool's demand and status for the recorder, several times per slot.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use preheat_core::{Demand, Duration, SlotDemand, Time};
use tokio_util::sync::CancellationToken;

use crate::config::Peers;
use crate::function::Context;
use crate::state::State;

/// A report yields to calls after each batch of this many functions.
const FUNCTIONS_PER_BATCH: usize = 128;
/// The status of a busy function changes all the time. If more than this many have changed, they take turns.
const STATUSES_PER_REPORT: usize = 200;
/// When there are more demand records than this, the open slot is written less often.
const RECORDS_PER_REPORT: usize = 2000;
/// A longer pause means that the machine was asleep or frozen. Demand was not observed, so that time is a gap.
const MAX_PAUSE: Duration = Duration::from_secs(10);

pub(crate) struct Reporter {
    state: Arc<State>,
    reported_until: Time,
    recorded: Time,
    /// The open slots by start time. A pool may be a slot ahead of a report that straddles a slot boundary.
    open_slots: BTreeMap<Time, OpenSlot>,
    /// The index of the function whose status is reported next.
    next_status: usize,
}

#[derive(Default)]
struct OpenSlot {
    covered: Duration,
    functions: HashMap<Arc<str>, Demand>,
}

impl Reporter {
    pub(crate) fn new(state: Arc<State>) -> Self {
        let reported_until = state.context.clock.now();
        Self { state, reported_until, recorded: reported_until, open_slots: BTreeMap::new(), next_status: 0 }
    }

    /// Reports at every interval until `stop` is cancelled, and then one last time.
    pub(crate) async fn run(mut self, stop: CancellationToken) {
        let (state, interval) = (self.state.clone(), self.state.context.slots.report_interval());
        while stop
            .run_until_cancelled(state.context.clock.sleep_until(self.reported_until.floor(interval) + interval))
            .await
            .is_some()
        {
            if state.context.clock.catch_up() {
                state.routes().pools().for_each(|function| function.wake());
            }
            self.report(STATUSES_PER_REPORT).await;
            state.demand_reported.notify_one();
        }
        self.report(usize::MAX).await;
    }

    async fn report(&mut self, mut statuses: usize) {
        let Context { clock, slots, recorder, .. } = &*self.state.context;
        let (now, routes) = (clock.now(), self.state.routes());
        let is_registered = self.state.is_registered.load(Ordering::Relaxed);
        let first = self.next_status.min(routes.functions.len());
        for (done, index) in (first..routes.functions.len()).chain(0..first).enumerate() {
            let function = &routes.functions[index];
            let take = |(start, demand): (Time, Demand)| {
                self.open_slots.entry(start).or_default().functions.insert(function.name.clone(), demand);
            };
            if let Some(status) = function.report(now, is_registered && statuses > 0, take) {
                recorder.record_status(function.name.clone(), status);
                (statuses, self.next_status) = (statuses - 1, index + 1);
            }
            if (done + 1) % FUNCTIONS_PER_BATCH == 0 {
                tokio::task::yield_now().await;
            }
        }

        routes.links.values().for_each(|link| drop(link.report(now, false, drop)));

        // Each gateway covers its share of the time, so that the shares add up to a whole slot.
        let share = routes.config.peers.as_ref().map(Peers::share);
        let gateways = share.as_ref().map_or(Some(1), |share| share.as_ref().map(|share| share.owners.len() as u32));
        share.flatten().into_iter().for_each(|share| recorder.set_share(share));
        let observed_from =
            if now - self.reported_until > MAX_PAUSE || gateways.is_none() { now } else { self.reported_until };
        for start in (observed_from.index(slots.length)..=now.index(slots.length)).map(|slot| slots.start(slot)) {
            self.open_slots.entry(start).or_default().covered +=
                (now.min(start + slots.length) - observed_from.max(start)) / gateways.unwrap_or(1).into();
        }
        self.reported_until = now;

        let records = self.open_slots.values().map(|slot| slot.functions.len()).sum::<usize>();
        let pause =
            (slots.report_interval() * (records / RECORDS_PER_REPORT) as u64).min(slots.longest_report_interval());
        if now < self.recorded + pause && self.open_slots.len() == 1 && !self.state.context.draining.is_cancelled() {
            return;
        }
        self.recorded = now;
        recorder.record_demand(self.open_slots.range(..=now).map(|(&start, slot)| SlotDemand {
            start,
            covered: slot.covered,
            functions: slot.functions.iter().map(|(name, demand)| (name.clone(), *demand)).collect(),
        }));
        self.open_slots.retain(|&start, _| start + slots.length > now);
    }
}
