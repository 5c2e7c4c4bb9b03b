//! The node agent. It runs on every node, so it is a separate binary that does not load the gateway and benchmark code.

use anyhow::{Context, Result};
use preheat_common::log;
use preheat_placer::PlacerConfig;

fn main() -> Result<()> {
    let arguments = std::env::var(PlacerConfig::VARIABLE).ok().zip(std::env::args().nth(1));
    let (config, node) = arguments.context("start the agent with `preheat place agent --node NAME`")?;
    let _log = log::start(std::env::var(log::FORMAT_VARIABLE).is_ok_and(|format| format == "json"));
    preheat_placer::run_agent(serde_json::from_str(&config)?, node)
}
