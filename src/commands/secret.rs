//! `preheat secret`, which manages the secrets that deployed functions can read.

use std::fs::File;
use std::io::{IsTerminal, Read, stdin};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Args, Subcommand};
use preheat_backends::Secret;
use serde_json::json;

use super::client::{GatewayArgs, read_json};

const PATH: &str = "/system/secrets";

#[derive(Args)]
pub(crate) struct SecretArgs {
    #[command(subcommand)]
    command: Option<SecretCommand>,
    #[command(flatten)]
    gateway: GatewayArgs,
}

#[derive(Subcommand)]
enum SecretCommand {
    /// List the names of the secrets
    List,
    /// Store a secret from standard input, and replace the instances of the functions that use it
    Set {
        /// The secret's name
        name: String,
        /// Read the value from this file instead
        #[arg(long, value_name = "FILE")]
        from_file: Option<PathBuf>,
    },
    /// Remove a secret that no function uses
    Remove {
        /// The secret's name
        name: String,
    },
}

pub(crate) fn run(SecretArgs { command, gateway }: SecretArgs) -> Result<()> {
    let output = gateway.report.output;
    match command.unwrap_or(SecretCommand::List) {
        SecretCommand::List => {
            let secrets = read_json(gateway.request("GET", PATH, None)?)?;
            let names = Vec::from_iter(secrets.as_array().into_iter().flatten().filter_map(|one| one["name"].as_str()));
            output.print(names.join("\n"), json!({ "secrets": names }))
        }
        SecretCommand::Set { name, from_file } => {
            let value = BASE64_STANDARD.encode(read_value(from_file)?);
            let is_new = gateway.put(PATH, &json!({ "name": name, "rawValue": value }))?;
            let verb = if is_new { "Stored" } else { "Replaced" };
            output.print(format!("{verb} the secret {name}."), json!({ "secret": name, "created": is_new }))
        }
        SecretCommand::Remove { name } => {
            gateway.request("DELETE", PATH, Some(&json!({ "name": name })))?;
            output.print(format!("Removed the secret {name}."), json!({ "secret": name, "removed": true }))
        }
    }
}

/// The value is never an argument, because other users and the shell's history could read that.
fn read_value(file: Option<PathBuf>) -> Result<Vec<u8>> {
    let source: Box<dyn Read> = match file {
        Some(path) => Box::new(File::open(&path).with_context(|| format!("cannot read {}", path.display()))?),
        None => {
            ensure!(!stdin().is_terminal(), "pipe the value into this command, or pass --from-file FILE");
            Box::new(stdin())
        }
    };
    let mut value = Vec::new();
    source.take(Secret::MAX_BYTES as u64 + 1).read_to_end(&mut value)?;
    Ok(value)
}
