//! HPRL-CAS: from demand records to plans.
//!
//! The [`Planner`] does no I/O and reads no clock, so the live scaler and the replay run the same one.
//! Its two networks sit behind [`Forecaster`] and [`Corrector`], which keeps libtorch out of this crate.

mod board;
mod budget;
mod checkpoints;
mod correction;
mod decision;
mod dips;
mod features;
mod forecast;
mod history;
pub mod http;
mod job;
mod models;
mod oracle;
mod planner;
mod planning;
mod platforms;
mod pool_model;
mod profile;
mod prometheus;
mod report;
mod run;
mod savings;
mod scorecard;
mod steady;
mod timetable;
mod tracker;
mod watched;

pub use correction::{ACTIONS, Corrector, MAX_CORRECTION, STATE_SIZE, State, Transition};
pub use decision::{Decision, Limit, Missing, Verdict};
pub use features::{FEATURES, Inputs, Past, SEQUENCE_STEPS, SEQUENCE_WIDTH};
pub use forecast::{Example, Forecast, Forecaster, QUANTILES};
pub use history::Level;
pub use job::{Controls, Floors, ScalerJob};
pub use models::{Device, ModelChoice, Models};
pub use oracle::oracle_plan;
pub use planner::{Advice, Planner};
pub use platforms::knative::KnativeOptions;
pub use platforms::openfaas::OpenFaasOptions;
pub use pool_model::late_price;
pub use prometheus::{
    Answer, Client, Counter, Partial, Preset, PrometheusOptions, Queries, Series, Target, Targets, by_process,
    scraped_demand,
};
pub use run::{release, serve};
pub use savings::Estimator;

fn wall_clock() -> preheat_core::Time {
    std::time::SystemTime::now().into()
}
