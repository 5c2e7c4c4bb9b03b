//! Tests that the live scaler remembers weeks, across restarts.

use std::collections::BTreeSet;
use std::sync::Arc;

use preheat_core::{Demand, Duration, SlotDemand, Slots, Time};
use preheat_storage::{Database, Store};
use rustix::process::Signal;
use serde_json::Value;

use crate::running::*;

const HABIT: &str = "office is usually used from 08:40 on weekdays (Asia/Kolkata).";

/// Stores four weeks of demand, up to a minute ago, with calls from 08:40 to 17:00 on weekdays in India.
fn store_four_weeks(site: &Site) {
    const AHEAD_OF_UTC: u64 = 330;
    let now = Time::from_micros(std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64);
    let (slots, last) = (Slots::default(), now.index(Duration::MINUTE) - 1);
    let slot = |minute: u64| {
        // 1970 began on a Thursday.
        let (weekday, time) = (((minute + AHEAD_OF_UTC) / 1440 + 3) % 7, (minute + AHEAD_OF_UTC) % 1440);
        let is_called = weekday < 5 && (520..1020).contains(&time) && time % 10 == 0;
        let called = is_called.then(|| ("office".into(), Demand::from_counters(1, Duration::SECOND, slots)));
        Arc::new(SlotDemand { start: slots.start(minute), covered: slots.length, functions: Vec::from_iter(called) })
    };
    let demand = Vec::from_iter((last - 28 * 1440..last).map(slot));
    let database = Database::Sqlite(site.path("preheat.db"));
    let writing = async { Store::new(database).unwrap().put_demand(now, slots, &demand).await.unwrap() };
    tokio::runtime::Runtime::new().unwrap().block_on(writing);
}

#[test]
fn a_habit_is_learnt_from_stored_demand_explained_and_kept_when_the_demand_is_gone() {
    let site = Site::new(SQLITE, "[functions.office]\nwarm_target = '99%'");
    let config = site.read("preheat.toml").replace("slot = '1s'", "slot = '1m'");
    std::fs::write(site.path("preheat.toml"), format!("time_zone = 'Asia/Kolkata'\n{config}")).unwrap();
    store_four_weeks(&site);
    let explanation = || text(&site.run("explain office").stdout);

    let mut up = site.start("up");
    eventually("the habit", || explanation().contains(HABIT));
    let dashboard = site.json("dashboard")["url"].as_str().unwrap().to_owned();
    let (address, token) = dashboard.split_once("/#token=").unwrap();
    up.url = address.into();
    let login = [("authorization", &*format!("Bearer {token}"))];
    let week: Value = up.send("GET", "/api/functions/office/week", &login, "").unwrap().1.parse().unwrap();
    let shares = |day: usize| [7, 8, 9, 17].map(|hour| (week["pattern"][day][hour].as_f64().unwrap() * 60.0).round());
    assert_eq!((shares(0), shares(6)), ([0.0, 2.0, 6.0, 0.0], [0.0; 4]));
    let calls_at_eight = week["days"].as_array().unwrap()[..6].iter().map(|day| day["hours"][8]["calls"].as_u64());
    assert_eq!(BTreeSet::from_iter(calls_at_eight), [Some(0), Some(2)].into());
    assert!(up.end(Signal::TERM));
    let saved = site.number("SELECT saved_us FROM summaries");
    site.execute("DELETE FROM coverage");
    site.execute("DELETE FROM demand");

    let _up = site.start("up");
    eventually("a new summary", || site.number("SELECT saved_us FROM summaries") > saved);
    assert!(explanation().contains(HABIT), "{}", explanation());
}
