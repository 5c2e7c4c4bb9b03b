//! Lets a quiet stream stay open to its caller while the function sleeps.
//!
//! A browser connects again as soon as its stream is closed, which would wake the function straight away.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::function::Function;

/// The gateway sends heartbeats of its own this often, so that no proxy on the way closes the connection.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(20);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Sleep {
    function: Arc<Function>,
    arrivals: u64,
    heartbeat_at: Instant,
}

impl Sleep {
    /// Returns `None` if the function is not going to sleep, so that the caller can connect to another instance.
    pub(super) fn begin(function: &Arc<Function>) -> Option<Self> {
        let is_asleep = function.wake_state().is_dormant() && function.status().target == 0;
        let arrivals = function.arrivals().filter(|_| is_asleep)?;
        Some(Self { function: function.clone(), arrivals, heartbeat_at: Instant::now() + HEARTBEAT_INTERVAL })
    }

    /// Returns true when a heartbeat is due, and false once the stream should be closed because a call has come.
    ///
    /// A pre-warm does not close it. The caller would connect again, and the forecast would seem to have come true.
    pub(super) async fn until_heartbeat(&mut self) -> bool {
        while self.function.arrivals() == Some(self.arrivals) && !self.function.context.draining.is_cancelled() {
            if Instant::now() >= self.heartbeat_at {
                self.heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL;
                return true;
            }
            sleep(CHECK_INTERVAL).await;
        }
        false
    }
}
