//! When a stream last moved, for deadlines that count both directions.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use preheat_core::Span;
use tokio::time::Instant;

/// Stands in for "never", which an `Instant` cannot hold.
const FAR: Duration = Duration::from_secs(10 * 365 * 86_400);

pub(crate) struct Progress {
    origin: Instant,
    micros: AtomicU64,
    stage: AtomicU8,
    has_call_ended: AtomicBool,
}

/// How an upload stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// It is done, or waits for the instance.
    Moving,
    AwaitingCaller,
    Broken,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self {
            origin: Instant::now(),
            micros: 0.into(),
            stage: (Stage::Moving as u8).into(),
            has_call_ended: false.into(),
        }
    }

    pub(super) fn moved(&self) {
        self.micros.store(Span::from(self.origin.elapsed()).as_micros(), Relaxed);
    }

    pub(super) fn last(&self) -> Instant {
        self.origin + Duration::from_micros(self.micros.load(Relaxed))
    }

    /// Time that the instance took to read is not the caller's pause, so any change counts as a move.
    pub(super) fn enter(&self, stage: Stage) {
        if self.stage.swap(stage as u8, Relaxed) != stage as u8 || stage == Stage::Moving {
            self.moved();
        }
    }

    pub(super) fn stage(&self) -> Stage {
        [Stage::Moving, Stage::AwaitingCaller, Stage::Broken][usize::from(self.stage.load(Relaxed))]
    }

    pub(super) fn end_call(&self) {
        self.has_call_ended.store(true, Relaxed);
    }

    pub(super) fn has_call_ended(&self) -> bool {
        self.has_call_ended.load(Relaxed)
    }

    pub(super) async fn until_still_for(&self, span: Span) {
        while after(self.last(), span) > Instant::now() {
            tokio::time::sleep_until(after(self.last(), span)).await;
        }
    }
}

pub(crate) fn after(instant: Instant, span: Span) -> Instant {
    instant + FAR.min(span.into())
}
