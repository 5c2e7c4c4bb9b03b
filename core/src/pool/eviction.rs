//! How a pool gives up instances to the warm budget.

use super::Pool;
use crate::policy::Hold;
use crate::{Decision, EvictionCandidate, Reason, Surplus, Time};

impl<C> Pool<C> {
    /// The memory of its instances that are starting or ready, and that no call is on or waits for.
    pub fn warm_mb(&self) -> u64 {
        let needed = self.instances.busy_ready() + self.settings.instances_for(self.waiting());
        u64::from(self.warm().saturating_sub(needed)) * u64::from(self.settings.memory_mb)
    }

    /// Its longest unused instance, unless the user's own floors need that.
    pub fn eviction_candidate(&mut self) -> Option<EvictionCandidate> {
        let last_used = self.instances.longest_idle()?.last_used;
        let (surplus, reason) = (Surplus::AtOnce, Reason::Min);
        let mut floor = Decision { target: self.settings.min, surplus, reason, wake_at: Time::NEVER };
        self.floors.raise(&mut floor, self.now, &self.settings, &self.estimates);
        (self.warm() > floor.target && !self.rolling).then(|| EvictionCandidate {
            priority: self.settings.priority,
            is_wanted: self.warm() <= self.target,
            last_used,
            memory_mb: self.settings.memory_mb,
        })
    }

    /// Stops its [`eviction_candidate`](Self::eviction_candidate) instance, and returns the next.
    pub fn evict(&mut self, now: Time) -> Option<EvictionCandidate> {
        self.tick(now);
        let (spare, id) = (self.eviction_candidate()?, self.instances.longest_idle()?.id);
        self.stop(id);
        if spare.is_wanted {
            // Or it would be started again at once.
            self.budget_cap = Hold { count: self.warm(), until: self.now.floor(self.slots.length) + self.slots.length };
        }
        self.settle();
        self.eviction_candidate()
    }

    /// Waiting calls raise it by what they can use, and no more.
    #[inline]
    pub(super) fn apply_budget_cap(&mut self, decision: &mut Decision) {
        if self.now >= self.budget_cap.until {
            return;
        }
        if !self.queue.is_empty() {
            let usable = self.settings.instances_for(self.estimates.running() + self.waiting());
            self.budget_cap.count = self.budget_cap.count.max(usable.min(decision.target));
        }
        let most = self.budget_cap.count.max(self.instances.busy_ready());
        if decision.target > most {
            (decision.target, decision.reason) = (most, Reason::Budget);
            decision.wake_at = decision.wake_at.min(self.budget_cap.until);
        }
    }
}
