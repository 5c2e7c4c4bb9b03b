//! The programs as users run them, with real processes and real databases.
#![allow(clippy::unwrap_used)]

mod cluster;
mod database;
mod docker;
mod docker_engine;
mod openfaas;
mod own_traffic;
mod placing;
#[path = "../../storage/tests/storage/postgres_server.rs"]
mod postgres_server;
mod processes;
mod replay;
mod report;
mod running;
mod scaling;
mod serving;
mod soak;
