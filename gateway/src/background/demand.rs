//! Gathers every pool's demand and status for the recorder, several times a slot.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use preheat_core::{Demand, Duration, SlotDemand, Time};
use tokio_util::sync::CancellationToken;

use crate::config::Peers;
use crate::function::Context;
use crate::state::State;

/// Calls get their turn after so many.
const FUNCTIONS_AT_ONCE: usize = 128;
/// Every busy function's status changes all the time. Beyond this many, they take turns.
const STATUSES_PER_REPORT: usize = 200;
/// With more functions in it, the open slot is written less often.
const RECORDS_PER_REPORT: usize = 2000;
/// After a longer pause the machine was asleep or frozen. Nobody was watching, so that time is a gap.
const MAX_PAUSE: Duration = Duration::from_secs(10);

pub(crate) struct Reporter {
    state: Arc<State>,
    through: Time,
    recorded: Time,
    /// By their start. A pool may be a slot ahead of a report that straddles a boundary.
    unfinished: BTreeMap<Time, Gathered>,
    /// The function whose status has the next turn.
    next_status: usize,
}

#[derive(Default)]
struct Gathered {
    covered: Duration,
    functions: HashMap<Arc<str>, Demand>,
}

impl Reporter {
    pub(crate) fn new(state: Arc<State>) -> Self {
        let through = state.context.clock.now();
        Self { state, through, recorded: through, unfinished: BTreeMap::new(), next_status: 0 }
    }

    /// Reports once more when it is stopped.
    pub(crate) async fn run(mut self, stop: CancellationToken) {
        let (state, interval) = (self.state.clone(), self.state.context.slots.report_interval());
        while stop
            .run_until_cancelled(state.context.clock.sleep_until(self.through.floor(interval) + interval))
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
                self.unfinished.entry(start).or_default().functions.insert(function.name.clone(), demand);
            };
            if let Some(status) = function.report(now, is_registered && statuses > 0, take) {
                recorder.record_status(function.name.clone(), status);
                (statuses, self.next_status) = (statuses - 1, index + 1);
            }
            if (done + 1) % FUNCTIONS_AT_ONCE == 0 {
                tokio::task::yield_now().await;
            }
        }

        routes.links.values().for_each(|link| drop(link.report(now, false, drop)));

        // Each gateway covers its share of the time, so that the shares add up to a whole slot.
        let share = routes.config.peers.as_ref().map(Peers::share);
        let gateways = share.as_ref().map_or(Some(1), |share| share.as_ref().map(|share| share.owners.len() as u32));
        share.flatten().into_iter().for_each(|share| recorder.set_share(share));
        let watched_from = if now - self.through > MAX_PAUSE || gateways.is_none() { now } else { self.through };
        for start in (watched_from.index(slots.length)..=now.index(slots.length)).map(|slot| slots.start(slot)) {
            self.unfinished.entry(start).or_default().covered +=
                (now.min(start + slots.length) - watched_from.max(start)) / gateways.unwrap_or(1).into();
        }
        self.through = now;

        let records = self.unfinished.values().map(|slot| slot.functions.len()).sum::<usize>();
        let pause =
            (slots.report_interval() * (records / RECORDS_PER_REPORT) as u64).min(slots.longest_report_interval());
        if now < self.recorded + pause && self.unfinished.len() == 1 && !self.state.draining.is_cancelled() {
            return;
        }
        self.recorded = now;
        recorder.record_demand(self.unfinished.range(..=now).map(|(&start, slot)| SlotDemand {
            start,
            covered: slot.covered,
            functions: slot.functions.iter().map(|(name, demand)| (name.clone(), *demand)).collect(),
        }));
        self.unfinished.retain(|&start, _| start + slots.length > now);
    }
}
