//! Reads traces and replays them through the pools and policies that the gateway runs.

mod command;
mod progress;
mod replay;
mod report;
mod trace;

pub use command::{ModelLoader, ReplayArgs};
pub use progress::progress_bar;
pub use replay::{Figures, Replay, ReplayModel};
pub use trace::{Durations, Function, Trace};
