//! What a pool's instances hold, and the pool's side of [`share_memory`](crate::share_memory).

use super::instances::Instance;
use super::sizing::Growth;
use super::state::InstanceState;
use super::{InstanceId, Pool};
use crate::memory_limit::{Activity, Need, Request, Victim, Worth};
use crate::{Duration, Footprint, Memory, MemoryOrder, MemoryUse, Reason, Time};

/// A busy instance serves for as long as it took to wake, up to this long, before it gives way to another function.
/// Callers of several functions would otherwise get nothing but starts.
const MAX_TURN: Duration = Duration::from_secs(5);
/// If an instance has not finished its calls by then, others are asked as well, and the first to finish goes.
const YIELD_PATIENCE: Duration = Duration::from_secs(5);
/// Without a forecast, this is the chance of a call in the slot after a call. It then falls with the time since.
const CHANCE_AFTER_CALL: f64 = 0.2;

impl<C> Pool<C> {
    /// Reports how much memory an instance holds now.
    pub fn instance_measured(&mut self, now: Time, id: InstanceId, memory_mb: u32) {
        self.advance(now);
        self.record_memory(id, memory_mb);
    }

    fn record_memory(&mut self, id: InstanceId, memory_mb: u32) {
        let Some(instance) = self.instances.get_mut(id) else { return };
        instance.peak_mb = instance.peak_mb.max(memory_mb).max(1);
        if instance.version == self.versions.serving() {
            let measured = &mut self.estimates.measured;
            measured.memory_mb = measured.memory_mb.max(Some(instance.peak_mb));
            self.meter.measured(measured);
        }
    }

    /// An instance has ended. Its peak replaces those of earlier ones, so that one large call does not count for ever.
    pub(super) fn forget_earlier_memory(&mut self, ended: &Instance) {
        if ended.served && ended.peak_mb > 0 && ended.version == self.versions.serving() {
            let peaks =
                self.instances.iter().filter(|one| one.version == ended.version).map(|instance| instance.peak_mb);
            self.estimates.measured.memory_mb = peaks.chain([ended.peak_mb]).max();
        }
    }

    /// Records what parking an instance has freed. Without a footprint, it counts as having freed nothing.
    pub(super) fn record_footprint(&mut self, id: InstanceId, footprint: Option<Footprint>) {
        footprint.inspect(|footprint| self.record_memory(id, footprint.running_mb));
        let (measured, Some(instance)) = (&mut self.estimates.measured, self.instances.get_mut(id)) else { return };
        instance.freed_mb = footprint.map(|footprint| instance.peak_mb.saturating_sub(footprint.parked_mb));
        measured.parked_mb = Some(footprint.map_or(u32::MAX, |footprint| footprint.parked_mb.max(1)));
        self.meter.measured(measured);
        self.parking_failure = None;
    }

    /// The memory that an instance is priced at.
    pub fn priced_memory(&self) -> Memory {
        self.settings.priced_memory(&self.estimates.measured)
    }

    /// A new version may be of another size. The instances of the old one keep theirs, which is returned.
    pub(super) fn keep_size_of_outgoing_version(&mut self) -> u32 {
        let (running_mb, version) = (self.running_mb(), self.versions.serving());
        self.instances.iter_mut().filter(|one| one.version == version).for_each(|one| one.outdated_mb = running_mb);
        (self.estimates.measured.memory_mb, self.estimates.measured.parked_mb) = (None, None);
        running_mb
    }

    /// What a running instance of the serving version counts as under the limit.
    fn running_mb(&self) -> u32 {
        let rolled_back_mb = self.versions.rollback.as_ref().map(|_| self.versions.last_good_mb);
        rolled_back_mb.unwrap_or(self.priced_memory().mb).max(self.estimates.measured.memory_mb.unwrap_or(0))
    }

    /// What a parked instance counts as. Only the memory that was seen to go is taken off, because the rest of the
    /// declared memory may be somewhere that cannot be measured.
    fn parked_mb(&self, running_mb: u32, freed_mb: u32) -> u32 {
        self.settings.parked_memory_mb.unwrap_or(running_mb.saturating_sub(freed_mb)).min(running_mb)
    }

    /// What parking an instance will probably free. Until one has been parked, the pool hopes for the best.
    fn expected_gain_mb(&self) -> u32 {
        let measured = self.estimates.measured;
        let freed_mb = measured.parked_mb.map(|parked_mb| measured.memory_mb.unwrap_or(0).saturating_sub(parked_mb));
        self.running_mb() - self.parked_mb(self.running_mb(), freed_mb.unwrap_or(u32::MAX))
    }

    fn counted_mb(&self, instance: &Instance) -> u32 {
        let running_mb = match instance.outdated_mb {
            _ if instance.version == self.versions.serving() => self.running_mb(),
            // It was adopted, or is a version that has been rolled back.
            0 => self.priced_memory().mb.max(instance.peak_mb),
            outdated_mb => outdated_mb.max(instance.peak_mb),
        };
        instance.freed_mb.map_or(running_mb, |freed_mb| self.parked_mb(running_mb, freed_mb))
    }

