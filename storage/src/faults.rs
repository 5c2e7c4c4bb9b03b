//! Counts every failed operation and logs each fault, so that none is silent whatever its caller does with it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Error, Store};

const REPEAT_INTERVAL: Duration = Duration::from_secs(60);
/// Longer than the pause between two runs of a gateway's periodic queries.
const DAMAGE_REMEMBERED: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Faults(Mutex<State>);

#[derive(Default)]
struct State {
    errors: u64,
    last_damage: Option<Instant>,
    /// When each recent message was logged.
    logged: HashMap<String, Instant>,
}

/// How operations on a store have gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreHealth {
    /// Operations that have failed since the start.
    pub errors: u64,
    /// Whether one has lately met damage.
    pub is_damaged: bool,
}

impl Store {
    /// How its operations have gone.
    pub fn health(&self) -> StoreHealth {
        let state = self.faults.0.lock();
        let is_damaged = state.last_damage.is_some_and(|time| time.elapsed() < DAMAGE_REMEMBERED);
        StoreHealth { errors: state.errors, is_damaged }
    }

    /// Counts an error. Unless it is an outage, which its callers wait out and report, it is logged once a minute.
    pub fn report(&self, error: &Error) {
        let mut state = self.faults.0.lock();
        state.errors += 1;
        if error.is_damage() {
            state.last_damage = Some(Instant::now());
        }
        if error.is_outage() {
            return;
        }
        state.logged.retain(|_, time| time.elapsed() < REPEAT_INTERVAL);
        state.logged.entry(error.to_string()).or_insert_with(|| {
            let advice = if error.is_damage() { "; `preheat doctor` says what is damaged" } else { "" };
            tracing::error!("{}: {error}{advice}", self.database());
            Instant::now()
        });
    }
}
