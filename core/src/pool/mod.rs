//! The state machine that queues calls, dispatches them, and starts, parks and retires instances.

mod backoff;
mod changes;
mod dependencies;
mod eviction;
mod floors;
mod ignored;
mod instances;
mod memory;
mod messages;
mod meter;
mod parking;
mod queue;
mod rollout;
mod sizing;
mod state;
mod wakefulness;

use std::collections::VecDeque;

use self::backoff::Backoff;
use self::floors::Floors;
use self::instances::{Instance, Instances};
use self::meter::Meter;
use self::parking::ParkingFailure;
use self::queue::Waiting;
use self::rollout::Versions;
use self::sizing::Growth;
use self::state::InstanceState;
use crate::estimates::Estimates;
use crate::policy::TimedCount;
use crate::{
    Demand, Duration, InstanceId, InstanceTime, Measurements, Parking, Plan, Policy, QTable, Reason, ScaleDown,
    Settings, Slots, Time,
};

pub use self::backoff::{Exit, StartFailure};
pub use self::ignored::IgnoredLease;
pub use self::messages::{Action, Admission, Lease, PoolStatus, Refusal, Ticket};
pub use self::state::InstanceCounts;

/// If a ready instance exits by itself within this time and has had no call, its start counts as failed.
/// A new version that has answered a call is no longer rolled back once it has been ready for this long.
const PROBATION: Duration = Duration::from_secs(10);

/// One function's instances and waiting calls.
///
/// After each event, the driver carries out every action from [`poll_action`](Self::poll_action), and arranges to call
/// [`tick`](Self::tick) at [`wake_at`](Self::wake_at). If the time goes backwards, the pool treats it as unchanged.
pub struct Pool<C> {
    settings: Settings,
    slots: Slots,
    policy: Box<dyn Policy>,
    floors: Floors,
    /// A temporary limit on the pool's size after an eviction.
    budget_cap: TimedCount,
    plan: Option<Plan>,
    now: Time,
    instances: Instances,
    versions: Versions,
    /// Whether instances of an earlier version may still be starting or ready.
    rolling: bool,
    queue: VecDeque<Waiting<C>>,
    last_ticket: Ticket,
    /// When the pool last went from no ready instance to one. `queue_timeout` counts from this time.
    serving_since: Time,
    backoff: Backoff,
    /// The HTTP status of the last failed readiness probe.
    last_probe_status: Option<u16>,
    estimates: Estimates,
    meter: Meter,
    actions: VecDeque<Action<C>>,
    target: u32,
    reason: Reason,
    /// When instances above the target are stopped.
    surplus: ScaleDown,
    /// Until this time, or the next call, plans and schedules do not wake a pool that was put to sleep.
    asleep_until: Time,
    /// The calls on instances that are not demand.
    ignored_calls: u32,
    parking: Parking,
    parking_failure: Option<ParkingFailure>,
    /// What the pool would do next, if there were room under the memory limit.
    request: Option<Growth>,
    /// When the pool was last granted the memory for its only instance.
    memory_granted: Time,
    wake_at: Time,
    closed: bool,
}

impl<C> Pool<C> {
    /// Creates an empty pool with the policy that the settings name. It may have actions at once, to reach `min`.
    pub fn new(now: Time, settings: Settings, slots: Slots) -> Self {
        let policy = settings.policy.build(&settings, slots);
        Self::with_policy(now, settings, slots, policy)
    }

    /// Creates an empty pool with a policy that the caller supplies.
    pub fn with_policy(now: Time, settings: Settings, slots: Slots, policy: Box<dyn Policy>) -> Self {
        let mut pool = Self::unreconciled(now, settings, slots, policy);
        pool.reconcile();
        pool
    }

    fn unreconciled(now: Time, settings: Settings, slots: Slots, policy: Box<dyn Policy>) -> Self {
        Self {
            instances: Instances::new(settings.concurrency),
            settings,
            slots,
            policy,
            floors: Floors::default(),
            budget_cap: TimedCount::default(),
            plan: None,
            now,
            versions: Versions::default(),
            rolling: false,
            queue: VecDeque::new(),
            last_ticket: Ticket::default(),
            serving_since: now,
            backoff: Backoff::default(),
            last_probe_status: None,
            estimates: Estimates::default(),
            meter: Meter::new(now, slots.length),
            actions: VecDeque::new(),
            target: 0,
            reason: Reason::KeepAlive,
            surplus: ScaleDown::Immediately,
            asleep_until: Time::ZERO,
            ignored_calls: 0,
            parking: Parking::NONE,
            parking_failure: None,
            request: None,
            memory_granted: Time::ZERO,
            wake_at: Time::NEVER,
            closed: false,
        }
    }

