//! The instances of a pool: their states, their counts, and which one takes the next call.

use std::collections::VecDeque;

use super::state::{InstanceCounts, InstanceState};
use crate::{Duration, InstanceId, Time};

pub(super) struct Instance {
    pub(super) id: InstanceId,
    pub(super) version: u32,
    pub(super) started: Time,
    pub(super) state: InstanceState,
    /// When the instance entered its current state.
    pub(super) since: Time,
    pub(super) calls: u32,
    /// When the instance last finished a call, or became ready.
    pub(super) last_used: Time,
    /// When the instance last finished starting.
    pub(super) first_ready: Option<Time>,
    /// How long its latest start or resume took.
    pub(super) woke_in: Duration,
    /// How much longer its start would have taken if its dependencies had been asleep.
    pub(super) spared_wait: Duration,
    /// The most memory that the instance has been measured to hold.
    pub(super) peak_mb: u32,
    /// How much less than that it holds since it was parked. `None` if it has not been parked, or has resumed.
    pub(super) freed_mb: Option<u32>,
    /// What it counted as under the memory limit when its version was replaced.
    pub(super) outdated_mb: u32,
    /// Whether a call has been dispatched to the instance.
    pub(super) used: bool,
    /// Whether a call has ended on the instance.
    pub(super) served: bool,
    /// Whether something else started the instance, so that the pool could not measure its start time.
    pub(super) adopted: bool,
}

#[derive(Default)]
pub(super) struct Instances {
    concurrency: u32,
    entries: Vec<Option<Instance>>,
    vacant: Vec<u32>,
    last_serial: u32,
    /// The ready instances that have room for a call. The most recently freed is last.
    free: VecDeque<InstanceId>,
    /// The starting instances, oldest first, so the front has the next deadline.
    starting: VecDeque<InstanceId>,
    /// The sum of the starting instances' `since`. It may wrap, because only differences are used.
    starting_since: u64,
    draining: VecDeque<InstanceId>,
    /// The parked instances. The most recently parked is last.
    parked: VecDeque<InstanceId>,
    /// The instances that are parking, resuming or yielding.
    changing: VecDeque<InstanceId>,
    pub(super) counts: InstanceCounts,
    pub(super) ready_with_calls: u32,
    /// The number of instances, in any state, that have a call.
    pub(super) busy: u32,
}

impl Instances {
    pub(super) fn new(concurrency: u32) -> Self {
        Self { concurrency, ..Self::default() }
    }

    /// The number of instances in any state.
    #[inline]
    pub(super) fn total(&self) -> u32 {
        (self.entries.len() - self.vacant.len()) as u32
    }

    #[inline]
    pub(super) fn starting_for(&self, now: Time) -> Duration {
        Duration::from_micros(
            now.as_micros().wrapping_mul(self.starting.len() as u64).wrapping_sub(self.starting_since),
        )
    }

    #[inline]
    pub(super) fn get(&self, id: InstanceId) -> Option<&Instance> {
        self.entries.get(id.index as usize)?.as_ref().filter(|instance| instance.id == id)
    }

    pub(super) fn get_mut(&mut self, id: InstanceId) -> Option<&mut Instance> {
        lookup_mut(&mut self.entries, id)
    }

    pub(super) fn parked(&self) -> impl DoubleEndedIterator<Item = &Instance> {
        self.parked.iter().filter_map(|&id| self.get(id))
    }

    #[inline]
    pub(super) fn longest_parked(&self) -> Option<&Instance> {
        self.get(*self.parked.front()?)
    }

    /// The number of instances that have finished parking.
    #[inline]
    pub(super) fn fully_parked(&self) -> u32 {
        self.parked.len() as u32
    }

    /// The instances that are parking, resuming or yielding.
    pub(super) fn changing(&self) -> impl Iterator<Item = &Instance> {
        self.changing.iter().filter_map(|&id| self.get(id))
    }

