//! Tests of stored data that is damaged, is deleted, or belongs to another program.

use std::fs;
use std::os::unix::fs::FileExt;
use std::process::Command;

use rustix::process::Signal;

use crate::kept::{KEPT, shell};
use crate::running::*;
use crate::state::{files_under, refusal};
use preheat_testkit::PostgresServer;

const CONFIG: &str = "[functions.f]\n[docker]\nhost = 'unix:///no/such.sock'";

/// Runs `doctor`, asserts that it fails, and returns its output.
fn complaint(site: &Site) -> String {
    let output = site.run("doctor");
    assert!(!output.status.success(), "{output:?}");
    text(&output.stdout)
}

fn assert_is_logged_and_counted(gateway: &Running, cause: &str) {
    gateway.wait_for_log(cause);
    assert!(gateway.metric("preheat_storage_errors_total") > 0.0);
    eventually("the fault in the metrics", || gateway.metric("preheat_storage_up") == 0.0);
    gateway.call("f");
}

#[test]
fn a_table_with_damaged_pages_is_logged_counted_and_named_by_doctor() {
    let site = Site::new(SQLITE, CONFIG);
    assert!(site.start("gateway").end(Signal::TERM));
    let size = site.number("PRAGMA page_size");
    let page = site.number("SELECT rootpage FROM sqlite_master WHERE name = 'async_calls_by_due'");
    let file = fs::File::options().write(true).open(site.path("preheat.db")).unwrap();
    file.write_all_at(&vec![0xff; size as usize], ((page - 1) * size) as u64).unwrap();

    assert!(complaint(&site).contains("table async_calls: "));
    assert_is_logged_and_counted(&site.start("gateway"), "malformed");
}

fn missing_tables_and_columns_and_garbled_rows_are_found(database: &str) {
    let site = Site::new(database, CONFIG);
    let gateway = site.start("gateway");
    eventually("its database", || gateway.get("/readyz").0 == 200);
    assert!(site.run("doctor").status.success());
    site.execute(
        "DROP TABLE async_calls; ALTER TABLE notices DROP COLUMN notice; INSERT INTO savings VALUES ('f', '{')",
    );
    let found = complaint(&site);
    assert!(
        ["async_calls", "notices", "savings"].iter().all(|name| found.contains(&format!("table {name}: "))),
        "{found}"
    );
    assert_is_logged_and_counted(&gateway, "async_calls");
}

#[test]
fn missing_tables_and_columns_and_garbled_rows_are_found_in_sqlite() {
    missing_tables_and_columns_and_garbled_rows_are_found(SQLITE);
}

#[test]
#[ignore = "starts a Postgres server: make test-all"]
fn missing_tables_and_columns_and_garbled_rows_are_found_in_postgres() {
    missing_tables_and_columns_and_garbled_rows_are_found(&PostgresServer::start().url());
}

#[test]
fn a_database_that_is_deleted_while_in_use_is_reported_and_takes_no_asynchronous_call() {
    let site = Site::new(SQLITE, CONFIG);
    let gateway = site.start("gateway");
    shell(&site, "rm preheat.db*");
    assert_eq!(gateway.send("POST", "/async-function/f", &[], "x").unwrap().0, 503);
    assert_is_logged_and_counted(&gateway, "deleted while in use");
    assert!(complaint(&site).contains("deleted while in use") && !site.path("preheat.db").exists());
}

#[test]
fn corrupt_weights_in_a_file_or_a_checkpoint_are_reported() {
    let site = Site::new(SQLITE, CONFIG);
    shell(&site, &format!("gunzip < '{KEPT}/0.1.0/sqlite.gz' > preheat.db"));
    site.execute("UPDATE models SET weights = substr(weights, 1, 5000)");
    let mut weights = fs::read(format!("{KEPT}/0.1.0/model.safetensors")).unwrap();
    let middle = weights.len() / 8 * 4;
    weights[middle] ^= 1;
    fs::write(site.path("own.safetensors"), weights).unwrap();
    let config = site.read("preheat.toml").replace("[scaler]", "[scaler]\nweights = 'own.safetensors'");
    fs::write(site.path("preheat.toml"), config).unwrap();

    let found = complaint(&site);
    assert!(found.contains("own.safetensors: its checksum does not match"), "{found}");
    assert!(found.contains("is damaged: it is not a whole safetensors file"), "{found}");
    for cause in ["its checksum does not match", "it is not a whole safetensors file"] {
        let mut up = site.start("up");
        up.wait_for_log(cause);
        eventually("a count", || up.metric("preheat_storage_errors_total") > 0.0);
        assert!(up.end(Signal::TERM));
        site.configure(CONFIG);
    }
}

#[test]
fn no_command_touches_a_database_that_has_only_another_programs_tables() {
    for tables in [
        "CREATE TABLE ovens (a)",
        "PRAGMA journal_mode = WAL; CREATE TABLE ovens (a)",
        "CREATE TABLE _sqlx_migrations (version, checksum); INSERT INTO _sqlx_migrations VALUES (1, x'00')",
    ] {
        let site = Site::new(SQLITE, CONFIG);
        // The script exits without closing the database, which leaves any write-ahead log in place.
        let script =
            "import os, sqlite3, sys; c = sqlite3.connect('preheat.db'); c.executescript(sys.argv[1]); os._exit(0)";
        assert!(
            Command::new("python3").args(["-c", script, tables]).current_dir(site.path("")).status().unwrap().success()
        );
        let stored = || {
            let files = files_under(&site.path("")).into_iter().map(|path| path.display().to_string());
            let files = files.filter(|path| path.contains("preheat.db") && !path.ends_with("-shm"));
            Vec::from_iter(files.map(|path| (fs::read(&path).unwrap(), fs::metadata(path).unwrap().permissions())))
        };
        let before = stored();
        for command in ["status", "explain f", "models", "models unpin", "gateway", "scaler"] {
            assert!(refusal(&site, Command::new(PREHEAT), command).contains("another program's tables"));
        }
        assert!(complaint(&site).contains("another program's tables") && stored() == before, "{tables}");
    }
}

#[test]
fn commands_that_report_do_not_migrate_an_earlier_schema() {
    let site = Site::new(SQLITE, CONFIG);
    shell(&site, &format!("gunzip < '{KEPT}/0.1.0/sqlite.gz' > preheat.db"));
    site.execute(
        "DROP TABLE savings; ALTER TABLE models DROP COLUMN pinned; ALTER TABLE demand DROP COLUMN cold_starts; \
        DELETE FROM _sqlx_migrations WHERE version = 5",
    );
    let before = fs::read(site.path("preheat.db")).unwrap();
    for command in ["status", "explain f", "doctor"] {
        let output = site.run(command);
        assert!((text(&output.stdout) + &text(&output.stderr)).contains("up to date"), "{output:?}");
    }
    assert!(fs::read(site.path("preheat.db")).unwrap() == before);
}
