//! Several pools under one memory limit and a virtual clock. It keeps its own ledger of memory, from the pools'
//! actions.

use std::collections::BTreeMap;

use preheat_core::*;

use crate::rig::secs;

pub(crate) const START: Duration = Duration::from_secs(4);
pub(crate) const RESUME: Duration = Duration::from_millis(200);
const PARK: Duration = Duration::from_millis(300);
const STOP: Duration = Duration::from_millis(500);

enum Due {
    Ready(InstanceId),
    Parked(InstanceId),
    CannotResume(InstanceId),
    Gone(InstanceId),
    Finish(Lease),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Did {
    Start,
    Park,
    Resume,
    Stop,
}

pub(crate) struct Fleet {
    pub(crate) pools: Vec<Pool<Duration>>,
    pub(crate) now: Time,
    limit_mb: Option<u32>,
    check_at: Time,
    due: BTreeMap<(Time, usize), (usize, Due)>,
    scheduled: usize,
    /// The memory and the number of calls of each instance that has not exited.
    ledger: BTreeMap<(usize, InstanceId), (u32, u32)>,
    pub(crate) resumes_fail: bool,
    pub(crate) log: Vec<(usize, Did)>,
    /// The pool, the wait and the wait for a start of each call that was served.
    pub(crate) served: Vec<(usize, Duration, Duration)>,
    pub(crate) refused: Vec<Refusal>,
}

/// The settings of a function that keeps its instances until they are evicted.
pub(crate) fn model(memory_mb: u32) -> Settings {
    Settings { memory_mb: Some(memory_mb), idle: Duration::FOREVER, max: 1, ..Settings::default() }
}

impl Fleet {
    /// A parked instance holds a quarter of its memory.
    pub(crate) fn new(limit_mb: Option<u32>, functions: impl IntoIterator<Item = Settings>) -> Self {
        let pool =
            |settings| Pool::new(Time::ZERO, Settings { memory_limit_mb: limit_mb, ..settings }, Slots::default());
        Self {
            pools: functions.into_iter().map(pool).collect(),
            now: Time::ZERO,
            limit_mb,
            check_at: Time::NEVER,
            due: BTreeMap::new(),
            scheduled: 0,
            ledger: BTreeMap::new(),
            resumes_fail: false,
            log: Vec::new(),
            served: Vec::new(),
            refused: Vec::new(),
        }
    }

    pub(crate) fn call(&mut self, pool: usize, at: f64, seconds: f64) {
        self.run_until(at);
        let duration = Duration::from_secs_f64(seconds);
        match self.pools[pool].arrive(self.now, || duration) {
            Admission::Dispatched(lease) => self.dispatch(pool, duration, lease),
            Admission::Queued(_) => {}
            Admission::Refused(refusal) => self.refused.push(refusal),
        }
    }

    pub(crate) fn plan(&mut self, pool: usize, warm: u32, parked: u32, chance: f32) {
        let steps = vec![Step { from: self.now, warm, parked, ..Step::default() }];
        let outlook = Some(Outlook { chance, as_of: self.now });
        self.pools[pool].follow(self.now, Plan { steps, expires: self.now + Duration::MINUTE * 60, outlook });
    }

    /// The ready and the parked instances of each pool.
    pub(crate) fn counts(&self) -> Vec<(u32, u32)> {
        self.pools.iter().map(|pool| pool.status().instances).map(|counts| (counts.ready, counts.parked)).collect()
    }

    pub(crate) fn count(&self, did: Did) -> usize {
        self.log.iter().filter(|entry| entry.1 == did).count()
    }

