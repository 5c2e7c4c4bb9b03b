//! Calls, demand, plans, decisions, models and deployments, in SQLite and Postgres alike.
//!
//! [`Store`] is the one interface to both. A gateway writes through a [`Recorder`], which never makes it wait.

mod async_calls;
mod calls;
mod database;
mod demand;
mod deployments;
mod error;
mod functions;
mod models;
mod notices;
mod placement;
mod plans;
mod recorder;
mod retention;
mod savings;
mod sql;
mod store;

pub use async_calls::{AsyncCall, DeadLetter, Message};
pub use calls::{Call, Outcome, StoredCall};
pub use database::Database;
pub use deployments::StoredDeployment;
pub use error::{Error, Result};
pub use functions::StoredFunction;
pub use models::StoredModel;
pub use plans::StoredDecision;
pub use recorder::{Recorder, RecorderHealth, Recording};
pub use store::Store;
