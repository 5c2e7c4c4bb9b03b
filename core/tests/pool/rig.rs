//! A pool under a virtual clock.

use std::collections::BTreeMap;

use preheat_core::*;

pub(crate) fn secs(seconds: f64) -> Time {
    Time::ZERO + Duration::from_secs_f64(seconds)
}

enum Due {
    Ready(InstanceId),
    Crash(InstanceId),
    Finish(Lease),
}

/// A pool whose instances and calls take fixed times.
pub(crate) struct Rig {
    pub(crate) pool: Pool<()>,
    pub(crate) now: Time,
    pub(crate) start_time: Duration,
    pub(crate) duration: Duration,
    pub(crate) broken: bool,
    due: BTreeMap<(Time, usize), Due>,
    scheduled: usize,
    pub(crate) starts: Vec<(Time, InstanceId)>,
    pub(crate) stops: Vec<(Time, InstanceId)>,
    /// The wait and the instance of each call that succeeded.
    pub(crate) served: Vec<(Duration, InstanceId)>,
    pub(crate) refused: Vec<(Time, Refusal)>,
}

impl Rig {
    pub(crate) fn new(settings: Settings, start_time: f64, duration: f64) -> Self {
        Self {
            pool: Pool::new(Time::ZERO, settings, Slots { length: Duration::MINUTE }),
            now: Time::ZERO,
            start_time: Duration::from_secs_f64(start_time),
            duration: Duration::from_secs_f64(duration),
            broken: false,
            due: BTreeMap::new(),
            scheduled: 0,
            starts: Vec::new(),
            stops: Vec::new(),
            served: Vec::new(),
            refused: Vec::new(),
        }
    }

    fn schedule(&mut self, after: Duration, due: Due) {
        self.scheduled += 1;
        self.due.insert((self.now + after, self.scheduled), due);
    }

    pub(crate) fn call_at(&mut self, seconds: f64) {
        self.run_until(seconds);
        match self.pool.arrive(self.now, || ()) {
            Admission::Dispatched(lease) => self.schedule(self.duration, Due::Finish(lease)),
            Admission::Queued(_) => {}
            Admission::Refused(refusal) => self.refused.push((self.now, refusal)),
        }
    }

    pub(crate) fn send_plan(&mut self, steps: &[(f64, u32)], expires: f64) {
        let steps = steps.iter().map(|&(from, warm)| Step { from: secs(from), warm, ..Step::default() }).collect();
        self.pool.follow(self.now, Plan { steps, expires: secs(expires), outlook: None });
    }

    pub(crate) fn run_until(&mut self, seconds: f64) {
        loop {
            while let Some(action) = self.pool.poll_action() {
                self.perform(action);
            }
            let next_due = self.due.keys().next().map_or(Time::NEVER, |key| key.0);
            self.now = next_due.min(self.pool.wake_at()).min(secs(seconds));
            if next_due == self.now {
                match self.due.pop_first().expect("something is due").1 {
                    Due::Ready(id) => self.pool.instance_ready(self.now, id),
                    Due::Crash(id) => assert!(!self.pool.instance_gone(self.now, id, Exit::Code(3))),
                    Due::Finish(lease) => {
                        self.served.push((lease.dispatched - lease.arrived, lease.instance));
                        self.pool.finish(self.now, lease);
                    }
                }
            } else if self.pool.wake_at() == self.now {
                self.pool.tick(self.now);
            } else {
                return;
            }
        }
    }

    fn perform(&mut self, action: Action<()>) {
        match action {
            Action::Dispatch((), lease) => self.schedule(self.duration, Due::Finish(lease)),
            Action::Refuse((), refusal) => self.refused.push((self.now, refusal)),
            Action::Start(id) => {
                self.starts.push((self.now, id));
                self.schedule(self.start_time, if self.broken { Due::Crash(id) } else { Due::Ready(id) });
            }
            Action::Park(_) | Action::Resume(_) => panic!("these functions do not park"),
            Action::Stop(id) => {
                self.stops.push((self.now, id));
                self.pool.instance_gone(self.now, id, Exit::Code(0));
            }
        }
    }
}

pub(crate) fn one_at_a_time() -> Settings {
    Settings { concurrency: 1, ..Settings::default() }
}

pub(crate) fn idle(seconds: u64) -> Settings {
    Settings { idle: Duration::from_secs(seconds), ..one_at_a_time() }
}
