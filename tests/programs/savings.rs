//! Tests of the modes, the warm budget, and the accuracy of the reported savings.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration as StdDuration, SystemTime};

use preheat_core::{Duration, Plan, Step, Time};
use preheat_storage::{Database, Store};
use serde_json::Value;

use crate::replay::{policies, replay};
use crate::running::*;

fn now() -> Time {
    SystemTime::now().into()
}

fn sleep_until(time: Time) {
    sleep((time - now()).into());
}

fn assert_within(share: f64, what: &str, reported: f64, real: f64) {
    println!("{what}: {reported:.4} reported, {real:.4} real");
    assert!((reported - real).abs() <= share * real.abs(), "{what}: {reported} reported, {real} real");
}

fn metric(gateway: &Running, name: &str, function: &str) -> f64 {
    gateway.metric(&format!(r#"preheat_{name}{{function="{function}"}}"#))
}

/// Two copies of each function get the same calls. One is in shadow, and the other is pre-warmed.
#[test]
#[ignore = "takes two minutes: make test-all"]
fn shadow_modes_estimate_is_within_15_percent_of_a_real_run_with_the_scaler_on() {
    const PERIODS: [u64; 7] = [7, 8, 9, 10, 11, 12, 13];
    // The copies are comparable only if their starts take equally long. Python starts slower on a busy machine.
    // They must also have one price, and their measured memory is so small that a megabyte is a quarter of it.
    let command = format!("command = ['{PREHEAT}', 'trace', 'stand-in', '1.5s']\nmemory_mb = 256");
    let function =
        |period| format!("[functions.on{period}]\n{command}\n[functions.shadow{period}]\n{command}\nmode = 'shadow'\n");
    let site = Site::new(SQLITE, &format!("idle = '4s'\n[functions.first]\n{}", PERIODS.map(function).concat()));
    let up = &site.start("up");
    eventually("the scaler at work", || {
        up.call("first?sleep=0.2");
        site.number("SELECT COUNT(*) FROM savings") > 0
    });
    let began = now().floor(Duration::SECOND) + Duration::from_millis(1500);
    std::thread::scope(|scope| {
        for (mode, period) in ["on", "shadow"].into_iter().flat_map(|mode| PERIODS.map(|period| (mode, period))) {
            scope.spawn(move || {
                for second in (0..130).step_by(period as usize) {
                    sleep_until(began + Duration::from_secs(second));
                    assert_eq!(up.get(&format!("/function/{mode}{period}")).0, 204);
                }
            });
        }
    });
    sleep(StdDuration::from_secs(2));

    let saving = site.json("status")["savings"]["shadow"].take();
    for (side, mode) in [("without", "shadow"), ("with", "on")] {
        let real = |name: &str| PERIODS.iter().map(|period| metric(up, name, &format!("{mode}{period}"))).sum::<f64>();
        let idle_usd = real("idle_gb_seconds_total") * preheat_core::Prices::default().idle;
        assert_within(
            0.15,
            &format!("idle millionths of a dollar {side} plans"),
            1e6 * saving[side]["idle_usd"].as_f64().unwrap(),
            1e6 * idle_usd,
        );
    }
    let cold = |mode: &str| {
        PERIODS.iter().map(|period| metric(up, "cold_starts_total", &format!("{mode}{period}"))).sum::<f64>()
    };
    let saved = saving["without"]["cold_starts"].as_f64().unwrap() - saving["with"]["cold_starts"].as_f64().unwrap();
    assert_within(0.15, "cold starts saved", saved, cold("shadow") - cold("on"));
    let starts: f64 = PERIODS.iter().map(|period| metric(up, "starts_total", &format!("shadow{period}"))).sum();
    assert!(saved > 10.0 && starts == cold("shadow"), "in shadow every start is for a waiting call: {saving}");
    assert_eq!(site.number("SELECT COUNT(*) FROM plans WHERE function LIKE 'shadow%'"), 0);
}

#[test]
fn a_reload_switches_the_global_mode_or_a_functions_mode_without_restarting_the_scaler() {
    let site = Site::new(SQLITE, "[functions.f]\n[functions.g]");
    let set = |all: &str, own: &str| {
        site.configure(&format!("concurrency = 0\n[functions.f]\n[functions.g]\n{own}"));
        let config = site.read("preheat.toml").replace("[scaler]", &format!("[scaler]\nmode = '{all}'"));
        std::fs::write(site.path("preheat.toml"), config).unwrap();
    };
    set("shadow", "");
    let up = site.start("up");
    let until = |what: &str, holds: &dyn Fn(&str) -> bool| {
        eventually(what, || {
            ["f", "g"].iter().for_each(|name| drop(up.call(name)));
            holds(&text(&site.run("status").stdout))
        })
    };
    let planned = || ["f", "g"].map(|name| metric(&up, "plan_in_force", name));
    until("plans in shadow", &|_| text(&site.run("explain f").stdout).contains("would have been 1 warm"));
    until("their estimate", &|status| status.contains("in shadow, pre-warming would have saved about"));
    assert_eq!((planned(), site.number("SELECT COUNT(*) FROM plans")), ([0.0; 2], 0));
    let scaler = up.child_named("preheat-ml");

    for (all, own, expected) in
        [("shadow", "mode = 'on'", [0.0, 1.0]), ("on", "mode = 'off'", [1.0, 0.0]), ("off", "mode = 'on'", [0.0; 2])]
    {
        set(all, own);
        up.reload();
        until(all, &|_| planned() == expected);
    }
    assert!(up.child_named("preheat-ml") == scaler && !up.log().contains("until a restart"));
}

#[test]
fn a_function_that_only_fails_to_start_has_no_estimated_cost_or_saving() {
    let failing = "[functions.exits]\ncommand = ['false']\n\
        [functions.hangs]\ncommand = ['sleep', '100']\nstart_timeout = '3s'";
    let site = Site::new(SQLITE, &format!("[functions.works]\n{failing}"));
    let up = site.start("up");
    let has_estimate = || site.number("SELECT COUNT(*) FROM savings WHERE function = 'works'") > 0;
    eventually("an estimate", || !up.call("works").is_empty() && has_estimate());
    for function in ["exits", "hangs", "exits"] {
        assert!(up.get(&format!("/function/{function}")).0 >= 502);
    }
    let slots = || site.number("SELECT MAX(slot_start_us) / 1000000 FROM decisions");
    let failed_by = now().index(Duration::SECOND) as i64;
    eventually("later slots", || !up.call("works").is_empty() && slots() > failed_by + 5);
    assert_eq!(site.number("SELECT COUNT(DISTINCT function) FROM decisions"), 3);
    assert_eq!(site.number("SELECT COUNT(*) FROM savings"), 1);
}

#[test]
fn a_gateway_keeps_to_its_budget_and_reloads_it_when_the_config_link_changes() {
    let behind = Site::new(SQLITE, "[functions.f]");
    let behind = behind.start("gateway");
    let functions = "[functions.a]\npriority = 1\n[functions.b]\n[functions.c]\n[functions.elsewhere]";
    let site = Site::new(SQLITE, &format!("memory_mb = 100\n{functions}\nurl = '{}/function/f'", behind.url));
    let config = site.read("preheat.toml");
    let set = |budget: u32| {
        std::fs::write(site.path(&budget.to_string()), format!("warm_budget_mb = {budget}\n{config}")).unwrap();
        std::os::unix::fs::symlink(budget.to_string(), site.path("link")).unwrap();
        std::fs::rename(site.path("link"), site.path("preheat.toml")).unwrap();
    };
    set(250);
    let gateway = site.start("gateway");
    // A function that runs elsewhere takes none of the budget.
    gateway.call("elsewhere");
    let instances = ["a", "b", "c"].map(|name| gateway.call(name)[0]);
    eventually("the least recently used gone", || instances.each_ref().map(is_alive) == [true, false, true]);
    set(100);
    eventually("all but the priority gone", || instances.each_ref().map(is_alive) == [true, false, false]);
    eventually("the status", || {
        text(&site.run("status").stdout).contains("100 MB are warm without a call, of a budget of 100")
    });
}

#[test]
fn in_replay_the_budget_beats_least_recently_used_eviction_at_the_same_cap_and_the_estimate_holds() {
    let site = Site::new(SQLITE, "");
    let row = |cell: &dyn Fn(u32) -> u32| Vec::from_iter((1..=600).map(|minute| cell(minute).to_string())).join(",");
    let timer = |index: u32| {
        format!("f{index},{}\n", row(&|minute| (minute + index).is_multiple_of(5 + 5 * (index % 3)).into()))
    };
    let trace = format!("HashFunction,{}\n{}", row(&|minute| minute), String::from_iter((0..30).map(timer)));
    std::fs::write(site.path("trace.csv"), trace).unwrap();
    let run = |arguments: &str| {
        policies(&replay(PREHEAT, &site.path("trace.csv"), &format!("--json --score-from 4h {arguments}")))
    };

    let capped = run("--warm-budget-mb 2560 --policy hprl-cas --policy keep-alive:idle=never");
    let [ours, lru] = [0, 1].map(|index| capped[index]["late_calls"].as_u64().unwrap());
    assert!(ours * 4 < lru, "{ours} late calls against {lru}");
    for result in &capped {
        let [idle_usd, cold_starts] = ["idle_usd", "cold_starts"].map(|key| result[key].as_f64().unwrap());
        let held = idle_usd / preheat_core::Prices::default().idle - cold_starts * 15.0 * 0.25;
        assert!(held < 2.5 * 6.0 * 3600.0 * 1.02, "{result}");
    }

    let standing = run("--rival-min 1 --policy hprl-cas --policy kpa");
    assert!(standing[1]["cold_starts"] == 0 && standing[0]["cost_usd"].as_f64() < standing[1]["cost_usd"].as_f64());

    let free = run("--estimate --policy hprl-cas").remove(0);
    let figure = |of: &Value| 1e3 * of["cost_usd"].as_f64().unwrap();
    assert_within(0.15, "cost", figure(&free["estimate"]["with"]), figure(&free));
    let sidecar = run("--estimate --policy kpa+floor --policy kpa");
    for (side, real) in ["with", "without"].into_iter().zip(&sidecar) {
        assert_within(0.15, side, figure(&sidecar[0]["estimate"][side]), figure(real));
    }
}

/// The function logs when it began, became ready, served and ended, by the same clock as the gateway.
#[test]
fn what_is_reported_matches_the_functions_own_log() {
    let wrapper = "command = ['bash', '-c', 'echo began $$ $EPOCHREALTIME >> diary; exec python3 function.py']";
    // The start is long, so that a busy machine's delay between the two logs is far below 1% of it.
    let settings =
        "idle = '1s'\nlinger = '1s'\nmemory_mb = 2048\nenv = { START_SECONDS = '36', QUICK_STOP = '1', DIARY = '1' }";
    let site = Site::new(SQLITE, &format!("[functions.f]\n{wrapper}\n{settings}"));
    let gateway = site.start("gateway");
    let (mut sent, count) = (Vec::new(), |event: &str| site.read("diary").matches(event).count());
    let mut call = || {
        sent.push((now() - Time::ZERO).as_secs_f64());
        gateway.call("f?sleep=0.5");
    };
    call();
    eventually("the first instance gone", || count("ended") == 1);
    let step = |after: u64, warm| Step { from: now() + Duration::from_secs(after), warm, ..Step::default() };
    let plan = Plan { steps: vec![step(0, 3), step(50, 0)], expires: now() + Duration::MINUTE * 5, outlook: None };
    let database = Database::parse(SQLITE, &site.path("")).unwrap();
    let publish = async { Store::new(database)?.publish(now(), &[("f".into(), plan)], &[]).await };
    tokio::runtime::Runtime::new().unwrap().block_on(publish).unwrap();
    eventually("the pre-warms", || gateway.metric(r#"preheat_instances{function="f",state="ready"}"#) == 3.0);
    call();
    eventually("all gone", || {
        count("ended") == 4 && gateway.metric(r#"preheat_instances{function="f",state="leaving"}"#) == 0.0
    });

    let diary = site.read("diary");
    let entries = |event: &str| {
        let words = diary.lines().filter_map(|line| line.strip_prefix(event)?.trim().split_once(' '));
        Vec::from_iter(words.map(|(pid, time)| (pid, time.replace(',', ".").parse::<f64>().unwrap())))
    };
    let sum = |event: &str| entries(event).iter().map(|(_, time)| time - sent[0]).sum::<f64>();
    let ready_at = |pid: &str| entries("ready").into_iter().find(|entry| entry.0 == pid).unwrap().1;
    let served = entries("serving");
    let own = [
        (
            "cold_starts_total",
            served.iter().zip(&sent).filter(|((pid, _), sent)| **sent < ready_at(pid)).count() as f64,
        ),
        ("call_wait_seconds_sum", sum("serving") - (sent[1] - sent[0])),
        ("idle_gb_seconds_total", 2.0 * (sum("ended") - sum("began") - (sum("served") - sum("serving")))),
        (
            "unused_starts_total",
            entries("ready").iter().filter(|(pid, _)| served.iter().all(|call| call.0 != *pid)).count() as f64,
        ),
    ];
    assert_eq!((own[0].1, own[3].1), (1.0, 2.0));
    own.into_iter().for_each(|(name, real)| assert_within(0.01, name, metric(&gateway, name, "f"), real));
    assert_eq!(site.number("SELECT SUM(cold_starts) FROM demand"), 1);
}

#[test]
#[ignore = "needs the real traces: make test-traces"]
fn on_real_traces_the_budget_beats_least_recently_used_eviction() {
    let trace = format!("{}/azure-sparse@8d..9d", std::env::var("PREHEAT_TRACES").unwrap());
    let arguments = "--json --pick sample:100 --score-from 12h --warm-budget-mb 4000 --policy hprl-cas --policy keep-alive:idle=never";
    let results =
        policies(&Command::new(PREHEAT).args(["replay", &trace]).args(arguments.split(' ')).output().unwrap());
    assert!(results[0]["late_calls"].as_u64() < results[1]["late_calls"].as_u64(), "{results:#?}");
}
