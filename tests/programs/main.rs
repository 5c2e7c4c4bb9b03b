//! Tests of the programs as users run them, with real processes and real databases.
#![allow(clippy::unwrap_used)]

mod cluster;
mod commands;
mod damage;
mod dashboard;
mod database;
mod devices;
mod docker;
mod docker_changes;
mod docker_engine;
mod faas_netes;
mod fuzzing;
mod kept;
mod logs;
mod models;
mod openfaas;
mod other_engines;
mod own_traffic;
mod parking;
mod placing;
mod postgres_setups;
mod processes;
mod prometheus;
mod replay;
mod report;
mod running;
mod safety;
mod savings;
mod scaling;
mod serving;
mod soak;
mod state;
mod upgrade;
mod web_apps;
mod weeks;
