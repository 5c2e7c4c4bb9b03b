//! Tests of `preheat replay --report`.

use std::process::Command;

use crate::replay::{policies, replay, trace_in};
use crate::running::*;

const HOSTILE: &str = "</td><script>document.body.remove()</script><img src=x>";

fn page_in(site: &Site) -> String {
    let trace = trace_in(site);
    std::fs::write(&trace, std::fs::read_to_string(&trace).unwrap().replace("timer", HOSTILE)).unwrap();
    let output = replay(PREHEAT, &trace, &format!("--score-from 1h --report {}", site.path("page.html").display()));
    let is_comparison =
        |line: &str| line.contains("did as well as hprl-cas") && line.contains("on both cost and late calls");
    assert!(text(&output.stdout).lines().any(is_comparison), "{output:?}");
    std::fs::read_to_string(site.path("page.html")).unwrap()
}

#[test]
fn the_config_on_the_page_starts_a_gateway() {
    let site = Site::new(SQLITE, "");
    let page = page_in(&site);
    let config = page.split_once("<pre").unwrap().1.split(['>', '<']).nth(1).unwrap().replace("&quot;", "\"");
    std::fs::write(site.path("preheat.toml"), format!("listen = '127.0.0.1:0'\n{config}")).unwrap();
    assert!(site.start("gateway").log().contains("for 2 functions"));
}

#[test]
#[ignore = "starts Chromium: make test-all"]
fn in_chromium_the_page_has_its_charts_shows_names_as_text_and_loads_nothing() {
    let site = Site::new(SQLITE, "");
    page_in(&site);
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]);
    chromium.arg(format!("--user-data-dir={}", site.path("profile").display())).arg(site.path("page.html"));
    let document = text(&chromium.output().unwrap().stdout);

    assert!(
        document.contains(&format!("<code>{}</code>", HOSTILE.replace('<', "&lt;").replace('>', "&gt;"))),
        "{document}"
    );
    let elements = |name: &str| document.matches(&format!("<{name}")).count();
    assert!(elements("circle") > 40 && elements("svg") >= 5 && !document.contains("NaN"));
    assert_eq!(["link", "iframe", "object"].map(elements), [0; 3]);
    assert!(!document.contains("url(") && !document.contains("href="));
}

/// Replays a log, and returns the report page and the results of all policies.
fn page_of(site: &Site, log: &str, arguments: &str) -> (String, Vec<serde_json::Value>) {
    std::fs::write(site.path("log.csv"), log).unwrap();
    let arguments = format!("--json --report {} {arguments}", site.path("page.html").display());
    let results = policies(&replay(PREHEAT, &site.path("log.csv"), &arguments));
    (site.read("page.html").replace("&quot;", "\""), results)
}

#[test]
fn the_page_recommends_the_policy_that_did_best_and_not_the_first() {
    let site = Site::new(SQLITE, "");
    // The calls are 11 minutes apart, so the first policy pays for nearly all the time and is cold for every call.
    let log = format!("time\n{}", String::from_iter((0..25).map(|call| format!("{}\n", call * 660))));
    let (page, results) = page_of(&site, &log, "--policy keep-alive:idle=10m");
    let recommended = page.split_once("\npolicy = \"").unwrap().1.split('"').next().unwrap();
    let total = |policy: &str| {
        let result = results.iter().find(|result| result["policy"] == policy).unwrap();
        result["cost_usd"].as_f64().unwrap() + result["late_usd"].as_f64().unwrap()
    };
    assert!(total(recommended) < total("keep-alive:idle=10m"), "{recommended}");
    let names = results.iter().map(|result| result["policy"].as_str().unwrap());
    for rival in names.filter(|name| name.starts_with("keep-alive") || name.starts_with("kpa")) {
        assert!(total(recommended) <= total(rival), "{recommended} lost to {rival}");
    }
    assert!(page.contains(&format!("<code>{recommended}</code> did best")));
    let (page, _) = page_of(&site, &log, "--policy keep-alive --score-from 264m30s");
    assert!(page.contains("no recommendation, because no call was scored") && !page.contains("<pre"));
}

