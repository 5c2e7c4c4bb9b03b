//! The config file. A mistake in it is reported with the file, the line, the key and what was expected.

mod function;
mod runtime;
mod served;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use anyhow::Result;
use preheat_console::Configured;
use preheat_core::{Prices, Slots, Span};
use preheat_gateway::{AsyncRules, CertificateFiles, Limits};
use preheat_scaler::{Device, ScalerJob};
use preheat_storage::{Database, Recording};
use serde::Deserialize;

use self::function::FunctionTable;
use self::served::DockerTable;
use self::source::Source;

/// What holds for as long as a program runs.
#[derive(Debug, PartialEq)]
pub(crate) struct Config {
    pub(crate) listen: SocketAddr,
    pub(crate) tls_listen: Option<SocketAddr>,
    pub(crate) state_folder: PathBuf,
    pub(crate) database: Database,
    pub(crate) recording: Recording,
    pub(crate) slots: Slots,
    device: Device,
    weights: Option<PathBuf>,
    prices: Prices,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    listen: Option<String>,
    database: Option<String>,
    state_folder: Option<PathBuf>,
    trusted_proxies: Vec<String>,
    tls: Option<TlsTable>,
    limits: Limits,
    r#async: AsyncRules,
    docker: DockerTable,
    recording: Recording,
    scaler: ScalerTable,
    defaults: FunctionTable,
    functions: BTreeMap<String, FunctionTable>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct ScalerTable {
    slot: Option<Span>,
    device: Device,
    weights: Option<PathBuf>,
    idle_price: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct TlsTable {
    listen: String,
    certificates: Vec<CertificateFiles>,
}

impl Config {
    /// Relative paths in the file start at its folder, wherever the program is run from.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let source = Source::read(path)?;
        Self::new(&source.parse()?, &source)
    }

    /// Also what the gateway serves.
    pub(crate) fn read_whole(path: &Path) -> Result<(Self, Configured)> {
        let source = Source::read(path)?;
        let file = source.parse()?;
        Ok((Self::new(&file, &source)?, served::configured(&file, &source)?))
    }

    fn new(file: &File, source: &Source) -> Result<Self> {
        let folder = source.folder();
        let address = |text: &str, key: &[&str]| {
            let expected = format_args!(r#"expected an address and port, such as "127.0.0.1:8080", found {text:?}"#);
            text.to_socket_addrs().ok().and_then(Iterator::min).ok_or_else(|| source.error(key, expected))
        };
        let listen = address(file.listen.as_deref().unwrap_or("127.0.0.1:8080"), &["listen"])?;
        let tls_listen = file.tls.as_ref().map(|tls| address(&tls.listen, &["tls", "listen"])).transpose()?;
        let database = Database::parse(file.database.as_deref().unwrap_or("sqlite://preheat.db"), folder)
            .map_err(|expected| source.error(&["database"], expected))?;

        if let Database::Sqlite(path) = &database
            && let Some(missing) = path.parent().filter(|folder| !folder.is_dir())
        {
            return Err(
                source.error(&["database"], format_args!("expected a folder that exists, found {}", missing.display()))
            );
        }

        let slot = file.scaler.slot.unwrap_or(Span::MINUTE);
        if !(Span::SECOND..=Span::MINUTE * 60).contains(&slot) || slot.as_secs_f64().fract() != 0.0 {
            return Err(
                source.error(&["scaler", "slot"], format_args!("expected whole seconds from 1s to 1h, found {slot}"))
            );
        }
        let prices = Prices { idle: file.scaler.idle_price.unwrap_or(Prices::default().idle), ..Prices::default() };
        if !(prices.idle.is_finite() && prices.idle > 0.0) {
            return Err(source.error(&["scaler", "idle_price"], "expected dollars per GB-second, above 0"));
        }

        let weights = file.scaler.weights.as_ref().map(|weights| folder.join(weights));
        if let Some(missing) = weights.as_ref().filter(|weights| !weights.is_file()) {
            let expected = format_args!("expected a file of `preheat train`, found none at {}", missing.display());
            return Err(source.error(&["scaler", "weights"], expected));
        }

        let state_folder =
            file.state_folder.as_ref().map_or_else(|| source.path().with_extension("state"), |own| folder.join(own));
        let (recording, slots, device) = (file.recording.clone(), Slots { length: slot }, file.scaler.device);
        Ok(Self { listen, tls_listen, state_folder, database, recording, slots, device, weights, prices })
    }

    pub(crate) fn scaler_job(&self, supervised: bool) -> ScalerJob {
        let Self { database, slots, device, prices, .. } = self;
        ScalerJob {
            database: database.expose(),
            slot: slots.length,
            device: *device,
            weights: self.weights.clone(),
            prices: *prices,
            supervised,
        }
    }
}
