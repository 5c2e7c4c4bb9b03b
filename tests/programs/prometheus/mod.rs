//! Tests of reading demand from Prometheus servers that are replicated, late, or partly broken.

mod real_servers;
mod stand_in;

use std::collections::BTreeMap;
use std::path::Path;

use preheat_core::{Duration, Slots, Time};
use preheat_storage::{Database, Store};

use self::stand_in::{HISTORY, Moment, Script, now};
use crate::replay::{policies, replay};
use crate::running::*;

/// Returns counters that grow by ten calls a second for each service, and start high as an old process's do.
fn steady(second: u64) -> Moment {
    Moment { calls: [Some(5e6 + 10.0 * second as f64); 2], is_partial: false }
}

struct Sidecar {
    running: Running,
    site: Site,
    /// When the server's data begins.
    began: u64,
}

impl Sidecar {
    fn start(script: Script) -> Self {
        let (url, began) = script.serve();
        Self::beside(&url, &url, began)
    }

    fn beside(prometheus: &str, provider: &str, began: u64) -> Self {
        let tables = format!(
            "[prometheus]\nurl = '{prometheus}'\ncalls = 'calls_total'\nlag = '2s'\n[openfaas]\nurl = '{provider}'"
        );
        let site = Site::new(SQLITE, &tables);
        let running = site.start("scaler");
        running.wait_for_log("demand is coming in");
        Self { running, site, began }
    }

    /// Returns a service's calls in each second since the data began. Seconds in a gap are left out.
    fn calls(&self, service: &str) -> BTreeMap<u64, u32> {
        let read = async {
            let store = Store::read_only(Database::parse(SQLITE, &self.site.path("")).unwrap())?;
            store.demand_of(service, Slots { length: Duration::SECOND }, Time::ZERO, 10_000).await
        };
        let slots = tokio::runtime::Runtime::new().unwrap().block_on(read).unwrap();
        let known = slots.into_iter().filter_map(|mut slot| {
            let demand = slot.functions.pop().unwrap_or_default().1;
            (!demand.is_gap(slot.covered)).then(|| (slot.start.index(Duration::SECOND) - self.began, demand.arrivals))
        });
        known.collect()
    }

    /// Waits until `seconds` more seconds have been counted, and then returns [`Self::calls`].
    fn calls_after(&self, seconds: u64, service: &str) -> BTreeMap<u64, u32> {
        let latest = || self.calls(service).last_key_value().map_or(0, |(second, _)| *second);
        let first = latest();
        eventually("more demand", || latest() >= first + seconds);
        self.calls(service)
    }

    fn wait_for_status(&self, words: &str) {
        eventually(words, || text(&self.site.run("status").stdout).contains(words));
    }
}

#[test]
fn replicas_that_scrape_at_different_moments_give_the_true_call_count() {
    let sidecar = Sidecar::start(Script::of(|second, query| steady((second + 2 * (query % 2)).max(2))));
    let calls = sidecar.calls_after(4, "a.n");
    let (total, seconds) = (calls.values().sum::<u32>(), calls.len() as u32);
    assert!(seconds > 500 && total.abs_diff(10 * seconds) <= 40, "{total} calls in {seconds} s");
}

#[test]
fn demand_arrives_and_is_planned_for_from_a_server_that_holds_back_its_newest_30_seconds() {
    let sidecar = Sidecar::start(Script { delay: 30, ..Script::of(|second, _| steady(second)) });
    let calls = sidecar.calls_after(3, "a.n");
    assert!(calls.len() > 500 && calls.values().all(|calls| *calls == 10), "{calls:?}");
    eventually("a plan", || sidecar.site.number("SELECT COUNT(*) FROM plans") > 0);
    assert!(text(&sidecar.site.run("doctor").stdout).contains("s behind"));
}

