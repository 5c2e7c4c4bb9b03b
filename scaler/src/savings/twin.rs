//! A real pool in virtual time, whose instances and calls are only modelled.

use std::collections::VecDeque;

use preheat_core::{
    Action, Admission, Exit, InstanceId, Lease, Plan, Pool, Prices, Settings, Slots, Span, Tally, Time, Usage,
};

/// One slot's calls.
pub(super) struct Traffic {
    /// In order.
    pub(super) arrivals: Vec<Time>,
    pub(super) duration: Span,
    /// How many real calls each stands for.
    pub(super) weight: f64,
    pub(super) start_time: Span,
    pub(super) until: Time,
}

pub(super) struct Twin {
    /// A waiting call is just its duration.
    pool: Pool<Span>,
    /// In order of time.
    coming: VecDeque<(Time, Event)>,
    counted: Usage,
}

enum Event {
    Ready(InstanceId),
    Ended(Lease),
    Advised(Plan),
}

impl Twin {
    pub(super) fn new(now: Time, settings: Settings, slots: Slots) -> Self {
        Self { pool: Pool::new(now, settings, slots), coming: VecDeque::new(), counted: Usage::default() }
    }

    pub(super) fn configure(&mut self, now: Time, settings: Settings) {
        if *self.pool.settings() != settings {
            self.pool.reconfigure(now, settings);
        }
    }

    pub(super) fn advise(&mut self, at: Time, plan: Plan) {
        self.expect(at, Event::Advised(plan));
    }

    fn expect(&mut self, at: Time, event: Event) {
        self.coming.insert(self.coming.partition_point(|other| other.0 <= at), (at, event));
    }

    pub(super) fn run(&mut self, mut now: Time, traffic: &Traffic, prices: Prices) -> Tally {
        let (mut arrivals, mut tally) = (traffic.arrivals.iter().copied().peekable(), Tally::default());
        loop {
            while let Some(action) = self.pool.poll_action() {
                match action {
                    Action::Dispatch(duration, lease) => self.serve(duration, lease, &mut tally),
                    Action::Refuse(..) => tally.late_calls += 1,
                    Action::Start(id) => self.expect(now + traffic.start_time, Event::Ready(id)),
                    Action::Stop(id) => drop(self.pool.instance_gone(now, id, Exit::Code(0))),
                }
            }
            let [event, arrival] = [self.coming.front().map(|event| event.0), arrivals.peek().copied()];
            now = now.max([event, arrival].into_iter().flatten().fold(self.pool.wake_at(), Time::min));
            if now >= traffic.until {
                break;
            }
            match self.coming.pop_front_if(|event| event.0 <= now).map(|event| event.1) {
                Some(Event::Ready(id)) => self.pool.instance_ready(now, id),
                Some(Event::Ended(lease)) => self.pool.finish(now, lease),
                Some(Event::Advised(plan)) => self.pool.follow(now, plan),
                None if arrivals.next_if(|at| *at <= now).is_none() => self.pool.tick(now),
                None => match self.pool.arrive(now, || traffic.duration) {
                    Admission::Dispatched(lease) => self.serve(traffic.duration, lease, &mut tally),
                    Admission::Queued(_) => {}
                    Admission::Refused(_) => tally.late_calls += 1,
                },
            }
        }
        self.pool.take_demand(traffic.until).for_each(drop);
        let usage = self.pool.usage(traffic.until);
        let (cost_usd, idle_usd) =
            prices.of(usage - std::mem::replace(&mut self.counted, usage), self.pool.settings().memory_mb);
        Tally {
            cost_usd,
            idle_usd,
            late_calls: (tally.late_calls as f64 * traffic.weight).round() as u64,
            wait_seconds: tally.wait_seconds * traffic.weight,
            ..tally
        }
    }

    fn serve(&mut self, duration: Span, lease: Lease, tally: &mut Tally) {
        let wait = lease.dispatched - lease.arrived;
        tally.wait_seconds += wait.as_secs_f64();
        tally.late_calls += u64::from(wait > self.pool.settings().slo);
        tally.cold_starts += u64::from(lease.cold_wait > Span::ZERO);
        self.expect(lease.dispatched + duration, Event::Ended(lease));
    }
}
