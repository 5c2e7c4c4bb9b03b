//! Starts the parts of a gateway, and shuts them down in order.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration as StdDuration;

use anyhow::{Context as _, Result};
use preheat_core::{Duration, Slots};
use preheat_storage::{Recorder, RecordingConfig, Store};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::async_calls::{self, AsyncQueue};
use crate::background::demand::Reporter;
use crate::background::writer::Writer;
use crate::background::{budget, memory, storage};
use crate::clock::Clock;
use crate::control::Control;
use crate::function::{Context, Function};
use crate::router::Router;
use crate::routes::Routes;
use crate::server::Listeners;
use crate::state::State;

/// How long a backend gets to kill an instance that has not exited within its `stop_timeout`.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest that start-up waits for the database. A slower database is opened in the background.
const FIRST_CONTACT_TIMEOUT: StdDuration = StdDuration::from_secs(2);
const UNLISTING_TIMEOUT: StdDuration = StdDuration::from_secs(10);
/// How long load balancers get to learn that this gateway is no longer listed.
const LAME_DUCK: StdDuration = StdDuration::from_secs(5);
/// How long WebSockets get for their closing handshake.
const CUT_TIMEOUT: StdDuration = StdDuration::from_secs(3);

/// The settings that are fixed when a gateway starts. The others can change while it runs, through its [`Control`].
pub struct Setup {
    /// The address for plain HTTP.
    pub listen: SocketAddr,
    /// The address for HTTPS.
    pub tls_listen: Option<SocketAddr>,
    /// The database in which the gateway records calls and demand, and finds plans.
    pub store: Store,
    /// How much the gateway records.
    pub recording: RecordingConfig,
    /// The slots in which demand is counted.
    pub slots: Slots,
}

/// A gateway that has bound its ports and tried to open its database.
pub struct Gateway {
    listeners: Listeners,
    state: Arc<State>,
}

impl Gateway {
    /// Binds the ports and opens the database. A permanent database error fails this, but a database that is only
    /// locked or unavailable does not.
    pub async fn bind(setup: Setup) -> Result<Self> {
        let Setup { listen, tls_listen, store, recording, slots } = setup;
        let listeners = Listeners::bind(listen, tls_listen)?;
        let database = store.database();
        match timeout(FIRST_CONTACT_TIMEOUT, store.open()).await.unwrap_or(Err(preheat_storage::Error::TimedOut)) {
            Err(error) if error.is_permanent() => return Err(error).context(format!("cannot use {database}")),
            Err(error) => tracing::warn!("cannot use {database} yet: {error}; serving without it"),
            Ok(()) => {}
        }
        let context = Context {
            clock: Clock::new(),
            slots,
            recorder: Recorder::new(store.with_own_connections()?, slots, recording),
            access_log: Default::default(),
            draining: CancellationToken::new(),
            remote_connections: Default::default(),
            memory: Default::default(),
            cut_calls: CancellationToken::new(),
        };
        Ok(Self { listeners, state: Arc::new(State::new(context, store)) })
    }

    /// Returns the bound addresses for plain HTTP and for HTTPS.
    pub fn addresses(&self) -> Result<(SocketAddr, Option<SocketAddr>)> {
        Ok(self.listeners.addresses()?)
    }

    /// Returns a handle that changes and inspects what the gateway serves.
    pub fn control(&self) -> Control {
        Control::new(self.state.clone())
    }