#[test]
fn no_chart_of_calls_is_empty() {
    let site = Site::new(SQLITE, "");
    let rows =
        |name: &str, hour: u64| String::from_iter((0..20).map(|call| format!("{},{name}\n", hour * 3600 + call * 400)));
    let log = format!("time,function\n{}{}", rows("morning", 0), rows("night", 20));
    let (page, _) = page_of(&site, &log, "--policy keep-alive:idle=10m");
    let charts = Vec::from_iter(page.split("<polygon class=\"demand\" points=\"").skip(1));
    assert_eq!(charts.len(), 3);
    for chart in charts {
        let heights = Vec::from_iter(
            chart.split('"').next().unwrap().split_whitespace().map(|point| point.split(',').nth(1).unwrap()),
        );
        assert!(heights.iter().any(|height| *height != heights[0]));
    }
}

#[test]
fn the_page_states_how_the_log_was_read_and_what_was_assumed() {
    let site = Site::new(SQLITE, "");
    let rows = String::from_iter((0..24).map(|hour| format!("{},60,120,-\n", 1_709_294_400 + hour * 3600)));
    let log = format!("start_time,calls,duration,response_flags\n{rows}1677758400,1,120,-\n");
    let (page, results) = page_of(&site, &log, "--policy keep-alive");
    for assumption in [
        "in milliseconds, as Envoy writes it",
        "spread over 1h",
        "log.csv, line 26, 365 days before the rest",
        "one call at a time",
        "256 MB",
        "15s to start",
    ] {
        assert!(page.contains(assumption), "{assumption}");
    }
    assert_eq!(results[0]["active_minutes"], 24 * 60);
}

#[test]
fn the_page_opens_with_one_sentence_and_shows_the_usual_rivals_the_targets_and_a_week() {
    let site = Site::new(SQLITE, "");
    // Calls come every 20 minutes in office hours, for 16 days from Friday 1 March 2024.
    let times = (0..16).flat_map(|day| (0..24).map(move |call| 1_709_280_000 + day * 86_400 + call * 1200));
    let log = format!("time\n{}", String::from_iter(times.map(|time| format!("{time}\n"))));
    let (page, results) = page_of(&site, &log, "--time-zone Europe/Berlin --schedule 08:00-18:00");

    let scored_days = 15.0 + 461.0 / 1440.0;
    let monthly = |policy: &str| {
        let result = results.iter().find(|result| result["policy"] == policy).unwrap();
        preheat_core::dollars(result["cost_usd"].as_f64().unwrap() * 30.0 / scored_days)
    };
    let opening =
        format!("<h1>Always-on costs ${} a month; Preheat costs ${}, and ", monthly("always-on"), monthly("hprl-cas"));
    assert!(page.contains(&opening), "{opening} in {page:.4000}");
    let schedule = format!("<td>Your schedule</td><td>${}</td><td>", monthly("schedule"));
    let rows = ["A 10-minute timer", "Knative", &schedule, "warm_target = \"99.5%\"", ">99.9%</text>"];
    for part in
        rows.into_iter().chain(["One week: 4 March to 10 March", ">Tue 5 Mar<", "time_zone = \"Europe/Berlin\""])
    {
        assert!(page.contains(part), "{part}");
    }
}

#[test]
fn a_page_about_keda_compares_with_keda_and_one_about_a_cluster_states_its_nodes() {
    let site = Site::new(SQLITE, "");
    let log = std::fs::read_to_string(trace_in(&site)).unwrap();
    let (page, results) = page_of(&site, &log, "--policy keda+floor");
    assert!(page.contains("<code>keda+floor</code> against <code>keda</code>") && page.contains("<td>KEDA</td>"));
    assert!(results.iter().any(|result| result["policy"] == "keda+floor:cooldown=1m,delay=0s"), "{results:?}");
    assert!(!page.contains("Node-hours") && !page.contains("OpenFaaS"));

    let (page, results) = page_of(&site, &log, "--policy keep-alive --nodes 3 --placer spread");
    assert!(page.contains(&format!("<td>{:.1}</td>", results[0]["node_hours"].as_f64().unwrap())));
    assert!(page.contains("Instances run on at most 3 nodes of 8192 MB"));
}
