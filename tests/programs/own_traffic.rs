//! Tests that replay a real gateway's database as a trace, and that play a trace through a real gateway.

use std::process::Command;

use rustix::process::Signal;

use crate::replay::{policies, replay};
use crate::running::*;
use preheat_testkit::PostgresServer;

fn a_database_replays(database: &str) {
    let site = Site::new(database, "[functions.f]\nenv.START_SECONDS = '1.2'\n[functions.g]");
    let mut gateway = site.start("gateway");
    ["f", "f?sleep=0.3", "f", "g"].into_iter().for_each(|path| drop(gateway.call(path)));
    assert!(gateway.end(Signal::TERM));
    let source = if database == SQLITE { site.path("preheat.db") } else { database.into() };
    let figures =
        |function| policies(&replay(PREHEAT, &source, &format!("--json --policy kpa --function {function}"))).remove(0);

    // With the default start of 15 s all three calls would be late, and not only the first.
    let from_rows = figures("f");
    assert!(from_rows["calls"] == 3 && from_rows["wait_seconds"].as_f64() < Some(15.0), "{from_rows}");
    site.execute("DELETE FROM invocations");
    assert_eq!([&figures("f")["calls"], &figures("g")["calls"]], [3, 1], "the demand outlives the rows");
}

#[test]
fn a_gateways_sqlite_database_replays() {
    a_database_replays(SQLITE);
}

#[test]
#[ignore = "starts a Postgres server: make test-all"]
fn a_gateways_postgres_database_replays() {
    a_database_replays(&PostgresServer::start().url());
}

#[test]
fn another_programs_database_is_refused_and_left_unchanged() {
    let site = Site::new(SQLITE, "");
    std::fs::write(site.path("preheat.db"), "").unwrap();
    site.execute("CREATE TABLE orders (id INTEGER)");
    let before = std::fs::read(site.path("preheat.db")).unwrap();
    assert!(text(&replay(PREHEAT, &site.path("preheat.db"), "--policy kpa").stderr).contains("not a Preheat database"));
    assert!(std::fs::read(site.path("preheat.db")).unwrap() == before);
}

/// How closely the live run and the replay agree depends on timing. `make results TABLES=live` measures that.
#[test]
fn a_trace_is_played_through_a_gateway_of_stand_ins() {
    let site = Site::new(SQLITE, "[functions.other]");
    let trace = site.path("trace.csv");
    std::fs::write(&trace, "HashFunction,1,2,3,4\nshop/cart,3,0,9,1\nmail,0,2,0,0\n").unwrap();
    let play =
        |gateway: &Running| replay(PREHEAT, &trace, &format!("--json --policy keep-alive --live {}", gateway.url));
    assert!(text(&play(&site.start("gateway")).stderr).contains("does not serve mail"));

    let mut config = Command::new(PREHEAT);
    config.args(["trace", "config", "--policy", "keep-alive", "--listen", "127.0.0.1:0"]).arg(&trace);
    std::fs::write(site.path("preheat.toml"), config.output().unwrap().stdout).unwrap();
    let gateway = site.start("gateway");
    let live = policies(&play(&gateway)).remove(1);
    assert!(live["policy"] == "live" && live["calls"] == 15 && live["refused_calls"] == 0, "{live}");
    assert!(live["cold_starts"].as_u64() >= Some(2) && live["idle_usd"].as_f64() > Some(0.0), "{live}");
    assert_eq!(gateway.metric(r#"preheat_calls_total{function="mail",code="204"}"#), 2.0);
}

#[test]
fn a_databases_function_is_priced_at_all_the_memory_that_it_was_given() {
    let site = Site::new(SQLITE, "[functions.f]\nmemory_mb = 4096");
    let mut gateway = site.start("gateway");
    gateway.call("f");
    assert!(gateway.end(Signal::TERM));
    policies(&replay(
        PREHEAT,
        &site.path("preheat.db"),
        &format!("--json --policy kpa --export {}", site.path("out").display()),
    ));
    assert!(site.read("out/instances.csv").contains(",4096,"), "{}", site.read("out/instances.csv"));
}
