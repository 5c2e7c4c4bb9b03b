//! One function in a replay: feeds its calls to the simulator, and counts what happens to them.

use std::collections::HashMap;
use std::hash::Hasher;

use preheat_core::{
    Demand, Duration, Event, InstanceId, Lease, PolicySpec, Pool, Scenario, Schedule, Settings, Simulator, Slots, Time,
    WaitingCall,
};
use preheat_planner::oracle_plan;
use preheat_traces::{Function, hasher};

use super::Replay;
use super::arrivals::Arrivals;
use super::export::{Row, Rows};
use super::figures::FunctionOutcome;
use super::model::ReplayModel;
use super::scrapes::Scrapes;
use super::tally::Tally;

/// Policies that take no plans get one endless slot, since nobody would read their demand records.
const ONE_SLOT: Slots = Slots { length: Duration::from_micros(u64::MAX / 2) };

pub(super) struct FunctionReplay<'a> {
    model: &'a ReplayModel,
    pub(super) function: &'a Function,
    pub(super) memory_mb: u32,
    pub(super) simulator: Simulator,
    /// The boundaries of the timeline's intervals that have not been reached yet.
    edges: &'a [Time],
    pub(super) record: Record<'a>,
}

/// The function's calls, and everything that is recorded about them.
pub(super) struct Record<'a> {
    arrivals: Arrivals<'a>,
    /// The simulated scrapes. Only a sidecar has them, because it sees the demand only through scrapes.
    scrapes: Option<Scrapes>,
    pub(super) tally: Tally,
    max_instances: u32,
    /// The rows to export. Like `started` and `parked`, they are kept only for an export.
    pub(super) rows: Option<Rows>,
    started: HashMap<InstanceId, Time>,
    parked: HashMap<InstanceId, Time>,
    pub(super) start_time: Duration,
    /// The events that the cluster has not seen yet. They are kept only if there is a cluster.
    pub(super) instance_events: Option<Vec<(InstanceId, InstanceEvent)>>,
    /// For each instance that has no node yet, the time when it began to wait for one.
    pending_since: HashMap<InstanceId, Time>,
    /// The total length of the waits for a node that have ended.
    pending_time: Duration,
}

/// What a pool has done that the cluster must know.
pub(super) enum InstanceEvent {
    Started,
    Served(Duration),
    Stopped,
}

impl<'a> FunctionReplay<'a> {
    pub(super) fn new(
        replay: &Replay<'a>,
        index: usize,
        policy: PolicySpec,
        schedule: Option<Schedule>,
        edges: &'a [Time],
    ) -> Self {
        let (model, function) = (replay.model, &replay.trace.functions[index]);
        let (settings, start_time) = (
            Settings { schedule, memory_limit_mb: model.memory_limit_mb, ..model.settings(function, policy) },
            model.start_time_of(function),
        );
        let slots = if policy.needs_scaler() || policy == PolicySpec::ORACLE { model.slots() } else { ONE_SLOT };
        let has_cluster = model.cluster.nodes.is_some();
        let mut simulator = Simulator::new(
            Time::ZERO,
            settings.clone(),
            slots,
            if has_cluster { Duration::FOREVER } else { start_time },
        );
        (simulator.resume_time, simulator.parked_share) = (model.sped_up(model.resume_time), model.park.unwrap_or(1.0));
        if policy == PolicySpec::ORACLE {
            let demand = function.calls.iter();
            let demand = demand.map(|&(minute, calls)| (minute.into(), calls, model.duration_of(function, minute)));
            simulator.send(Time::ZERO, oracle_plan(&settings, slots, model.prices(), start_time, demand));
        }
        let seed = hasher(&format!("{} {}", model.seed, function.name)).finish();
        let mut record = Record {
            arrivals: Arrivals::new(function, model),
            scrapes: policy.platform_timing().map(|timing| Scrapes::new(model.sped_up(timing.lag), seed, start_time)),
            tally: Tally::new(settings.clone(), model.slots(), edges),
            max_instances: 0,
            rows: replay.export.is_some().then(Rows::default),
            started: HashMap::new(),
            parked: HashMap::new(),
            start_time,
            instance_events: has_cluster.then(Vec::new),
            pending_since: HashMap::new(),
            pending_time: Duration::ZERO,
        };
        simulator.run_until(Time::ZERO, &mut record);
        Self { model, function, memory_mb: settings.nominal_memory_mb(), simulator, edges, record }
    }

    pub(super) fn warm_mb(&mut self) -> u64 {
        self.simulator.pool().warm_mb()
    }

    /// Runs up to `now`, changes the pool, and carries out what follows from that.
    pub(super) fn change_pool<T>(&mut self, now: Time, change: impl FnOnce(&mut Pool<WaitingCall>) -> T) -> T {
        self.run_until(now);
        let result = change(self.simulator.pool());
        self.simulator.run_until(now, &mut self.record);
        result
    }

