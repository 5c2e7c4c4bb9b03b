//! The state machine that queues calls, dispatches them, and starts and retires instances.

mod backoff;
mod changes;
mod eviction;
mod floors;
mod instances;
mod messages;
mod meter;
mod queue;
mod rollout;
mod sizing;
mod state;

use std::collections::VecDeque;

use self::backoff::Backoff;
use self::floors::Floors;
use self::instances::{Instance, Instances};
use self::meter::Meter;
use self::queue::Waiting;
use self::rollout::Versions;
use self::state::InstanceState;
use crate::estimates::Estimates;
use crate::policy::Hold;
use crate::{Demand, Duration, Measured, Plan, Policy, QTable, Reason, Settings, Slots, Time, Usage};

pub use self::backoff::{Exit, StartFailure};
pub use self::instances::InstanceId;
pub use self::messages::{Action, Admission, Lease, PoolStatus, Refusal, Ticket};
pub use self::state::InstanceCounts;

/// An instance that ends unasked sooner than this, without having served a call, is a failed start.
const PROBATION: Duration = Duration::from_secs(10);

/// One function's instances and waiting calls.
///
/// After each event the driver carries out every [`poll_action`](Self::poll_action), and arranges to
/// call [`tick`](Self::tick) at [`wake_at`](Self::wake_at). Time that goes backwards counts as standing still.
pub struct Pool<C> {
    settings: Settings,
    slots: Slots,
    policy: Box<dyn Policy>,
    floors: Floors,
    /// The most that it may have for a while, after an eviction.
    budget_cap: Hold,
    plan: Option<Plan>,
    now: Time,
    instances: Instances,
    versions: Versions,
    /// Whether instances of an earlier version may still be starting or ready.
    rolling: bool,
    queue: VecDeque<Waiting<C>>,
    last_ticket: Ticket,
    /// Since when there has been a ready instance. The queue deadline runs only then.
    serving_since: Time,
    backoff: Backoff,
    /// What a starting instance last answered to a probe that it failed.
    last_probe_status: Option<u16>,
    estimates: Estimates,
    meter: Meter,
    actions: VecDeque<Action<C>>,
    target: u32,
    reason: Reason,
    wake_at: Time,
    closed: bool,
}

impl<C> Pool<C> {
    /// An empty pool under the policy that the settings name. It may have actions at once, for `min`.
    pub fn new(now: Time, settings: Settings, slots: Slots) -> Self {
        let policy = settings.policy.build(&settings, slots);
        Self::with_policy(now, settings, slots, policy)
    }

    /// An empty pool under a policy of the caller's own.
    pub fn with_policy(now: Time, settings: Settings, slots: Slots, policy: Box<dyn Policy>) -> Self {
        let mut pool = Self::unsettled(now, settings, slots, policy);
        pool.settle();
        pool
    }

    fn unsettled(now: Time, settings: Settings, slots: Slots, policy: Box<dyn Policy>) -> Self {
        Self {
            instances: Instances::new(settings.concurrency),
            settings,
            slots,
            policy,
            floors: Floors::default(),
            budget_cap: Hold::default(),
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
            wake_at: Time::NEVER,
            closed: false,
        }
    }

    /// A call arrives. `waiter` is called only if it has to wait, so a warm call allocates nothing.
    pub fn arrive(&mut self, now: Time, waiter: impl FnOnce() -> C) -> Admission {
        self.advance(now);
        self.estimates.arrived(self.now);
        self.meter.arrived(self.now, self.estimates.usual_duration());
        self.floors.last_arrival = Some(self.now);
        self.last_ticket.0 += 1;
        let admission = self.admit(self.last_ticket, self.now, waiter);
        self.settle();
        admission
    }

    /// A waiting call's caller gave up. Returns nothing if the call has left the queue already.
    pub fn withdraw(&mut self, now: Time, ticket: Ticket) -> Option<C> {
        self.advance(now);
        let position = self.queue.binary_search_by_key(&ticket, |waiting| waiting.ticket).ok();
        let withdrawn = position.and_then(|position| self.queue.remove(position));
        self.settle();
        withdrawn.map(|waiting| waiting.call)
    }