    /// The memory that all instances count as under the limit.
    pub fn held_mb(&self) -> u64 {
        self.used_mb() + u64::from(self.reserved_mb())
    }

    fn used_mb(&self) -> u64 {
        self.instances.iter().map(|instance| u64::from(self.counted_mb(instance))).sum()
    }

    /// The room that a dependency keeps for its first instance, and is not using.
    fn reserved_mb(&self) -> u32 {
        if self.settings.is_dependency { u64::from(self.running_mb()).saturating_sub(self.used_mb()) as u32 } else { 0 }
    }

    /// Whether the pool is waiting for memory, to start or resume an instance.
    #[inline]
    pub fn wants_memory(&self) -> bool {
        self.request.is_some()
    }

    /// Describes what the pool holds, wants and could give up.
    pub fn memory_use(&mut self, now: Time) -> MemoryUse {
        if self.instances.total() == 0 && self.request.is_none() && !self.settings.is_dependency {
            return MemoryUse::default();
        }
        let now = now.max(self.now);
        let floor =
            Some(self.floor()).filter(|floor| floor.reason != Reason::LoadTarget).map_or(0, |floor| floor.target);
        let mut described =
            MemoryUse { held_mb: self.held_mb(), request: self.describe_request(now, floor), ..MemoryUse::default() };

        described.pinned_mb = u64::from(self.settings.pinned_instances()) * u64::from(self.running_mb());

        // The most recently used instances are those that `min`, the other floors and the plan refer to.
        let mut instances = Vec::from_iter(self.instances.iter());
        instances.sort_by_key(|one| std::cmp::Reverse((one.state.is_warm(), one.calls > 0, one.last_used)));
        for (instance, rank) in instances.into_iter().zip(1..) {
            let is_outdated = instance.version != self.versions.serving();
            let mut after = |wait: Duration| {
                let due = Some(instance.since + wait).filter(|due| *due > now);
                described.changes_at = described.changes_at.into_iter().chain(due).min();
                due.is_none()
            };
            let activity = match instance.state {
                _ if rank == 1 && self.settings.is_dependency => continue,
                InstanceState::Yielding { .. } if after(YIELD_PATIENCE) => Activity::Overdue,
                InstanceState::Yielding { parks: true } | InstanceState::Parking => {
                    described.leaving_mb += u64::from(self.expected_gain_mb());
                    continue;
                }
                InstanceState::Yielding { parks: false } | InstanceState::Draining | InstanceState::Stopping => {
                    described.leaving_mb += u64::from(self.counted_mb(instance));
                    continue;
                }
                InstanceState::Parked if self.queue.is_empty() => Activity::Idle,
                _ if rank <= self.settings.min && !is_outdated => continue,
                InstanceState::Starting if self.queue.is_empty() && instance.calls == 0 => Activity::Starting,
                InstanceState::Ready if instance.calls == 0 => Activity::Idle,
                InstanceState::Ready if after(instance.woke_in.min(MAX_TURN)) => {
                    // The calls that were waiting when the instance woke share its start.
                    match self.queue.front().map_or(Time::NEVER, |call| call.arrived) {
                        arrived if arrived <= instance.since => continue,
                        arrived => Activity::Busy(arrived),
                    }
                }
                // It is kept for its own function's calls, until another function has waited longer than those.
                InstanceState::Parked => Activity::Busy(self.queue.front().map_or(Time::NEVER, |call| call.arrived)),
                InstanceState::Ready | InstanceState::Starting | InstanceState::Resuming => continue,
            };
            let worth = self.worth(now, rank, floor, instance.last_used);
            let worth = if is_outdated { Worth { chance: 0.0, ..worth } } else { worth };
            let stop =
                Victim { instance: instance.id, parks: false, frees_mb: self.counted_mb(instance), activity, worth };
            if instance.state == InstanceState::Ready && self.can_park() && self.expected_gain_mb() > 0 && !is_outdated
            {
                let (frees_mb, worth) = (self.expected_gain_mb(), self.worth_over_parked(worth));
                described.victims.push(Victim { parks: true, frees_mb, worth, ..stop });
            }
            described.victims.push(stop);
        }
        described
    }

