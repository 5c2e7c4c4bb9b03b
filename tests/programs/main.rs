//! The programs as users run them, with real processes and real databases.
#![allow(clippy::unwrap_used)]

mod database;
#[path = "../../storage/tests/storage/postgres_server.rs"]
mod postgres_server;
mod processes;
mod replay;
mod running;
mod scaling;
