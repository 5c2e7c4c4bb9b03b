//! The node agent as a program of its own: on every node, it should not map the gateway's and the bench's code too.

use anyhow::{Context, Result};
use preheat_common::log;
use preheat_placer::PlacerConfig;

fn main() -> Result<()> {
    let given = std::env::var(PlacerConfig::VARIABLE).ok().zip(std::env::args().nth(1));
    let (job, node) = given.context("start the agent with `preheat place agent --node NAME`")?;
    let _log = log::start(std::env::var(log::FORMAT_VARIABLE).is_ok_and(|format| format == "json"));
    preheat_placer::run_agent(serde_json::from_str(&job)?, node)
}
