//! Tests of the memory limit and of a server's own sleep mode, with real processes that hold real memory.

use rustix::process::Pid;

use super::*;

const SLEEPS: &str = "park = { sleep = '/sleep?level=1', wake = '/wake_up' }";

fn models(names: &[&str]) -> String {
    names.iter().map(|name| format!("[functions.{name}]\nmodels = ['{name}']\n")).collect()
}

fn is_running(pid: i64) -> bool {
    is_alive(&Pid::from_raw(pid as i32).unwrap())
}

#[test]
fn a_start_waits_until_its_victim_has_exited_and_each_device_has_its_own_limit() {
    let functions = format!("memory_mb = 300\ndevice = 'gpu0'\n{}device = 'gpu1'", models(&["a", "b", "c"]));
    let site = site("memory_limit_mb = { gpu0 = 500, gpu1 = 300 }", &functions);
    let gateway = site.start("gateway");
    let [a, c, b] = ["a", "c", "b"].map(|model| chat(&gateway, model));
    assert_eq!([a, b, c].map(is_running), [false, true, true]);
    eventually("the log", || gateway.log().contains("b#1 is ready"));
    assert!(gateway.log().find("a#1 has stopped") < gateway.log().find("b#1 is ready"));
    assert_eq!(gateway.metric(r#"preheat_evictions_total{function="a"}"#), 1.0);
    eventually("the status", || {
        text(&site.run("status").stdout).contains("on gpu0 count as 300 MB, of a limit of 500")
    });
}

#[test]
fn an_instance_that_holds_more_than_it_declares_counts_as_what_it_holds() {
    let site = site("memory_limit_mb = 300", &format!("memory_mb = 100\nenv.HOLD_MB = '220'\n{}", models(&["a", "b"])));
    let gateway = site.start("gateway");
    assert_eq!(["a", "b"].map(|model| chat(&gateway, model)).map(is_running), [false, true]);
    eventually("a note", || text(&site.run("status").stdout).contains("but `memory_mb` is 100"));
}

#[test]
fn servers_that_sleep_take_turns_without_a_new_start_and_callers_cannot_send_the_requests() {
    let site = site(
        "memory_limit_mb = 300",
        &format!("memory_mb = 200\nenv.HOLD_MB = '160'\n{SLEEPS}\n{}", models(&["a", "b"])),
    );
    let gateway = site.start("gateway");
    let first = ["a", "b"].map(|model| chat(&gateway, model));
    assert_eq!(["a", "b"].map(|model| chat(&gateway, model)), first);
    assert!(gateway.metric(r#"preheat_instance_memory_bytes{function="a",state="parked"}"#) < 40e6);
    for path in ["sleep", "wake_up?tags=weights", "%73leep/", "v1/../sleep"] {
        assert_eq!(gateway.send("POST", &format!("/function/b/{path}"), &[], "{}").unwrap().0, 403, "{path}");
    }
}

#[test]
fn a_server_that_does_not_sleep_or_wake_is_replaced_and_its_caller_is_served() {
    for (fault, logged) in [
        ("wake_up-fails", "cannot be resumed"),
        ("wake_up-hangs", "a#1 has stopped"),
        ("sleep-fails", "cannot be parked"),
    ] {
        let site = site("", &format!("idle = '200ms'\n{SLEEPS}\n{}", models(&["a"])));
        std::fs::write(site.path(fault), "").unwrap();
        let gateway = site.start("gateway");
        let first = chat(&gateway, "a");
        gateway.wait_for_log(" parked");
        assert_ne!(chat(&gateway, "a"), first, "{fault}");
        gateway.wait_for_log(logged);
    }
}

#[test]
fn check_refuses_what_can_never_run() {
    let two = models(&["a", "b"]);
    for (top, functions, cause) in [
        ("memory_limit_mb = 500", format!("memory_mb = 501\n{two}"), "a can never fit: it needs 501 MB"),
        ("memory_limit_mb = 500", format!("memory_mb = 300\n{two}min = 1"), "`min` of other functions keeps 300 MB"),
        ("memory_limit_mb = 500", two.clone(), "a needs a `memory_mb`"),
        ("memory_limit_mb = { gpu0 = 500 }", format!("memory_mb = 300\n{two}"), "devices in `memory_limit_mb`: gpu0"),
        ("memory_limit_mb = 0", two.clone(), "expected megabytes"),
        ("", format!("{two}[functions.c]\nmodels = ['a']"), "a already belongs to a"),
        ("", format!("park = true\n{two}[kubernetes]"), "Kubernetes cannot park"),
        ("memory_limit_mb = 500", "[kubernetes]".into(), "Kubernetes decides what fits"),
        ("", "[functions.a]\nurl = 'http://127.0.0.1:9'\npark = true".into(), "cannot be parked"),
        ("", format!("park = {{ sleep = '/sleep' }}\n{two}"), "a table such as"),
    ] {
        let output = site(top, &functions).run("check");
        assert!(!output.status.success() && text(&output.stderr).contains(cause), "{cause}: {}", text(&output.stderr));
    }
}

#[test]
fn the_templates_are_valid() {
    for template in ["llama.cpp", "vllm"] {
        let site = Site::with_defaults("");
        std::fs::remove_file(site.path("preheat.toml")).unwrap();
        site.json(&format!("init --template {template}"));
        assert_eq!(site.json("check")["functions"], serde_json::json!(["chat", "code"]));
    }
}