    pub(crate) fn run_until(&mut self, seconds: f64) {
        for _ in 0..1_000_000 {
            (0..self.pools.len()).for_each(|pool| self.perform(pool));
            self.check_at = self.limit_mb.and_then(|limit_mb| share_memory(limit_mb, self)).unwrap_or(Time::NEVER);
            let next_due = self.due.keys().next().map_or(Time::NEVER, |key| key.0);
            let next = self.pools.iter().map(Pool::wake_at).fold(next_due.min(self.check_at), Time::min);
            if next > secs(seconds) {
                return self.now = self.now.max(secs(seconds));
            }
            self.now = next;
            match self.due.first_entry().filter(|entry| entry.key().0 == next) {
                Some(entry) => {
                    let (pool, due) = entry.remove();
                    self.handle(pool, due);
                }
                None => self.pools.iter_mut().for_each(|pool| pool.tick(next)),
            }
        }
        panic!("the pools spin at {:?}", self.now);
    }

    fn handle(&mut self, index: usize, due: Due) {
        let (pool, now) = (&mut self.pools[index], self.now);
        match due {
            Due::Ready(id) => pool.instance_ready(now, id),
            Due::CannotResume(id) => pool.parking_failed(now, id, "broken"),
            Due::Parked(id) => {
                let running_mb = pool.settings().nominal_memory_mb();
                self.ledger.entry((index, id)).and_modify(|entry| entry.0 = running_mb / 4);
                pool.instance_parked(now, id, Some(Footprint { running_mb, parked_mb: running_mb / 4 }));
            }
            Due::Gone(id) => {
                self.ledger.remove(&(index, id));
                pool.instance_gone(now, id, Exit::Code(0));
            }
            Due::Finish(lease) => {
                self.ledger.get_mut(&(index, lease.instance)).unwrap().1 -= 1;
                self.served.push((index, lease.dispatched - lease.arrived, lease.cold_wait));
                pool.finish(now, lease);
            }
        }
    }

    fn schedule(&mut self, pool: usize, after: Duration, due: Due) {
        self.scheduled += 1;
        self.due.insert((self.now + after, self.scheduled), (pool, due));
    }

    fn dispatch(&mut self, pool: usize, duration: Duration, lease: Lease) {
        let entry = self.ledger.get_mut(&(pool, lease.instance)).unwrap();
        assert_eq!(entry.0, self.pools[pool].settings().nominal_memory_mb(), "a call went to a parked instance");
        entry.1 += 1;
        self.schedule(pool, duration, Due::Finish(lease));
    }

    fn perform(&mut self, pool: usize) {
        while let Some(action) = self.pools[pool].poll_action() {
            let (did, id, after, due) = match action {
                Action::Dispatch(duration, lease) => {
                    self.dispatch(pool, duration, lease);
                    continue;
                }
                Action::Refuse(_, refusal) => {
                    self.refused.push(refusal);
                    continue;
                }
                Action::Start(id) => (Did::Start, id, START, Due::Ready(id)),
                Action::Resume(id) if self.resumes_fail => (Did::Resume, id, RESUME, Due::CannotResume(id)),
                Action::Resume(id) => (Did::Resume, id, RESUME, Due::Ready(id)),
                Action::Park(id) => (Did::Park, id, PARK, Due::Parked(id)),
                Action::Stop(id) => (Did::Stop, id, STOP, Due::Gone(id)),
            };
            let entry = self.ledger.entry((pool, id)).or_default();
            assert_eq!(entry.1, 0, "{did:?} of an instance with calls");
            if matches!(did, Did::Start | Did::Resume) {
                entry.0 = self.pools[pool].settings().nominal_memory_mb();
                let held_mb: u32 = self.ledger.values().map(|entry| entry.0).sum();
                assert!(held_mb <= self.limit_mb.unwrap_or(u32::MAX), "{held_mb} MB are held");
            }
            self.log.push((pool, did));
            self.schedule(pool, after, due);
        }
    }
}

impl LimitedPools for Fleet {
    fn memory_uses(&mut self) -> Vec<MemoryUse> {
        self.pools.iter_mut().map(|pool| pool.memory_use(self.now)).collect()
    }

    fn order(&mut self, pool: usize, order: MemoryOrder) -> bool {
        let is_done = self.pools[pool].obey(self.now, order);
        self.perform(pool);
        is_done
    }
}
