//! Tests of the process backend.

use std::process::Command;

use rustix::process::{Signal, kill_process};

use crate::running::*;

#[test]
fn an_unused_instance_is_stopped_gently_and_its_output_is_logged() {
    // The shell dies of SIGTERM at once. Its server must still get time to tidy up.
    let site = Site::new(SQLITE, "[functions.f]\nidle = '500ms'\ncommand = ['sh', '-c', 'python3 function.py; true']");
    let gateway = site.start("gateway");
    let instance = gateway.call("f");
    gateway.wait_for_log("f#1 | tidied up");
    gateway.wait_for_log("f#1 has stopped");
    assert!(!instance.iter().any(is_alive));
    assert_ne!(gateway.call("f"), instance);
}

#[test]
fn killing_the_gateway_leaves_no_orphan_however_stubborn() {
    let site = Site::new(SQLITE, "[functions.f]\nenv.STUBBORN = ''");
    let mut up = site.start("up");
    let mut processes = up.call("f");
    up.wait_for_log("device: ");
    processes.extend(["preheat-ml", "instance-keeper"].map(|name| up.child_named(name).unwrap()));
    assert!(processes.len() == 5 && processes.iter().all(is_alive));
    up.end(Signal::KILL);
    eventually("every process gone", || !processes.iter().any(is_alive));
}

#[test]
fn killing_the_keeper_with_the_gateway_still_ends_the_program() {
    let site = Site::new(SQLITE, "[functions.f]");
    let mut gateway = site.start("gateway");
    let instance = gateway.call("f");
    kill_process(gateway.pid(), Signal::STOP).unwrap();
    kill_process(gateway.child_named("instance-keeper").unwrap(), Signal::KILL).unwrap();
    gateway.end(Signal::KILL);
    eventually("the program gone", || !instance.iter().any(is_alive));
}

#[test]
fn a_server_that_takes_one_connection_at_a_time_is_not_blocked_by_an_unused_one() {
    let site =
        Site::new(SQLITE, "[functions.f]\nconcurrency = 2\nmax = 1\nresponse_timeout = '20s'\nenv.ONE_CONNECTION = ''");
    let gateway = site.start("gateway");
    std::thread::scope(|scope| {
        let calls = [(); 2].map(|()| scope.spawn(|| gateway.call("f?sleep=0.3")));
        let [first, second] = calls.map(|call| call.join().unwrap());
        assert_eq!(first, second);
    });
}

#[test]
fn an_instance_that_is_killed_takes_its_children_with_it_and_is_replaced() {
    let site = Site::new(SQLITE, "[functions.f]\nenv.STUBBORN = ''");
    let gateway = site.start("gateway");
    let instance = gateway.call("f");
    kill_process(instance[0], Signal::KILL).unwrap();
    eventually("the kill", || !is_alive(&instance[0]));
    assert_ne!(gateway.call("f"), instance);
    gateway.wait_for_log("f#1 ended by itself: killed by signal 9");
    assert!(!instance.iter().any(is_alive));
}

#[test]
fn sigterm_lets_a_call_finish_and_records_it() {
    let site = Site::new(SQLITE, "[functions.f]");
    let mut gateway = site.start("gateway");
    let instance = std::thread::scope(|scope| {
        let call = scope.spawn(|| gateway.call("f?sleep=2"));
        eventually("a running call", || gateway.metric(r#"preheat_running_calls{function="f"}"#) == 1.0);
        kill_process(gateway.pid(), Signal::TERM).unwrap();
        call.join().unwrap()
    });
    assert!(gateway.wait());
    assert!(!instance.iter().any(is_alive));
    assert_eq!(site.number("SELECT COUNT(*) FROM invocations WHERE outcome = 'served' AND duration_us >= 2000000"), 1);
}

#[test]
fn a_function_that_exits_at_its_second_start_reports_the_cause_and_recovers() {
    let site = Site::new(SQLITE, "[functions.f]\nidle = '100ms'");
    let gateway = site.start("gateway");
    gateway.call("f");
    std::fs::write(site.path("broken"), "").unwrap();
    gateway.wait_for_log("f#1 has stopped");

    for _ in 0..100 {
        assert_eq!(gateway.get("/function/f"), (503, "function f: failed to start: exit code 7\n".into()));
    }
    assert!(gateway.metric(r#"preheat_starts_total{function="f"}"#) < 15.0);
    gateway.wait_for_log("f#2 | cannot find its settings");
    eventually("the exit code in the status", || {
        text(&site.run("status").stdout).contains("f: failed to start: exit code 7")
    });

    std::fs::remove_file(site.path("broken")).unwrap();
    eventually("recovery", || gateway.get("/function/f").0 == 200);
    eventually("a clean status", || !text(&site.run("status").stdout).contains("failed"));
}

#[test]
fn a_command_that_does_not_exist_is_named() {
    let site = Site::new(SQLITE, "[functions.f]\ncommand = ['no-such-program']");
    let (status, body) = site.start("gateway").get("/function/f");
    assert!(status == 503 && body.contains("cannot run no-such-program"), "{body}");
}

#[test]
fn without_preheat_ml_up_still_serves_and_says_what_is_missing() {
    let site = Site::new(SQLITE, "[functions.f]");
    let up = site.start_with(Command::new(site.lone_program()), "up");
    up.wait_for_log("serving without pre-warming: forecasting needs preheat-ml");
    up.call("f");
}
