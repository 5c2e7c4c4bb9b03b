//! Follows whether a function is awake, and records what wakes it and what keeps it awake.

use std::collections::BTreeMap;
use std::sync::Arc;

use preheat_core::{
    CallSource, Duration, OpenStream, PoolStatus, Reason, StateTimes, Time, Wake, WakeCause, WakeState, Wakefulness,
};

use super::{Function, Inner};

/// The stored totals are brought up to date this often while the state lasts. A restart loses the rest.
const COUNTING_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Tracker {
    pub(super) state: WakeState,
    since: Time,
    times: StateTimes,
    /// What is about to wake the function, if the event that is being applied knows that.
    cause: Option<Box<WakeCause>>,
    pub(super) kept_because: Option<String>,
    /// The streams that count as calls, oldest first.
    streams: BTreeMap<u64, OpenStream>,
}

/// Lists a stream among those that keep its function awake, until it is dropped.
pub(crate) struct StreamEntry {
    function: Arc<Function>,
    key: u64,
}

impl Tracker {
    pub(super) fn new(now: Time) -> Self {
        Self { since: now, times: StateTimes { counted_until: now, ..StateTimes::default() }, ..Self::default() }
    }

    /// Names the cause in case the present event wakes the function.
    #[inline]
    pub(super) fn blame(&mut self, cause: impl FnOnce() -> WakeCause) {
        if self.state.is_dormant() {
            self.cause = Some(cause().into());
        }
    }

    /// Adds the totals of an earlier run.
    pub(super) fn remember(&mut self, earlier: StateTimes) {
        self.times.watched += earlier.watched;
        self.times.parked += earlier.parked;
        self.times.asleep += earlier.asleep;
    }
}

impl Inner {
    /// The pool's status, with what only the gateway knows about it.
    pub(super) fn full_status(&mut self, now: Time) -> PoolStatus {
        let tracker = &mut self.wakefulness;
        if now >= tracker.times.counted_until + COUNTING_INTERVAL {
            tracker.times.count(tracker.state, now);
        }
        let wakefulness = Wakefulness {
            state: tracker.state,
            since: tracker.since,
            until: self.pool.state_changes_at(),
            dependants: self.dependants.iter().map(ToString::to_string).collect(),
            kept_because: tracker.kept_because.clone(),
            stream: tracker.streams.values().next().cloned(),
            times: tracker.times,
        };
        PoolStatus { warm_mb: self.warm_mb(), wakefulness: Some(wakefulness), ..self.pool.status() }
    }
}

impl Function {
    /// Notes any change of state that an event has caused.
    #[inline]
    pub(super) fn track_wakefulness(&self, state: &mut Inner, now: Time) {
        let cause = state.wakefulness.cause.take();
        if state.pool.wake_state() != state.wakefulness.state {
            self.change_state(state, now, cause);
        }
    }

    fn change_state(
        &self,
        Inner { pool, wakefulness: tracker, dependants, .. }: &mut Inner,
        now: Time,
        cause: Option<Box<WakeCause>>,
    ) {
        tracker.times.count(tracker.state, now);
        let was_dormant = std::mem::replace(&mut tracker.state, pool.wake_state()).is_dormant();
        tracker.since = now;
        if !was_dormant || tracker.state.is_dormant() || self.is_link() {
            return;
        }
        let cause = match (cause, pool.reason(), dependants.first()) {
            (Some(cause), ..) => *cause,
            (_, Reason::Dependant, Some(dependant)) => WakeCause::Dependant { dependant: dependant.to_string() },
            (_, Reason::Plan | Reason::PlanFulfilled, _) => WakeCause::Plan,
            (_, Reason::Split, _) => WakeCause::Split,
            (_, Reason::Schedule, _) => WakeCause::Schedule,
            (_, Reason::Min, _) => WakeCause::Min,
            _ => WakeCause::Policy,
        };
        tracing::info!("{} is woken by {cause}", self.name);
        self.context.recorder.record_wake(self.name.clone(), Wake { at: now, cause });
    }

    pub(crate) fn wake_state(&self) -> WakeState {
        self.state.lock().wakefulness.state
    }

    /// For how long the function has been waking, and how long that usually takes.
    pub(crate) fn waking_progress(&self) -> (Duration, Option<Duration>) {
        let Inner { pool, wakefulness, .. } = &*self.state.lock();
        let (now, status) = (self.context.clock.now(), pool.status());
        let is_resuming = status.instances.starting > 0 && pool.state_changes_at().is_none();
        let usual = if is_resuming { status.measured.resume_time } else { status.measured.start_time };
        (if wakefulness.state == WakeState::Waking { now - wakefulness.since } else { Duration::ZERO }, usual)
    }

    pub(crate) fn list_stream(self: &Arc<Self>, call: CallSource) -> StreamEntry {
        let streams = &mut self.state.lock().wakefulness.streams;
        let key = streams.last_key_value().map_or(0, |(last, _)| last + 1);
        streams.insert(key, OpenStream { opened: self.context.clock.now(), call });
        StreamEntry { function: self.clone(), key }
    }
}

impl Drop for StreamEntry {
    fn drop(&mut self) {
        self.function.state.lock().wakefulness.streams.remove(&self.key);
    }
}
