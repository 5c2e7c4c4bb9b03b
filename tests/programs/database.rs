//! Tests of what is written to the database, and of what happens when writing fails.

use std::process::Command;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use sqlx::Executor;

use crate::running::*;
use crate::state::refusal;
use preheat_testkit::PostgresServer;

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
    let gateway = site.start("gateway");
    gateway.call("f");
    // A write beyond the limit on file size fails as it does on a full disk, and also raises SIGXFSZ.
    let usual = getrlimit(Resource::Fsize);
    prlimit(Some(gateway.pid()), Resource::Fsize, Rlimit { current: Some(1), ..usual }).unwrap();
    serves_during_the_outage(&gateway);
    prlimit(Some(gateway.pid()), Resource::Fsize, usual).unwrap();
    catches_up(&site, &gateway, 21);
}

#[test]
#[ignore = "starts a Postgres server: make test-all"]
fn a_postgres_outage_at_the_start_or_later_fails_no_call_and_loses_none() {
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
fn a_second_gateway_on_the_same_file_is_refused_by_whatever_path_it_comes() {
    let site = Site::new(SQLITE, "[functions.f]");
    let mut first = site.start("gateway");
    assert!(refusal(&site, Command::new(PREHEAT), "gateway").contains("another gateway is using"));
    let other = Site::new("sqlite://link.db", "");
    // The hard link has the same effect as a container that mounts only the file.
    for link in [std::fs::hard_link, std::os::unix::fs::symlink] {
        let _ = std::fs::remove_file(other.path("link.db"));
        link(site.path("preheat.db"), other.path("link.db")).unwrap();
        assert!(refusal(&other, Command::new(PREHEAT), "gateway").contains("another gateway is using"));
    }
    first.end(Signal::KILL);
    assert_eq!(other.start("gateway").get("/healthz").0, 200);
}

#[test]
#[ignore = "needs root, for namespaces: make test-all"]
fn a_second_gateway_on_the_same_file_is_refused_in_another_container() {
    let site = Site::new(SQLITE, "[functions.f]");
    let _first = site.start("gateway");
    let mut contained = Command::new("unshare");
    contained.args(["--net", "--mount", "--ipc", PREHEAT]).env("PREHEAT_LISTEN", "0.0.0.0:0");
    contained.env("PREHEAT_ADMIN_LISTEN", "0.0.0.0:0");
    assert!(refusal(&site, contained, "gateway").contains("another gateway is using"));
}

#[test]
#[ignore = "starts a Postgres server: make test-all"]
fn a_second_gateway_on_the_same_postgres_is_refused_also_after_an_outage() {
    const CLAIMS: &str = "SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 2";
    let server = PostgresServer::start();
    let [one, other] = [(); 2].map(|()| Site::new(&server.url(), "[functions.f]"));
    let mut first = one.start("gateway");
    eventually("its database", || first.get("/readyz").0 == 200);
    assert!(refusal(&other, Command::new(PREHEAT), "gateway").contains("another gateway is using"));

    // The second gateway starts while Postgres is down, so it cannot see the first. It is paused until the first has
    // its lock again.
    assert!(server.kill());
    let mut second = other.start("gateway");
    kill_process(second.pid(), Signal::STOP).unwrap();
    server.resume();
    eventually("the first's claim", || one.number(CLAIMS) == 1);
    kill_process(second.pid(), Signal::CONT).unwrap();
    second.wait_for_log("error: cannot use");
    assert!(!second.wait() && second.log().contains("another gateway is using"));

    first.call("f");
    first.end(Signal::KILL);
    let third = other.start("gateway");
    eventually("its database", || third.get("/readyz").0 == 200);
}

#[test]
#[ignore = "needs root, for namespaces: make test-all"]
fn a_scaler_plans_for_2000_functions_with_no_folder_for_temporary_files() {
    let volume = tempfile::tempdir_in("/dev/shm").unwrap();
    let functions = String::from_iter((0..2000).map(|number| format!("[functions.service-number-{number}]\n")));
    let filled = Site::new(&format!("sqlite://{}/preheat.db", volume.path().display()), &functions);
    let mut gateway = filled.start("gateway");
    eventually("the functions", || filled.number("SELECT COUNT(*) FROM functions") == 2000);
    assert!(gateway.end(Signal::TERM));
    filled.execute(
        "DELETE FROM demand; DELETE FROM coverage; \
        WITH RECURSIVE ago (seconds) AS (SELECT 1 UNION SELECT seconds + 1 FROM ago WHERE seconds < 33) \
        INSERT INTO coverage SELECT (unixepoch() - seconds) * 1000000, 1, 1000000, 1000000, 0, 1 FROM ago; \
        INSERT INTO demand SELECT slot_start_us, 1, function, 1, 1, 100000, 1, 0, 0, 0, 1, 100000, 0, 0, 0, 0, 0 \
        FROM coverage, functions",
    );
    let read_only = r#"for folder in /tmp /var/tmp; do mount --rbind $folder $folder; mount -o remount,bind,ro $folder; done
        cd /proc; exec "$0" "$@""#;
    let mut contained = Command::new("unshare");
    contained.args(["--mount", "sh", "-ec", read_only, PREHEAT]).env_remove("TMPDIR").env_remove("SQLITE_TMPDIR");
    let scaler = filled.start_with(contained, "scaler");
    // Either sign appears only after the scaler has read all the demand.
    eventually("a round of planning", || {
        assert!(!scaler.log().contains("cannot use"));
        scaler.log().contains("waiting for demand") || filled.number("SELECT COUNT(*) FROM decisions") > 0
    });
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
