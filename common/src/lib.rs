//! Utilities that Preheat's programs share.

pub mod exit;
pub mod http;
pub mod log;
pub mod metrics;
mod progress;

pub use progress::progress_bar;
