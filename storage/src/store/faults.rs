//! Counts and logs failed operations, so that no failure is silent even if the caller ignores it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::{Error, Store};

const REPEAT_INTERVAL: Duration = Duration::from_secs(60);
/// How long a store counts as damaged after an error. This exceeds the interval of a gateway's periodic queries.
const DAMAGE_WINDOW: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Faults {
    errors: u64,
    last_damage: Option<Instant>,
    /// When each recent message was logged.
    logged: HashMap<String, Instant>,
}

/// A summary of a store's failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreHealth {
    /// The number of operations that have failed since startup.
    pub errors: u64,
    /// Whether an operation has recently found damaged data.
    pub is_damaged: bool,
}

impl Store {
    /// Returns a summary of the store's failures.
    pub fn health(&self) -> StoreHealth {
        let state = self.faults.lock();
        let is_damaged = state.last_damage.is_some_and(|time| time.elapsed() < DAMAGE_WINDOW);
        StoreHealth { errors: state.errors, is_damaged }
    }

    /// Counts an error, and logs each distinct message at most once a minute. Outages are not logged here, because
    /// callers retry and report them.
    pub fn report(&self, error: &Error) {
        let mut state = self.faults.lock();
        state.errors += 1;
        if error.is_damage() {
            state.last_damage = Some(Instant::now());
        }
        if error.is_outage() {
            return;
        }
        state.logged.retain(|_, time| time.elapsed() < REPEAT_INTERVAL);
        state.logged.entry(error.to_string()).or_insert_with(|| {
            let advice = if error.is_damage() { "; run `preheat doctor` to see what is damaged" } else { "" };
            tracing::error!("{}: {error}{advice}", self.database());
            Instant::now()
        });
    }
}
