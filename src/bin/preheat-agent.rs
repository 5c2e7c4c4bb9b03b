//! The node agent as a program of its own: on every node, it should not map the gateway's and the bench's code too.

#[path = "../log.rs"]
mod log;

use anyhow::{Context, Result};
use preheat_placement::live::{self, PlacerJob};

fn main() -> Result<()> {
    let given = std::env::var(PlacerJob::VARIABLE).ok().zip(std::env::args().nth(1));
    let (job, node) = given.context("start the agent with `preheat place agent --node NAME`")?;
    let _log = log::start(std::env::var(log::FORMAT_VARIABLE).is_ok_and(|format| format == "json"));
    live::run_agent(serde_json::from_str(&job)?, node)
}