    /// Admits a new call. `waiter` is called only if the call has to wait, so a warm call allocates nothing.
    pub fn arrive(&mut self, now: Time, waiter: impl FnOnce() -> C) -> Admission {
        self.advance(now);
        self.count_arrival();
        let admission = self.admit(self.last_ticket, self.now, waiter);
        self.reconcile();
        admission
    }

    #[inline]
    fn count_arrival(&mut self) {
        self.estimates.arrived(self.now);
        self.meter.arrived(self.now, self.estimates.mean_duration());
        (self.floors.last_arrival, self.asleep_until) = (Some(self.now), Time::ZERO);
        self.last_ticket.0 += 1;
    }

    /// Removes a waiting call whose caller has given up. Returns `None` if the call has already left the queue.
    pub fn withdraw(&mut self, now: Time, ticket: Ticket) -> Option<C> {
        self.advance(now);
        let position = self.queue.binary_search_by_key(&ticket, |waiting| waiting.ticket).ok();
        let withdrawn = position.and_then(|position| self.queue.remove(position));
        self.reconcile();
        withdrawn.map(|waiting| waiting.call)
    }

    /// Reports that a call has ended with an answer from its instance.
    pub fn finish(&mut self, now: Time, lease: Lease) {
        self.call_was_answered(lease.instance);
        self.abandon(now, lease);
    }

    /// Reports that a caller left before there was an answer. This counts neither for nor against the instance.
    pub fn abandon(&mut self, now: Time, lease: Lease) {
        self.advance(now);
        self.estimates.call_took(self.now - lease.dispatched);
        self.meter.finished();
        self.policy.call_ended(lease.dispatched - lease.arrived, self.now - lease.dispatched);
        self.release(&lease, true);
        self.reconcile();
    }

    /// Reports that a call got no answer in time.
    ///
    /// If no other call has ended on the instance meanwhile, the instance is treated as hung and retired. Otherwise it
    /// would be the most recently freed instance, and would get every later call.
    pub fn time_out(&mut self, now: Time, lease: Lease) {
        self.advance(now);
        let is_hung =
            |instance: &Instance| instance.state == InstanceState::Ready && instance.last_used <= lease.dispatched;
        if self.instances.get(lease.instance).is_some_and(is_hung) {
            self.instances.set_state(self.now, lease.instance, InstanceState::Draining);
        }
        self.fail(now, lease);
    }

    /// Reports that a call has ended because its instance closed the connection without an answer.
    pub fn fail(&mut self, now: Time, lease: Lease) {
        self.advance(now);
        self.call_was_not_answered(lease.instance);
        self.abandon(now, lease);
    }

    /// Reports that the instance refused the connection, so no part of the call reached it.
    ///
    /// The instance takes no calls until it is reported ready again, and the call keeps its position in the queue.
    pub fn connection_refused(&mut self, now: Time, lease: Lease, waiter: impl FnOnce() -> C) -> Admission {
        self.advance(now);
        if self.state_of(lease.instance) == Some(InstanceState::Ready) {
            self.instances.set_state(self.now, lease.instance, InstanceState::Starting);
        }
        self.release(&lease, false);
        let admission = self.admit(lease.ticket, lease.arrived, waiter);
        self.reconcile();
        admission
    }

    /// Reports that an instance has started or resumed, and is ready for calls.
    pub fn instance_ready(&mut self, now: Time, id: InstanceId) {
        self.advance(now);
        match self.instances.get(id) {
            Some(&Instance {
                state: InstanceState::Starting, version, started, used, adopted, spared_wait, ..
            }) => {
                if !used && !adopted {
                    self.estimates.start_took(self.now - started + spared_wait);
                    self.meter.start_took(self.now - started + spared_wait);
                }
                self.make_ready(id);
                self.backoff.instance_ready();
                self.last_probe_status = None;
                self.version_became_ready(version);
                if self.settings.is_dependency {
                    // It may never get a call, and a database must not be rolled back for a crash weeks later.
                    self.call_was_answered(id);
                }
            }
            Some(&Instance { state: InstanceState::Resuming, since, .. }) => self.instance_resumed(id, since),
            _ => {}
        }
        self.reconcile();
    }

