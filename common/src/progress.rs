//! The progress bar of long commands.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Returns a progress bar that is drawn on standard error if that is a terminal, and is cleared when dropped.
pub fn progress_bar(message: &str, length: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg:20} {wide_bar} {percent:>3}% {eta:>4}")?;
    let bar = ProgressBar::new(length).with_style(style);
    Ok(bar.with_message(message.to_owned()).with_finish(ProgressFinish::AndClear))
}
