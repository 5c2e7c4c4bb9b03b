//! The live scaler: takes demand from a source, runs the planner, and hands its plans to a gateway or another platform.

mod checkpoints;
mod config;
mod plan_loop;
mod platforms;
mod registry;
mod report;
mod run;
mod sources;

pub use config::{Controls, Floors, ScalerConfig};
pub use platforms::knative::KnativeOptions;
pub use platforms::openfaas::OpenFaasOptions;
pub use run::{release, serve};
pub use sources::prometheus::PrometheusOptions;

fn wall_clock() -> preheat_core::Time {
    std::time::SystemTime::now().into()
}
