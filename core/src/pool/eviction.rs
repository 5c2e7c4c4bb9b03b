//! Evicts idle instances when the warm budget is exceeded.

use super::Pool;
use super::instances::Instance;
use crate::policy::TimedCount;
use crate::{Decision, EvictionCandidate, Reason, ScaleDown, Time};

impl<C> Pool<C> {
    /// The memory of the instances that are warm or parked, and not needed for a running or waiting call.
    pub fn warm_mb(&self) -> u64 {
        let (needed, memory) =
            (self.instances.ready_with_calls + self.settings.instances_for(self.waiting()), self.priced_memory());
        u64::from(self.warm().saturating_sub(needed)) * u64::from(memory.mb)
            + u64::from(self.instances.counts.parked) * u64::from(memory.parked_mb())
    }

    /// The size that the pool keeps whatever its policy says.
    pub(super) fn floor(&mut self) -> Decision {
        let (surplus, reason) = (ScaleDown::Immediately, Reason::Min);
        let mut floor = Decision { target: self.settings.min, surplus, reason, wake_at: Time::NEVER };
        self.floors.raise(&mut floor, self.now, &self.settings, &self.estimates);
        floor
    }

    /// The instance that has been parked or idle for longest. `None` if there is none, if the pool is at its floor, or
    /// during a roll-out.
    pub fn eviction_candidate(&mut self) -> Option<EvictionCandidate> {
        let &Instance { id: instance, last_used, state, .. } =
            self.instances.longest_parked().or(self.instances.longest_idle())?;
        let (memory, existing) = (self.priced_memory(), self.warm() + self.instances.counts.parked);
        (existing > self.floor().target && !self.rolling).then(|| EvictionCandidate {
            priority: self.settings.priority,
            is_within_target: existing <= self.target.max(self.parking.instances),
            last_used,
            memory_mb: if state.is_parked() { memory.parked_mb() } else { memory.mb },
            instance,
        })
    }

    /// Stops the [`eviction_candidate`](Self::eviction_candidate), and returns the next candidate.
    pub fn evict(&mut self, now: Time) -> Option<EvictionCandidate> {
        self.tick(now);
        let candidate = self.eviction_candidate()?;
        self.stop(candidate.instance);
        if candidate.is_within_target {
            // Cap the pool until the slot ends, or the policy would start the instance again at once.
            self.budget_cap = TimedCount {
                count: self.warm() + self.instances.counts.parked,
                until: self.now.floor(self.slots.length) + self.slots.length,
            };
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
        if decision.target.max(self.parking.instances) > cap {
            decision.wake_at = decision.wake_at.min(self.budget_cap.until);
            self.parking.instances = self.parking.instances.min(cap);
        }
        if decision.target > cap {
            (decision.target, decision.reason) = (cap, Reason::Budget);
        }
    }
}
