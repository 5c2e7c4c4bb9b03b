//! Drives one function's pool with a virtual clock, jumping from event to event.

use std::collections::{HashMap, VecDeque};
use std::hash::Hasher;

use preheat_core::{
    Action, Admission, Demand, Exit, InstanceId, Lease, Plan, PolicySpec, Pool, Slots, Span, Spare, Time,
};
use preheat_scaler::oracle_plan;

use super::arrivals::Arrivals;
use super::export::{CallRow, InstanceRow, Rows};
use super::running::Running;
use super::scrapes::Scrapes;
use super::tally::Tally;
use super::{FunctionOutcome, ReplayModel, hasher};
use crate::Function;

/// For policies that count nothing by the slot, and whose demand records nobody would read.
const ONE_SLOT: Slots = Slots { length: Span::from_micros(u64::MAX / 2) };

pub(super) struct Driver<'a> {
    model: &'a ReplayModel,
    pub(super) function: &'a Function,
    pub(super) memory_mb: u32,
    start_time: Span,
    /// A waiting call is just its duration, and when it arrived.
    pool: Pool<(Span, Time)>,
    now: Time,
    arrivals: Arrivals<'a>,
    running: Running,
    /// Every start takes the same time, so these are in order.
    starting: VecDeque<(Time, InstanceId)>,
    plans: VecDeque<(Time, Plan)>,
    /// Those that are still to come.
    edges: &'a [Time],
    /// Under a sidecar, which sees no more than this.
    scrapes: Option<Scrapes>,
    pub(super) tally: Tally,
    most_instances: u32,
    /// Kept only for an export.
    pub(super) rows: Option<Rows>,
    started: HashMap<InstanceId, Time>,
}

impl<'a> Driver<'a> {
    pub(super) fn new(
        model: &'a ReplayModel,
        function: &'a Function,
        policy: PolicySpec,
        edges: &'a [Time],
        keeps_rows: bool,
    ) -> Self {
        let (settings, start_time) = (model.settings(function, policy), model.start_time_of(function));
        let slots = if policy.needs_scaler() || policy == PolicySpec::Oracle { model.slots() } else { ONE_SLOT };
        let mut plans = VecDeque::new();
        if policy == PolicySpec::Oracle {
            let demand = function
                .calls
                .iter()
                .map(|&(minute, calls)| (minute.into(), calls, model.duration_of(function, minute)));
            plans.push_back((Time::ZERO, oracle_plan(&settings, slots, model.prices(), start_time, demand)));
        }
        let mut driver = Self {
            model,
            function,
            memory_mb: settings.memory_mb,
            start_time,
            tally: Tally::new(settings.clone(), model.slots(), edges),
            pool: Pool::new(Time::ZERO, settings, slots),
            now: Time::ZERO,
            arrivals: Arrivals::new(function, model),
            running: Running::default(),
            starting: VecDeque::new(),
            scrapes: policy.kept_and_lag().map(|(_, lag)| {
                Scrapes::new(
                    model.sped_up(lag),
                    hasher(&format!("{} {}", model.seed, function.name)).finish(),
                    start_time,
                )
            }),
            plans,
            most_instances: 0,
            edges,
            rows: keeps_rows.then(Rows::default),
            started: HashMap::new(),
        };
        driver.perform_actions();
        driver
    }

    /// Has the pool receive a plan at a later time.
    pub(super) fn send(&mut self, arrives: Time, plan: Plan) {
        self.plans.push_back((arrives, plan));
    }

    pub(super) fn warm_mb(&self) -> u64 {
        self.pool.warm_mb()
    }

    pub(super) fn spare(&mut self) -> Option<Spare> {
        self.pool.spare()
    }

    pub(super) fn evict(&mut self, now: Time) -> Option<Spare> {
        self.run_until(now);
        let next = self.pool.evict(now);
        self.perform_actions();
        next
    }

    pub(super) fn next_event(&self) -> Time {
        let ready = self.starting.front().map_or(Time::NEVER, |start| start.0);
        let plan = self.plans.front().map_or(Time::NEVER, |plan| plan.0);
        self.running.next_end().min(ready).min(plan).min(self.arrivals.next_at()).min(self.pool.wake_at())
    }

