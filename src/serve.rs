//! `preheat up`, `gateway` and `scaler`.

use std::path::Path;

use anyhow::{Context, Result};
use preheat_common::log;
use preheat_console::{Console, Dashboard, DashboardSetup, Reloaded, gateway_cipher};
use preheat_gateway::{Gateway, Setup};
use preheat_scaler::RuntimeSettings;
use preheat_storage::{Sharing, Store, handle_sigxfsz};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::config::{Config, describe_functions};
use crate::ml::Ml;
use crate::reloads::Reloads;
use crate::{state, supervisor};

pub(crate) fn run(path: &Path, with_scaler: bool) -> Result<()> {
    // On a single core, a work-stealing runtime only adds overhead.
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut runtime = if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.enable_all().build()?.block_on(serve(path, with_scaler))
}

async fn serve(path: &Path, with_scaler: bool) -> Result<()> {
    let (config, configured) = Config::read_for_gateway(path)?;
    let _log = log::start(config.logs_json());
    // Each call takes two descriptors and each instance four, and the usual soft limit is 1024.
    let max_files = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: max_files, maximum: max_files });
    let stop = stop_on_signal()?;
    let mut reloads = Reloads::new(path)?;

    let Config { listen, tls_listen, slots, ref database, .. } = config;
    let (store, recording) = (gateway_store(&config).await?, config.recording.clone());
    let functions = describe_functions(configured.functions.len(), configured.discovers_containers);
    let gateway = Gateway::bind(Setup { listen, tls_listen, store: store.clone(), recording, slots }).await?;
    let (plain, secure) = gateway.addresses()?;
    let secure = secure.map(|secure| format!(" and https://{secure}")).unwrap_or_default();
    tracing::info!("listening on http://{plain}{secure} for {functions}, recording to {database}");
    state::warn_if_exposed(&config, &configured);
    let console = Console::start(
        configured,
        config.state_folder.clone(),
        config.cluster.clone(),
        gateway.control(),
        store.clone(),
        reloads.requester(),
    )
    .await?;
    let (reloadable, controls) = Reloadable::start(&config, store.clone(), Some(console.clone()))?;

    let scaler = async {
        if with_scaler {
            supervisor::supervise(&config, &store, controls, stop.clone()).await;
        }
    };
    let control = gateway.control();
    let reloading = async {
        loop {
            let (read, reply) = reloads.next(Config::read_for_gateway).await;
            control.count_reload(read.is_err());
            let result = match read {
                Ok((config, configured)) => {
                    let (functions, discovers_containers) =
                        (configured.functions.len(), configured.discovers_containers);
                    let warning = reloadable.apply(config);
                    console.reconfigure(configured).await;
                    let served = describe_functions(functions, discovers_containers);
                    tracing::info!("the config has been reloaded, with {served}");
                    Ok(Reloaded { functions, discovers_containers, warning })
                }
                Err(error) => Err(format!("the config was not reloaded: {error:#}")),
            };
            reply.map(|reply| reply.send(result));
        }
    };
    let upkeep = async { tokio::join!(console.maintain(), reloading) };
    let mut displaced = None;
    let leaving = async {
        displaced = stop.run_until_cancelled(store.hold_lock()).await;
        stop.cancel();
        console.leave();
    };
    // Upkeep continues during shutdown, so that a gateway that leaves a cluster learns who takes over its functions.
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
    let (ml, scaler_config) = (Ml::find()?.logging(config.logs_json()), config.scaler_config(false));
    state::prepare(&config, config.is_sidecar()).await?;
    let (reloadable, mut controls) = Reloadable::start(&config, Store::new(config.database.clone())?, None)?;
    let reloading = async {
        loop {
            if let (Ok(config), _) = reloads.next(Config::read_for_scaler).await {
                reloadable.apply(config);
                tracing::info!("the config has been reloaded");
            }
        }
    };
    tokio::select! {
        ended = supervisor::run(&ml, &scaler_config, &mut controls, &stop) => ended,
        () = reloading => Ok(()),
    }
}

/// The parts of a gateway or a scaler that must be told when a reload changes the mode or the budget.
struct Reloadable<'a> {
    config: &'a Config,
    controls: watch::Sender<RuntimeSettings>,
    dashboard: Option<Dashboard>,
}

impl<'a> Reloadable<'a> {
    /// Starts the dashboard for a gateway or a sidecar. A failure is fatal only if the config sets `admin_listen`.
    fn start(
        config: &'a Config,
        store: Store,
        console: Option<Console>,
    ) -> Result<(Self, watch::Receiver<RuntimeSettings>)> {
        let command = if console.is_some() { "`preheat reload` or " } else { "" };
        let has_dashboard = console.is_some() || config.is_sidecar();
        let placer = config.has_placer.then(|| (config.placer.access.clone(), config.placer.scheduler.clone()));
        let (listen, state_folder) = (config.admin_listen, config.state_folder.clone());
        let setup = DashboardSetup { listen, state_folder, inspector: config.inspector(store), console, placer };
        let dashboard = match has_dashboard.then(|| Dashboard::start(setup)).transpose() {
            Err(error) if listen.is_none() => {
                tracing::warn!("there is no dashboard: {error:#}");
                None
            }
            started => started?,
        };
        tracing::info!("to reload the config, run {command}`kill -HUP {}`", std::process::id());
        let (controls, receiver) = watch::channel(config.controls);
        Ok((Self { config, controls, dashboard }, receiver))
    }

    /// Returns a warning if the config has changes that need a restart.
    fn apply(&self, mut config: Config) -> Option<&'static str> {
        let controls = std::mem::replace(&mut config.controls, self.config.controls);
        let warning = (config != *self.config).then_some(
            "some changes need a restart: the listeners, database, state_folder, log_format, [recording], \
                [kubernetes], [placer] and the scaler's tables (except its mode) keep their values until a restart",
        );
        warning.inspect(|warning| tracing::warn!("{warning}"));
        self.dashboard.iter().for_each(|dashboard| dashboard.reconfigure(controls));
        self.controls.send_if_modified(|before| std::mem::replace(before, controls) != controls);
        warning
    }
}

/// The first SIGTERM or Ctrl-C starts draining. A second one exits at once, and the keeper processes then stop the
/// instances.
fn stop_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    handle_sigxfsz();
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
            tracing::info!("stopping once the calls in progress have finished");
            stopping.cancel();
        }
    });
    Ok(stop)
}
