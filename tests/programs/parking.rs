//! Tests of parking by freezing, with real processes and containers.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::docker_engine::*;
use crate::running::*;

const PARKS: &str = "[functions.f]\npark = true\nidle = '300ms'\n";

fn is_frozen(pid: &Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid()))
        .is_ok_and(|status| status.contains("State:\tT"))
}

fn wait_until_parked(gateway: &Running, times: usize) {
    eventually("parking", || gateway.log().matches(" is parked").count() >= times);
}

fn state_of(container: &str) -> String {
    docker(&format!("inspect --format {{{{.State.Status}}}} {container}"))
}

#[test]
fn every_process_is_frozen_and_a_call_resumes_the_same_ones() {
    let site = Site::new(SQLITE, &format!("{PARKS}env.STUBBORN = '1'"));
    let gateway = site.start("gateway");
    let pids = gateway.call("f");
    wait_until_parked(&gateway, 1);
    eventually("all three frozen", || pids.iter().all(is_frozen));
    eventually("the status", || site.json("status")["functions"][0]["parked"] == 1);
    assert_eq!(gateway.metric(r#"preheat_instances{function="f",state="parked"}"#), 1.0);

    assert_eq!(gateway.call("f"), pids);
    let counts = ["starts", "resumes", "cold_starts"]
        .map(|name| gateway.metric(&format!(r#"preheat_{name}_total{{function="f"}}"#)));
    assert_eq!(counts, [1.0; 3]);
    eventually("the measurements", || {
        site.number("SELECT MIN(MAX(resume_time_us), MAX(memory_mb), MAX(parked_mb)) FROM demand") > 0
    });
}

#[test]
fn a_parked_process_gets_to_tidy_up_when_it_is_stopped() {
    let site = Site::new(SQLITE, &format!("{PARKS}parked_idle = '1s'\nstop_timeout = '1h'"));
    let gateway = site.start("gateway");
    gateway.call("f");
    wait_until_parked(&gateway, 1);
    gateway.wait_for_log("f#1 | tidied up");
}

#[test]
fn a_process_that_dies_while_parked_is_replaced() {
    let site = Site::new(SQLITE, PARKS);
    let gateway = site.start("gateway");
    let pids = gateway.call("f");
    wait_until_parked(&gateway, 1);
    kill_process(pids[0], Signal::KILL).unwrap();
    assert_ne!(gateway.call("f"), pids);
}

#[test]
fn no_process_stays_frozen_after_the_gateway_is_killed() {
    let site = Site::new(SQLITE, &format!("{PARKS}env.STUBBORN = '1'"));
    let mut gateway = site.start("gateway");
    let pids = gateway.call("f");
    wait_until_parked(&gateway, 1);
    gateway.end(Signal::KILL);
    eventually("their end", || !pids.iter().any(is_alive));
}

#[test]
fn memory_that_is_not_declared_is_priced_as_it_is_measured() {
    let program = "import os, runpy; held = b'x' * (600 << 20); runpy.run_path('function.py')";
    let site = Site::new(SQLITE, &format!("[functions.f]\ncommand = ['python3', '-c', \"{program}\"]"));
    let gateway = site.start("gateway");
    gateway.call("f");
    eventually("a measurement", || {
        site.json("status")["functions"][0]["memory_mb"].as_u64().is_some_and(|mb| (600..640).contains(&mb))
    });
    let gb_seconds =
        || (Instant::now(), gateway.metric(r#"preheat_idle_gb_seconds_total{function="f"}"#), Instant::now());
    let (first, _, last) = (gb_seconds(), std::thread::sleep(Duration::from_secs(1)), gb_seconds());
    let [shortest, longest] = [last.0 - first.2, last.2 - first.0].map(|time| time.as_secs_f64());
    assert!((shortest * 600.0..longest * 640.0).contains(&((last.1 - first.1) * 1024.0)));
}

#[test]
#[ignore = "needs gunicorn: make test-all"]
fn a_server_that_watches_its_workers_survives_a_long_freeze() {
    let site = Site::new(
        SQLITE,
        &format!(
            "{PARKS}command = ['gunicorn', '--timeout', '2', '--workers', '2', '--bind', '127.0.0.1:$PORT', 'app:app']"
        ),
    );
    std::fs::write(site.path("app.py"), "def app(_, start):\n    start('200 OK', [])\n    return [b'ok']\n").unwrap();
    let gateway = site.start("gateway");
    for times in 1..=3 {
        assert_eq!(gateway.get("/function/f/"), (200, "ok".into()));
        wait_until_parked(&gateway, times);
        std::thread::sleep(Duration::from_secs(3));
    }
    assert_eq!(gateway.get("/function/f/"), (200, "ok".into()));
    assert_eq!(gateway.metric(r#"preheat_starts_total{function="f"}"#), 1.0);
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn a_container_is_paused_and_resumed_and_adopted_as_parked_after_a_kill() {
    let image = TestImage::build("HEALTHCHECK --interval=1s --retries=1 CMD true");
    let site = Site::new(SQLITE, &format!("{PARKS}image = '{}'", image.name));
    let mut gateway = site.start("gateway");
    let container = inside(&gateway, "f", "hostname");
    wait_until_parked(&gateway, 1);
    // This is longer than a pause by someone else may last.
    std::thread::sleep(Duration::from_secs(7));
    assert_eq!((state_of(&container), inside(&gateway, "f", "hostname")), ("paused".into(), container.clone()));
    wait_until_parked(&gateway, 2);
    assert!(gateway.log().contains("is parked, and holds"));
    gateway.end(Signal::KILL);

    let mut gateway = site.start("gateway");
    wait_until_parked(&gateway, 1);
    assert_eq!(
        (state_of(&container), gateway.metric(r#"preheat_resumes_total{function="f"}"#)),
        ("paused".into(), 0.0)
    );
    assert_eq!(inside(&gateway, "f", "hostname"), container);
    wait_until_parked(&gateway, 2);
    assert!(gateway.end(Signal::TERM) && image.containers().is_empty());
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn a_users_own_container_is_not_left_paused() {
    let image = TestImage::build("");
    let name = &image.name;
    docker(&format!("create --name {name} {name}"));
    let site = Site::new(SQLITE, &format!("{PARKS}container = '{name}'"));
    let mut gateway = site.start("gateway");
    inside(&gateway, "f", "true");
    wait_until_parked(&gateway, 1);
    assert!(gateway.end(Signal::TERM));
    assert_eq!(state_of(name), "exited");
}
