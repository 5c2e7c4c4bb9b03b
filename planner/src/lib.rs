//! HPRL-CAS: turns demand records into plans.
//!
//! This crate does no I/O and reads no clock, so the live scaler and the replay run the same [`Planner`].
//! The two networks sit behind [`Forecaster`] and [`Corrector`], so this crate does not depend on libtorch.

mod budget;
mod comparison;
mod correction;
mod decision;
mod fallback;
mod features;
mod forecast;
mod history;
mod hysteresis;
mod models;
mod oracle;
mod planner;
mod profile;
mod queueing;
mod savings;
mod scale_down_delay;
mod timetable;
mod tracker;
mod trackers;

pub use correction::{ACTIONS, Corrector, MAX_CORRECTION, STATE_SIZE, State, Transition};
pub use decision::{Decision, Limit, Verdict};
pub use features::{FEATURES, Inputs, Past, SEQUENCE_STEPS, SEQUENCE_WIDTH};
pub use forecast::{Example, Forecast, Forecaster, QUANTILES};
pub use history::{KEPT_SLOTS, Level, MissingHistory};
pub use models::{Device, ModelChoice, Models};
pub use oracle::oracle_plan;
pub use planner::{Advice, Planner};
pub use queueing::late_price;
pub use savings::Estimator;
pub use trackers::Trackers;
