//! Tests that a bad version or a half-saved config causes no outage, and that a stop loses no state.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use super::{PLAIN, plain_app};
use crate::running::*;

fn version(max: u32, keys: &str) -> String {
    format!("[functions.f]\n{PLAIN}\nmax = {max}\n{keys}")
}

/// Calls until a hundred in a row succeed, and returns how many failed before that.
fn failures_until_steady(gateway: &Running) -> u32 {
    let (mut failures, mut streak) = (0, 0);
    while streak < 100 {
        let is_served = gateway.send("POST", "/function/f/echo", &[], "mine").is_ok_and(|reply| reply.0 == 200);
        (failures, streak) = if is_served { (failures, streak + 1) } else { (failures + 1, 0) };
        assert!(failures < 50, "the calls go on failing");
        sleep(Duration::from_millis(10));
    }
    failures
}

fn rolls_back(fault: &str) {
    for max in [1, 2] {
        let (site, gateway) = plain_app(&format!("max = {max}"));
        assert_eq!(failures_until_steady(&gateway), 0);
        site.configure(&version(max, &format!("env.FAULT = '{fault}'")));
        gateway.reload();
        let mut failures = 0;
        eventually("the fault in `status`", || {
            failures += failures_until_steady(&gateway);
            let status = text(&site.run("status").stdout);
            status.contains("rolled back") && status.contains("exit code 9")
        });
        // Each crash may fail the one call that is in progress.
        let crashes = site.read("notes").matches("crashed").count();
        assert!(failures as usize <= crashes && crashes <= 2, "max = {max}: {failures} failures, {crashes} crashes");
        assert!(!gateway.get("/function/f/env").1.contains("'FAULT'"));
        assert_eq!(gateway.metric(r#"preheat_rolled_back{function="f"}"#), 1.0);

        site.configure(&version(max, "env.MENDED = ''"));
        gateway.reload();
        eventually("the mended version", || gateway.get("/function/f/env").1.contains("MENDED"));
        assert_eq!(gateway.metric(r#"preheat_rolled_back{function="f"}"#), 0.0);
    }
}

#[test]
fn a_version_that_exits_at_once_is_rolled_back() {
    rolls_back("at-once");
}

#[test]
fn a_version_that_exits_just_after_it_listens_is_rolled_back() {
    rolls_back("after-listening");
}

#[test]
fn a_version_that_exits_on_each_call_is_rolled_back() {
    rolls_back("each-call");
}

#[test]
fn a_version_that_breaks_off_each_reply_is_rolled_back() {
    let (site, gateway) = plain_app("max = 1");
    assert_eq!(failures_until_steady(&gateway), 0);
    site.configure(&version(1, "env.FAULT = 'half-replies'"));
    gateway.reload();
    assert_eq!(failures_until_steady(&gateway), 3);
    assert_eq!(gateway.metric(r#"preheat_rolled_back{function="f"}"#), 1.0);
}

#[test]
fn a_reload_of_an_empty_file_is_refused() {
    let (site, gateway) = plain_app("");
    let before = gateway.get("/function/f/pid");
    for content in ["", "\u{feff}\r\n", "# The first line of a longer file.\n"] {
        std::fs::write(site.path("preheat.toml"), content).unwrap();
        gateway.reload();
        assert_eq!(gateway.get("/function/f/pid"), before);
    }
    assert!(gateway.log().contains("is empty"));
}

#[test]
fn a_process_gets_the_time_that_it_needs_to_save_its_state() {
    let (site, mut gateway) = plain_app("env.SAVE_SECONDS = '15'");
    assert_eq!(gateway.get("/function/f/echo").0, 200);
    assert!(gateway.end(Signal::TERM) && site.read("notes").contains("saved"));
}

#[test]
fn a_process_that_outlasts_its_stop_timeout_is_killed() {
    let (site, gateway) = plain_app("env.SAVE_SECONDS = '600'\nstop_timeout = '1s'\nidle = '1s'");
    let process = gateway.call("f/pid")[0];
    gateway.wait_for_log("f#1 has stopped");
    assert!(!is_alive(&process) && !site.read("notes").contains("saved"));
}
