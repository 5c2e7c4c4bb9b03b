//! Stores calls, demand, plans, decisions, models and deployments in SQLite or Postgres.
//!
//! [`Store`] is the interface to both databases. A gateway writes through a [`Recorder`], so that it never waits.

mod async_calls;
mod calls;
mod check;
mod cipher;
mod database;
mod demand;
mod deployments;
mod error;
mod functions;
mod gaps;
mod locked_file;
mod models;
mod move_note;
mod notices;
mod placement;
mod plans;
mod postgres_errors;
mod raised_replicas;
mod recorder;
mod retention;
mod savings;
mod schema;
mod sql;
mod sqlite;
mod store;
mod summaries;
mod wakes;

pub use async_calls::{AsyncCall, DeadLetter, Message};
pub use calls::{Call, Outcome, StoredCall};
pub use cipher::Cipher;
pub use database::Database;
pub use demand::DemandTotal;
pub use deployments::StoredDeployment;
pub use error::{Error, Result};
pub use functions::StoredFunction;
pub use gaps::{Share, ownership_weight};
pub use locked_file::LockedFile;
pub use models::StoredModel;
pub use move_note::MoveNote;
pub use notices::Topic;
pub use plans::StoredDecision;
pub use raised_replicas::RaisedReplicas;
pub use recorder::{Recorder, RecorderHealth, RecordingConfig};
pub use sqlite::JOURNAL_SUFFIXES;
pub use store::{Sharing, Store, StoreHealth, handle_sigxfsz};
