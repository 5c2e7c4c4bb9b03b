//! The state that a running gateway shares between its requests and its background tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::RwLock;
use preheat_storage::Store;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::function::Context;
use crate::routes::Routes;

pub(crate) struct State {
    pub(crate) context: Arc<Context>,
    pub(crate) store: Store,
    routes: RwLock<Arc<Routes>>,
    /// Wakes the forwarded calls that wait for this gateway to catch up with a change.
    routes_changed: Notify,
    /// Wakes the task that registers the functions in the database.
    pub(crate) needs_registration: Notify,
    /// Until this is set, the stored statuses have not been read and must not be overwritten.
    pub(crate) is_registered: AtomicBool,
    /// Wakes the writer after each report of demand.
    pub(crate) demand_reported: Notify,
    /// Set when shutdown begins. Callers are then asked to close their connections.
    pub(crate) is_leaving: AtomicBool,
    pub(crate) counters: Counters,
}

/// What `/metrics` shows about the gateway as a whole.
#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) open_connections: AtomicU64,
    pub(crate) refused_connections: AtomicU64,
    pub(crate) reloads: AtomicU64,
    pub(crate) refused_reloads: AtomicU64,
    pub(crate) was_last_reload_refused: AtomicBool,
    pub(crate) async_accepted: AtomicU64,
    pub(crate) async_done: AtomicU64,
    pub(crate) async_dead: AtomicU64,
}

impl State {
    pub(crate) fn new(context: Context, store: Store) -> Self {
        Self {
            context: Arc::new(context),
            store,
            routes: RwLock::default(),
            routes_changed: Notify::new(),
            needs_registration: Notify::new(),
            is_registered: false.into(),
            demand_reported: Notify::new(),
            is_leaving: false.into(),
            counters: Counters::default(),
        }
    }

    pub(crate) fn routes(&self) -> Arc<Routes> {
        self.routes.read().clone()
    }

    pub(crate) fn replace_routes(&self, routes: Routes) {
        *self.routes.write() = Arc::new(routes);
        self.routes_changed.notify_waiters();
    }

    /// Waits until the routes meet a condition, or the time is up.
    pub(crate) async fn wait_for_routes(&self, limit: Duration, condition: impl Fn(&Routes) -> bool) {
        let waiting = async {
            loop {
                let changed = self.routes_changed.notified();
                if condition(&self.routes()) {
                    return;
                }
                changed.await;
            }
        };
        let _ = timeout(limit, waiting).await;
    }
}
