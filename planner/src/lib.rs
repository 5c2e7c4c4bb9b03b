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
mod horizon;
mod hysteresis;
mod instances_ahead;
mod level;
mod models;
mod oracle;
mod parking;
mod planner;
mod price_search;
mod profile;
mod queueing;
mod rollout;
mod savings;
mod slot_calls;
mod summary;
mod timetable;
mod tracker;
mod trackers;
mod weeks;

pub use correction::{ACTIONS, Corrector, LEARNT_SHARE, MAX_CORRECTION, STATE_SIZE, State, Transition};
pub use decision::{Decision, Limit, Verdict};
pub use features::{
    CompactInputs, FEATURES, FleetFeatures, HORIZON_SLOTS, HORIZONS, Inputs, Past, SEQUENCE_STEPS, SEQUENCE_WIDTH,
    Weeks,
};
pub use forecast::{Example, Forecast, Forecaster, QUANTILES, Wait};
pub use history::{KEPT_SLOTS, MissingHistory};
pub use level::Level;
pub use models::{Device, ModelChoice, Models};
pub use oracle::oracle_plan;
pub use planner::{Advice, Planner};
pub use price_search::TargetStatus;
pub use queueing::late_price;
pub use savings::Estimator;
pub use summary::Summary;
pub use trackers::Trackers;
pub use weeks::{Activity, Calendar, Clock, Fleet, Habit, REMEMBERED_SLOTS, Span, Totals};