    /// Whether any instance is parked, parking, resuming or yielding. Most pools never have one.
    #[inline]
    pub(super) fn has_parked_or_changing(&self) -> bool {
        !self.parked.is_empty() || !self.changing.is_empty()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Instance> {
        self.entries.iter_mut().flatten()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Instance> {
        self.entries.iter().flatten()
    }

    #[inline]
    pub(super) fn oldest_starting(&self) -> Option<&Instance> {
        self.get(*self.starting.front()?)
    }

    pub(super) fn newest_starting(&self) -> Option<&Instance> {
        self.get(*self.starting.back()?)
    }

    #[inline]
    pub(super) fn oldest_draining(&self) -> Option<&Instance> {
        self.get(*self.draining.front()?)
    }

    /// The ready instance that has been unused for longest.
    #[inline]
    pub(super) fn longest_idle(&self) -> Option<&Instance> {
        self.free.iter().filter_map(|&id| self.get(id)).find(|instance| instance.calls == 0)
    }

    /// The instance for the next call. With a concurrency limit it is the most recently freed, so that the others can
    /// retire. Without a limit it is the least loaded.
    #[inline]
    pub(super) fn next_free(&self) -> Option<InstanceId> {
        if self.concurrency > 0 {
            return self.free.back().copied();
        }
        self.free.iter().rev().min_by_key(|&&id| self.get(id).map(|instance| instance.calls)).copied()
    }

    pub(super) fn least_loaded_of_newest(&self, count: u32) -> Option<InstanceId> {
        let mut ids = Vec::from_iter(self.free.iter().copied());
        ids.sort_unstable();
        ids.into_iter().rev().take(count as usize).min_by_key(|&id| self.get(id).map(|instance| instance.calls))
    }

    pub(super) fn least_loaded_of_version(&self, version: u32) -> Option<InstanceId> {
        let free = self.free.iter().rev().filter_map(|&id| self.get(id)).filter(|instance| instance.version == version);
        free.min_by_key(|instance| instance.calls).map(|instance| instance.id)
    }

    pub(super) fn set_concurrency(&mut self, concurrency: u32) {
        self.concurrency = concurrency;
        let is_free = |instance: &&Instance| instance.state == InstanceState::Ready && has_room(instance, concurrency);
        let mut free: Vec<_> = self.iter().filter(is_free).map(|instance| (instance.last_used, instance.id)).collect();
        free.sort_unstable();
        self.free = free.into_iter().map(|(_, id)| id).collect();
    }

    pub(super) fn adopt(&mut self, now: Time, version: u32) -> InstanceId {
        let id = self.add(now, version);
        lookup_mut(&mut self.entries, id).into_iter().for_each(|instance| instance.adopted = true);
        id
    }

    pub(super) fn add(&mut self, now: Time, version: u32) -> InstanceId {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() as u32 - 1
        });
        self.last_serial = self.last_serial.wrapping_add(1);
        let id = InstanceId { serial: self.last_serial, index };
        self.entries[index as usize] = Some(Instance {
            id,
            version,
            started: now,
            state: InstanceState::Starting,
            since: now,
            calls: 0,
            last_used: now,
            first_ready: None,
            woke_in: Duration::ZERO,
            spared_wait: Duration::ZERO,
            peak_mb: 0,
            freed_mb: None,
            outdated_mb: 0,
            used: false,
            served: false,
            adopted: false,
        });
        self.counts.starting += 1;
        self.list_as_starting(now, id);
        id
    }

    fn list_as_starting(&mut self, now: Time, id: InstanceId) {
        self.starting.push_back(id);
        self.starting_since = self.starting_since.wrapping_add(now.as_micros());
    }

    pub(super) fn remove(&mut self, id: InstanceId) -> Option<Instance> {
        self.leave_state(id)?;
        let instance = self.entries[id.index as usize].take()?;
        self.vacant.push(id.index);
        self.busy -= u32::from(instance.calls > 0);
        Some(instance)
    }

