//! Delays further starts of a function whose instances fail to start.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::{Duration, Time};

const INITIAL_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(10);

/// How an instance ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
pub enum Exit {
    /// The instance exited with this code.
    #[display("exit code {_0}")]
    Code(i32),
    /// The instance was killed by this signal.
    #[display("killed by signal {_0}")]
    Signal(i32),
    /// The instance ended in some other way. For example, it could not be launched.
    Other(String),
    /// The instance could not be stopped, for the given reason, and may still be running.
    NotStopped(String),
    /// The instance is the user's own container, and the user has stopped it.
    #[display("stopped by its owner")]
    StoppedByOwner,
    /// The instance is the user's own container, and was not stopped because others use it or have started it.
    #[display("left running")]
    LeftRunning,
}

/// Why a start gave no usable instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
pub enum StartFailure {
    /// The instance ended before it had served a call.
    #[display("failed to start: {_0}")]
    Ended(Exit),
    /// The instance was not ready within this `start_timeout`.
    #[display("not ready by the start deadline (start_timeout = {_0})")]
    Deadline(Duration),
    /// The instance accepted connections, but did not pass its `ready_path` or `warm_up` within `start_timeout`.
    #[display("{}; its last answer to `ready_path` or `warm_up` was {status}", Self::Deadline(*limit))]
    Probe {
        /// The `start_timeout`.
        limit: Duration,
        /// The HTTP status of the last answer.
        status: u16,
    },
    /// An instance of a new version ended after it had been given calls.
    #[display("crashed soon after it started: {_0}")]
    Crashed(Exit),
    /// A new version failed its first calls without any answer.
    #[display("failed its first calls without an answer")]
    NoAnswer,
}

impl StartFailure {
    /// Whether `start_timeout` ran out.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Deadline(_) | Self::Probe { .. })
    }
}

#[derive(Default)]
pub(super) struct Backoff {
    /// The number of failed attempts since an instance last served its first call. Becoming ready does not reset the
    /// count, because a program that crashes right after binding its port would then be restarted at full speed.
    failed_attempts: u32,
    pub(super) failed_at: Time,
    pub(super) retry_at: Time,
    /// The latest failure. It is cleared when an instance becomes ready.
    pub(super) failure: Option<StartFailure>,
}

impl Backoff {
    pub(super) fn failed(&mut self, now: Time, started: Time, failure: StartFailure) {
        // Instances that were started together and fail together are one attempt.
        if self.failed_attempts == 0 || started > self.failed_at {
            self.retry_at = now + MAX_DELAY.min(INITIAL_DELAY * (1 << self.failed_attempts.min(16)));
            self.failed_attempts = self.failed_attempts.saturating_add(1);
            self.failed_at = now;
        }
        self.failure = Some(failure);
    }

    pub(super) fn instance_ready(&mut self) {
        self.failure = None;
        self.retry_at = Time::ZERO;
    }

    pub(super) fn instance_served_first_call(&mut self) {
        self.failed_attempts = 0;
    }

    /// Whether the function is known not to start. After a single crash, the start is retried before any
    /// call is refused.
    pub(super) fn is_conclusive(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| self.failed_attempts > 1 || failure.is_timeout())
    }

    /// The failure to refuse calls with instead of queueing them. `None` if calls should wait.
    pub(super) fn fail_fast_cause(&self, now: Time) -> Option<&StartFailure> {
        self.failure.as_ref().filter(|_| self.is_conclusive() && now < self.retry_at)
    }
}
