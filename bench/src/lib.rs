//! Replays traces through the pools and policies that the gateway runs, and simulates placement.

mod assumptions;
mod command;
mod counts;
mod flags;
mod gateway_config;
mod html;
mod live;
mod placement;
mod replay;
mod report;
mod summary;
mod sweep;

pub use command::{ModelLoader, ReplayArgs};
pub use live::{StandInArgs, StandInConfigArgs};
pub use placement::{ClusterFigures, ClusterModel, LoadForecasterLoader, PlacementPolicy, SimulateArgs};
pub use replay::{Figures, FunctionOutcome, Interval, Outcome, Replay, ReplayModel, SettingFlags, clock_of};
