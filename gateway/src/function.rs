//! Drives one function's pool with real time, a backend and waiting callers.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use preheat_backends::{Backend, Observer, Resize, until_accepting};
use preheat_core::{
    Action, Admission, Demand, Exit, InstanceId, Lease, Plan, Pool, PoolStatus, Refusal, Settings, Ticket, Time, Usage,
};
use tokio::sync::{Notify, oneshot};

use crate::Shared;
use crate::metrics::FunctionMetrics;
use crate::upstream::Upstream;

type Answer = Result<Permit, Refusal>;
type Waiter = oneshot::Sender<Answer>;

pub(crate) struct Function {
    pub(crate) name: Arc<str>,
    pub(crate) settings: Settings,
    pub(crate) metrics: FunctionMetrics,
    pub(crate) shared: Arc<Shared>,
    backend: Box<dyn Backend>,
    state: Mutex<State>,
    timer: Notify,
}

struct State {
    pool: Pool<Waiter>,
    /// Of every instance that has been ready and is not gone.
    upstreams: HashMap<InstanceId, Arc<Upstream>>,
    /// When the timer will fire. It is disturbed only for an earlier time, so a warm call wakes no task.
    timer_set_for: Time,
}

/// A call's place on an instance. Dropping it frees the place, however the call ends.
pub(crate) struct Permit {
    function: Arc<Function>,
    lease: Option<Lease>,
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) timed_out: bool,
}

/// Takes a call out of the queue if its caller leaves.
struct Queued<'a> {
    function: &'a Arc<Function>,
    ticket: Ticket,
}

impl Function {
    pub(crate) fn new(name: Arc<str>, settings: Settings, backend: Box<dyn Backend>, shared: Arc<Shared>) -> Arc<Self> {
        let pool = Pool::new(shared.clock.now(), settings.clone(), shared.slots);
        let state = Mutex::new(State { pool, upstreams: HashMap::new(), timer_set_for: Time::NEVER });
        let metrics = shared.metrics.for_function(&name);
        Arc::new(Self { name, settings, metrics, shared, backend, state, timer: Notify::new() })
    }

    /// Gets a call an instance. `bounced` is its permit for one that refused the connection.
    pub(crate) async fn admit(self: &Arc<Self>, bounced: Option<Permit>) -> Answer {
        let bounced = bounced.and_then(|mut permit| Some((permit.lease.take()?, permit.upstream.clone())));
        let mut answer = None;
        let waiter = || {
            let (sender, receiver) = oneshot::channel();
            answer = Some(receiver);
            sender
        };
        let admitted = self.update(|state, now| {
            let admission = match bounced {
                None => state.pool.arrive(now, waiter),
                Some((lease, upstream)) => {
                    self.probe(lease.instance, upstream);
                    state.pool.bounce(now, lease, waiter)
                }
            };
            match admission {
                Admission::Dispatched(lease) => Ok(Ok(self.permit(state, lease))),
                Admission::Refused(refusal) => Ok(Err(refusal)),
                Admission::Queued(ticket) => Err(ticket),
            }
        });
        match (admitted, answer) {
            (Ok(answer), _) => answer,
            (Err(ticket), Some(answer)) => {
                let queued = Queued { function: self, ticket };
                let answer = answer.await;
                std::mem::forget(queued);
                answer.unwrap_or(Err(Refusal::Closed))
            }
            (Err(_), None) => Err(Refusal::Closed),
        }
    }

    /// Reports an instance ready again once it takes connections.
    fn probe(self: &Arc<Self>, id: InstanceId, upstream: Arc<Upstream>) {
        let function = self.clone();
        tokio::spawn(async move {
            if upstream.retired.run_until_cancelled(until_accepting(upstream.address)).await.is_some() {
                function.update(|state, now| state.pool.instance_ready(now, id));
            }
        });
    }

    /// Ticks the pool whenever it asks, for as long as the gateway runs.
    pub(crate) async fn keep_time(self: Arc<Self>) {
        loop {
            let wake_at = self.update(|state, now| {
                state.pool.tick(now);
                state.timer_set_for = state.pool.wake_at();
                state.timer_set_for
            });
            tokio::select! {
                () = self.shared.clock.sleep_until(wake_at) => {}
                () = self.timer.notified() => {}
            }
        }
    }

