//! Reads traces and replays them through the pools and policies that the gateway runs, and simulates placement.

mod assumptions;
mod command;
mod gateway_config;
mod live;
mod placement;
mod progress;
mod replay;
mod report;
mod summary;
mod sweep;
mod trace;

pub use command::{ModelLoader, ReplayArgs};
pub use live::{StandInArgs, StandInConfigArgs};
pub use placement::{ForesightLoader, SimulateArgs};
pub use progress::progress_bar;
pub use replay::{Figures, FunctionOutcome, Outcome, Replay, ReplayModel, Stretch};
pub use trace::{Durations, FetchArgs, Function, LoggedCall, Trace, TraceOptions};
