//! `preheat up` and `preheat gateway`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Result, bail};
use preheat_backends::{Backend, ProcessBackend};
use preheat_gateway::{Gateway, Setup};
use preheat_storage::{Database, Store};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, Function};
use crate::{log, supervisor};

#[tokio::main]
pub(crate) async fn run(config: Config, with_scaler: bool) -> Result<()> {
    let _log = log::start();
    // Each call takes two descriptors and each instance four, and the usual soft limit is 1024.
    let most_files = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files });
    let stop = stop_on_signal()?;

    let job = config.scaler_job(true);
    let Config { listen, database, recording, slots, functions, .. } = config;
    let _claim = claim(&database)?;
    let count = functions.len();
    let with_backend = |Function { name, settings, program }: Function| {
        let backend: Box<dyn Backend> = Box::new(ProcessBackend::new(name.clone(), program));
        (name, settings, backend)
    };
    let functions = functions.into_iter().map(with_backend).collect();
    let gateway =
        Gateway::bind(Setup { listen, store: Store::new(database.clone())?, recording, slots, functions }).await?;
    tracing::info!("listening on http://{} for {count} function(s), recording to {database}", gateway.address()?);

    if count == 0 {
        tracing::warn!("the config file has no [functions.NAME] table, so there is nothing to serve");
    }

    let scaler = async {
        if with_scaler {
            supervisor::supervise(job, stop.clone()).await;
        }
    };
    tokio::join!(gateway.serve(stop.cancelled()), scaler);
    Ok(())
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
