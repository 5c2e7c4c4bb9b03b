//! Calls that are not demand, such as a monitor's. They use an instance that is up, and never keep it up.

use super::instances::Instance;
use super::state::InstanceState;
use super::{InstanceId, Lease, Pool};
use crate::{Duration, Time};

/// An instance that is due to stop is given this long to be without ignored calls. After that it is drained.
const PATIENCE: Duration = Duration::from_secs(5);

/// An ignored call's place on an instance. It must be handed back exactly once.
#[derive(Debug)]
#[must_use]
pub struct IgnoredLease {
    /// The instance that serves the call.
    pub instance: InstanceId,
}

impl<C> Pool<C> {
    /// Gives an ignored call a place on a ready instance, if one has room.
    pub fn admit_ignored(&mut self, now: Time) -> Option<IgnoredLease> {
        self.tick(now);
        let instance = self.next_free()?;
        let was_used = self.instances.get(instance)?.used;
        self.instances.occupy(instance);
        self.instances.get_mut(instance)?.used = was_used;
        self.ignored_calls += 1;
        self.reconcile();
        Some(IgnoredLease { instance })
    }

    /// Reports that an ignored call has ended.
    pub fn finish_ignored(&mut self, now: Time, lease: IgnoredLease) {
        self.advance(now);
        self.ignored_calls -= 1;
        if let Some(&Instance { last_used, .. }) = self.instances.get(lease.instance) {
            self.instances.release(last_used, lease.instance);
            self.finish_leaving(lease.instance);
        }
        self.reconcile();
    }

    /// Ends a stream's call because it has carried only heartbeats since `quiet_since`. The stream stays open, but the
    /// instance counts as unused from that time.
    pub fn finish_quiet(&mut self, now: Time, lease: Lease, quiet_since: Time) {
        self.advance(now);
        let last_used = self.instances.get(lease.instance).map(|instance| instance.last_used.max(quiet_since));
        self.call_was_answered(lease.instance);
        self.meter.finished();
        self.release(&lease, true);
        if let Some((instance, last_used)) = self.instances.get_mut(lease.instance).zip(last_used) {
            instance.last_used = last_used;
        }
        self.reconcile();
    }

    /// Begins a new call for a quiet stream that carries a message again, unless its instance is no longer ready.
    pub fn reactivate(&mut self, now: Time, instance: InstanceId) -> Option<Lease> {
        self.advance(now);
        self.state_of(instance).filter(|state| *state == InstanceState::Ready)?;
        self.count_arrival();
        let lease = self.lease(instance, self.last_ticket, self.now);
        self.reconcile();
        Some(lease)
    }

    /// Drains an instance that is due to stop, but is never without an ignored call.
    pub(super) fn drain_ignored(&mut self, idle: Duration) {
        if self.estimates.running > 0 || self.instances.counts.ready <= self.target {
            return;
        }
        let ready = self.instances.iter().filter(|instance| instance.state == InstanceState::Ready);
        match ready.map(|instance| (instance.last_used + idle + PATIENCE, instance.id)).min() {
            Some((due, id)) if due <= self.now => self.retire(id),
            Some((due, _)) => self.wake_at = self.wake_at.min(due),
            None => {}
        }
    }
}
