//! Drives one function's pool with real time, a backend and waiting callers.

mod commands;
mod counts;
mod dependencies;
mod handover;
mod log;
mod memory;
mod observer;
mod parking;
mod permit;
mod readiness;
mod wakefulness;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use preheat_backends::{Backend, Handle, Resize, Survivor};
use preheat_core::{
    Action, Demand, Duration, EvictionCandidate, InstanceId, InstanceTime, Plan, Pool, PoolStatus, Slots, Time,
    WakeCause,
};
use preheat_storage::Recorder;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::log::Log;
use self::memory::MemorySignal;
use self::permit::Waiter;
use self::wakefulness::Tracker;
use crate::access_log::AccessLog;
use crate::clock::Clock;
use crate::config::{Definition, HttpConfig};
use crate::instance::{Instance, RemotePools};

pub use self::commands::Command;
pub(crate) use self::counts::{BOUNDS, Counts, Histogram};
pub(crate) use self::handover::{Handover, Held};
pub use self::log::LogLine;
pub(crate) use self::permit::{CallOutcome, Permit};
pub(crate) use self::wakefulness::StreamEntry;

/// What all functions of a gateway share.
pub(crate) struct Context {
    pub(crate) clock: Clock,
    pub(crate) slots: Slots,
    pub(crate) recorder: Recorder,
    pub(crate) access_log: AccessLog,
    pub(crate) remote_connections: RemotePools,
    pub(crate) memory: MemorySignal,
    /// Cancelled once no new work is accepted.
    pub(crate) draining: CancellationToken,
    /// Cancelled at the drain deadline, to end the calls that are still running.
    pub(crate) cut_calls: CancellationToken,
}

/// The present state of a function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FunctionStatus {
    /// The state of its pool.
    pub pool: PoolStatus,
    /// The number of its calls that have ended since this gateway became its owner.
    pub calls: u64,
}

pub(crate) struct Function {
    pub(crate) name: Arc<str>,
    pub(crate) context: Arc<Context>,
    pub(crate) log: Arc<Log>,
    /// Whether the call of a visitor who was shown the waiting page is still in the queue.
    pub(crate) has_waiting_visitor: AtomicBool,
    role: Role,
    state: Mutex<Inner>,
    timer: Notify,
}

pub(crate) enum Role {
    Own(Handover),
    /// The pool's only instance is another gateway, which records the calls.
    Link,
}

type Version = (Arc<dyn Backend>, Arc<HttpConfig>);

struct Inner {
    pool: Pool<Waiter>,
    /// When the timer will fire. The timer is reset only for an earlier time, so a warm call wakes no task.
    timer_set_for: Time,
    /// Every instance that has had an address and is not gone.
    instances: BTreeMap<InstanceId, Arc<Instance>>,
    /// Every instance that runs and can be measured.
    handles: BTreeMap<InstanceId, Arc<dyn Handle>>,
    counts: Counts,
    /// The instance time that `counts` has priced so far.
    priced_usage: InstanceTime,
    /// The backend of the newest version.
    backend: Arc<dyn Backend>,
    /// The version that the pool rolls back to.
    last_good: Option<Version>,
    /// The instances of earlier versions.
    outdated: BTreeMap<InstanceId, Version>,
    is_rolled_back: bool,
    current: Vec<InstanceId>,
    http: Arc<HttpConfig>,
    reported: Option<PoolStatus>,
    wakefulness: Tracker,
    dependencies: Vec<Arc<Function>>,
    /// Whether the dependencies are being kept up. The timer task makes this follow the pool.
    holds_dependencies: bool,
    /// The functions that are keeping this one up.
    dependants: Vec<Arc<str>>,
    /// The instances that have not been launched, because they wait for the dependencies.
    deferred: BTreeSet<InstanceId>,
}

impl Inner {
    /// The only instance of a `url` function is a placeholder, and takes no memory.
    fn warm_mb(&self) -> u64 {
        if self.http.remote.is_some() { 0 } else { self.pool.warm_mb() }
    }
}

