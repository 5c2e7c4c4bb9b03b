//! Writes the recorder's buffer to the database on a low-priority thread. SQLite's threads inherit that priority.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::state::State;

/// On a saturated core the thread still gets a tenth of the time, which is twice what it needs.
const NICENESS: i32 = 10;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Writer {
    stop: DropGuard,
    finished: oneshot::Receiver<()>,
}

impl Writer {
    pub(crate) fn start(state: Arc<State>) -> Self {
        let (stop, (finishing, finished)) = (CancellationToken::new(), oneshot::channel());
        let writer = Self { stop: stop.clone().drop_guard(), finished };
        std::thread::spawn(move || {
            let _ = rustix::process::nice(NICENESS);
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(write(&state, stop)),
                Err(error) => {
                    tracing::error!("cannot start the database writer, so no calls or demand are recorded: {error}")
                }
            }
            drop(finishing);
        });
        writer
    }

    /// Writes what is buffered, and waits for the thread to end.
    pub(crate) async fn finish(self) {
        drop(self.stop);
        let _ = self.finished.await;
    }
}

async fn write(state: &State, stop: CancellationToken) {
    let State { context, store, demand_reported, .. } = state;
    let (recorder, clock) = (&context.recorder, &context.clock);
    let after_each_report = async {
        loop {
            match recorder.write(clock.now()).await {
                Ok(true) => {}
                Ok(false) => demand_reported.notified().await,
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
    };
    stop.run_until_cancelled(after_each_report).await;
    if !matches!(timeout(FLUSH_TIMEOUT, recorder.flush(clock.now())).await, Ok(Ok(()))) {
        tracing::warn!("{} is not taking writes, so the buffered records are lost", store.database());
    }
    let _ = timeout(CLOSE_TIMEOUT, recorder.close()).await;
}