    /// A call has ended that its instance answered.
    pub fn finish(&mut self, now: Time, lease: Lease) {
        self.call_was_answered(lease.instance);
        self.abandon(now, lease);
    }

    /// A call has ended whose caller left before there was an answer, which says nothing about the instance.
    pub fn abandon(&mut self, now: Time, lease: Lease) {
        self.advance(now);
        self.estimates.call_took(self.now - lease.dispatched);
        self.meter.finished();
        self.policy.call_ended(lease.dispatched - lease.arrived, self.now - lease.dispatched);
        self.release(&lease, true);
        self.settle();
    }

    /// A call got no answer in time. If no other call has ended on its instance meanwhile, that is taken
    /// to be hung and retired: as the most recently freed, it would get every call from now on.
    pub fn time_out(&mut self, now: Time, lease: Lease) {
        self.advance(now);
        let is_hung =
            |instance: &Instance| instance.state == InstanceState::Ready && instance.last_used <= lease.dispatched;
        if self.instances.get(lease.instance).is_some_and(is_hung) {
            self.instances.set_state(self.now, lease.instance, InstanceState::Draining);
        }
        self.fail(now, lease);
    }

    /// A call has ended because its instance closed the connection without an answer.
    pub fn fail(&mut self, now: Time, lease: Lease) {
        self.advance(now);
        self.call_was_not_answered(lease.instance);
        self.abandon(now, lease);
    }

    /// The instance refused the connection, so nothing of the call reached it.
    ///
    /// The instance takes no calls until it is reported ready again, and the call keeps its turn.
    pub fn bounce(&mut self, now: Time, lease: Lease, waiter: impl FnOnce() -> C) -> Admission {
        self.advance(now);
        if self.state_of(lease.instance) == Some(InstanceState::Ready) {
            self.instances.set_state(self.now, lease.instance, InstanceState::Starting);
        }
        self.release(&lease, false);
        let admission = self.admit(lease.ticket, lease.arrived, waiter);
        self.settle();
        admission
    }

    /// An instance accepts calls.
    pub fn instance_ready(&mut self, now: Time, id: InstanceId) {
        self.advance(now);
        if let Some(instance) = self.instances.get(id).filter(|instance| instance.state == InstanceState::Starting) {
            let version = instance.version;
            if !instance.used && !instance.adopted {
                let start_time = self.now - instance.started;
                self.estimates.start_took(start_time);
                self.meter.start_took(start_time);
            }
            if self.instances.counts.ready == 0 {
                self.serving_since = self.now;
            }
            self.instances.set_state(self.now, id, InstanceState::Ready);
            self.backoff.instance_ready();
            self.last_probe_status = None;
            self.version_became_ready(version);
        }
        self.settle();
    }

    /// A starting instance answered its probe with an HTTP status that does not make it ready.
    pub fn probe_failed(&mut self, status: u16) {
        self.last_probe_status = Some(status);
    }

    /// An instance has ended, asked or not. Leases on it must still be handed back. Returns whether it was asked.
    pub fn instance_gone(&mut self, now: Time, id: InstanceId, exit: Exit) -> bool {
        self.advance(now);
        let was_asked = self.state_of(id) == Some(InstanceState::Stopping);
        if let Some(instance) = self.instances.remove(id) {
            self.floors.adopted.count = self.floors.adopted.count.min(self.instances.counts.warm());
            let stillborn = match instance.state {
                InstanceState::Starting => !instance.served,
                // A call may crash an instance that started well, and the next callers must not be refused for it.
                InstanceState::Ready => !instance.used && !instance.adopted && self.now < instance.since + PROBATION,
                InstanceState::Draining | InstanceState::Stopping => false,
            };
            self.meter.unused_starts +=
                u64::from(was_asked && instance.was_ready && !instance.used && !instance.adopted);
            let failure = if instance.used { StartFailure::Crashed } else { StartFailure::Ended };
            let is_rolled_back = instance.state.is_warm()
                && !instance.adopted
                && self.version_failed(instance.version, instance.started, failure(exit.clone()));
            if stillborn && !is_rolled_back {
                self.backoff.failed(self.now, instance.started, StartFailure::Ended(exit));
            }
        }
        self.settle();
        was_asked
    }