/// All that `/metrics` shows of a function.
pub(crate) struct Snapshot {
    pub(crate) name: Arc<str>,
    pub(crate) status: PoolStatus,
    pub(crate) evictions: u64,
    pub(crate) unused_starts: u64,
    pub(crate) counts: Counts,
}

impl Function {
    /// Creates a function's pool, which adopts the instances that the backend finds running before it starts any.
    pub(crate) fn start(definition: &Definition, role: Role, context: Arc<Context>) -> Arc<Self> {
        let Definition { name, settings, http, backend } = definition.clone();
        let survivors = backend.survivors(settings.park.is_on());
        let versions: Vec<_> = survivors.iter().map(|survivor| survivor.is_current).collect();
        let (pool, adopted) = Pool::resume(context.clock.now(), settings, context.slots, &versions);
        let state = Mutex::new(Inner {
            pool,
            timer_set_for: Time::NEVER,
            instances: BTreeMap::new(),
            handles: BTreeMap::new(),
            counts: Counts::default(),
            priced_usage: InstanceTime::default(),
            backend,
            last_good: None,
            outdated: BTreeMap::new(),
            is_rolled_back: false,
            current: Vec::new(),
            http,
            reported: None,
            wakefulness: Tracker::new(context.clock.now()),
            dependencies: Vec::new(),
            holds_dependencies: false,
            dependants: Vec::new(),
            deferred: BTreeSet::new(),
        });
        let function = Arc::new(Self {
            name,
            context,
            log: Arc::default(),
            has_waiting_visitor: false.into(),
            role,
            state,
            timer: Notify::new(),
        });
        function.update(|state, _| {
            for (id, survivor) in adopted.into_iter().zip(survivors) {
                function.watch_adopted(state, id, survivor);
            }
            state.backend.attach(state.pool.settings().drain_timeout, function.clone());
        });
        tokio::spawn(function.clone().run_timer());
        function
    }

    pub(crate) fn is_link(&self) -> bool {
        matches!(self.role, Role::Link)
    }

    /// Whether this pool can be kept when the function changes to `definition`.
    pub(crate) fn can_become(&self, definition: &Definition) -> bool {
        let Inner { backend, pool, .. } = &*self.state.lock();
        // A pool is under one memory limit, so instances on another device need a pool of their own.
        let is_same_device = pool.settings().device == definition.settings.device;
        Arc::ptr_eq(backend, &definition.backend)
            || (is_same_device && !backend.rolls_out_itself() && !definition.backend.rolls_out_itself())
    }

    pub(crate) fn redefine(self: &Arc<Self>, definition: &Definition) -> Arc<Self> {
        let Definition { settings, http, backend, .. } = definition;
        self.update(|state, now| {
            let earlier = (state.backend.clone(), std::mem::replace(&mut state.http, http.clone()));
            if (earlier.0.version(), earlier.1.protocol, &earlier.1.remote)
                != (backend.version(), http.protocol, &http.remote)
            {
                tracing::info!("{} has a new version", self.name);
                state.backend = backend.clone();
                earlier.0.superseded();
                state.roll_over_from(earlier, now);
            }
            if http.weight.is_none() {
                state.pool.set_split_floor(now, 0);
            }
            if state.pool.settings() != settings {
                state.pool.reconfigure(now, settings.clone());
            }
        });
        self.clone()
    }

    /// Adopts the instances that something other than this gateway has started.
    pub(crate) fn adopt_external_instances(self: &Arc<Self>) {
        self.update(|state, now| {
            for found in if state.pool.can_adopt(now) { state.backend.started_by_others() } else { Vec::new() } {
                let id = state.pool.adopt(now, found.is_current);
                self.watch_adopted(state, id, found);
            }
        });
    }

    /// Has the backend watch an instance that the pool has just adopted.
    fn watch_adopted(self: &Arc<Self>, state: &mut Inner, id: InstanceId, survivor: Survivor) {
        state.wakefulness.blame(|| WakeCause::Adopted);
        tracing::info!("{}#{id} is adopted from {}, which was already running", self.name, survivor.name);
        state.current.push(id);
        state.backend.adopt(id, survivor, self.clone());
    }