    /// Has the timer look at the clock again.
    pub(crate) fn wake(&self) {
        self.timer.notify_one();
    }

    pub(crate) fn follow(self: &Arc<Self>, plan: Plan) {
        self.update(|state, now| state.pool.follow(now, plan));
    }

    pub(crate) fn close(self: &Arc<Self>) {
        self.update(|state, now| state.pool.close(now));
    }

    pub(crate) fn remember(&self, earlier: PoolStatus) {
        self.state.lock().pool.remember(earlier.measured, earlier.q_table);
    }

    pub(crate) fn status(&self) -> PoolStatus {
        self.state.lock().pool.status()
    }

    pub(crate) fn usage(&self, now: Time) -> Usage {
        self.state.lock().pool.usage(now)
    }

    pub(crate) fn close_stale_connections(&self) {
        self.state.lock().upstreams.values().for_each(|upstream| upstream.close_stale());
    }

    pub(crate) fn take_demand(&self, now: Time) -> Vec<(Time, Demand)> {
        self.state.lock().pool.take_demand(now).collect()
    }

    /// Gives the pool an event, and does what it then asks for.
    fn update<T>(self: &Arc<Self>, event: impl FnOnce(&mut State, Time) -> T) -> T {
        let mut state = self.state.lock();
        let result = event(&mut state, self.shared.clock.now());

        let (mut answers, mut resize) = (Vec::new(), Resize::default());
        while let Some(action) = state.pool.poll_action() {
            match action {
                Action::Dispatch(waiter, lease) => answers.push((waiter, Ok(self.permit(&state, lease)))),
                Action::Refuse(waiter, refusal) => answers.push((waiter, Err(refusal))),
                Action::Start(id) => resize.start.push(id),
                Action::Stop(id) => {
                    state.upstreams.get(&id).inspect(|upstream| upstream.retire());
                    resize.victims.push(id);
                }
            }
        }
        if resize != Resize::default() {
            self.metrics.starts.increment(resize.start.len() as u64);
            // Under the lock, so that no stop overtakes its start.
            self.backend.resize(Resize { count: state.pool.warm(), ..resize }, self.clone());
        }
        if state.pool.wake_at() < state.timer_set_for {
            state.timer_set_for = state.pool.wake_at();
            self.wake();
        }
        drop(state);

        // Outside it, because the permit of a caller that has just left is dropped here.
        for (waiter, answer) in answers {
            let _ = waiter.send(answer);
        }
        result
    }

    fn permit(self: &Arc<Self>, state: &State, lease: Lease) -> Permit {
        Permit {
            function: self.clone(),
            upstream: state.upstreams[&lease.instance].clone(),
            lease: Some(lease),
            timed_out: false,
        }
    }
}

impl Observer for Function {
    fn ready(self: Arc<Self>, id: InstanceId, address: SocketAddr) {
        tracing::info!("{}#{id} is ready on {address}", self.name);
        self.update(|state, now| {
            state.upstreams.insert(id, Arc::new(Upstream::new(address)));
            state.pool.instance_ready(now, id);
        });
    }

    fn gone(self: Arc<Self>, id: InstanceId, exit: Exit) {
        let was_asked = self.update(|state, now| {
            state.upstreams.remove(&id).inspect(|upstream| upstream.retire());
            state.pool.instance_gone(now, id, exit.clone())
        });
        if was_asked {
            tracing::info!("{}#{id} has stopped", self.name);
        } else {
            tracing::warn!("{}#{id} ended by itself: {exit}", self.name);
        }
    }
}

impl Permit {
    pub(crate) fn lease(&self) -> Option<&Lease> {
        self.lease.as_ref()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(lease) = self.lease.take() {
            let end = if self.timed_out { Pool::time_out } else { Pool::finish };
            self.function.update(|state, now| end(&mut state.pool, now, lease));
        }
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.function.update(|state, now| state.pool.withdraw(now, self.ticket));
    }
}
