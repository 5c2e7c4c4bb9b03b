//! Changes that come from outside a pool: a restart, new settings, or a requested size.
//!
//! After such a change the pool holds its size for one `idle` period, because a new policy has no history yet.

use super::instances::Instance;
use super::state::InstanceState;
use super::{InstanceId, Pool};
use crate::policy::TimedCount;
use crate::{Duration, Settings, Slots, Time};

impl<C> Pool<C> {
    /// Creates a pool that adopts running instances before it starts any. `survivors` says for each instance whether it
    /// runs the current version. The driver must report each one ready or gone, like any other instance.
    pub fn resume(now: Time, settings: Settings, slots: Slots, survivors: &[bool]) -> (Self, Vec<InstanceId>) {
        let policy = settings.policy.build(&settings, slots);
        let mut pool = Self::unreconciled(now, settings, slots, policy);
        (pool.versions.newest, pool.rolling) = (1, survivors.contains(&false));
        let ids = survivors.iter().map(|&is_current| pool.instances.adopt(now, is_current.into())).collect();
        pool.hold(pool.warm());
        pool.reconcile();
        (pool, ids)
    }

    /// Adopts an instance that something else has started, and keeps it for one `idle` period. The driver must report
    /// it ready or gone, like any other instance.
    pub fn adopt(&mut self, now: Time, is_current: bool) -> InstanceId {
        self.advance(now);
        let id = self.instances.adopt(self.now, if is_current { self.versions.newest } else { 0 });
        (self.rolling, self.asleep_until) = (self.rolling || !is_current, Time::ZERO);
        self.floors.adopted = TimedCount { count: self.warm(), until: self.now + self.settings.idle };
        self.reconcile();
        id
    }

    /// Whether the pool can adopt an instance: it is open, below `max`, and neither backing off nor rolled back.
    pub fn can_adopt(&self, now: Time) -> bool {
        let is_failing = now < self.backoff.retry_at || self.versions.rollback.is_some();
        !self.closed && !is_failing && self.instances.total() < self.settings.max
    }

    /// Reports that the platform is removing an instance and creating a replacement by itself. The old instance
    /// finishes its calls.
    ///
    /// Returns the replacement, which the driver must report ready or gone, or `None` if the old
    /// instance was not starting or ready.
    pub fn replace(&mut self, now: Time, id: InstanceId) -> Option<InstanceId> {
        self.advance(now);
        let is_warm = |instance: &&Instance| instance.state.is_warm();
        let version = self.instances.get(id).filter(is_warm)?.version;
        self.retire(id);
        let successor = self.instances.adopt(self.now, version);
        self.reconcile();
        Some(successor)
    }

    /// Applies new settings. If the concurrency limit is lowered, running calls above the new limit may still finish.
    pub fn reconfigure(&mut self, now: Time, settings: Settings) {
        self.advance(now);
        let resets_policy =
            (settings.policy, settings.concurrency) != (self.settings.policy, self.settings.concurrency);
        if resets_policy || (settings.idle, settings.slo) != (self.settings.idle, self.settings.slo) {
            let learnt = self.policy.q_table();
            self.policy = settings.policy.build(&settings, self.slots);
            learnt.into_iter().for_each(|table| self.policy.restore(table));
        }
        self.instances.set_concurrency(settings.concurrency);
        self.settings = settings;
        self.floors.scheduled = Default::default();
        self.floors.held.until = self.floors.held.until.min(self.now + self.settings.idle);
        if resets_policy {
            self.hold(self.warm());
        }
        self.reconcile();
    }

    /// Scales to `count` instances now, as far as `min`, `max` and the calls in progress allow.
    pub fn scale_to(&mut self, now: Time, count: u32) {
        self.advance(now);
        (self.floors, self.asleep_until) = (self.floors.of_other_functions(), Time::ZERO);
        self.hold(count);
        self.reconcile();
        self.shrink_to(self.target);
        self.retire_parked(self.target.max(self.parking.instances), Duration::ZERO);
        self.reconcile();
    }

    /// Has at least one instance for the next `idle` period.
    pub fn wake(&mut self, now: Time) {
        self.advance(now);
        self.asleep_until = Time::ZERO;
        let held = if self.now < self.floors.held.until { self.floors.held.count } else { 0 };
        self.hold(held.max(1));
        self.reconcile();
    }

    /// Stops every instance once its calls have ended. For one `idle` period, only a call or a dependant wakes the
    /// pool.
    pub fn sleep(&mut self, now: Time) {
        self.advance(now);
        self.fall_asleep();
        self.reconcile();
        self.shrink_to(self.target);
    }

    /// Treats the owner's stop of an instance like [`sleep`](Self::sleep), and not like a crash. It is not brought back
    /// for dependants that are already running, because the owner may be working on its files.
    pub(super) fn respect_stop(&mut self, id: InstanceId) {
        self.instances.set_state(self.now, id, InstanceState::Stopping);
        self.fall_asleep();
        self.floors.is_needed = false;
    }

    fn fall_asleep(&mut self) {
        self.floors = self.floors.of_other_functions();
        self.asleep_until = self.now + self.settings.idle.max(Duration::SECOND);
    }

    /// Keeps an instance for `duration`, because a caller is about to come back.
    pub fn expect_return(&mut self, now: Time, duration: Duration) {
        self.advance(now);
        self.floors.returning = TimedCount { count: self.warm().min(1), until: self.now + duration };
        self.reconcile();
    }

    /// Sets the function's share of the plans for the hosts that it shares with others.
    pub fn set_split_floor(&mut self, now: Time, count: u32) {
        if std::mem::replace(&mut self.floors.split, count) != count {
            self.tick(now);
        }
    }

    pub(super) fn hold(&mut self, count: u32) {
        self.floors.held = TimedCount { count, until: self.now + self.settings.idle };
    }
}
