//! Tests of putting web apps to sleep: an operator's commands, Compose stacks, browsers and proxies.

mod commands;
mod compose;
mod proxies;
mod streamlit;

use std::process::Command;

use crate::running::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Returns the folder that holds conda-forge's `traefik` and `docker-compose`.
pub(crate) fn web_tools() -> String {
    let fetched = Command::new(format!("{ROOT}/scripts/web_tools.sh")).output().unwrap();
    assert!(fetched.status.success(), "{}", text(&fetched.stderr));
    text(&fetched.stdout).trim().to_owned()
}

/// Runs a command against the gateway, and returns whether it succeeded and all that it printed.
fn tell(site: &Site, gateway: &Running, command: &str) -> (bool, String) {
    let output = site.run(&format!("{command} --gateway {}", gateway.url));
    (output.status.success(), text(&output.stdout) + &text(&output.stderr))
}

#[track_caller]
fn assert_outcome((succeeded, printed): (bool, String), should_succeed: bool, expected: &str) {
    assert!(succeeded == should_succeed && printed.contains(expected), "expected {expected:?} in: {printed}");
}

fn instances(gateway: &Running, function: &str, state: &str) -> f64 {
    gateway.metric(&format!(r#"preheat_instances{{function="{function}",state="{state}"}}"#))
}
