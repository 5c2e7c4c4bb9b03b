//! Serves calls and drives pools. By itself it is a complete scale-to-zero proxy; the scaler only advises.

mod browser;
mod budget;
mod clock;
mod control;
mod definition;
mod demand;
mod failure;
mod function;
mod guard;
mod http1;
mod later;
mod message;
mod metrics;
mod peers;
mod proxy;
mod remote_paths;
mod router;
mod routes;
mod rules;
mod server;
mod storage;
mod writer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::RwLock;
use preheat_core::{Slots, Span};
use preheat_storage::{Recorder, Recording, Store};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::clock::Clock;
use crate::demand::Reporter;
use crate::function::{Function, SharedConnections};
use crate::guard::RateLimiter;
use crate::later::Inbox;
use crate::router::Router;
use crate::routes::Routes;
use crate::server::{Descriptors, Listeners};
use crate::writer::Writer;

pub use control::{Control, Standing};
pub use definition::{Definition, Front, NAMESPACE, Protocol, RemoteTarget, RequestPath, WarmUp, without_namespace};
pub use function::Line;
pub use guard::{RateLimit, TokenHash};
pub use later::{AsyncRules, CallbackHost, Retry};
pub use peers::{Member, Peers};
pub use routes::HostName;
pub use rules::{Limits, Rules};
pub use server::CertificateFiles;

/// For a backend to kill an instance that has not exited within its `stop_timeout`.
const KILL_TIMEOUT: Span = Span::from_secs(5);
/// Callers wait for this at most. A slower database is dealt with beside the calls.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(2);
const UNLISTING_TIMEOUT: Duration = Duration::from_secs(10);
/// For load balancers to hear that this gateway is no longer listed.
const LAME_DUCK: Duration = Duration::from_secs(5);
/// For WebSockets to say goodbye.
const CUT_TIMEOUT: Duration = Duration::from_secs(3);

/// What a gateway is made from. The rest can change while it runs, through its [`Control`].
pub struct Setup {
    /// Where callers reach it.
    pub listen: SocketAddr,
    /// Where they reach it with TLS.
    pub tls_listen: Option<SocketAddr>,
    /// Where it records calls and demand, and finds plans.
    pub store: Store,
    /// How much it records.
    pub recording: Recording,
    /// The slots that demand is counted in.
    pub slots: Slots,
}

/// A gateway that has its ports and has looked at its database.
pub struct Gateway {
    listeners: Listeners,
    shared: Arc<Shared>,
}

/// What all functions use.
struct Shared {
    clock: Clock,
    slots: Slots,
    store: Store,
    recorder: Recorder,
    routes: RwLock<Arc<Routes>>,
    /// Wakes the writer after each report of demand.
    reported: Notify,
    /// The functions have changed, and must be registered.
    redefined: Notify,
    /// The routes have changed, which forwarded calls may be waiting for.
    rerouted: Notify,
    /// Until then the stored statuses have not been read, and must not be replaced.
    is_registered: AtomicBool,
    rate_limiter: RateLimiter,
    remote_connections: SharedConnections,
    inbox: Inbox,
    open_connections: AtomicU64,
    refused_connections: AtomicU64,
    descriptors: Descriptors,
    /// Callers are asked to close their connections. Every response looks at it, so it is no token.
    is_leaving: AtomicBool,
    /// Saves a lone gateway a look at its routes for each call.
    has_peers: AtomicBool,
    /// No new work is taken.
    draining: CancellationToken,
    /// Ends the calls that run on without their callers.
    cut_calls: CancellationToken,
}

impl Shared {
    fn routes(&self) -> Arc<Routes> {
        self.routes.read().clone()
    }

    async fn until_routes(&self, patience: Duration, hold: impl Fn(&Routes) -> bool) {
        let waiting = async {
            loop {
                let rerouted = self.rerouted.notified();
                if hold(&self.routes()) {
                    return;
                }
                rerouted.await;
            }
        };
        let _ = timeout(patience, waiting).await;
    }
}

impl Gateway {
    /// Fails on a database that needs a person, but not on one that is only locked or away.
    pub async fn bind(setup: Setup) -> Result<Self> {
        let Setup { listen, tls_listen, store, recording, slots } = setup;
        let listeners = Listeners::bind(listen, tls_listen)?;
        let database = store.database();
        match timeout(FIRST_CONTACT_TIMEOUT, store.open()).await.unwrap_or(Err(preheat_storage::Error::TimedOut)) {
            Err(error) if error.is_permanent() => return Err(error).context(format!("cannot use {database}")),
            Err(error) => tracing::warn!("cannot use {database} yet: {error}; serving without it"),
            Ok(()) => {}
        }
        let shared = Arc::new(Shared {
            clock: Clock::new(),
            slots,
            recorder: Recorder::new(store.apart()?, slots, recording),
            store,
            routes: RwLock::default(),
            reported: Notify::new(),
            redefined: Notify::new(),
            rerouted: Notify::new(),
            is_registered: false.into(),
            rate_limiter: RateLimiter::new(),
            remote_connections: SharedConnections::default(),
            inbox: Inbox::new(),
            open_connections: 0.into(),
            refused_connections: 0.into(),
            descriptors: Descriptors::of_this_process(),
            is_leaving: false.into(),
            has_peers: false.into(),
            draining: CancellationToken::new(),
            cut_calls: CancellationToken::new(),
        });
        Ok(Self { listeners, shared })
    }

