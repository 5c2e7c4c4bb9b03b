//! Slows the starts of a function that does not come up.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Duration, Time};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// How an instance ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exit {
    /// With this exit code.
    Code(i32),
    /// Killed by this signal.
    Signal(i32),
    /// In some other way, such as never having been launched.
    Other(String),
    /// It could not be stopped, for this cause, and may still be running.
    NotStopped(String),
}

/// Why a start gave no usable instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StartFailure {
    /// The instance ended before it had served a call.
    Ended(Exit),
    /// It was not ready within this `start_timeout`.
    Deadline(Duration),
    /// It took connections, but did not pass its `ready_path` or `warm_up` within `start_timeout`.
    Probe {
        /// The `start_timeout`.
        limit: Duration,
        /// The HTTP status of the last answer.
        status: u16,
    },
    /// An instance of a new version ended after it had been given calls.
    Crashed(Exit),
    /// A new version failed its first calls without any answer.
    NoAnswer,
}

impl StartFailure {
    /// Whether `start_timeout` ran out.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Deadline(_) | Self::Probe { .. })
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(signal) => write!(f, "killed by signal {signal}"),
            Self::Other(cause) | Self::NotStopped(cause) => f.write_str(cause),
        }
    }
}

impl fmt::Display for StartFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ended(exit) => write!(f, "failed to start: {exit}"),
            Self::Deadline(limit) => write!(f, "not ready by the start deadline (start_timeout = {limit})"),
            Self::Probe { limit, status } => {
                write!(f, "{}; its last answer to `ready_path` or `warm_up` was {status}", Self::Deadline(*limit))
            }
            Self::Crashed(exit) => write!(f, "crashed soon after it started: {exit}"),
            Self::NoAnswer => f.write_str("failed its first calls without an answer"),
        }
    }
}

#[derive(Default)]
pub(super) struct Backoff {
    /// Failures since an instance last proved itself. Merely becoming ready does not reset it, or a
    /// program that crashes right after binding its port would be restarted at full speed.
    streak: u32,
    pub(super) failed_at: Time,
    pub(super) retry_at: Time,
    /// Set from a failure until an instance is next ready.
    pub(super) failure: Option<StartFailure>,
}

impl Backoff {
    pub(super) fn failed(&mut self, now: Time, started: Time, failure: StartFailure) {
        // Instances that were started together and fail together are one attempt.
        if self.streak == 0 || started > self.failed_at {
            self.retry_at = now + MAX_PAUSE.min(FIRST_PAUSE * (1 << self.streak.min(16)));
            self.streak = self.streak.saturating_add(1);
            self.failed_at = now;
        }
        self.failure = Some(failure);
    }

    pub(super) fn instance_ready(&mut self) {
        self.failure = None;
        self.retry_at = Time::ZERO;
    }

    pub(super) fn instance_proved_itself(&mut self) {
        self.streak = 0;
    }

    /// Whether the function is known not to start. One crash gets a quiet second try.
    pub(super) fn is_conclusive(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| self.streak > 1 || failure.is_timeout())
    }

    /// The failure that calls should be told of instead of waiting.
    pub(super) fn verdict(&self, now: Time) -> Option<&StartFailure> {
        self.failure.as_ref().filter(|_| self.is_conclusive() && now < self.retry_at)
    }
}
