//! What happens to a pool from outside: a restart, new settings, a size that is asked for.
//!
//! Each holds the pool's size for one `idle` period, because a policy that has just begun knows nothing.

use super::instances::Instance;
use super::{InstanceId, Pool};
use crate::policy::Hold;
use crate::{Settings, Slots, Time};

impl<C> Pool<C> {
    /// A pool that takes over instances before it starts any. `survivors` tells of each whether it is of the
    /// present version. Report them ready or gone like any other.
    pub fn resume(now: Time, settings: Settings, slots: Slots, survivors: &[bool]) -> (Self, Vec<InstanceId>) {
        let policy = settings.policy.build(&settings, slots);
        let mut pool = Self::unsettled(now, settings, slots, policy);
        (pool.versions.newest, pool.rolling) = (1, survivors.contains(&false));
        let ids = survivors.iter().map(|&is_current| pool.instances.adopt(now, is_current.into())).collect();
        pool.hold(pool.warm());
        pool.settle();
        (pool, ids)
    }

    /// Takes over an instance that someone else has started, and keeps it for one `idle` period. Report it ready
    /// or gone like any other.
    pub fn adopt(&mut self, now: Time, is_current: bool) -> InstanceId {
        self.advance(now);
        let id = self.instances.adopt(self.now, if is_current { self.versions.newest } else { 0 });
        self.rolling |= !is_current;
        self.floors.adopted = Hold { count: self.warm(), until: self.now + self.settings.idle };
        self.settle();
        id
    }

    /// Whether it has room for an instance that someone else has started, and is not waiting out a failure.
    pub fn can_adopt(&self, now: Time) -> bool {
        let is_in_trouble = now < self.backoff.retry_at || self.versions.rollback.is_some();
        !self.closed && !is_in_trouble && self.instances.total() < self.settings.max
    }

    /// The platform is taking an instance away, and makes another in its place unasked. The old one finishes its
    /// calls. Report the new one ready or gone like any other.
    pub fn replace(&mut self, now: Time, id: InstanceId) -> Option<InstanceId> {
        self.advance(now);
        let is_warm = |instance: &&Instance| instance.state.is_warm();
        let version = self.instances.get(id).filter(is_warm)?.version;
        self.retire(id);
        let successor = self.instances.adopt(self.now, version);
        self.settle();
        Some(successor)
    }

    /// Takes new settings. Calls that are running beyond a lowered limit are left to end.
    pub fn reconfigure(&mut self, now: Time, settings: Settings) {
        self.advance(now);
        let is_blank = (settings.policy, settings.concurrency) != (self.settings.policy, self.settings.concurrency);
        if is_blank || (settings.idle, settings.slo) != (self.settings.idle, self.settings.slo) {
            let learnt = self.policy.q_table();
            self.policy = settings.policy.build(&settings, self.slots);
            learnt.into_iter().for_each(|table| self.policy.restore(table));
        }
        self.instances.set_concurrency(settings.concurrency);
        self.settings = settings;
        self.floors.scheduled = Default::default();
        self.floors.held.until = self.floors.held.until.min(self.now + self.settings.idle);
        if is_blank {
            self.hold(self.warm());
        }
        self.settle();
    }

    /// Goes to this size now, as far as `min`, `max` and the calls under way allow.
    pub fn scale_to(&mut self, now: Time, count: u32) {
        self.advance(now);
        self.floors = Default::default();
        self.hold(count);
        self.settle();
        self.shrink_to(self.target);
        self.settle();
    }

    pub(super) fn hold(&mut self, count: u32) {
        self.floors.held = Hold { count, until: self.now + self.settings.idle };
    }
}
