//! A pool's part in a stack: it is kept up for its dependants, and its own starts wait for its dependencies.

use super::instances::Instance;
use super::state::InstanceState;
use super::{InstanceId, Pool};
use crate::{Duration, Time};

/// A dependency outlasts its last dependant by this long, so that it is still there if that is only being restarted.
const RELEASE_DELAY: Duration = Duration::from_secs(5);

impl<C> Pool<C> {
    /// Says whether a function that depends on this one has an instance. If so, the pool starts and keeps one.
    pub fn set_needed(&mut self, now: Time, is_needed: bool) {
        self.set_dependants(now, is_needed, self.floors.is_kept);
    }

    /// Says whether the platform does not let the running instance be stopped. If it ends anyway, it is not replaced.
    pub fn set_kept(&mut self, now: Time, is_kept: bool) {
        self.set_dependants(now, self.floors.is_needed, is_kept && self.warm() + self.instances.counts.parked > 0);
    }

    fn set_dependants(&mut self, now: Time, is_needed: bool, is_kept: bool) {
        self.advance(now);
        if is_needed || is_kept {
            (self.floors.released_at, self.asleep_until) = (None, Time::ZERO);
        } else if (self.floors.is_needed || self.floors.is_kept) && self.warm() > 0 {
            self.floors.released_at = Some(self.now + RELEASE_DELAY);
        }
        (self.floors.is_needed, self.floors.is_kept) = (is_needed, is_kept);
        self.reconcile();
    }

    /// Ends the holds that adoption has put on a dependency, once its dependants have gone. Returns whether they have.
    pub(super) fn take_release(&mut self) -> bool {
        let is_due = self.floors.released_at.take_if(|at| *at <= self.now).is_some();
        if is_due && self.instances.iter().any(|instance| instance.adopted) {
            (self.floors.held.count, self.floors.adopted.count) = (0, 0);
        }
        self.wake_at = self.wake_at.min(self.floors.released_at.unwrap_or(Time::NEVER));
        is_due
    }

    /// Retires the instances that only dependants have used. One that has had calls of its own waits for its `idle`.
    pub(super) fn retire_released(&mut self) {
        let is_unused = |instance: &&Instance| instance.state.is_warm() && !instance.used;
        while self.warm() > self.target
            && let Some(&Instance { id, state, calls, .. }) = { self.instances.iter().find(is_unused) }
        {
            if state == InstanceState::Ready && calls == 0 {
                self.park_or_stop(id);
            } else {
                self.retire(id);
            }
        }
    }

    /// Reports that a starting instance's dependencies are ready, so that it is launched now. `chain` is how long they
    /// take to start if all are asleep. The start counts as having waited that long, even if they were up this time,
    /// because the next pre-warm cannot rely on that.
    pub fn dependencies_ready(&mut self, now: Time, id: InstanceId, chain: Duration) {
        self.advance(now);
        if let Some(instance) = self.instances.get_mut(id) {
            instance.spared_wait = chain - (self.now - instance.started).min(chain);
        }
    }
}
