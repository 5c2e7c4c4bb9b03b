//! Whether a function is awake, and what woke it. These types are stored as JSON, so new fields need defaults.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Duration, Time};

/// The state of a function as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum WakeState {
    /// It has no instance, or only ones that are stopping.
    #[default]
    Asleep,
    /// All its instances are parked.
    Parked,
    /// No instance is ready, but one is starting or a call is waiting.
    Waking,
    /// An instance is ready.
    Awake,
}

impl WakeState {
    /// Whether the function is asleep or parked.
    pub fn is_dormant(self) -> bool {
        matches!(self, Self::Asleep | Self::Parked)
    }
}

/// A function's state, how long it has lasted, and what keeps the function awake.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wakefulness {
    /// The present state.
    pub state: WakeState,
    /// When that state began.
    pub since: Time,
    /// When it is expected to end, if no call comes.
    pub until: Option<Time>,
    /// The functions that depend on this one, and have instances.
    pub dependants: Vec<String>,
    /// Why the platform does not let the instance be stopped.
    pub kept_because: Option<String>,
    /// The oldest WebSocket or event stream that keeps the function awake.
    pub stream: Option<OpenStream>,
    /// The time spent in each state.
    pub times: StateTimes,
}

/// A WebSocket or an event stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenStream {
    /// When it was opened.
    pub opened: Time,
    /// Who opened it.
    pub call: CallSource,
}

/// How long a gateway has watched a function, and for how much of that time it was parked or asleep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StateTimes {
    /// The time in any state.
    pub watched: Duration,
    /// The time for which the function was parked.
    pub parked: Duration,
    /// The time for which it was asleep.
    pub asleep: Duration,
    /// The totals include nothing after this time.
    pub counted_until: Time,
}

impl StateTimes {
    /// Counts the time up to `now` as spent in `state`.
    pub fn count(&mut self, state: WakeState, now: Time) {
        let elapsed = now - self.counted_until;
        self.counted_until = self.counted_until.max(now);
        self.watched += elapsed;
        match state {
            WakeState::Asleep => self.asleep += elapsed,
            WakeState::Parked => self.parked += elapsed,
            WakeState::Waking | WakeState::Awake => {}
        }
    }
}

/// Who made a call, and what for. The text is the caller's own, cut short and without control characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallSource {
    /// The HTTP method.
    pub method: String,
    /// The path that the function was given, without the query.
    pub path: String,
    /// The caller's address. It is not kept for an asynchronous call.
    pub caller: Option<IpAddr>,
    /// The `User-Agent` header, if there was one.
    pub user_agent: Option<String>,
}

impl fmt::Display for CallSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)?;
        self.caller.iter().try_for_each(|caller| write!(f, " from {caller}"))?;
        self.user_agent.iter().try_for_each(|agent| write!(f, " ({agent})"))
    }
}

/// Why a function that was asleep or parked began to wake.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(tag = "cause", rename_all = "kebab-case")]
pub enum WakeCause {
    /// A call arrived.
    #[display("a call: {_0}")]
    Call(CallSource),
    /// A function that depends on this one began to wake.
    #[display("{dependant}, which depends on it")]
    Dependant {
        /// That function's name.
        dependant: String,
    },
    /// The scaler expected a call.
    #[display("the scaler's plan")]
    Plan,
    /// The scaler expected a call to another function that shares a host with this one.
    #[display("the scaler's plan for a host that it shares")]
    Split,
    /// A window of its `schedule` was about to open.
    #[display("its schedule")]
    Schedule,
    /// It had fewer instances than `min`.
    #[display("its `min`")]
    Min,
    /// It was deployed, scaled or woken through the management API.
    #[display("a command")]
    Command,
    /// It was found running.
    #[display("something else: Preheat found it already running")]
    Adopted,
    /// Its policy asked for an instance, for example to replace one that had crashed.
    #[display("its policy")]
    Policy,
}

/// One time that a function woke.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wake {
    /// When it began to wake.
    pub at: Time,
    /// Why it did.
    pub cause: WakeCause,
}