    fn leave_state(&mut self, id: InstanceId) -> Option<()> {
        let instance = lookup_mut(&mut self.entries, id)?;
        *self.counts.of_mut(instance.state) -= 1;
        match instance.state {
            InstanceState::Starting => {
                self.starting_since = self.starting_since.wrapping_sub(instance.since.as_micros());
                remove_id(&mut self.starting, id);
            }
            InstanceState::Parked => remove_id(&mut self.parked, id),
            InstanceState::Parking | InstanceState::Resuming | InstanceState::Yielding { .. } => {
                remove_id(&mut self.changing, id);
            }
            InstanceState::Draining => remove_id(&mut self.draining, id),
            InstanceState::Stopping => {}
            InstanceState::Ready => {
                self.ready_with_calls -= u32::from(instance.calls > 0);
                remove_id(&mut self.free, id);
            }
        }
        Some(())
    }

    pub(super) fn set_state(&mut self, now: Time, id: InstanceId, state: InstanceState) {
        self.leave_state(id);
        let Some(instance) = lookup_mut(&mut self.entries, id) else { return };
        let (has_calls, has_room) = (instance.calls > 0, has_room(instance, self.concurrency));
        if state == InstanceState::Ready && instance.state.is_warm() {
            instance.woke_in = now - instance.since;
            instance.first_ready =
                if instance.state == InstanceState::Starting { Some(now) } else { instance.first_ready };
        }
        instance.freed_mb = match state {
            InstanceState::Parked => instance.freed_mb.or(Some(0)),
            InstanceState::Stopping => instance.freed_mb,
            _ => None,
        };
        instance.state = state;
        instance.since = now;
        *self.counts.of_mut(state) += 1;
        match state {
            InstanceState::Starting => self.list_as_starting(now, id),
            InstanceState::Parked => self.parked.push_back(id),
            InstanceState::Parking | InstanceState::Resuming | InstanceState::Yielding { .. } => {
                self.changing.push_back(id)
            }
            InstanceState::Draining => self.draining.push_back(id),
            InstanceState::Stopping => {}
            InstanceState::Ready => {
                instance.last_used = now;
                self.ready_with_calls += u32::from(has_calls);
                self.free.extend(has_room.then_some(id));
            }
        }
    }

    /// Assigns a call to a free instance. Returns when the instance became ready, and, if this is its first call, when
    /// it finished starting. The two differ if it has been parked.
    #[inline]
    pub(super) fn occupy(&mut self, id: InstanceId) -> Option<(Time, Option<Time>)> {
        let instance = lookup_mut(&mut self.entries, id)?;
        instance.calls += 1;
        if instance.calls == 1 {
            self.busy += 1;
            self.ready_with_calls += 1;
        }
        if !has_room(instance, self.concurrency) {
            remove_id(&mut self.free, id);
        }
        let is_first = !std::mem::replace(&mut instance.used, true);
        Some((instance.since, instance.first_ready.filter(|_| is_first)))
    }

    /// Removes a call from an instance. Returns `None` if the instance no longer exists.
    #[inline]
    pub(super) fn release(&mut self, now: Time, id: InstanceId) -> Option<&mut Instance> {
        let instance = lookup_mut(&mut self.entries, id)?;
        let was_listed = has_room(instance, self.concurrency);
        instance.calls -= 1;
        instance.last_used = now;
        let emptied = u32::from(instance.calls == 0);
        self.busy -= emptied;
        if instance.state == InstanceState::Ready {
            self.ready_with_calls -= emptied;
            if was_listed {
                remove_id(&mut self.free, id);
            }
            // The instance may still be full, if the concurrency limit was lowered during the call.
            if has_room(instance, self.concurrency) {
                self.free.push_back(id);
            }
        }
        Some(instance)
    }
}

#[inline]
fn lookup_mut(entries: &mut [Option<Instance>], id: InstanceId) -> Option<&mut Instance> {
    entries.get_mut(id.index as usize)?.as_mut().filter(|instance| instance.id == id)
}

fn has_room(instance: &Instance, concurrency: u32) -> bool {
    concurrency == 0 || instance.calls < concurrency
}

/// Removes `id` from `list`. The id is nearly always at one end, so this stays cheap in large pools.
#[inline]
fn remove_id(list: &mut VecDeque<InstanceId>, id: InstanceId) {
    if list.front() == Some(&id) {
        list.pop_front();
    } else if list.back() == Some(&id) {
        list.pop_back();
    } else if let Some(position) = list.iter().rposition(|&listed| listed == id) {
        list.remove(position);
    }
}