    /// Ticks the pool at the times that it asks for, until the pool has terminated.
    async fn run_timer(self: Arc<Self>) {
        let tick = |state: &mut Inner, now: Time| {
            state.pool.tick(now);
            state.timer_set_for = state.pool.wake_at();
            (!state.pool.is_terminated()).then_some(state.timer_set_for)
        };
        let mut holds = Vec::new();
        while let Some(wake_at) = self.update(tick) {
            self.update_holds(&mut holds);
            tokio::select! {
                () = self.context.clock.sleep_until(wake_at) => {}
                () = self.timer.notified() => {}
            }
        }
        self.update_holds(&mut holds);
        self.log.close();
    }

    /// Makes the timer task check the clock again.
    pub(crate) fn wake(&self) {
        self.timer.notify_one();
    }

    pub(crate) fn follow(self: &Arc<Self>, plan: Plan) {
        self.update(|state, now| state.pool.follow(now, plan));
    }

    pub(crate) fn set_split_floor(self: &Arc<Self>, count: u32) {
        self.update(|state, now| state.pool.set_split_floor(now, count));
    }

    pub(crate) fn warm_mb(&self) -> u64 {
        self.state.lock().warm_mb()
    }

    pub(crate) fn eviction_candidate(&self) -> Option<EvictionCandidate> {
        let Inner { pool, http, .. } = &mut *self.state.lock();
        pool.eviction_candidate().filter(|_| http.remote.is_none())
    }

    pub(crate) fn evict(self: &Arc<Self>) -> Option<EvictionCandidate> {
        self.update(|state, now| state.pool.evict(now))
    }

    pub(crate) fn close(self: &Arc<Self>) {
        self.update(|state, now| {
            state.backend.detach();
            state.pool.close(now);
        });
    }

    pub(crate) fn drain_timeout(&self) -> Duration {
        self.state.lock().pool.settings().drain_timeout
    }

    pub(crate) fn stop_timeout(&self) -> Duration {
        self.state.lock().pool.settings().stop_timeout
    }

    pub(crate) fn is_terminated(&self) -> bool {
        self.state.lock().pool.is_terminated()
    }

    pub(crate) fn outlives_gateway(&self) -> bool {
        self.state.lock().backend.outlives_gateway()
    }

    /// Restores the stored measurements and Q-table after a registration, and has the status written again.
    pub(crate) fn registered(&self, stored: Option<PoolStatus>) {
        let mut state = self.state.lock();
        if let Some(earlier) = stored {
            state.pool.remember(earlier.measured, earlier.q_table);
            earlier.wakefulness.into_iter().for_each(|earlier| state.wakefulness.remember(earlier.times));
        }
        state.reported = None;
    }

    pub(crate) fn status(&self) -> PoolStatus {
        self.state.lock().pool.status()
    }

    pub(crate) fn is_failing_to_start(&self) -> bool {
        self.state.lock().pool.last_conclusive_failure().is_some()
    }