    fn make_ready(&mut self, id: InstanceId) {
        if self.instances.counts.ready == 0 {
            self.serving_since = self.now;
        }
        self.instances.set_state(self.now, id, InstanceState::Ready);
    }

    /// Reports that a starting instance answered its probe with an HTTP status that does not count as ready.
    pub fn probe_failed(&mut self, status: u16) {
        self.last_probe_status = Some(status);
    }

    /// Reports that an instance has ended, and returns whether the pool had asked it to stop. Leases on the instance
    /// must still be handed back.
    pub fn instance_gone(&mut self, now: Time, id: InstanceId, exit: Exit) -> bool {
        self.advance(now);
        let was_asked = self.state_of(id) == Some(InstanceState::Stopping);
        if exit == Exit::StoppedByOwner && !was_asked && self.state_of(id).is_some() {
            self.respect_stop(id);
        }
        if let Some(instance) = self.instances.remove(id) {
            self.floors.adopted.count = self.floors.adopted.count.min(self.instances.counts.warm());
            if self.warm() + self.instances.counts.parked == 0 {
                (self.floors.is_kept, self.floors.released_at) = (false, None);
            }
            if self.settings.is_dependency && instance.first_ready.is_some_and(|ready| ready + PROBATION <= self.now) {
                self.backoff.instance_served_first_call();
            }
            // Someone has stopped the one container that they had started, and would not want it back at once.
            if instance.adopted && !was_asked && self.settings.max == 1 {
                self.floors.held.count = 0;
            }
            let is_failed_start = match instance.state {
                InstanceState::Starting => !instance.served,
                // A call may crash an instance that started well, and the next callers must not be refused for it.
                InstanceState::Ready | InstanceState::Parking | InstanceState::Parked => {
                    !instance.used && !instance.adopted && self.now < instance.since + PROBATION
                }
                InstanceState::Resuming
                | InstanceState::Yielding { .. }
                | InstanceState::Draining
                | InstanceState::Stopping => false,
            };
            self.forget_earlier_memory(&instance);
            self.meter.unused_starts +=
                u64::from(was_asked && instance.first_ready.is_some() && !instance.used && !instance.adopted);
            let failure = if instance.used { StartFailure::Crashed } else { StartFailure::Ended };
            let is_rolled_back = instance.state.is_warm()
                && !instance.adopted
                && self.version_failed(instance.version, instance.started, failure(exit.clone()));
            if is_failed_start && !is_rolled_back {
                self.backoff.failed(self.now, instance.started, StartFailure::Ended(exit));
            }
        }
        self.reconcile();
        was_asked
    }

    /// Replaces the current plan with the scaler's latest.
    pub fn follow(&mut self, now: Time, plan: Plan) {
        self.advance(now);
        self.plan = Some(plan);
        self.reconcile();
    }

    /// Refuses waiting and later calls, and retires every instance.
    pub fn close(&mut self, now: Time) {
        self.advance(now);
        self.closed = true;
        self.reconcile();
    }

    /// Handles the deadlines that have passed by `now`.
    pub fn tick(&mut self, now: Time) {
        self.advance(now);
        self.reconcile();
    }

    /// The next thing for the driver to do.
    pub fn poll_action(&mut self) -> Option<Action<C>> {
        self.actions.pop_front()
    }

    /// When [`tick`](Self::tick) is next due, if nothing happens before.
    pub fn wake_at(&self) -> Time {
        self.wake_at
    }

    /// Restores an earlier run's Q-table, and those of its measurements that this pool has not made yet.
    pub fn remember(&mut self, earlier: Measurements, q_table: Option<QTable>) {
        q_table.into_iter().for_each(|table| self.policy.restore(table));
        self.estimates.measured = self.estimates.measured.or(earlier);
    }

    /// Makes a new pool behave as if calls had been coming at this rate. It would otherwise take any load for a surge.
    pub fn assume_arrival_rate(&mut self, now: Time, calls_per_second: f64) {
        self.estimates.assume_arrival_rate(now, calls_per_second);
    }

