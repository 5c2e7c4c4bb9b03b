//! The commands that run once and exit, and the arguments that they share.

pub(crate) mod client;
pub(crate) mod doctor;
pub(crate) mod functions;
pub(crate) mod inspect;
pub(crate) mod operate;
pub(crate) mod place;
pub(crate) mod release;
pub(crate) mod secret;
pub(crate) mod setup;

use std::fmt::Display;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

#[derive(Args)]
pub(crate) struct ConfigFile {
    /// The config file
    #[arg(long, default_value = "preheat.toml", value_name = "FILE", env = "PREHEAT_CONFIG", global = true)]
    pub(crate) config: PathBuf,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Output {
    /// Print the output as JSON
    #[arg(long, global = true)]
    json: bool,
}

/// The arguments of a command that reads the config and prints a report.
#[derive(Args)]
pub(crate) struct ReportArgs {
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

impl Output {
    fn print(self, text: impl Display, data: impl Serialize) -> Result<()> {
        let text = if self.json { serde_json::to_string_pretty(&data)? } else { text.to_string() };
        Ok(writeln!(stdout(), "{text}")?)
    }
}
