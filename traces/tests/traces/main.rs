//! Reading traces in every format.
#![allow(clippy::unwrap_used)]

mod access;
mod counts;
mod logs;
mod prometheus;
mod reading;

use clap::Parser;
use preheat_traces::{Trace, TraceOptions};

fn options<'a>(arguments: impl IntoIterator<Item = &'a str>) -> TraceOptions {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Arguments {
        #[command(flatten)]
        options: TraceOptions,
    }
    Arguments::try_parse_from(arguments).unwrap().options
}

/// Writes the files into a folder, and reads `path` within it.
fn read<N: AsRef<str>, C: AsRef<[u8]>>(files: &[(N, C)], path: &str) -> Result<Trace, String> {
    read_with(files, path, "")
}

fn read_with<N: AsRef<str>, C: AsRef<[u8]>>(files: &[(N, C)], path: &str, arguments: &str) -> Result<Trace, String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, content)| std::fs::write(folder.path().join(name.as_ref()), content).unwrap());
    Trace::read(folder.path().join(path), &options(arguments.split_whitespace())).map_err(|error| format!("{error:#}"))
}