    /// Returns demand records with their slots' start times: first the slots that have closed since this method was
    /// last called, then the open slot so far.
    pub fn take_demand(&mut self, now: Time) -> impl Iterator<Item = (Time, Demand)> {
        self.advance(now);
        self.meter.take()
    }

    /// Instance time since the pool was made.
    pub fn usage(&mut self, now: Time) -> InstanceTime {
        self.advance(now);
        self.meter.usage
    }

    /// Instances that became ready, and were stopped without having had a call.
    pub fn unused_starts(&self) -> u64 {
        self.meter.unused_starts
    }

    /// Instances that were parked or stopped to make room under the memory limit.
    pub fn evictions(&self) -> u64 {
        self.meter.evictions
    }

    /// Instances that are starting or ready.
    pub fn warm(&self) -> u32 {
        self.instances.counts.warm()
    }

    /// Whether the pool has been closed, and its last instance and call have ended.
    pub fn is_terminated(&self) -> bool {
        self.closed && self.instances.total() == 0 && self.estimates.running == 0
    }

    /// The pool's current settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Why the pool has its current target.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// When and how the last start failed, if starts are known to be failing.
    pub fn last_conclusive_failure(&self) -> Option<(Time, &StartFailure)> {
        Some((self.backoff.failed_at, self.backoff.failure.as_ref().filter(|_| self.backoff.is_conclusive())?))
    }

    /// Calls in the queue.
    pub fn waiting(&self) -> u32 {
        self.queue.len() as u32
    }

    /// Returns a snapshot of the pool.
    pub fn status(&self) -> PoolStatus {
        PoolStatus {
            instances: self.instances.counts,
            running: self.estimates.running,
            waiting: self.queue.len() as u32,
            warm_mb: self.warm_mb(),
            held_of_limit_mb: self.settings.memory_limit_mb.map(|limit_mb| (self.held_mb(), limit_mb)),
            wants_memory: self.wants_memory(),
            parking_failure: self.parking_failure.as_ref().map(|failure| failure.cause.clone()),
            target: self.target,
            reason: self.reason,
            planned: self.plan.as_ref().is_some_and(|plan| self.now < plan.expires),
            failure: self.backoff.failure.clone(),
            failed_at: self.last_conclusive_failure().map(|(at, _)| at),
            rolling: self.rolling && self.versions.rollback.is_none(),
            rollback: self.rollback_cause().cloned(),
            wakefulness: None,
            measured: self.estimates.measured,
            q_table: self.policy.q_table(),
        }
    }

    fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.meter.advance(self.now);
    }

    fn state_of(&self, id: InstanceId) -> Option<InstanceState> {
        self.instances.get(id).map(|instance| instance.state)
    }

    fn release(&mut self, lease: &Lease, served: bool) {
        self.estimates.released(lease.dispatched);
        let Some(instance) = self.instances.release(self.now, lease.instance) else { return };
        if served && !std::mem::replace(&mut instance.served, true) {
            self.backoff.instance_served_first_call();
        }
        // If every connection so far was refused, the instance is still starting and has not had its first call.
        instance.used = instance.served || instance.calls > 0;
        if instance.state != InstanceState::Ready {
            self.finish_leaving(lease.instance);
        }
    }

    /// Stops or parks an instance that was only waiting for its last call to end.
    fn finish_leaving(&mut self, id: InstanceId) {
        match self.instances.get(id).map(|instance| (instance.state, instance.calls)) {
            Some((InstanceState::Draining | InstanceState::Yielding { parks: false }, 0)) => self.stop(id),
            Some((InstanceState::Yielding { parks: true }, 0)) => self.park(id),
            _ => {}
        }
    }

    /// Restores every invariant after an event, and computes when the next tick is due.
    fn reconcile(&mut self) {
        self.wake_at = Time::NEVER;
        self.expire_instances();
        self.serve_queue();
        self.resize();
        let deadlines = [self.queue_deadline(), self.start_deadline(), self.drain_deadline()];
        self.wake_at = deadlines.into_iter().fold(self.wake_at, Time::min);
        self.meter.levels = meter::Levels {
            running: self.estimates.running,
            waiting: self.queue.len() as u32,
            warm: self.instances.counts.warm(),
            parked: self.instances.fully_parked(),
            instances: self.instances.total(),
            busy_instances: self.instances.busy,
        };
    }
}
