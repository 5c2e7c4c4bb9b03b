//! Wall-clock time that never goes back.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::SystemTime;

use preheat_core::{CLOCK_SKEW, Duration, Time};
use tokio::time::Instant;

/// A clock that follows the wall clock, because plans name absolute times. It only moves forwards, because a deadline
/// must not be lost when somebody sets the wall clock back.
pub(crate) struct Clock {
    origin: Instant,
    micros_at_origin: AtomicU64,
    was_ahead: AtomicBool,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self {
            origin: Instant::now(),
            micros_at_origin: Time::from(SystemTime::now()).as_micros().into(),
            was_ahead: false.into(),
        }
    }

    pub(crate) fn now(&self) -> Time {
        Time::from_micros(self.micros_at_origin.load(Ordering::Relaxed)) + self.origin.elapsed().into()
    }

    /// Catches up with a wall clock that has jumped, as it does when a laptop wakes. Returns whether it had.
    pub(crate) fn catch_up(&self) -> bool {
        let behind = Time::from(SystemTime::now()) - self.now();
        let has_jumped = behind > Duration::from_millis(100);
        if has_jumped {
            self.micros_at_origin.fetch_add(behind.as_micros(), Ordering::Relaxed);
        }
        let is_ahead = self.now() - Time::from(SystemTime::now()) > CLOCK_SKEW;
        if is_ahead && !self.was_ahead.swap(true, Ordering::Relaxed) {
            tracing::warn!("the machine's clock was set back; pre-warming pauses until the gateway is restarted");
        }
        has_jumped
    }

    pub(crate) async fn sleep_until(&self, time: Time) {
        tokio::time::sleep((time - self.now()).into()).await;
    }
}
