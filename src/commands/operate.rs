//! `preheat reload`, `wake`, `sleep`, `restart` and `rollback`, which tell a running gateway what to do.

use anyhow::{Result, bail};
use serde_json::Value;

use super::client::{GatewayArgs, Target, ensure_success, read_json};
use crate::config::describe_functions;

pub(crate) fn reload(gateway: GatewayArgs) -> Result<()> {
    let result = read_json(gateway.request("POST", "/system/reload", None)?)?;
    let count = result["functions"].as_u64().unwrap_or_default() as usize;
    let functions = describe_functions(count, result["discovers_containers"] == true);
    let warning = result["warning"].as_str().map(|warning| format!("\nNote that {warning}.")).unwrap_or_default();
    gateway.report.output.print(format!("Reloaded the config, with {functions}.{warning}"), result)
}

pub(crate) fn wake(target: Target) -> Result<()> {
    let outcome = command(&target, "wake")?;
    target.report.output.print(format!("{} is awake.", target.name), outcome)
}

pub(crate) fn sleep(target: Target) -> Result<()> {
    let outcome = command(&target, "sleep")?;
    let state = if outcome["state"] == "asleep" { "is asleep" } else { "was stopped, but a call has woken it again" };
    target.report.output.print(format!("{} {state}.", target.name), outcome)
}

pub(crate) fn restart(target: Target) -> Result<()> {
    let outcome = start_new_version(&target, "restart")?;
    target.report.output.print(format!("{} has been restarted.", target.name), outcome)
}

pub(crate) fn rollback(target: Target) -> Result<()> {
    let outcome = start_new_version(&target, "rollback")?;
    let mut text = format!("{} runs its previous version.", target.name);
    if outcome["differs_from_config"] == true {
        text += " Change the config file too, or the gateway's next start will undo this.";
    }
    target.report.output.print(text, outcome)
}

/// Gives a command that starts a new version, and fails if the gateway has had to give up on that version.
pub(super) fn start_new_version(target: &Target, verb: &str) -> Result<Value> {
    let outcome = command(target, verb)?;
    if let Some(cause) = outcome["rolled_back_because"].as_str() {
        bail!("{} still runs its last good version, because of a fault in the new one: {cause}", target.name);
    }
    Ok(outcome)
}

/// The gateway answers once it has finished, and bounds that by the function's own timeouts.
fn command(target: &Target, verb: &str) -> Result<Value> {
    read_json(ensure_success(target.manage("POST", &format!("/system/{verb}/{}", target.name), None, None)?)?)
}
