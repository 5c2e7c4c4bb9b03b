//! Drives a pool in virtual time, by jumping from one event to the next.
//!
//! The replay, the estimate of savings and the fallback to keep-alive all use this one driver. It runs the same
//! [`Pool`] as the gateway, so they measure what a gateway would do.

mod running;

use std::collections::VecDeque;

use self::running::Running;
use crate::{
    Action, Admission, Duration, Exit, Footprint, InstanceId, Lease, Memory, Plan, Pool, Settings, Slots, Time,
};

/// Supplies the calls of a simulation, and is told what happens in it.
pub trait Scenario {
    /// When the next call arrives, or [`Time::NEVER`].
    fn next_arrival(&self) -> Time;

    /// Moves past the next call, and returns how long that call runs.
    fn take_call(&mut self) -> Duration;

    /// Receives each event as it happens.
    fn record(&mut self, now: Time, event: Event<'_>);
}

/// Something that has happened in a simulation.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A call has arrived.
    Arrived,
    /// A call has been dispatched to an instance, and will end at this time.
    Dispatched(&'a Lease, Time),
    /// The call that arrived at this time has been refused.
    Refused(Time),
    /// A call has ended.
    Finished(&'a Lease),
    /// An instance has been started, and the pool now has this many warm ones.
    Started(InstanceId, u32),
    /// An instance has been parked.
    Parked(InstanceId),
    /// An instance has begun to resume.
    Resumed(InstanceId),
    /// An instance has been stopped.
    Stopped(InstanceId),
}

/// All that a simulation needs to know about a call that waits for an instance.
#[derive(Clone, Copy, Debug)]
pub struct WaitingCall {
    arrived: Time,
    duration: Duration,
}

/// A simulated pool, in which starts never fail, and parking and stopping take no time.
pub struct Simulator {
    /// How long an instance takes to start. With [`Duration::FOREVER`], the driver calls [`Self::ready_at`] instead.
    pub start_time: Duration,
    /// How long an instance takes to resume.
    pub resume_time: Duration,
    /// The share of its memory that a parked instance holds.
    pub parked_share: f64,
    pool: Pool<WaitingCall>,
    now: Time,
    running: Running,
    /// When each starting or resuming instance becomes ready, earliest first.
    starting: VecDeque<(Time, InstanceId)>,
    /// When each plan reaches the pool, earliest first.
    plans: VecDeque<(Time, Plan)>,
}

impl Simulator {
    /// Creates a simulator with an empty pool. The pool starts its `min` instances when the simulation first runs.
    pub fn new(now: Time, settings: Settings, slots: Slots, start_time: Duration) -> Self {
        let (starting, plans) = (VecDeque::new(), VecDeque::new());
        Self {
            start_time,
            resume_time: Duration::ZERO,
            parked_share: 1.0,
            pool: Pool::new(now, settings, slots),
            now,
            running: Running::default(),
            starting,
            plans,
        }
    }

    /// The time up to which the simulation has run.
    pub fn now(&self) -> Time {
        self.now
    }

    /// The simulated pool. Any actions that result from changing it are performed when the simulation next runs.
    pub fn pool(&mut self) -> &mut Pool<WaitingCall> {
        &mut self.pool
    }

    /// Schedules a plan to reach the pool at `arrives`. Plans must be sent in order of time.
    pub fn send(&mut self, arrives: Time, plan: Plan) {
        self.plans.push_back((arrives, plan));
    }

    /// When something next happens.
    pub fn next_event(&self, scenario: &impl Scenario) -> Time {
        let ready = self.starting.front().map_or(Time::NEVER, |(ready, _)| *ready);
        let plan = self.plans.front().map_or(Time::NEVER, |(arrives, _)| *arrives);
        self.running.next_end().min(ready).min(plan).min(scenario.next_arrival()).min(self.pool.wake_at())
    }

    /// Runs every event before `until`.
    pub fn run_until(&mut self, until: Time, scenario: &mut impl Scenario) {
        self.perform_actions(scenario);
        while self.step(until, scenario) {}
        self.now = self.now.max(until);
    }

    /// Runs every event up to and including `time`, without moving past it.
    pub fn run_through(&mut self, time: Time, scenario: &mut impl Scenario) {
        self.run_until(time, scenario);
        while self.step(time + Duration::from_micros(1), scenario) {}
    }

    /// Lets the calls and the starts that are under way finish, and then stops every instance.
    pub fn finish(&mut self, scenario: &mut impl Scenario) {
        while self.pool.waiting() > 0 && self.step(Time::NEVER, scenario) {}
        if let Some(last) = self.running.last_end().max(self.starting.back().map(|(ready, _)| *ready)) {
            while self.step(last + Duration::from_micros(1), scenario) {}
        }
        self.pool.close(self.now);
        self.perform_actions(scenario);
    }

    /// Handles the next event, and returns whether there was one before `limit`. When several events fall on one
    /// instant, instances become free before calls arrive.
    fn step(&mut self, limit: Time, scenario: &mut impl Scenario) -> bool {
        let now = self.next_event(scenario).max(self.now);
        if now >= limit {
            return false;
        }
        self.now = now;
        if self.running.next_end() == now
            && let Some(lease) = self.running.pop(now)
        {
            scenario.record(now, Event::Finished(&lease));
            self.pool.finish(now, lease);
        } else if let Some((_, id)) = self.starting.pop_front_if(|(ready, _)| *ready <= now) {
            self.pool.instance_ready(now, id);
        } else if let Some((_, plan)) = self.plans.pop_front_if(|(arrives, _)| *arrives <= now) {
            self.pool.follow(now, plan);
        } else if scenario.next_arrival() <= now {
            let call = WaitingCall { arrived: now, duration: scenario.take_call() };
            scenario.record(now, Event::Arrived);
            match self.pool.arrive(now, || call) {
                Admission::Dispatched(lease) => self.dispatch(call, lease, scenario),
                Admission::Queued(_) => {}
                Admission::Refused(_) => scenario.record(now, Event::Refused(now)),
            }
        } else {
            self.pool.tick(now);
        }
        self.perform_actions(scenario);
        true
    }

    fn perform_actions(&mut self, scenario: &mut impl Scenario) {
        while let Some(action) = self.pool.poll_action() {
            match action {
                Action::Dispatch(call, lease) => self.dispatch(call, lease, scenario),
                Action::Refuse(call, _) => scenario.record(self.now, Event::Refused(call.arrived)),
                Action::Start(id) => {
                    scenario.record(self.now, Event::Started(id, self.pool.warm()));
                    if self.start_time < Duration::FOREVER {
                        self.ready_at(self.now + self.start_time, id);
                    }
                }
                Action::Park(id) => {
                    scenario.record(self.now, Event::Parked(id));
                    let running_mb = self.pool.priced_memory().mb;
                    let parked_mb = Memory { mb: running_mb, parked_share: self.parked_share }.parked_mb();
                    self.pool.instance_parked(self.now, id, Some(Footprint { running_mb, parked_mb }));
                }
                Action::Resume(id) => {
                    scenario.record(self.now, Event::Resumed(id));
                    self.ready_at(self.now + self.resume_time, id);
                }
                Action::Stop(id) => {
                    scenario.record(self.now, Event::Stopped(id));
                    self.pool.instance_gone(self.now, id, Exit::Code(0));
                }
            }
        }
    }

    /// Sets when a starting instance becomes ready.
    pub fn ready_at(&mut self, ready: Time, id: InstanceId) {
        self.starting.insert(self.starting.partition_point(|(other, _)| *other <= ready), (ready, id));
    }

    fn dispatch(&mut self, call: WaitingCall, lease: Lease, scenario: &mut impl Scenario) {
        let ends = lease.dispatched + call.duration;
        scenario.record(self.now, Event::Dispatched(&lease, ends));
        self.running.push(ends, lease);
    }
}