    pub(crate) fn summary(&self) -> FunctionStatus {
        let state = &mut *self.state.lock();
        let pool = PoolStatus { q_table: None, ..state.full_status(self.context.clock.now()) };
        FunctionStatus { pool, calls: state.counts.ended() }
    }

    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        self.state.lock().instances.values().map(|instance| instance.address).collect()
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let Inner { pool, counts, priced_usage, .. } = &mut *self.state.lock();
        // Measured memory changes, so each stretch of time is priced once, or the counters could fall.
        let (usage, memory) = (pool.usage(self.context.clock.now()), pool.priced_memory());
        let used = usage - std::mem::replace(priced_usage, usage);
        counts.idle_gb_seconds += used.idle_gb_seconds(memory);
        counts.busy_gb_seconds += used.busy_gb_seconds(memory);
        Snapshot {
            name: self.name.clone(),
            status: PoolStatus { q_table: None, ..pool.status() },
            evictions: pool.evictions(),
            unused_starts: pool.unused_starts(),
            counts: counts.clone(),
        }
    }

    pub(crate) fn count_error(&self, name: &'static str) {
        self.state.lock().counts.count_error(name);
    }

    /// Passes the function's demand to `take`. Returns its status if `wants_status` is set and the status has changed.
    pub(crate) fn report(&self, now: Time, wants_status: bool, take: impl FnMut((Time, Demand))) -> Option<PoolStatus> {
        let mut state = self.state.lock();
        state.instances.values().for_each(|instance| instance.close_stale_connections());
        state.pool.take_demand(now).for_each(take);
        let status = wants_status.then(|| state.full_status(now));
        let status = status.filter(|status| state.reported.as_ref() != Some(status))?;
        Some(state.reported.insert(status).clone())
    }

    /// Applies an event to the pool, and carries out the actions that the pool then asks for.
    fn update<T>(self: &Arc<Self>, event: impl FnOnce(&mut Inner, Time) -> T) -> T {
        let mut state = self.state.lock();
        let now = self.context.clock.now();
        let result = event(&mut state, now);

        self.track_wakefulness(&mut state, now);
        self.log_rollback(&mut state);
        let (reason, stop_timeout) = (state.pool.reason(), state.pool.settings().stop_timeout);
        let mut resize = Resize { start: Vec::new(), victims: Vec::new(), reason, stop_timeout };
        let mut answers = Vec::new();
        while let Some(action) = state.pool.poll_action() {
            match action {
                Action::Dispatch(waiter, lease) => answers.push((waiter, Ok(self.permit(&state, lease)))),
                Action::Refuse(waiter, refusal) => answers.push((waiter, Err(refusal))),
                Action::Start(id) => resize.start.push(id),
                Action::Park(id) => self.park(&state, id),
                Action::Resume(id) => self.resume(&mut state, id),
                Action::Stop(id) => resize.victims.push(id),
            }
        }
        if !resize.start.is_empty() || !resize.victims.is_empty() {
            // This happens under the lock, so that an instance's stop cannot overtake its start.
            self.defer_starts(&mut state, &mut resize);
            self.resize(&mut state, resize);
        }
        if state.pool.wake_at() < state.timer_set_for || state.pool.is_terminated() || state.has_wrong_holds() {
            state.timer_set_for = state.pool.wake_at();
            self.wake();
        }
        let memory = &self.context.memory;
        if state.pool.settings().memory_limit_mb.is_some()
            && (state.pool.wants_memory() || memory.is_contended.load(SeqCst))
        {
            memory.changed.notify_one();
        }
        drop(state);

        // Answers are sent outside the lock, because dropping the permit of a caller that has just left takes the lock.
        for (waiter, answer) in answers {
            let _ = waiter.send(answer);
        }
        result
    }

    fn log_rollback(&self, state: &mut Inner) {
        let cause = state.pool.rollback_cause();
        match (std::mem::replace(&mut state.is_rolled_back, cause.is_some()), cause) {
            (false, Some(cause)) => {
                tracing::error!("{} is rolled back to its last good version: {cause}", self.name);
            }
            (true, None) => tracing::info!("the new version of {} has started after all", self.name),
            _ => {}
        }
    }

    /// Gives each start and each stop to the backend of that instance's version.
    fn resize(self: &Arc<Self>, state: &mut Inner, mut resize: Resize) {
        state.counts.starts += resize.start.len() as u64;
        let Resize { reason, stop_timeout, .. } = resize;
        if let Some(last_good) = &state.last_good {
            let start = Vec::from_iter(resize.start.extract_if(.., |id| state.pool.is_of_earlier_version(*id)));
            state.outdated.extend(start.iter().map(|id| (*id, last_good.clone())));
            last_good.0.resize(Resize { start, victims: Vec::new(), reason, stop_timeout }, self.clone());
        }
        resize.victims.iter().filter_map(|id| state.instances.get(id)).for_each(|instance| instance.retire());
        resize.victims.retain(|&id| {
            let alone = Resize { start: Vec::new(), victims: vec![id], reason, stop_timeout };
            state.outdated.get(&id).map(|(earlier, _)| earlier.resize(alone, self.clone())).is_none()
        });
        state.current.extend(&resize.start);
        state.backend.resize(resize, self.clone());
    }
}
