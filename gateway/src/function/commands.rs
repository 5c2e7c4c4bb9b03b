//! What an operator can tell a function to do.

use std::sync::Arc;

use preheat_core::{Time, WakeCause};
use serde::{Deserialize, Serialize};

use super::{Function, Inner, Version};

/// An operator's command. Gateways send these to each other, so variants may be added, but never changed or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Have at least one instance, and keep it for the function's `idle` period.
    Wake,
    /// Stop every instance, once its calls have ended.
    Sleep,
    /// Replace every instance with a new one, or start one if there is none.
    Restart,
}

impl Function {
    pub(crate) fn obey_command(self: &Arc<Self>, command: Command) {
        self.update(|state, now| {
            state.wakefulness.blame(|| WakeCause::Command);
            if command == Command::Sleep {
                return state.pool.sleep(now);
            } else if command == Command::Restart {
                let current = (state.backend.clone(), state.http.clone());
                state.roll_over_from(current, now);
            }
            state.pool.wake(now);
        });
    }

    pub(crate) fn scale_to(self: &Arc<Self>, count: u32) {
        self.update(|state, now| {
            state.wakefulness.blame(|| WakeCause::Command);
            state.pool.scale_to(now, count);
        });
    }
}

impl Inner {
    /// Begins to replace the present instances, which are of the version `earlier`.
    pub(super) fn roll_over_from(&mut self, earlier: Version, now: Time) {
        self.outdated.extend(self.current.drain(..).map(|id| (id, earlier.clone())));
        self.is_rolled_back = false;
        if self.pool.redeploy(now) {
            self.last_good = Some(earlier);
        }
    }
}