    /// Runs everything before `until`.
    pub(super) fn run_until(&mut self, until: Time) {
        while let Some((&edge, later)) = self.edges.split_first().filter(|(edge, _)| **edge <= until) {
            while self.step(edge) {}
            self.tally.edge(self.pool.usage(edge));
            self.edges = later;
        }
        while self.step(until) {}
        self.now = until;
    }

    /// The same, and returns what a gateway would then report.
    pub(super) fn advance(&mut self, until: Time) -> impl Iterator<Item = (Time, Demand)> {
        self.run_until(until);
        let scraped = self.scrapes.as_mut().map(|scrapes| scrapes.take(until, self.model.slots()));
        let is_seen = scraped.is_none();
        self.pool.take_demand(until).filter(move |_| is_seen).chain(scraped.into_iter().flatten())
    }

    /// Lets the calls and starts under way at the trace's end finish, then stops every instance.
    pub(super) fn finish(&mut self) -> FunctionOutcome {
        let q_table = self.pool.status().q_table;
        while self.pool.waiting() > 0 && self.step(Time::NEVER) {}
        if let Some(last) = self.running.last_end().max(self.starting.back().map(|start| start.0)) {
            while self.step(last + Span::from_micros(1)) {}
        }
        self.pool.close(self.now);
        self.perform_actions();
        let timeline = std::mem::take(&mut self.tally.timeline);
        FunctionOutcome {
            figures: self.tally.figures(self.model.prices()),
            edges: Vec::new(),
            timeline,
            most_instances: self.most_instances,
            q_table,
        }
    }

    /// Handles the next event if it is before `limit`. At one instant, instances come free before calls arrive.
    fn step(&mut self, limit: Time) -> bool {
        let now = self.next_event();
        if now >= limit {
            return false;
        }
        self.now = now;
        if self.running.next_end() == now
            && let Some(lease) = self.running.pop(now)
        {
            self.scrapes.iter_mut().for_each(|scrapes| scrapes.call_ended(now, now - lease.dispatched));
            self.pool.finish(now, lease);
        } else if let Some((_, id)) = self.starting.pop_front_if(|start| start.0 == now) {
            self.pool.instance_ready(now, id);
        } else if let Some((_, plan)) = self.plans.pop_front_if(|plan| plan.0 == now) {
            self.pool.follow(now, plan);
        } else if self.arrivals.next_at() == now {
            self.arrive();
        } else {
            self.pool.tick(now);
        }
        self.perform_actions();
        true
    }

    fn arrive(&mut self) {
        let call = (self.arrivals.take(), self.now);
        self.tally.arrived(self.now);
        match self.pool.arrive(self.now, || call) {
            Admission::Dispatched(lease) => self.run(call.0, lease),
            Admission::Queued(_) => {}
            Admission::Refused(_) => self.tally.refused(self.now),
        }
    }

    fn perform_actions(&mut self) {
        while let Some(action) = self.pool.poll_action() {
            match action {
                Action::Dispatch((duration, _), lease) => self.run(duration, lease),
                Action::Refuse((_, arrived), _) => self.tally.refused(arrived),
                Action::Start(id) => {
                    self.tally.started(self.now);
                    self.most_instances = self.most_instances.max(self.pool.warm());
                    self.starting.push_back((self.now + self.start_time, id));
                    self.started.extend(self.rows.is_some().then_some((id, self.now)));
                }
                Action::Stop(id) => {
                    if let (Some(rows), Some(started)) = (&mut self.rows, self.started.remove(&id)) {
                        let ready = started + self.start_time;
                        rows.instances.push(InstanceRow { id, started, ready, stopped: self.now });
                    }
                    self.pool.instance_gone(self.now, id, Exit::Code(0));
                }
            }
        }
    }

    fn run(&mut self, duration: Span, lease: Lease) {
        self.tally.dispatched(&lease);
        let Lease { arrived, dispatched, instance, .. } = lease;
        let ends = dispatched + duration;
        if let Some(rows) = &mut self.rows {
            rows.calls.push(CallRow { arrived, dispatched, finished: ends, instance });
        }
        self.running.push(ends, lease);
    }
}
