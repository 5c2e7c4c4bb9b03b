//! `preheat place simulate`: a cluster in virtual time, under the placer that production runs and under its rivals.

mod command;
mod engine;
mod figures;
mod papers;
mod physics;
mod schedulers;
mod statistics;
mod summary;
mod traced;
mod training;
mod world;

pub use command::{LoadForecasterLoader, SimulateArgs};
pub(crate) use summary::{PolicyResult, Summary};