    /// Like [`run_until`](Self::run_until), but also runs the events at `time` itself.
    pub(super) fn run_through(&mut self, time: Time) {
        self.run_until(time);
        self.simulator.run_through(time, &mut self.record);
    }

    /// Records that an instance has been given a node at `now`.
    pub(super) fn place(&mut self, now: Time, instance: InstanceId, ready_at: Time) {
        self.run_until(now);
        self.record.end_pending(instance, now);
        self.simulator.ready_at(ready_at, instance);
    }

    pub(super) fn next_event(&self) -> Time {
        self.simulator.next_event(&self.record)
    }

    pub(super) fn run_until(&mut self, until: Time) {
        while let Some((&edge, later)) = self.edges.split_first().filter(|(edge, _)| **edge <= until) {
            self.simulator.run_until(edge, &mut self.record);
            let mut usage = self.simulator.pool().usage(edge);
            // An instance holds no memory until it has a node.
            let pending = self.record.pending_since.values().map(|since| edge - *since);
            usage.idle = usage.idle - pending.fold(self.record.pending_time, |total, time| total + time);
            self.record.tally.edge(usage);
            self.edges = later;
        }
        self.simulator.run_until(until, &mut self.record);
    }

    /// Runs up to `until`, and returns the demand records that the scaler would then receive.
    pub(super) fn advance(&mut self, until: Time) -> impl Iterator<Item = (Time, Demand)> {
        self.run_until(until);
        let scraped = self.record.scrapes.as_mut().map(|scrapes| scrapes.take(until, self.model.slots()));
        let has_gateway = scraped.is_none();
        self.simulator.pool().take_demand(until).filter(move |_| has_gateway).chain(scraped.into_iter().flatten())
    }

    pub(super) fn finish(&mut self) -> FunctionOutcome {
        let q_table = self.simulator.pool().status().q_table;
        self.simulator.finish(&mut self.record);
        FunctionOutcome {
            timeline: std::mem::take(&mut self.record.tally.timeline),
            figures: self.record.tally.figures(self.model.prices(), self.simulator.parked_share),
            edges: Vec::new(),
            max_instances: self.record.max_instances,
            q_table,
        }
    }
}

impl Record<'_> {
    fn tell_cluster(&mut self, instance: InstanceId, event: InstanceEvent) {
        if let Some(events) = &mut self.instance_events {
            events.push((instance, event));
        }
    }

    fn end_pending(&mut self, instance: InstanceId, now: Time) {
        self.pending_time += self.pending_since.remove(&instance).map_or(Duration::ZERO, |since| now - since);
    }

    fn end_parking(&mut self, instance: InstanceId, now: Time) {
        if let Some(rows) = &mut self.rows {
            rows.parked.extend(self.parked.remove(&instance).map(|parked| Row { instance, times: [parked, now] }));
        }
    }
}

impl Scenario for Record<'_> {
    fn next_arrival(&self) -> Time {
        self.arrivals.next_at()
    }

    fn take_call(&mut self) -> Duration {
        self.arrivals.take()
    }

    #[inline(always)]
    fn record(&mut self, now: Time, event: Event<'_>) {
        match event {
            Event::Arrived => self.tally.arrived(now),
            Event::Refused(arrived) => self.tally.refused(arrived),
            Event::Dispatched(lease @ &Lease { arrived, dispatched, instance, .. }, finished) => {
                self.tally.dispatched(lease);
                self.tell_cluster(instance, InstanceEvent::Served(finished - dispatched));
                if let Some(rows) = &mut self.rows {
                    rows.calls.push(Row { instance, times: [arrived, dispatched, finished] });
                }
            }
            Event::Finished(lease) => {
                if let Some(scrapes) = &mut self.scrapes {
                    scrapes.call_ended(now, now - lease.dispatched);
                }
            }
            Event::Started(id, warm) => {
                self.tally.started(now);
                self.tell_cluster(id, InstanceEvent::Started);
                self.pending_since.extend(self.instance_events.is_some().then_some((id, now)));
                self.max_instances = self.max_instances.max(warm);
                self.started.extend(self.rows.is_some().then_some((id, now)));
            }
            Event::Parked(id) => self.parked.extend(self.rows.is_some().then_some((id, now))),
            Event::Resumed(id) => {
                self.tally.resumed(now);
                self.end_parking(id, now);
            }
            Event::Stopped(id) => {
                self.tell_cluster(id, InstanceEvent::Stopped);
                self.end_pending(id, now);
                self.end_parking(id, now);
                if let (Some(rows), Some(started)) = (&mut self.rows, self.started.remove(&id)) {
                    rows.instances.push(Row { instance: id, times: [started, started + self.start_time, now] });
                }
            }
        }
    }
}