    /// Where callers reach it, and where with TLS.
    pub fn addresses(&self) -> Result<(SocketAddr, Option<SocketAddr>)> {
        Ok(self.listeners.addresses()?)
    }

    /// Sets and inspects what it serves.
    pub fn control(&self) -> Control {
        Control::new(self.shared.clone())
    }

    /// Serves until `stop` completes. Then it lets calls finish, stops the instances and writes what is buffered.
    /// `system` answers `/system/*`.
    pub async fn serve(self, system: axum::Router, stop: impl Future<Output = ()>) {
        let Self { listeners, shared } = self;
        let mut background = JoinSet::new();
        background.spawn(storage::stay_registered(shared.clone()));
        background.spawn(storage::follow_plans(shared.clone()));
        background.spawn(storage::watch_checkpoints(shared.clone()));
        background.spawn(budget::enforce(shared.clone()));
        background.spawn(later::store_accepted(shared.clone()));
        let (stopped, reporter) = (CancellationToken::new(), Reporter::new(shared.clone()));
        let reporting = tokio::spawn(reporter.run(stopped.clone()));
        let writer = Writer::start(shared.clone());
        let mut delivering = tokio::spawn(later::deliver(shared.clone()));
        let mut serving = tokio::spawn(listeners.serve(Arc::new(Router::new(shared.clone(), system))));

        stop.await;
        shared.is_leaving.store(true, Ordering::Relaxed);
        leave_peers(&shared).await;
        shared.draining.cancel();
        let routes = shared.routes();
        let functions: Vec<_> = routes.pools().chain(&routes.leaving).cloned().collect();
        let own = routes.leaving.iter().filter(|function| !function.is_link()).map(|function| function.drain_timeout());
        let drain =
            routes.all.iter().map(|route| route.settings.drain_timeout).chain(own).max().unwrap_or(Span::SECOND);
        let calls_ended = || until_all(&functions, |function| function.status().running == 0);
        let drained = async {
            let _ = tokio::join!(&mut serving, &mut delivering);
            calls_ended().await;
        };
        if timeout(drain.into(), drained).await.is_err() {
            tracing::warn!("cutting the calls that have not ended by the drain deadline");
        }
        shared.cut_calls.cancel();
        let is_quiet = |function: &Function| function.status().running == 0 && delivering.is_finished();
        let _ = timeout(CUT_TIMEOUT, until_all(&functions, is_quiet)).await;
        stop_instances(functions).await;

        background.shutdown().await;
        stopped.cancel();
        let _ = reporting.await;
        writer.finish().await;
        let _ = timeout(Duration::from_secs(1), shared.store.close()).await;
    }
}

/// Serves on until the cluster has taken this gateway off its lists, and the others have its functions.
async fn leave_peers(shared: &Shared) {
    if shared.routes().rules.peers.is_some() {
        let is_unlisted = |routes: &Routes| routes.rules.peers.as_ref().is_none_or(|peers| !peers.is_listed);
        shared.until_routes(UNLISTING_TIMEOUT, is_unlisted).await;
        sleep(LAME_DUCK).await;
        // Once the listener has closed, the new owners take every instance for free.
        let leaving = Vec::from_iter(shared.routes().leaving.iter().filter(|function| !function.is_link()).cloned());
        let drain = leaving.iter().map(|function| function.drain_timeout()).max().unwrap_or_default();
        let _ = timeout(drain.into(), until_all(&leaving, |function| function.addresses().is_empty())).await;
    }
}

async fn stop_instances(mut functions: Vec<Arc<Function>>) {
    functions.retain(|function| !function.outlives_gateway());
    functions.iter().for_each(Function::close);
    let longest = functions.iter().map(|function| function.stop_timeout()).max().unwrap_or_default() + KILL_TIMEOUT;
    if timeout(longest.into(), until_all(&functions, |function| function.status().leaving == 0)).await.is_err() {
        tracing::warn!("some instances have not stopped yet");
    }
}

async fn until_all(functions: &[Arc<Function>], holds: impl Fn(&Function) -> bool) {
    while !functions.iter().all(|function| holds(function)) {
        sleep(Duration::from_millis(10)).await;
    }
}
