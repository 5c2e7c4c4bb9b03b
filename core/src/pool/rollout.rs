//! How a new version replaces the old one, and how the pool rolls back if the new one turns out to be bad.

use super::backoff::Backoff;
use super::instances::Instance;
use super::sizing::Growth;
use super::state::InstanceState;
use super::{InstanceId, PROBATION, Pool, StartFailure};
use crate::{Duration, Time};

/// A version that crashes this soon after it first became ready is bad, even if it answered some calls meanwhile.
const SETTLING_TIME: Duration = Duration::SECOND;
/// A version that fails this many calls before it has answered one is bad.
const MAX_UNANSWERED_CALLS: u32 = 3;

#[derive(Default)]
pub(super) struct Versions {
    /// The version that was deployed last.
    pub(super) newest: u32,
    pub(super) deployed: Time,
    /// The version to roll back to. `None` until a second version has been deployed.
    last_good: Option<u32>,
    /// What an instance of that version counts as under the memory limit.
    pub(super) last_good_mb: u32,
    /// How the newest version has behaved so far.
    trial: Trial,
    pub(super) rollback: Option<Rollback>,
}

#[derive(Default)]
struct Trial {
    first_ready: Option<Time>,
    has_answered: bool,
    has_failed: bool,
    unanswered_calls: u32,
}

pub(super) struct Rollback {
    pub(super) cause: StartFailure,
    /// The backoff for retrying the newest version. It is set only if that version has never become ready, because a
    /// retry then puts no call at risk.
    retries: Option<Backoff>,
}

impl Versions {
    /// The version that instances are started from.
    #[inline]
    pub(super) fn serving(&self) -> u32 {
        self.last_good.filter(|_| self.rollback.is_some()).unwrap_or(self.newest)
    }
}

impl<C> Pool<C> {
    /// Begins to roll out a new version. Each new instance that becomes ready replaces an old one.
    ///
    /// Returns whether the outgoing version is now the one to roll back to. If not, the rollback version is unchanged.
    pub fn redeploy(&mut self, now: Time) -> bool {
        self.advance(now);
        // During an earlier roll-out the pool is above its size on purpose.
        if !self.rolling {
            self.hold(self.warm());
        }
        // Instances that are still starting serve no calls, and a hung start may be the reason for the new version.
        let is_unused_start =
            |instance: &&Instance| instance.state == InstanceState::Starting && !instance.used && !instance.adopted;
        let unused_starts: Vec<_> = self.instances.iter().filter(is_unused_start).map(|instance| instance.id).collect();
        unused_starts.into_iter().for_each(|id| self.stop(id));

        let outgoing_mb = self.keep_size_of_outgoing_version();
        let Versions { newest, last_good, last_good_mb, ref trial, ref rollback, .. } = self.versions;
        let is_good = match last_good {
            Some(_) => rollback.is_none() && trial.has_answered,
            // A version that has never been started is a better rollback target than none.
            None => trial.has_answered || self.backoff.failure.is_none(),
        };
        let (last_good, last_good_mb) = if is_good { (Some(newest), outgoing_mb) } else { (last_good, last_good_mb) };
        self.versions =
            Versions { newest: newest + 1, deployed: self.now, last_good, last_good_mb, ..Versions::default() };
        self.rolling = true;
        (self.backoff, self.last_probe_status) = (Backoff::default(), None);
        self.reconcile();
        is_good
    }

    /// Whether an instance runs an earlier version than the newest. After a rollback, newly started instances do too.
    pub fn is_of_earlier_version(&self, id: InstanceId) -> bool {
        self.instances.get(id).is_some_and(|instance| instance.version != self.versions.newest)
    }

    /// What is wrong with the newest version, if the pool has gone back to the last good one.
    pub fn rollback_cause(&self) -> Option<&StartFailure> {
        self.versions.rollback.as_ref().map(|rollback| &rollback.cause)
    }

    pub(super) fn version_became_ready(&mut self, version: u32) {
        if version != self.versions.newest {
            return;
        }
        self.versions.trial.first_ready.get_or_insert(self.now);
        if self.versions.rollback.take().is_some() {
            (self.rolling, self.backoff) = (true, Backoff::default());
        }
        self.retire_one_outdated(self.fallback_version());
    }

    #[inline]
    pub(super) fn call_was_answered(&mut self, id: InstanceId) {
        if !self.versions.trial.has_answered {
            self.versions.trial.has_answered =
                self.instances.get(id).is_some_and(|instance| instance.version == self.versions.newest);
        }
    }

    pub(super) fn call_was_not_answered(&mut self, id: InstanceId) {
        let Some(&Instance { version, started, .. }) = self.instances.get(id) else { return };
        if version == self.versions.newest && !self.versions.trial.has_answered {
            self.versions.trial.unanswered_calls += 1;
            if self.versions.trial.unanswered_calls >= MAX_UNANSWERED_CALLS {
                self.version_failed(version, started, StartFailure::NoAnswer);
            }
        }
    }

