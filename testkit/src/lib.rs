//! Fixtures that the tests of several crates share.
#![allow(clippy::unwrap_used, missing_docs)]

mod fuzz;
mod postgres;

pub use fuzz::fuzz;
pub use postgres::{NOBODY, PostgresServer};