#[test]
fn demand_arrives_from_a_server_whose_samples_are_written_later_than_its_lag() {
    let sidecar = Sidecar::start(Script { delay: 30, is_remote: true, ..Script::of(|second, _| steady(second)) });
    let calls = sidecar.calls_after(8, "a.n");
    let (total, seconds) = (calls.values().sum::<u32>(), calls.len() as u32);
    assert!(seconds > 500 && total.abs_diff(10 * seconds) <= 60, "{total} calls in {seconds} s");
}

#[test]
fn doctor_fails_if_no_demand_would_arrive() {
    let (url, _) = Script { delay: 400, ..Script::of(|second, _| steady(second)) }.serve();
    let site =
        Site::new(SQLITE, &format!("[prometheus]\nurl = '{url}'\ncalls = 'calls_total'\n[openfaas]\nurl = '{url}'"));
    let output = site.run("doctor");
    assert!(!output.status.success() && text(&output.stdout).contains("no demand would arrive"), "{output:?}");
}

#[test]
fn a_partial_answer_is_a_gap_and_not_zero_demand() {
    let sidecar = Sidecar::start(Script::of(|second, _| Moment { is_partial: second == 100, ..steady(second) }));
    let calls = sidecar.calls("a.n");
    assert!(!calls.contains_key(&100) && calls.len() > 200 && calls.values().all(|calls| *calls == 10), "{calls:?}");
    assert!(sidecar.running.log().contains("partial: a store is down"));
}

#[test]
fn a_failing_scrape_of_the_counters_is_a_gap_though_other_targets_are_up() {
    let script = Script::of(|second, _| if (100..200).contains(&second) { Moment::default() } else { steady(second) });
    let calls = Sidecar::start(script).calls("a.n");
    assert!(
        calls.range(100..200).count() == 0 && calls.len() > 400 && calls.values().all(|calls| *calls == 10),
        "{calls:?}"
    );
}

#[test]
fn one_services_missing_number_or_failing_scrape_is_a_gap_for_it_alone() {
    let sidecar = Sidecar::start(Script::of(|second, _| {
        let [a, b] = steady(second).calls;
        let b = if second >= 300 { Some(f64::NAN) } else { b.filter(|_| !(100..200).contains(&second)) };
        Moment { calls: [a, b], is_partial: false }
    }));
    let (a, b) = (sidecar.calls_after(3, "a.n"), sidecar.calls("b.n"));
    assert!(a.range(10..HISTORY).count() as u64 == HISTORY - 10 && a.values().all(|calls| *calls == 10), "{a:?}");
    assert!(
        b.range(100..200).chain(b.range(300..)).count() == 0 && b.len() > 150 && b.values().all(|calls| *calls == 10),
        "{b:?}"
    );
    sidecar.wait_for_status("Prometheus gives no number for the calls of b.n");
    eventually("a plan for the other", || sidecar.site.number("SELECT COUNT(*) FROM plans WHERE function = 'a.n'") > 0);
    assert!(!text(&sidecar.site.run("status").stdout).contains("floors are held"));
}

#[test]
fn a_replay_sends_headers_and_takes_a_failing_scrape_for_a_gap() {
    let moment = |second, _| Moment {
        calls: [steady(second).calls[0], steady(second).calls[1].filter(|_| !(120..=480).contains(&second))],
        is_partial: false,
    };
    let (url, began) = Script { header: "x-scope-orgid: team", ..Script::of(moment) }.serve();
    let run = |more: &str| {
        replay(PREHEAT, Path::new(&url), &format!("--json --policy kpa --query calls_total --since 1h {more}"))
    };
    assert!(text(&run("").stderr).contains("401"));
    assert!(text(&run("--ca-file /dev/null").stderr).contains("holds no certificate"));
    let minutes_before = (now() - began) / 60;
    let output = run("--header X-Scope-OrgID:team --function a");
    let calls = policies(&output)[0]["calls"].as_u64().unwrap();
    assert!(calls == 600 * minutes_before || calls == 600 * (minutes_before + 1), "{calls}");
    let of_both = text(&run("--header X-Scope-OrgID:team").stderr);
    assert!(of_both.contains("For 1 of 2 functions, the calls of some minutes could not be counted"), "{of_both}");
}
