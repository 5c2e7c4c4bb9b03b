//! What reaches the database, and what happens when it cannot.

use std::process::Command;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, prlimit};
use sqlx::Executor;

use crate::postgres_server::PostgresServer;
use crate::running::*;

const ROWS: &str = "SELECT COUNT(*) FROM invocations WHERE function = 'f' AND status = 200";
const ARRIVALS: &str = "SELECT CAST(SUM(arrivals) AS BIGINT) FROM demand WHERE function = 'f'";

fn up_serves_from_zero_and_records(database: &str) {
    let site = Site::new(database, "[functions.f]");
    let mut up = site.start("up");
    assert_eq!(up.metric(r#"preheat_starts_total{function="f"}"#), 0.0);
    (0..25).for_each(|_| drop(up.call("f")));
    eventually("a row for each call", || site.number(ROWS) == 25);
    assert_eq!(site.number(ARRIVALS), 25);
    assert_eq!(site.number("SELECT COUNT(*) FROM invocations WHERE cold_start = 1"), 1);
    eventually("a decision of the scaler", || site.number("SELECT COUNT(*) FROM decisions") > 0);
    assert!(up.end(Signal::INT));
}

#[test]
fn up_serves_from_zero_and_records_in_sqlite() {
    up_serves_from_zero_and_records(SQLITE);
}

#[test]
#[ignore = "starts a Postgres server: make test-all"]
fn up_serves_from_zero_and_records_in_postgres() {
    up_serves_from_zero_and_records(&PostgresServer::start().url());
}

/// Makes 20 calls, some before the gateway has noticed the outage and some after.
fn serves_during_the_outage(gateway: &Running) {
    (0..10).for_each(|_| drop(gateway.call("f")));
    eventually("the outage in the metrics", || gateway.metric("preheat_storage_up") == 0.0);
    (0..10).for_each(|_| drop(gateway.call("f")));
}

fn catches_up(site: &Site, gateway: &Running, calls: i64) {
    eventually("all demand and every row", || (site.number(ARRIVALS), site.number(ROWS)) == (calls, calls));
    eventually("recovery in the metrics", || gateway.metric("preheat_storage_up") == 1.0);
}

#[test]
fn a_locked_database_fails_no_call_and_loses_none() {
    let site = Site::new(SQLITE, "[functions.f]");
    let gateway = site.start("gateway");
    site.with_database(async |connection| {
        connection.execute("BEGIN EXCLUSIVE").await.unwrap();
        serves_during_the_outage(&gateway);
    });
    catches_up(&site, &gateway, 20);
}

#[test]
fn a_database_that_cannot_grow_fails_no_call_and_loses_none() {
    let site = Site::new(SQLITE, "[functions.f]");
    // With the signal ignored, a write beyond the limit on file size fails as it does on a full disk.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#, PREHEAT]);
    let gateway = site.start_with(shell, "gateway");
    gateway.call("f");
    let usual = getrlimit(Resource::Fsize);
    prlimit(Some(gateway.pid()), Resource::Fsize, Rlimit { current: Some(1), ..usual }).unwrap();
    serves_during_the_outage(&gateway);
    prlimit(Some(gateway.pid()), Resource::Fsize, usual).unwrap();
    catches_up(&site, &gateway, 21);
}

#[test]
#[ignore = "starts a Postgres server: make test-all"]
fn postgres_being_away_at_the_start_or_later_fails_no_call_and_loses_none() {
    let server = PostgresServer::start();
    let site = Site::new(&server.url(), "[functions.f]");
    assert!(server.kill());
    let up = site.start("up");
    for calls in [20, 40] {
        serves_during_the_outage(&up);
        server.resume();
        catches_up(&site, &up, calls);
        eventually("a decision of the scaler", || site.number("SELECT COUNT(*) FROM decisions") > 0);
        assert!(server.kill());
    }
    assert!(!up.log().contains("the scaler ended"));
}

#[test]
fn a_second_gateway_on_the_same_file_is_refused() {
    let site = Site::new(SQLITE, "[functions.f]");
    let _first = site.start("gateway");
    assert!(text(&site.run("gateway").stderr).contains("another gateway is using sqlite://"));
}

#[test]
fn demand_dated_by_a_wrong_clock_does_not_stop_the_scaler() {
    let site = Site::new(SQLITE, "[functions.f]");
    let gateway = site.start("gateway");
    site.execute("INSERT INTO coverage VALUES (9000000000000000, 1, 1000000, 1000000, 0, 1)");
    let scaler = site.start("scaler");
    scaler.wait_for_log("device: ");
    std::thread::sleep(std::time::Duration::from_secs(1));
    gateway.call("f");
    eventually("a decision", || site.number("SELECT COUNT(*) FROM decisions") > 0);
}

#[test]
fn a_database_from_a_later_release_is_refused_untouched() {
    let site = Site::new(SQLITE, "[functions.f]");
    assert!(site.start("gateway").end(Signal::TERM));
    site.execute("UPDATE _sqlx_migrations SET version = 9999 WHERE version = 1");
    let before = std::fs::read(site.path("preheat.db")).unwrap();
    for subcommand in ["up", "gateway", "scaler", "status"] {
        let output = site.run(subcommand);
        assert!(!output.status.success() && text(&output.stderr).contains("schema version 9999"), "{output:?}");
    }
    assert_eq!(std::fs::read(site.path("preheat.db")).unwrap(), before);
}
