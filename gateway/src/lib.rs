//! Serves calls and drives pools. By itself it is a complete scale-to-zero proxy; the scaler only advises.

mod call;
mod clock;
mod demand;
mod detachable;
mod failure;
mod function;
mod headers;
mod metrics;
mod proxy;
mod server;
mod storage;
mod upstream;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};
use preheat_backends::Backend;
use preheat_core::{PoolStatus, Settings, Slots, Time};
use preheat_storage::{Recorder, Recording, Store};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::clock::Clock;
use crate::demand::Reporter;
use crate::function::Function;
use crate::metrics::Metrics;

/// Longer than a backend takes to kill an instance that ignores the request to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
/// Callers wait for this at most. A slower database is dealt with beside the calls.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(2);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

/// What a gateway is made from.
pub struct Setup {
    /// Where callers reach it.
    pub listen: SocketAddr,
    /// Where it records calls and demand, and finds plans.
    pub store: Store,
    /// How much it records.
    pub recording: Recording,
    /// The slots that demand is counted in.
    pub slots: Slots,
    /// What it serves.
    pub functions: Vec<(Arc<str>, Settings, Box<dyn Backend>)>,
}

/// A gateway that has its port and has looked at its database.
pub struct Gateway {
    listener: TcpListener,
    shared: Arc<Shared>,
    functions: Arc<Functions>,
    registered: Option<Time>,
}

type Functions = BTreeMap<Arc<str>, Arc<Function>>;

/// What all functions use.
struct Shared {
    clock: Clock,
    slots: Slots,
    store: Store,
    recorder: Recorder,
    /// Wakes the writer after each report of demand.
    reported: Notify,
    newly_registered: AtomicBool,
    metrics: Metrics,
    /// Ends the calls that run on without their callers.
    cut_calls: CancellationToken,
}

impl Gateway {
    /// Fails on a database that needs a person, but not on one that is only locked or away.
    pub async fn bind(setup: Setup) -> Result<Self> {
        let Setup { listen, store, recording, slots, functions } = setup;
        let listener = server::listen(listen).with_context(|| format!("cannot listen on {listen}"))?;
        let recorder = Recorder::new(store.clone(), slots, recording);
        let shared = Arc::new(Shared {
            clock: Clock::new(),
            slots,
            store,
            recorder,
            reported: Notify::new(),
            newly_registered: false.into(),
            metrics: Metrics::new()?,
            cut_calls: CancellationToken::new(),
        });
        let function = |(name, settings, backend): (Arc<str>, Settings, Box<dyn Backend>)| {
            (name.clone(), Function::new(name, settings, backend, shared.clone()))
        };
        let functions: Arc<Functions> = Arc::new(functions.into_iter().map(function).collect());

        let database = shared.store.database();
        let registered = timeout(FIRST_CONTACT_TIMEOUT, storage::register(&shared, &functions)).await;
        let registered = match registered.unwrap_or(Err(preheat_storage::Error::TimedOut)) {
            Err(error) if error.is_permanent() => return Err(error).context(format!("cannot use {database}")),
            result => result
                .inspect_err(|error| tracing::warn!("cannot use {database} yet: {error}; serving without it"))
                .ok(),
        };
        Ok(Self { listener, shared, functions, registered })
    }

    /// Where callers reach it.
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Serves until `stop` completes. Then it lets calls finish, stops the instances and writes what is buffered.
    pub async fn serve(self, stop: impl Future<Output = ()>) {
        let Self { listener, shared, functions, registered } = self;
        let mut timers = JoinSet::new();
        for function in functions.values() {
            timers.spawn(function.clone().keep_time());
        }
        let mut reporter = Reporter::new(shared.clone(), functions.clone());
        let mut database_work = JoinSet::new();
        database_work.spawn(storage::stay_registered(shared.clone(), functions.clone(), registered));
        database_work.spawn(storage::write(shared.clone()));
        database_work.spawn(storage::follow_plans(shared.clone(), functions.clone()));

        let drain = functions.values().map(|function| function.settings.drain_timeout).max().unwrap_or_default();
        let serving = async {
            server::serve(listener, shared.clone(), functions.clone(), stop, drain.into()).await;
            stop_instances(&functions).await;
        };
        tokio::select! {
            () = serving => {}
            () = reporter.run() => {}
        }

        database_work.shutdown().await;
        reporter.report();
        if !matches!(timeout(FLUSH_TIMEOUT, shared.recorder.flush(shared.clock.now())).await, Ok(Ok(()))) {
            tracing::warn!("{} is not taking writes, so what was buffered is lost", shared.store.database());
        }
        let _ = timeout(Duration::from_secs(1), shared.store.close()).await;
    }
}

async fn stop_instances(functions: &Functions) {
    functions.values().for_each(Function::close);
    if timeout(STOP_TIMEOUT, until_all(functions, |status| status.leaving == 0)).await.is_err() {
        tracing::warn!("some instances have not stopped yet");
    }
}

async fn until_all(functions: &Functions, holds: fn(PoolStatus) -> bool) {
    while !functions.values().all(|function| holds(function.status())) {
        sleep(Duration::from_millis(10)).await;
    }
}
