//! Tests the real networks with the shipped weights, in the planner and in the replay.
#![allow(clippy::unwrap_used)]

mod cases;
mod networks;
mod weeks;
