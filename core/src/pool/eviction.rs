//! Evicts idle instances when the warm budget is exceeded.

use super::Pool;
use crate::policy::TimedCount;
use crate::{Decision, EvictionCandidate, Reason, ScaleDown, Time};

impl<C> Pool<C> {
    /// The memory of the starting and ready instances that are not needed for a running or waiting call.
    pub fn warm_mb(&self) -> u64 {
        let needed = self.instances.ready_with_calls + self.settings.instances_for(self.waiting());
        u64::from(self.warm().saturating_sub(needed)) * u64::from(self.settings.memory_mb)
    }

    /// The instance that has been idle for longest. `None` if no instance is idle, if the pool is at its
    /// floor, or during a roll-out.
    pub fn eviction_candidate(&mut self) -> Option<EvictionCandidate> {
        let last_used = self.instances.longest_idle()?.last_used;
        let (surplus, reason) = (ScaleDown::Immediately, Reason::Min);
        let mut floor = Decision { target: self.settings.min, surplus, reason, wake_at: Time::NEVER };
        self.floors.raise(&mut floor, self.now, &self.settings, &self.estimates);
        (self.warm() > floor.target && !self.rolling).then(|| EvictionCandidate {
            priority: self.settings.priority,
            is_within_target: self.warm() <= self.target,
            last_used,
            memory_mb: self.settings.memory_mb,
        })
    }

    /// Stops the [`eviction_candidate`](Self::eviction_candidate), and returns the next candidate.
    pub fn evict(&mut self, now: Time) -> Option<EvictionCandidate> {
        self.tick(now);
        let (candidate, id) = (self.eviction_candidate()?, self.instances.longest_idle()?.id);
        self.stop(id);
        if candidate.is_within_target {
            // Cap the pool until the slot ends, or the policy would start the instance again at once.
            self.budget_cap =
                TimedCount { count: self.warm(), until: self.now.floor(self.slots.length) + self.slots.length };
        }
        self.reconcile();
        self.eviction_candidate()
    }

    /// Limits the target after an eviction. Waiting calls raise the cap, but only to the number of instances that the
    /// running and waiting calls can use.
    #[inline]
    pub(super) fn apply_budget_cap(&mut self, decision: &mut Decision) {
        if self.now >= self.budget_cap.until {
            return;
        }
        if !self.queue.is_empty() {
            let usable = self.settings.instances_for(self.estimates.running + self.waiting());
            self.budget_cap.count = self.budget_cap.count.max(usable.min(decision.target));
        }
        let cap = self.budget_cap.count.max(self.instances.ready_with_calls);
        if decision.target > cap {
            (decision.target, decision.reason) = (cap, Reason::Budget);
            decision.wake_at = decision.wake_at.min(self.budget_cap.until);
        }
    }
}