    fn describe_request(&self, now: Time, floor: u32) -> Option<Request> {
        let growth = self.request?;
        let need = match self.queue.front().map(|call| call.arrived) {
            _ if self.settings.is_dependency && self.warm() == 0 && self.growth_mb(growth) == 0 => {
                Need::First(Time::ZERO)
            }
            Some(arrived) if self.warm() == 0 => Need::First(arrived),
            // A new version must get its turn even if the old one is never idle.
            _ if self.rolling && self.versions.rollback.is_none() && self.has_no_current() => {
                Need::First(self.versions.deployed)
            }
            Some(arrived) => Need::More(arrived),
            None if self.warm() < self.settings.min => Need::Min,
            None => Need::Ahead,
        };
        let worth = |rank: u32| self.worth(now, rank, floor, self.floors.last_arrival.unwrap_or(Time::ZERO));
        // These are what the instance would be worth as a victim, so that an evicted one cannot take its room back.
        let worth = match growth {
            Growth::Start { .. } => worth(self.warm() + self.instances.counts.parked + 1),
            Growth::Resume(_) => self.worth_over_parked(worth(self.warm() + 1)),
            Growth::Reinstate(_) => worth(self.warm() + 1),
        };
        let is_outgrown = self.warm() == 0 && self.running_mb() > self.priced_memory().mb;
        Some(Request { mb: self.growth_mb(growth), instance_mb: self.running_mb(), is_outgrown, need, worth })
    }

    fn has_no_current(&self) -> bool {
        !self.instances.iter().any(|instance| instance.state.is_warm() && instance.version == self.versions.newest)
    }

    fn growth_mb(&self, growth: Growth) -> u32 {
        let added_mb = match growth {
            Growth::Start { version } if version == self.versions.serving() => self.running_mb(),
            Growth::Start { .. } => self.priced_memory().mb,
            Growth::Resume(id) | Growth::Reinstate(id) => {
                self.running_mb().saturating_sub(self.instances.get(id).map_or(0, |instance| self.counted_mb(instance)))
            }
        };
        added_mb.saturating_sub(self.reserved_mb())
    }

    /// How much the pool wants its instance of this rank, where the first has rank 1.
    fn worth(&self, now: Time, rank: u32, floor: u32, last_used: Time) -> Worth {
        let by_recency = CHANCE_AFTER_CALL / (1.0 + (now - last_used).ratio(self.slots.length));
        let chance = match self.plan.as_ref().filter(|plan| now < plan.expires).and_then(|plan| plan.outlook) {
            _ if rank <= floor => f64::INFINITY,
            None => by_recency,
            Some(_) if rank > self.target.max(self.parking.instances).max(1) => 0.0,
            Some(outlook) => {
                let is_outdated = self.floors.last_arrival > Some(outlook.as_of);
                // A further instance is needed only if several calls come together.
                f64::from(outlook.chance).max(if is_outdated { by_recency } else { 0.0 }).powi(rank.cast_signed())
            }
        };
        Worth { priority: self.settings.priority, chance, last_used }
    }

    /// How much an instance is wanted warm instead of parked. That spares a call only a resume, not a start.
    fn worth_over_parked(&self, worth: Worth) -> Worth {
        let resume_time = self.estimates.measured.resume_time.unwrap_or_default();
        Worth { chance: worth.chance * resume_time.ratio(self.estimates.start_time()).clamp(0.01, 1.0), ..worth }
    }

    /// Carries out an order, and returns whether it did. The pool may have changed since it was described.
    pub fn obey(&mut self, now: Time, order: MemoryOrder) -> bool {
        self.tick(now);
        match order {
            MemoryOrder::Grant(mb) => {
                let Some(growth) = self.request.filter(|growth| self.growth_mb(*growth) <= mb) else { return false };
                if self.warm() == 0 && self.backoff.failure.is_none() && self.instances.counts.parked == 0 {
                    self.memory_granted = self.now;
                }
                self.perform(growth);
            }
            MemoryOrder::TrustDeclaration => {
                let declared_mb = self.priced_memory().mb;
                if self.estimates.measured.memory_mb <= Some(declared_mb) {
                    return false;
                }
                self.estimates.measured.memory_mb = Some(declared_mb);
                self.instances.iter_mut().filter(|one| one.freed_mb.is_some()).for_each(|one| {
                    let held_mb = one.peak_mb - one.freed_mb.unwrap_or(0);
                    one.peak_mb = one.peak_mb.min(declared_mb);
                    one.freed_mb = Some(one.peak_mb.saturating_sub(held_mb));
                });
            }
            MemoryOrder::Evict { instance, parks, drains } => {
                let Some(&Instance { state, calls, version, .. }) = self.instances.get(instance) else { return false };
                match state {
                    InstanceState::Ready if calls > 0 && drains => {
                        self.instances.set_state(self.now, instance, InstanceState::Yielding { parks });
                    }
                    InstanceState::Ready if calls == 0 && parks => self.park(instance),
                    InstanceState::Ready | InstanceState::Starting | InstanceState::Parked if calls == 0 && !parks => {
                        self.stop(instance);
                    }
                    _ => return false,
                }
                if version == self.versions.serving() {
                    self.floors.release_one();
                }
                self.meter.evictions += 1;
            }
        }
        self.reconcile();
        true
    }
}
