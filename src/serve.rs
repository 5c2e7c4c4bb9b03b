//! `preheat up` and `preheat gateway`.

use anyhow::Result;
use preheat_backends::{Backend, ProcessBackend};
use preheat_gateway::{Gateway, Setup};
use preheat_storage::Store;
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
    let count = functions.len();
    let with_backend = |Function { name, settings, program }: Function| {
        let backend: Box<dyn Backend> = Box::new(ProcessBackend::new(name.clone(), program));
        (name, settings, backend)
    };
    let functions = functions.into_iter().map(with_backend).collect();
    let gateway =
        Gateway::bind(Setup { listen, store: Store::new(database.clone())?, recording, slots, functions }).await?;
    tracing::info!("listening on http://{} for {count} function(s), recording to {database}", gateway.address()?);

    let scaler = async {
        if with_scaler {
            supervisor::supervise(job, stop.clone()).await;
        }
    };
    tokio::join!(gateway.serve(stop.cancelled()), scaler);
    Ok(())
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