    /// Records that an instance failed to start, crashed, or answers no calls. Returns whether a
    /// rollback handles the failure.
    pub(super) fn version_failed(&mut self, version: u32, started: Time, cause: StartFailure) -> bool {
        let Versions { newest, last_good, trial, rollback, .. } = &mut self.versions;
        if version != *newest || last_good.is_none() {
            return false;
        }
        if let Some(rollback) = rollback {
            rollback.retries.iter_mut().for_each(|retries| retries.failed(self.now, started, cause.clone()));
            rollback.cause = cause;
            return true;
        }
        let age = trial.first_ready.map_or(Duration::ZERO, |ready| self.now - ready);
        let is_bad = match cause {
            _ if trial.has_answered && age >= PROBATION => false,
            _ if age < SETTLING_TIME => true,
            StartFailure::NoAnswer | StartFailure::Crashed(_) if !trial.has_answered => true,
            // One failure may have nothing to do with the version.
            _ => std::mem::replace(&mut trial.has_failed, true),
        };
        if is_bad {
            self.roll_back(started, cause);
        }
        is_bad
    }

    fn roll_back(&mut self, started: Time, cause: StartFailure) {
        let mut retries = self.versions.trial.first_ready.is_none().then(Backoff::default);
        retries.iter_mut().for_each(|retries| retries.failed(self.now, started, cause.clone()));
        self.versions.rollback = Some(Rollback { cause, retries });
        self.backoff = Backoff::default();
        let bad: Vec<_> = self.outdated().map(|instance| instance.id).collect();
        bad.into_iter().for_each(|id| self.retire(id));
    }

    /// Retires the old instances that are not needed, and returns how many remain.
    pub(super) fn roll_out(&mut self) -> u32 {
        // While the new version fails to start, only the old instances can serve calls.
        let (is_failing, fallback) = (self.backoff.failure.is_some(), self.fallback_version());
        while !is_failing && self.instances.counts.ready > self.target && self.retire_one_outdated(fallback) {}
        let is_replacing = self.instances.total() > self.instances.counts.ready + self.instances.counts.parked;
        if self.instances.total() >= self.settings.max && !is_replacing && !is_failing {
            self.retire_one_outdated(fallback);
        }
        let outdated = self.outdated().count() as u32;
        self.rolling = outdated > 0;
        if self.rolling && fallback.is_some() {
            self.wake_at = self.wake_at.min(self.settled_at());
        }
        outdated
    }

    /// Periodically retries a version that did not start, because its image or its database may have become available.
    /// An attempt is stopped if calls need its place under `max`. Returns how many attempts are in progress.
    pub(super) fn retry_newest(&mut self) -> u32 {
        self.rolling = false;
        let attempt = self.outdated().next().map(|instance| instance.id);
        let is_short = self.warm() - u32::from(attempt.is_some()) < self.target;
        let is_full = self.instances.total() >= self.settings.max;
        let retries = self.versions.rollback.as_ref().and_then(|rollback| rollback.retries.as_ref());
        match (attempt, retries) {
            (Some(attempt), _) if self.closed || (is_short && is_full) => self.stop(attempt),
            (None, Some(retries)) if !self.closed && !is_short && !is_full => {
                // A function that has no instances and gets no calls is not woken for a retry.
                let is_awake = self.warm() > 0 || self.floors.last_arrival.is_some_and(|at| at > retries.failed_at);
                if is_awake && self.now >= retries.retry_at {
                    self.pursue(Growth::Start { version: self.versions.newest });
                } else if is_awake {
                    self.wake_at = self.wake_at.min(retries.retry_at);
                }
            }
            _ => {}
        }
        let attempts = self.outdated().count() as u32;
        self.rolling = attempts > 0;
        attempts
    }

    /// The old version, of which one instance is kept until the new version has settled, so that a rollback needs no
    /// start. This also helps when the old version cannot be started again because its files were replaced.
    pub(super) fn fallback_version(&self) -> Option<u32> {
        let is_wanted = self.settings.max > 1 && self.target > 0 && self.versions.rollback.is_none();
        self.versions.last_good.filter(|_| is_wanted && self.now < self.settled_at())
    }

    fn settled_at(&self) -> Time {
        let Trial { first_ready, has_answered, .. } = self.versions.trial;
        first_ready.map_or(Time::NEVER, |ready| ready + if has_answered { SETTLING_TIME } else { PROBATION })
    }

    fn retire_one_outdated(&mut self, fallback: Option<u32>) -> bool {
        if !self.rolling {
            return false;
        }
        let is_fallback =
            |instance: &&Instance| Some(instance.version) == fallback && instance.state == InstanceState::Ready;
        let kept = self.outdated().filter(is_fallback).max_by_key(|instance| instance.calls).map(|kept| kept.id);
        let others = self.outdated().filter(|instance| Some(instance.id) != kept);
        let victim = others.min_by_key(|instance| instance.calls).map(|instance| instance.id);
        victim.inspect(|&id| self.retire(id)).is_some()
    }

    /// The instances that are starting or ready, and not of the version that should serve.
    fn outdated(&self) -> impl Iterator<Item = &Instance> {
        let is_warm = |instance: &&Instance| instance.state.is_warm();
        self.instances.iter().filter(is_warm).filter(|instance| instance.version != self.versions.serving())
    }
}
