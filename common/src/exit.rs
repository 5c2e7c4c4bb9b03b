//! Turns the result of `preheat` or `preheat-ml` into an exit status.

use std::io;
use std::process::ExitCode;

/// Prints the error, if there is one, and returns the exit status.
pub fn code(result: anyhow::Result<()>) -> ExitCode {
    let is_broken_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match result {
        // A broken pipe is not a failure: it means that a reader such as `head` has seen enough.
        Err(error) if !error.downcast_ref().is_some_and(is_broken_pipe) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
