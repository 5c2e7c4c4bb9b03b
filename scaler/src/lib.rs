//! The live scaler: takes demand from a source, runs the planner, and hands its plans to a gateway or another platform.

mod checkpoints;
mod config;
mod plan_loop;
mod platforms;
mod registry;
mod report;
mod run;
mod sources;
mod summaries;

pub use config::{KnativeOptions, OpenFaasOptions, PlatformsConfig, PrometheusOptions, RuntimeSettings, ScalerConfig};
pub use run::{release, serve};

fn wall_clock() -> preheat_core::Time {
    std::time::SystemTime::now().into()
}
