//! The config file. A mistake in it is reported with the file, the line, the key and what was expected.

mod function;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use preheat_backends::Program;
use preheat_core::{Prices, Settings, Slots, Span};
use preheat_scaler::{Device, ScalerJob};
use preheat_storage::{Database, Recording};
use serde::Deserialize;

use self::function::FunctionTable;
use self::source::Source;

#[derive(Debug, PartialEq)]
pub(crate) struct Config {
    pub(crate) listen: SocketAddr,
    pub(crate) database: Database,
    pub(crate) recording: Recording,
    pub(crate) slots: Slots,
    device: Device,
    weights: Option<PathBuf>,
    prices: Prices,
    pub(crate) functions: Vec<Function>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Function {
    pub(crate) name: Arc<str>,
    pub(crate) settings: Settings,
    pub(crate) program: Program,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    listen: Option<String>,
    database: Option<String>,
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

impl Config {
    /// Relative paths in the file start at its folder, wherever the program is run from.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let source = Source::read(path)?;
        let file: File = source.parse()?;
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);

        let listen = file.listen.as_deref().unwrap_or("127.0.0.1:8080");
        let listen = listen.to_socket_addrs().ok().and_then(Iterator::min).ok_or_else(|| {
            source.error(
                &["listen"],
                format_args!(r#"expected an address and port, such as "127.0.0.1:8080", found {listen:?}"#),
            )
        })?;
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

        let weights = file.scaler.weights.map(|weights| folder.join(weights));
        if let Some(missing) = weights.as_ref().filter(|weights| !weights.is_file()) {
            let expected = format_args!("expected a file of `preheat train`, found none at {}", missing.display());
            return Err(source.error(&["scaler", "weights"], expected));
        }

        let default_settings = file.defaults.settings(&Settings::default(), &source, &["defaults"])?;
        let defaults = (file.defaults, default_settings);
        let functions =
            file.functions.into_iter().map(|(name, table)| table.resolve(&name, &defaults, folder, &source));
        let functions = functions.collect::<Result<_>>()?;
        let (recording, device) = (file.recording, file.scaler.device);
        Ok(Self { listen, database, recording, slots: Slots { length: slot }, device, weights, prices, functions })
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
