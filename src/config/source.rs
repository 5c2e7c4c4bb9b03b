//! The config file as text, and errors that point into it.

use std::fmt::Display;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;
use toml::de::DeTable;

use super::environment::{Override, suggest_spelling};

const MAX_FILE: u64 = 16 << 20;

pub(super) struct Source {
    name: String,
    path: PathBuf,
    text: String,
    overrides: Vec<Override>,
}

impl Source {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        match open_text(path).and_then(|text| text.take(MAX_FILE + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("cannot read the config file {name}: it does not exist; `preheat init` writes one")
            }
            read => read.with_context(|| format!("cannot read the config file {name}"))?,
        };
        ensure!(bytes.len() as u64 <= MAX_FILE, "{name} is larger than 16 MiB, the limit for a config file");
        let text = String::from_utf8(bytes).map_err(|error| {
            let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
            anyhow!("{name}, line {line}: expected UTF-8 text; save the file in that encoding")
        })?;
        let mut overrides = Vec::new();
        for (name, value) in
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        {
            if let Some(suggestion) = suggest_spelling(&name) {
                bail!("the variable {name}: expected {suggestion}, with two underscores");
            }
            overrides.extend(Override::of(name, value));
        }
        // Sorting by name applies a table's override before the overrides of the keys in that table.
        overrides.sort_by(|one, other| one.variable.cmp(&other.variable));
        Ok(Self {
            name,
            path: std::path::absolute(path)?,
            text: text.replace("\r\n", "\n").replace('\r', "\n"),
            overrides,
        })
    }

    /// Keeps only the lines that set these keys at the top level.
    pub(super) fn with_only(self, keys: &[&str]) -> Self {
        let top_level = self.text.lines().take_while(|line| !line.trim_start().starts_with('['));
        let is_wanted = |line: &&str| line.split_once('=').is_some_and(|(key, _)| keys.contains(&key.trim()));
        Self { text: Vec::from_iter(top_level.filter(is_wanted)).join("\n"), ..self }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn is_empty(&self) -> bool {
        DeTable::parse(&self.text).is_ok_and(|document| document.get_ref().is_empty())
    }

    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let mut document = DeTable::parse(&self.text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            self.error_at(at, self.key_on_line(at), error.message())
        })?;
        self.overrides.iter().for_each(|one| one.apply(document.get_mut()));
        serde_path_to_error::deserialize(toml::Deserializer::from(document)).map_err(|error| {
            let at = error.inner().span().map_or(0, |span| span.start);
            self.error_at(at, &error.path().to_string(), preheat_core::simplify_serde_error(error.inner().message()))
        })
    }

    pub(super) fn address(&self, text: &str, key: &[&str]) -> Result<SocketAddr> {
        let expected = format_args!(r#"expected an address and port, such as "127.0.0.1:8080", found {text:?}"#);
        let address = text.to_socket_addrs().ok().and_then(Iterator::min).ok_or_else(|| self.error(key, expected))?;
        // `[::]` means every IPv4 and IPv6 address, so fall back to `0.0.0.0` if the kernel has no IPv6.
        let lacks_ipv6 = address.ip() == Ipv6Addr::UNSPECIFIED && UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_err();
        Ok(if lacks_ipv6 { (Ipv4Addr::UNSPECIFIED, address.port()).into() } else { address })
    }

    /// Builds an error about a key. If the file lacks the key, the error points at the table that should contain it.
    pub(super) fn error(&self, key: &[&str], cause: impl Display) -> anyhow::Error {
        let root = DeTable::parse(&self.text).ok();
        let (mut table, mut at) = (root.as_ref().map(|root| root.get_ref()), 0);
        for part in key {
            let Some((name, value)) = table.and_then(|table| table.get_key_value(*part)) else { break };
            (table, at) = (value.get_ref().as_table(), name.span().start);
        }
        self.error_at(at, &key.join("."), cause)
    }

    fn error_at(&self, offset: usize, key: &str, cause: impl Display) -> anyhow::Error {
        if let Some(setter) = self.overrides.iter().rev().find(|one| one.sets(key)) {
            return anyhow!("the variable {}: {cause}", setter.variable);
        }
        let key = if key.is_empty() { String::new() } else { format!("`{key}`: ") };
        anyhow!("{}, line {}: {key}{cause}", self.name, line_at(self.text.as_bytes(), offset))
    }

    /// Returns the key on the line at `offset`. The rest of the line is left out, because it may contain a password.
    fn key_on_line(&self, offset: usize) -> &str {
        let line = self.text.lines().nth(line_at(self.text.as_bytes(), offset) - 1).unwrap_or_default().trim();
        let is_key = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
        line.trim_start_matches('[').split(|c: char| !is_key(c)).next().unwrap_or_default()
    }
}

/// Opens a file in UTF-8, with or without a byte-order mark, or in UTF-16 with one.
pub(super) fn open_text(path: &Path) -> std::io::Result<impl Read> {
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(File::open(path)?))
}

fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}
