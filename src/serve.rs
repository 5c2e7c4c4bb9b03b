//! `preheat up`, `gateway` and `scaler`.

use std::path::Path;

use anyhow::{Context, Result};
use preheat_common::log;
use preheat_console::{Console, Dashboard, DashboardSetup, gateway_cipher};
use preheat_gateway::{Gateway, Setup};
use preheat_scaler::Controls;
use preheat_storage::{Sharing, Store, survive_file_size_limit};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::ml::Ml;
use crate::reloads::Reloads;
use crate::{state, supervisor};

pub(crate) fn run(path: &Path, with_scaler: bool) -> Result<()> {
    // On one core, threads that can take each other's work only cost.
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut runtime = if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.enable_all().build()?.block_on(serve(path, with_scaler))
}

async fn serve(path: &Path, with_scaler: bool) -> Result<()> {
    let (config, configured) = Config::read_whole(path)?;
    let _log = log::start(config.logs_json());
    // Each call takes two descriptors and each instance four, and the usual soft limit is 1024.
    let most_files = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files });
    let stop = stop_on_signal()?;
    let mut reloads = Reloads::new(path)?;

    let Config { listen, tls_listen, slots, ref database, .. } = config;
    let (store, recording, count) =
        (gateway_store(&config).await?, config.recording.clone(), configured.functions.len());
    let gateway = Gateway::bind(Setup { listen, tls_listen, store: store.clone(), recording, slots }).await?;
    let (plain, secure) = gateway.addresses()?;
    let secure = secure.map(|secure| format!(" and https://{secure}")).unwrap_or_default();
    tracing::info!("listening on http://{plain}{secure} for {count} function(s), recording to {database}");
    state::warn_if_exposed(&config, &configured);
    let console = Console::start(
        configured,
        config.state_folder.clone(),
        config.cluster.clone(),
        gateway.control(),
        store.clone(),
    )
    .await?;
    let (running, controls) = Running::start(&config, store.clone(), Some(console.clone()))?;

    let scaler = async {
        if with_scaler {
            supervisor::supervise(&config, &store, controls, stop.clone()).await;
        }
    };
    let reloading = async {
        loop {
            let (config, configured) = reloads.next(Config::read_whole).await;
            let count = configured.functions.len();
            running.take(config);
            console.reconfigure(configured).await;
            tracing::info!("the config has been reloaded, with {count} function(s)");
        }
    };
    let upkeep = async { tokio::join!(console.maintain(), reloading) };
    let mut displaced = None;
    let leaving = async {
        displaced = stop.run_until_cancelled(store.keep_claim()).await;
        stop.cancel();
        console.leave();
    };
    // A gateway that leaves a cluster must still hear who takes its functions over.
    let serving = async {
        tokio::select! {
            () = gateway.serve(console.routes(), leaving) => {}
            _ = upkeep => {}
        }
    };
    tokio::join!(serving, scaler);
    displaced.map_or(Ok(()), Err).with_context(|| format!("cannot use {database}"))
}

async fn gateway_store(config: &Config) -> Result<Store> {
    state::prepare(config, true).await?;
    // Even a Deployment of one gateway has two pods during a rollout.
    let is_pod = config.cluster.is_some() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let sharing = if config.has_peers() || is_pod { Sharing::Shared } else { Sharing::Exclusive };
    let cipher = gateway_cipher(&config.state_folder, config.has_peers())
        .inspect_err(|error| tracing::warn!("asynchronous calls are refused: {error:#}"));
    let store = Store::new(config.database.clone()).with_context(|| format!("cannot use {}", config.database))?;
    Ok(store.for_gateway(sharing).with_cipher(cipher.ok()))
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run_scaler(path: &Path) -> Result<()> {
    let config = Config::read_for_scaler(path)?;
    let _log = log::start(config.logs_json());
    let (stop, mut reloads) = (stop_on_signal()?, Reloads::new(path)?);
    let (ml, job) = (Ml::find()?.logging(config.logs_json()), config.scaler_job(false));
    state::prepare(&config, config.is_sidecar()).await?;
    let (running, mut controls) = Running::start(&config, Store::new(config.database.clone())?, None)?;
    let reloading = async {
        loop {
            running.take(reloads.next(Config::read_for_scaler).await);
            tracing::info!("the config has been reloaded");
        }
    };
    tokio::select! {
        ended = supervisor::run(&ml, &job, &mut controls, &stop) => ended,
        () = reloading => Ok(()),
    }
}

/// Those parts of a gateway or a scaler that follow the mode and the budget.
struct Running<'a> {
    config: &'a Config,
    controls: watch::Sender<Controls>,
    dashboard: Option<Dashboard>,
}

impl<'a> Running<'a> {
    /// The dashboard is the gateway's or a sidecar's. Its failure is fatal only if the config asks for it.
    fn start(config: &'a Config, store: Store, console: Option<Console>) -> Result<(Self, watch::Receiver<Controls>)> {
        let has_dashboard = console.is_some() || config.is_sidecar();
        let placer = config.has_placer.then(|| (config.placer.access.clone(), config.placer.scheduler.clone()));
        let (listen, state_folder) = (config.admin_listen, config.state_folder.clone());
        let setup = DashboardSetup { listen, state_folder, insight: config.insight(store), console, placer };
        let dashboard = match has_dashboard.then(|| Dashboard::start(setup)).transpose() {
            Err(error) if listen.is_none() => {
                tracing::warn!("there is no dashboard: {error:#}");
                None
            }
            started => started?,
        };
        tracing::info!("`kill -HUP {}` has the config read again", std::process::id());
        let (controls, receiver) = watch::channel(config.controls);
        Ok((Self { config, controls, dashboard }, receiver))
    }

    fn take(&self, mut config: Config) {
        let controls = std::mem::replace(&mut config.controls, self.config.controls);
        if config != *self.config {
            tracing::warn!(
                "the listeners, database, state_folder, log_format, [recording], [kubernetes] and the scaler's tables, \
                but for its mode, keep their values until a restart"
            );
        }
        self.dashboard.iter().for_each(|dashboard| dashboard.reconfigure(controls));
        self.controls.send_if_modified(|before| std::mem::replace(before, controls) != controls);
    }
}

/// The first SIGTERM or Ctrl-C drains. A second ends the program, and the keepers stop its instances.
fn stop_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    survive_file_size_limit();
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if stopping.is_cancelled() {
                std::process::exit(1);
            }
            tracing::info!("stopping once the calls under way have ended");
            stopping.cancel();
        }
    });
    Ok(stop)
}