    /// Serves until `stop` completes. Then it lets calls finish, stops the instances and writes what is buffered.
    /// `system` answers `/system/*`.
    pub async fn serve(self, system: axum::Router, stop: impl Future<Output = ()>) {
        let Self { listeners, state } = self;
        let mut background = JoinSet::new();
        background.spawn(storage::stay_registered(state.clone()));
        background.spawn(storage::follow_plans(state.clone()));
        background.spawn(storage::watch_checkpoints(state.clone()));
        background.spawn(budget::enforce(state.clone()));
        background.spawn(memory::measure(state.clone()));
        background.spawn(memory::share(state.clone()));
        let async_queue = Arc::new(AsyncQueue::new(state.clone()));
        background.spawn(async_queue.clone().store_accepted());
        let (stopped, reporter) = (CancellationToken::new(), Reporter::new(state.clone()));
        let reporting = tokio::spawn(reporter.run(stopped.clone()));
        let writer = Writer::start(state.clone());
        let mut delivering = tokio::spawn(async_calls::deliver(async_queue.clone()));
        let mut serving = listeners.spawn(Arc::new(Router::new(state.clone(), async_queue, system)));

        stop.await;
        state.is_leaving.store(true, Ordering::Relaxed);
        leave_peers(&state).await;
        state.context.draining.cancel();
        let routes = state.routes();
        let functions: Vec<_> = routes.pools().chain(&routes.leaving).cloned().collect();
        let own = routes.leaving.iter().filter(|function| !function.is_link()).map(|function| function.drain_timeout());
        let drain =
            routes.all.iter().map(|route| route.settings.drain_timeout).chain(own).max().unwrap_or(Duration::SECOND);
        let calls_ended = || until_all(&functions, |function| function.status().running == 0);
        let drained = async {
            let _ = tokio::join!(&mut serving, &mut delivering);
            calls_ended().await;
        };
        if timeout(drain.into(), drained).await.is_err() {
            tracing::warn!("cancelling the calls that have not ended by the drain deadline");
        }
        state.context.cut_calls.cancel();
        let is_quiet = |function: &Function| function.status().running == 0 && delivering.is_finished();
        let _ = timeout(CUT_TIMEOUT, until_all(&functions, is_quiet)).await;
        stop_instances(functions).await;

        background.shutdown().await;
        stopped.cancel();
        let _ = reporting.await;
        writer.finish().await;
        state.context.access_log.finish();
        let _ = timeout(StdDuration::from_secs(1), state.store.close()).await;
    }
}

/// Keeps serving until the cluster has stopped listing this gateway, and the other gateways own its functions.
async fn leave_peers(state: &State) {
    if state.routes().config.peers.is_some() {
        let is_unlisted = |routes: &Routes| routes.config.peers.as_ref().is_none_or(|peers| !peers.is_listed);
        state.wait_for_routes(UNLISTING_TIMEOUT, is_unlisted).await;
        sleep(LAME_DUCK).await;
        // Wait for the running calls, because once the listener has closed, the new owners assume that no instance is
        // in use.
        let leaving = Vec::from_iter(state.routes().leaving.iter().filter(|function| !function.is_link()).cloned());
        let drain = leaving.iter().map(|function| function.drain_timeout()).max().unwrap_or_default();
        let _ = timeout(drain.into(), until_all(&leaving, |function| function.addresses().is_empty())).await;
    }
}

/// Stops every instance, and each dependency after its dependants.
async fn stop_instances(mut functions: Vec<Arc<Function>>) {
    functions.retain(|function| !function.outlives_gateway());
    while !functions.is_empty() {
        let mut closing = Vec::from_iter(functions.extract_if(.., |function| !function.has_dependants()));
        if closing.is_empty() {
            closing = std::mem::take(&mut functions);
        }
        closing.iter().for_each(Function::close);
        let longest = closing.iter().map(|function| function.stop_timeout()).max().unwrap_or_default() + KILL_TIMEOUT;
        let has_stopped =
            |function: &Function| function.status().instances.leaving == 0 && !function.holds_dependencies();
        if timeout(longest.into(), until_all(&closing, has_stopped)).await.is_err() {
            tracing::warn!("some instances have not stopped yet");
        }
    }
}

async fn until_all(functions: &[Arc<Function>], holds: impl Fn(&Function) -> bool) {
    while !functions.iter().all(|function| holds(function)) {
        sleep(StdDuration::from_millis(10)).await;
    }
}
