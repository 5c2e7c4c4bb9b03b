//! `reload`, `wake`, `sleep`, `restart`, `rollback`, `secret` and `deploy`, and what `explain` says about wakes.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Signal;

use super::*;
use crate::docker_engine::*;

/// Runs `work` while eight callers keep calling `path`. Every call must succeed, and their number is returned.
fn under_load(gateway: &Running, path: &str, work: impl FnOnce() + Send) -> usize {
    let is_done = AtomicBool::new(false);
    let call = || {
        let (status, body) = gateway.get(path);
        assert_eq!(status, 200, "{body}");
    };
    std::thread::scope(|scope| {
        let callers =
            [(); 8].map(|()| scope.spawn(|| (0..).take_while(|_| !is_done.load(SeqCst)).map(|_| call()).count()));
        let worked = scope.spawn(work).join();
        is_done.store(true, SeqCst);
        let calls = callers.into_iter().map(|caller| caller.join().unwrap()).sum();
        worked.map(|()| calls).unwrap()
    })
}

#[test]
fn reload_returns_the_result_or_the_error_and_a_refusal_is_counted() {
    let site = Site::new(SQLITE, "[functions.f]");
    let gateway = site.start("gateway");
    let refusals =
        || (gateway.metric(r#"preheat_reloads_total{result="refused"}"#), gateway.metric("preheat_reload_refused"));
    for (functions, cause) in [
        ("[functions.f\n", "line 7"),
        ("[functions.f]\ndepends_on = ['g']\n[functions.g]\ndepends_on = ['f']", "there is a circle: f -> g -> f"),
        ("[functions.f]\nhosts = ['a']\nweight = 1\n[functions.g]\nhosts = ['a']", "give each a `weight`"),
        ("[functions.f]\nwaiting_page = 'missing.html'", "missing.html"),
    ] {
        site.configure(functions);
        assert_outcome(tell(&site, &gateway, "reload"), false, cause);
    }
    assert_eq!((refusals(), gateway.call("f").len()), ((4.0, 1.0), 1));
    site.configure("[functions.f]\n[functions.g]\n[recording]\nkeep_calls = '1d'");
    assert_outcome(tell(&site, &gateway, "reload"), true, "with 2 functions.\nNote that some changes need a restart");
    assert_eq!((refusals(), gateway.call("g").len()), ((4.0, 0.0), 1));
    for command in ["reload", "wake/f", "sleep/f", "restart/f", "rollback/f"] {
        assert_eq!(gateway.send("POST", &format!("/system/{command}"), &[], "").unwrap().0, 401);
    }
}

#[test]
fn wake_and_sleep_wait_for_their_result_and_explain_says_who_woke_a_function_and_what_keeps_it_up() {
    let functions = "env.DIARY = '1'\n[functions.app]\ndepends_on = ['db']\n[functions.db]\nenv.START_SECONDS = '0.5'";
    let site = Site::new(SQLITE, &format!("{functions}\n[functions.bad]\ncommand = ['false']"));
    let mut gateway = site.start("gateway");
    let explains = |name: &str, expected: &str| {
        eventually(expected, || text(&site.run(&format!("explain {name}")).stdout).contains(expected));
    };
    assert_outcome(tell(&site, &gateway, "wake app"), true, "app is awake");
    assert_eq!([instances(&gateway, "app", "ready"), instances(&gateway, "db", "ready")], [1.0, 1.0]);
    explains("app", "Woken by    a command");
    explains("db", "Kept up by  app, which depends on it\nWoken by    app, which depends on it");
    assert_outcome(tell(&site, &gateway, "sleep db"), false, "because app depends on it");
    assert_outcome(tell(&site, &gateway, "wake bad"), false, "exit code 1");
    assert_outcome(tell(&site, &gateway, "wake other"), false, "there is no function");

    let first = gateway.call("app");
    assert_outcome(tell(&site, &gateway, "sleep app"), true, "app is asleep");
    assert!(!is_alive(&first[0]));
    eventually("db asleep", || site.json("explain db")["now"]["state"] == "asleep");
    gateway.send("GET", "/function/app/orders?key=1", &[("user-agent", "Tester/1")], "").unwrap();
    explains("app", "a call: GET /orders from 127.0.0.1 (Tester/1)");
    assert_eq!(site.json("explain app")["last_wake"]["user_agent"], "Tester/1");

    assert!(gateway.end(Signal::TERM));
    gateway.wait_for_log("db#2 has stopped");
    assert!(gateway.log().find("app#2 has stopped").unwrap() < gateway.log().find("db#2 | tidied up").unwrap());
}

#[test]
fn restart_and_rollback_under_load_fail_no_call() {
    let site = Site::new(SQLITE, "[functions.f]\nenv.KEY = 'one'");
    let gateway = site.start("gateway");
    let first = gateway.call("f");
    let serves = |key: &str| {
        let environment = std::fs::read(format!("/proc/{}/environ", gateway.call("f")[0].as_raw_pid())).unwrap();
        assert!(text(&environment).contains(&format!("KEY={key}\0")), "expected version {key}");
    };
    let calls = under_load(&gateway, "/function/f?sleep=0.02", || {
        assert_outcome(tell(&site, &gateway, "rollback f"), false, "no earlier version");
        assert_outcome(tell(&site, &gateway, "restart f"), true, "restarted");
        assert_ne!(gateway.call("f"), first);
        site.configure("[functions.f]\nenv.KEY = 'two'");
        assert_outcome(tell(&site, &gateway, "reload"), true, "");
        assert_outcome(tell(&site, &gateway, "wake f"), true, "");
        serves("two");
        assert_outcome(tell(&site, &gateway, "rollback f"), true, "Change the config file too");
        serves("one");
        assert_outcome(tell(&site, &gateway, "reload"), true, "");
        assert_outcome(tell(&site, &gateway, "restart f"), true, "");
        serves("one");
        assert_outcome(tell(&site, &gateway, "rollback f"), true, "previous version.\n");
        serves("two");
    });
    println!("{calls} calls, and none failed");
    assert!(calls > 50);
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn deploy_waits_for_the_start_and_a_rollback_lasts_beyond_a_restart_of_the_gateway() {
    let (image, broken) = (TestImage::build("ENV LISTEN_AFTER=1"), TestImage::build(r#"ENTRYPOINT ["false"]"#));
    let site = Site::new(SQLITE, "");
    let mut gateway = site.start("gateway");
    std::fs::write(site.path("key"), "hunter2").unwrap();
    assert_outcome(tell(&site, &gateway, "secret set key --from-file key"), true, "Stored the secret key");
    assert_outcome(tell(&site, &gateway, "secret"), true, "key\n");
    let deploy = |gateway: &Running, image: &TestImage, version: u32| {
        tell(&site, gateway, &format!("deploy f --image {} --env V={version} --secret key", image.name))
    };
    assert_outcome(deploy(&gateway, &image, 1), true, "It is ready");
    assert_eq!(
        (instances(&gateway, "f", "ready"), inside(&gateway, "f", "cat /var/openfaas/secrets/key")),
        (1.0, "hunter2".into())
    );
    assert_outcome(deploy(&gateway, &broken, 2), false, "still runs its last good version");
    let calls = under_load(&gateway, "/function/f/cgi-bin/run?true", || {
        assert_outcome(deploy(&gateway, &image, 3), true, "It is ready");
        assert_eq!(inside(&gateway, "f", "echo $V"), "3");
        assert_outcome(tell(&site, &gateway, "rollback f"), true, "previous version.\n");
        assert_eq!(inside(&gateway, "f", "echo $V"), "1");
    });
    println!("{calls} calls, and none failed");

    assert!(gateway.end(Signal::TERM));
    let mut gateway = site.start("gateway");
    assert_eq!(inside(&gateway, "f", "echo $V"), "1");
    assert_outcome(tell(&site, &gateway, "rollback f"), true, "");
    assert_eq!(inside(&gateway, "f", "echo $V"), "3");
    assert_outcome(tell(&site, &gateway, "secret remove key"), false, "the function f uses this secret");
    assert!(gateway.end(Signal::TERM));
}

#[test]
fn the_access_log_is_replayed_without_its_robots_and_is_reopened_at_a_reload() {
    let site = Site::new(SQLITE, "ignore_user_agents = ['monitor']\n[functions.f]\n[functions.g]");
    std::fs::write(site.path("preheat.toml"), format!("access_log = 'access.log'\n{}", site.read("preheat.toml")))
        .unwrap();
    let mut gateway = site.start("gateway");
    for function in ["f", "g", "f"] {
        gateway.call(function);
        gateway.send("GET", "/function/f", &[("user-agent", "Monitor")], "").unwrap();
    }
    eventually("six lines", || site.read("access.log").lines().count() == 6);
    std::fs::create_dir(site.path("logs")).unwrap();
    std::fs::rename(site.path("access.log"), site.path("logs/access.log.1")).unwrap();
    gateway.reload();
    gateway.call("g");
    assert!(gateway.end(Signal::TERM));
    std::fs::rename(site.path("access.log"), site.path("logs/access.log")).unwrap();
    let figures = &site.json("replay logs --policy keep-alive --concurrency 0")["policies"][0];
    assert_eq!((&figures["calls"], &figures["starts"]), (&4.into(), &2.into()));
}