    /// Takes the scaler's latest advice in place of any before it.
    pub fn follow(&mut self, now: Time, plan: Plan) {
        self.advance(now);
        self.plan = Some(plan);
        self.settle();
    }

    /// Refuses waiting and later calls, and retires every instance.
    pub fn close(&mut self, now: Time) {
        self.advance(now);
        self.closed = true;
        self.settle();
    }

    /// Time has passed.
    pub fn tick(&mut self, now: Time) {
        self.advance(now);
        self.settle();
    }

    /// The next thing for the driver to do.
    pub fn poll_action(&mut self) -> Option<Action<C>> {
        self.actions.pop_front()
    }

    /// When [`tick`](Self::tick) is next due, if nothing happens before.
    pub fn wake_at(&self) -> Time {
        self.wake_at
    }

    /// Takes over from an earlier run what its policy learnt, and what this pool has not measured yet.
    pub fn remember(&mut self, earlier: Measured, q_table: Option<QTable>) {
        q_table.into_iter().for_each(|table| self.policy.restore(table));
        let measured = &mut self.estimates.measured;
        measured.duration = measured.duration.or(earlier.duration);
        measured.start_time = measured.start_time.or(earlier.start_time);
    }

    /// Demand by the start of its slot: the slots closed since the last call, then the open one so far.
    pub fn take_demand(&mut self, now: Time) -> impl Iterator<Item = (Time, Demand)> {
        self.advance(now);
        self.meter.take()
    }

    /// Instance time since the pool was made.
    pub fn usage(&mut self, now: Time) -> Usage {
        self.advance(now);
        self.meter.usage
    }

    /// Instances that became ready, and were stopped without having had a call.
    pub fn unused_starts(&self) -> u64 {
        self.meter.unused_starts
    }

    /// Instances that are starting or ready.
    pub fn warm(&self) -> u32 {
        self.instances.counts.warm()
    }

    /// Whether it has been closed, and its last instance and call have ended.
    pub fn is_over(&self) -> bool {
        self.closed && self.instances.total() == 0 && self.estimates.running() == 0
    }

    /// Its present settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What set its target.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// Calls in the queue.
    pub fn waiting(&self) -> u32 {
        self.queue.len() as u32
    }

    /// The pool at a glance.
    pub fn status(&self) -> PoolStatus {
        PoolStatus {
            instances: self.instances.counts,
            running: self.estimates.running(),
            waiting: self.queue.len() as u32,
            warm_mb: self.warm_mb(),
            target: self.target,
            reason: self.reason,
            planned: self.plan.as_ref().is_some_and(|plan| self.now < plan.expires),
            failure: self.backoff.failure.clone(),
            rollback: self.rollback_cause().cloned(),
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
            self.backoff.instance_proved_itself();
        }
        // If every call so far has bounced, its start is not over and its first call is still to come.
        instance.used = instance.served || instance.calls > 0;
        if instance.state == InstanceState::Draining && instance.calls == 0 {
            self.stop(lease.instance);
        }
    }

    /// Restores every invariant after an event, and works out when to be woken.
    fn settle(&mut self) {
        self.wake_at = Time::NEVER;
        self.expire_instances();
        self.serve_queue();
        self.resize();
        self.schedule_deadlines();
        self.meter.levels = meter::Levels {
            running: self.estimates.running(),
            waiting: self.queue.len() as u32,
            warm: self.instances.counts.warm(),
            instances: self.instances.total(),
            busy_instances: self.instances.busy(),
        };
    }

    fn schedule_deadlines(&mut self) {
        let deadlines = [self.queue_deadline(), self.start_deadline(), self.drain_deadline()];
        self.wake_at = deadlines.into_iter().fold(self.wake_at, Time::min);
    }
}
