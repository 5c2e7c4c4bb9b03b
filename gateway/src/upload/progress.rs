//! Records when a stream last carried data, for the timeouts that any traffic resets.

use std::time::Duration as StdDuration;

use parking_lot::Mutex;
use preheat_core::Duration;
use tokio::time::Instant;

/// Stands in for "never", which an `Instant` cannot hold.
const FAR_FUTURE: StdDuration = StdDuration::from_secs(10 * 365 * 86_400);

pub(crate) struct Progress(Mutex<Status>);

#[derive(Clone, Copy)]
struct Status {
    last_activity: Instant,
    stage: Stage,
    has_call_ended: bool,
}

/// What an upload is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    AwaitingInstance,
    AwaitingCaller,
    Done,
    Broken,
}

impl Progress {
    pub(crate) fn new() -> Self {
        Self(Status { last_activity: Instant::now(), stage: Stage::AwaitingInstance, has_call_ended: false }.into())
    }

    pub(crate) fn record_activity(&self) {
        self.0.lock().last_activity = Instant::now();
    }

    pub(crate) fn last_activity(&self) -> Instant {
        self.0.lock().last_activity
    }

    /// Any change counts as activity, so the time that the instance takes to read is not held against the caller.
    pub(super) fn enter(&self, stage: Stage) {
        let mut status = self.0.lock();
        if stage != Stage::AwaitingCaller || status.stage != stage {
            (status.stage, status.last_activity) = (stage, Instant::now());
        }
    }

    pub(crate) fn stage(&self) -> Stage {
        self.0.lock().stage
    }

    pub(crate) fn end_call(&self) {
        self.0.lock().has_call_ended = true;
    }

    pub(super) fn has_call_ended(&self) -> bool {
        self.0.lock().has_call_ended
    }

    pub(crate) async fn until_idle_for(&self, timeout: Duration) {
        while deadline(self.last_activity(), timeout) > Instant::now() {
            tokio::time::sleep_until(deadline(self.last_activity(), timeout)).await;
        }
    }
}

pub(crate) fn deadline(from: Instant, timeout: Duration) -> Instant {
    from + FAR_FUTURE.min(timeout.into())
}

#[tokio::test(start_paused = true)]
async fn activity_puts_off_the_idle_timeout() {
    let (progress, began) = (Progress::new(), Instant::now());
    let active = async {
        tokio::time::sleep(StdDuration::from_secs(50)).await;
        progress.record_activity();
    };
    tokio::join!(active, progress.until_idle_for(Duration::MINUTE));
    assert_eq!(began.elapsed().as_secs(), 110);
}
