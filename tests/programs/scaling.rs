//! Tests of the live scaler. They need `preheat-ml` beside `preheat`, which testing the whole workspace builds.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use crate::running::*;

#[test]
fn a_plan_warms_an_instance_before_its_call_arrives() {
    let site = Site::new(SQLITE, "[functions.f]\nidle = '1s'\nenv.START_SECONDS = '1'");
    let up = site.start("up");
    let cold_starts = || up.metric(r#"preheat_cold_starts_total{function="f"}"#);
    // Calls at the edge of a slot would fall on either side of it at random, and would not look periodic.
    sleep(Duration::from_millis(1300 - u64::from(std::time::UNIX_EPOCH.elapsed().unwrap().subsec_millis())));
    let began = Instant::now();
    let mut last = (up.call("f"), cold_starts());
    assert_eq!(last.1, 1.0);

    let was_prewarmed = (1..18).any(|round| {
        sleep((began + Duration::from_secs(10 * round)).saturating_duration_since(Instant::now()));
        let now = (up.call("f"), cold_starts());
        let before = std::mem::replace(&mut last, now.clone());
        // A new process means that the function had scaled to zero. No cold start means that a plan woke it.
        now.0 != before.0 && now.1 == before.1
    });
    assert!(was_prewarmed);
    assert!(site.number("SELECT COUNT(*) FROM decisions WHERE warm > 0 AND reason IN ('forecast', 'corrected')") > 0);

    let explain = |arguments: &str| {
        let output = site.run(&format!("explain {arguments}"));
        text(&output.stdout) + &text(&output.stderr)
    };
    let warmed =
        site.number("SELECT MAX(slot_start_us) FROM decisions WHERE warm > 0 AND reason IN ('forecast', 'corrected')");
    let at = preheat_core::Time::from_micros(warmed as u64);
    assert!(explain(&format!("f --at {at}")).contains("the plan was 1 warm"), "{}", explain(&format!("f --at {at}")));
    let figures: serde_json::Value = explain(&format!("f --json --at {at}")).parse().unwrap();
    assert_eq!((&figures["decision"]["warm"], &figures["slot_start"]), (&1.into(), &at.to_string().into()));
    for (arguments, cause) in [("g", "there is no function"), ("f --at 1d", "no decision"), ("f --at noon", "such as")]
    {
        assert!(explain(arguments).contains(cause), "{}", explain(arguments));
    }
}

#[test]
fn killing_the_scaler_under_load_fails_no_call() {
    // On a noisy machine `f` may fall back to keep-alive. `steady` always has a plan, which shows the scaler at work.
    let site = Site::new(SQLITE, "[functions.f]\nmax = 4\n[functions.steady]\nconcurrency = 0");
    let up = site.start("up");
    let done = AtomicBool::new(false);
    let calls: usize = std::thread::scope(|scope| {
        let (up, done) = (&up, &done);
        let caller = move |path| std::iter::from_fn(|| (!done.load(SeqCst)).then(|| up.call(path))).count();
        let callers =
            ["f?sleep=0.05", "f?sleep=0.05", "f", "steady?sleep=0.05"].map(|path| scope.spawn(move || caller(path)));
        let killer = scope.spawn(|| {
            let mut last_plan = 0;
            for kills_left in [2, 1, 0] {
                eventually("a fresh plan", || site.number("SELECT MAX(made_us) FROM plans") > last_plan);
                if kills_left > 0 {
                    let scaler = up.child_named("preheat-ml").unwrap();
                    kill_process(scaler, Signal::KILL).unwrap();
                    eventually("the kill", || !is_alive(&scaler));
                    last_plan = site.number("SELECT MAX(made_us) FROM plans");
                }
            }
        });
        let killed = killer.join();
        done.store(true, SeqCst);
        killed.unwrap();
        callers.map(|caller| caller.join().unwrap()).iter().sum()
    });
    let served = |function| up.metric(&format!(r#"preheat_calls_total{{function="{function}",code="200"}}"#));
    assert_eq!(served("f") + served("steady"), calls as f64);
    assert!(calls > 100 && up.log().matches("the scaler ended").count() == 2);
}

#[test]
fn a_model_survives_a_restart_and_a_corrupt_one_is_set_aside() {
    let functions: String = (0..8).map(|index| format!("[functions.f{index}]\n")).collect();
    let site = Site::new(SQLITE, &functions);
    let (gateway, mut scaler) = (site.start("gateway"), site.start("scaler"));
    (0..8).for_each(|index| drop(gateway.call(&format!("f{index}"))));
    eventually("two checkpoints of online learning", || site.number("SELECT COUNT(*) FROM models") >= 2);
    let networks = scaler.child_named("preheat-ml").unwrap();
    scaler.end(Signal::KILL);
    eventually("the networks' process gone too", || !is_alive(&networks));
    let latest = site.number("SELECT MAX(id) FROM models");

    let mut scaler = site.start("scaler");
    scaler.wait_for_log(&format!("restored model checkpoint {latest}"));
    assert!(scaler.end(Signal::TERM));

    let latest = site.number("SELECT MAX(id) FROM models");
    site.execute("UPDATE models SET weights = substr(weights, 1, 5000) WHERE id = (SELECT MAX(id) FROM models)");
    let scaler = site.start("scaler");
    scaler.wait_for_log(&format!("model checkpoint {latest} cannot be used, and has been set aside"));
    scaler.wait_for_log(&format!("restored model checkpoint {}", latest - 1));
    assert_eq!(site.number("SELECT id FROM models WHERE set_aside IS NOT NULL"), latest);

    site.json("models pin 1");
    scaler.wait_for_log("restored model checkpoint 1, which is pinned");
    let saved = site.number("SELECT MAX(id) FROM models");
    for _ in 0..15 {
        (0..8).for_each(|index| drop(gateway.call(&format!("f{index}"))));
        sleep(Duration::from_secs(1));
    }
    assert_eq!(
        (site.number("SELECT MAX(id) FROM models"), &site.json("explain f0")["decision"]["model"]),
        (saved, &1.into())
    );
    assert!(text(&site.run(&format!("models pin {latest}")).stderr).contains("has been set aside"));
    assert!(text(&site.run("models rollback").stdout).contains("The starting weights are in use"));
    scaler.wait_for_log("restored the starting weights");
    eventually("learning again", || site.json("models")[0]["in_use"] == true);
}

#[test]
fn status_says_why_a_history_is_too_short_for_pre_warming() {
    let site = Site::new(SQLITE, "[functions.never]\n[functions.once]");
    let (mut gateway, _scaler) = (site.start("gateway"), site.start("scaler"));
    let says = |words: &str| eventually(words, || text(&site.run("status").stdout).contains(words));
    gateway.call("once");
    says("no call yet");
    says("once: Pre-warming starts in about ");
    says(", if calls come in 2 more periods of ");

    assert!(gateway.end(Signal::TERM));
    sleep(Duration::from_secs(3));
    let _gateway = site.start("gateway");
    says("once: No gateway watched ");
}

#[test]
fn hpaqt_serves_live_and_its_q_table_survives_a_restart() {
    let site = Site::new(SQLITE, "[functions.f]\npolicy = 'hpaqt:p95=2s'");
    let mut gateway = site.start("gateway");
    let table = || text(&site.run("status").stdout).lines().filter(|line| line.contains('%')).collect::<String>();
    eventually("a minute of learning", || !gateway.call("f?sleep=0.5").is_empty() && table().contains("50%  Q ="));
    assert!(gateway.end(Signal::TERM));
    let learnt = table();

    let gateway = site.start("gateway");
    gateway.call("f");
    eventually("the new pool's status", || {
        site.number("SELECT COUNT(*) FROM functions WHERE status LIKE '%\"ready\":1%'") == 1
    });
    assert_eq!(table(), learnt);
}
