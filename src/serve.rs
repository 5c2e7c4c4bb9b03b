//! `preheat up` and `preheat gateway`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use anyhow::{Result, bail};
use preheat_console::Console;
use preheat_gateway::{Gateway, Setup};
use preheat_storage::{Database, Store};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::{log, supervisor};

pub(crate) fn run(path: &Path, with_scaler: bool) -> Result<()> {
    // On one core, threads that can take each other's work only cost.
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut runtime = if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.enable_all().build()?.block_on(serve(path, with_scaler))
}

async fn serve(path: &Path, with_scaler: bool) -> Result<()> {
    let (config, configured) = Config::read_whole(path)?;
    let _log = log::start();
    // Each call takes two descriptors and each instance four, and the usual soft limit is 1024.
    let most_files = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files });
    let stop = stop_on_signal()?;
    let hangups = signal(SignalKind::hangup())?;

    let Config { listen, tls_listen, slots, ref database, .. } = config;
    let _claim = claim(database)?;
    let (store, recording, count) =
        (Store::new(database.clone())?, config.recording.clone(), configured.functions.len());
    let gateway = Gateway::bind(Setup { listen, tls_listen, store: store.clone(), recording, slots }).await?;
    let (plain, secure) = gateway.addresses()?;
    let secure = secure.map(|secure| format!(" and https://{secure}")).unwrap_or_default();
    tracing::info!("listening on http://{plain}{secure} for {count} function(s), recording to {database}");
    let console =
        Console::start(configured, config.state_folder.clone(), config.cluster.clone(), gateway.control(), store)
            .await?;

    let scaler = async {
        if with_scaler {
            supervisor::supervise(config.scaler_job(true), stop.clone()).await;
        }
    };
    let upkeep = async { tokio::join!(console.maintain(), reload_on(hangups, path, &config, &console)) };
    let leaving = async {
        stop.cancelled().await;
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
    Ok(())
}

/// A file with a mistake changes nothing.
async fn reload_on(mut hangups: Signal, path: &Path, running: &Config, console: &Console) {
    while hangups.recv().await.is_some() {
        let path = path.to_owned();
        match tokio::task::spawn_blocking(move || Config::read_whole(&path)).await.map_err(Into::into).flatten() {
            Err(error) => tracing::error!("the config was not reloaded: {error:#}"),
            Ok((config, configured)) => {
                if config != *running {
                    let fixed =
                        "listen, tls.listen, database, state_folder, [recording], [kubernetes] and the scaler's tables";
                    tracing::warn!("{fixed} keep their values until a restart");
                }
                let count = configured.functions.len();
                console.reconfigure(configured).await;
                tracing::info!("the config has been reloaded, with {count} function(s)");
            }
        }
    }
}

/// Two config files in one folder share the default database, where each gateway would replace the other's
/// functions. The claim is an abstract socket, which the kernel releases however this process ends.
fn claim(database: &Database) -> Result<Option<UnixDatagram>> {
    let Database::Sqlite(path) = database else { return Ok(None) };
    let mut name = DefaultHasher::new();
    (path.parent().and_then(|folder| folder.canonicalize().ok()), path.file_name()).hash(&mut name);
    match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("preheat/database/{:x}", name.finish()))?) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            bail!("another gateway is using {database}; give each a `database` of its own")
        }
        claim => Ok(Some(claim?)),
    }
}

/// The first SIGTERM or Ctrl-C drains. A second ends the program, and the keepers stop its instances.
fn stop_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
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
