//! Drives one function's pool with a virtual clock, jumping from event to event.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, HashMap, VecDeque};

use preheat_core::{
    Action, Admission, Demand, Exit, InstanceId, Lease, Plan, Pool, Settings, Span, Time, Usage, gigabytes,
};

use super::arrivals::Arrivals;
use super::export::{CallRow, InstanceRow, Rows};
use super::{Figures, Replay, SLOTS};
use crate::Function;

pub(super) struct Driver<'a> {
    replay: &'a Replay<'a>,
    pub(super) function: &'a Function,
    pub(super) memory_mb: u32,
    /// A waiting call is just its duration, and when it arrived.
    pool: Pool<(Span, Time)>,
    now: Time,
    arrivals: Arrivals<'a>,
    running: BinaryHeap<Running>,
    /// Every start takes the same time, so these are in order.
    starting: VecDeque<(Time, InstanceId)>,
    plans: VecDeque<(Time, Plan)>,
    /// The edges of the scored window that are still to come, and the usage at those that have passed.
    edges: VecDeque<Time>,
    usage_at_edges: Vec<Usage>,
    figures: Figures,
    /// Kept only for an export.
    pub(super) rows: Option<Rows>,
    started: HashMap<InstanceId, Time>,
}

struct Running {
    ends: Time,
    lease: Lease,
}

impl<'a> Driver<'a> {
    pub(super) fn new(replay: &'a Replay<'a>, function: &'a Function, settings: Settings) -> Self {
        Self {
            replay,
            function,
            memory_mb: settings.memory_mb,
            pool: Pool::new(Time::ZERO, settings, SLOTS),
            now: Time::ZERO,
            arrivals: Arrivals::new(function, replay.model),
            running: BinaryHeap::new(),
            starting: VecDeque::new(),
            plans: VecDeque::new(),
            edges: [replay.score_from, replay.trace.end()].into(),
            usage_at_edges: Vec::new(),
            figures: Figures::default(),
            rows: replay.export.is_some().then(Rows::default),
            started: HashMap::new(),
        }
    }

    /// Has the pool receive a plan at a later time.
    pub(super) fn send(&mut self, arrives: Time, plan: Plan) {
        self.plans.push_back((arrives, plan));
    }

    /// Runs everything before `until`, and returns what a gateway would then report.
    pub(super) fn advance(&mut self, until: Time) -> Vec<(Time, Demand)> {
        while let Some(edge) = self.edges.pop_front_if(|edge| *edge <= until) {
            while self.step(edge) {}
            self.usage_at_edges.push(self.pool.usage(edge));
        }
        while self.step(until) {}
        self.now = until;
        self.pool.take_demand(until).collect()
    }

    /// Lets the calls and starts under way at the trace's end finish, then stops every instance.
    pub(super) fn finish(&mut self) -> Figures {
        while self.pool.status().waiting > 0 && self.step(Time::NEVER) {}
        let last_call = self.running.iter().map(|call| call.ends).max();
        if let Some(last) = last_call.max(self.starting.back().map(|start| start.0)) {
            while self.step(last + Span::from_micros(1)) {}
        }
        self.pool.close(self.now);
        self.perform_actions();

        let usage = self.usage_at_edges[1] - self.usage_at_edges[0];
        let (prices, gigabytes) = (self.replay.model.prices(), gigabytes(self.memory_mb));
        let idle_usd = usage.idle.as_secs_f64() * gigabytes * prices.idle;
        Figures { idle_usd, cost_usd: idle_usd + usage.busy.as_secs_f64() * gigabytes * prices.busy, ..self.figures }
    }

    /// Handles the next event if it is before `limit`. At one instant, instances come free before calls arrive.
    fn step(&mut self, limit: Time) -> bool {
        let ends = self.running.peek().map_or(Time::NEVER, |call| call.ends);
        let ready = self.starting.front().map_or(Time::NEVER, |start| start.0);
        let plan = self.plans.front().map_or(Time::NEVER, |plan| plan.0);
        let arrives = self.arrivals.next_at();
        let now = ends.min(ready).min(plan).min(arrives).min(self.pool.wake_at());
        if now >= limit {
            return false;
        }
        self.now = now;
        if ends == now
            && let Some(call) = self.running.pop()
        {
            self.pool.finish(now, call.lease);
        } else if let Some((_, id)) = self.starting.pop_front_if(|_| ready == now) {
            self.pool.instance_ready(now, id);
        } else if let Some((_, plan)) = self.plans.pop_front_if(|_| plan == now) {
            self.pool.follow(now, plan);
        } else if arrives == now {
            self.arrive();
        } else {
            self.pool.tick(now);
        }
        self.perform_actions();
        true
    }

    fn arrive(&mut self) {
        let call = (self.arrivals.take(), self.now);
        self.figures.calls += self.scores(self.now);
        match self.pool.arrive(self.now, || call) {
            Admission::Dispatched(lease) => self.run(call.0, lease),
            Admission::Queued(_) => {}
            Admission::Refused(_) => self.figures.refused_calls += self.scores(self.now),
        }
    }

    fn perform_actions(&mut self) {
        while let Some(action) = self.pool.poll_action() {
            match action {
                Action::Dispatch((duration, _), lease) => self.run(duration, lease),
                Action::Refuse((_, arrived), _) => self.figures.refused_calls += self.scores(arrived),
                Action::Start(id) => {
                    self.figures.starts += self.scores(self.now);
                    self.starting.push_back((self.now + self.replay.model.start_time, id));
                    self.started.extend(self.rows.is_some().then_some((id, self.now)));
                }
                Action::Stop(id) => {
                    if let (Some(rows), Some(started)) = (&mut self.rows, self.started.remove(&id)) {
                        let ready = started + self.replay.model.start_time;
                        rows.instances.push(InstanceRow { id, started, ready, stopped: self.now });
                    }
                    self.pool.instance_gone(self.now, id, Exit::Code(0));
                }
            }
        }
    }

    fn run(&mut self, duration: Span, lease: Lease) {
        let Lease { arrived, dispatched, instance, cold_wait, .. } = lease;
        let slo = self.replay.model.slo;
        if dispatched - arrived > slo {
            self.figures.late_calls += self.scores(arrived);
            self.figures.cold_starts += self.scores(arrived) * u64::from(cold_wait > slo);
        }
        let ends = dispatched + duration;
        if let Some(rows) = &mut self.rows {
            rows.calls.push(CallRow { arrived, dispatched, finished: ends, instance });
        }
        self.running.push(Running { ends, lease });
    }

    /// 1 within the scored window, otherwise 0.
    fn scores(&self, time: Time) -> u64 {
        (self.replay.score_from..self.replay.trace.end()).contains(&time).into()
    }
}

impl Ord for Running {
    /// Reversed, so that the heap's top ends first.
    fn cmp(&self, other: &Self) -> Ordering {
        other.ends.cmp(&self.ends)
    }
}

impl PartialOrd for Running {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Running {
    fn eq(&self, other: &Self) -> bool {
        self.ends == other.ends
    }
}

impl Eq for Running {}
