//! How `preheat` and `preheat-ml` end.

use std::io;
use std::process::ExitCode;

/// Prints the error, if there is one, and returns the exit status.
pub fn code(result: anyhow::Result<()>) -> ExitCode {
    let is_cut_short = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match result {
        // Whoever read our output has seen enough, as `head` does.
        Err(error) if !error.downcast_ref().is_some_and(is_cut_short) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
