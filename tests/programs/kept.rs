//! Tests that this release can read everything that each earlier release stored. Files in `tests/kept` never change.

use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::replay::{policies, replay, trace_in};
use crate::running::*;
use preheat_testkit::PostgresServer;

pub(crate) const KEPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kept");
const CONFIG: &str = "[functions.f]\n[functions.g]\n[functions.h]\n[functions.broken]\ncommand = ['false']\n\
    [async]\nattempts = 1\nkeep_dead = 'never'\n[docker]\nhost = 'unix:///no/such.sock'";
const ROWS: &str = "SELECT (SELECT COUNT(*) FROM invocations) + (SELECT COUNT(*) FROM demand) + (SELECT COUNT(*) FROM coverage) \
    + (SELECT COUNT(*) FROM decisions) + (SELECT COUNT(*) FROM plans) + (SELECT COUNT(*) FROM placement_table)";
const KEY: &str = "preheat.state/secrets-key";

pub(crate) fn shell(site: &Site, script: &str) {
    let output =
        Command::new("bash").args(["-euo", "pipefail", "-c", script]).current_dir(site.path("")).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

fn manage(site: &Site, gateway: &Running, method: &str, path: &str, body: Value) -> String {
    let login = BASE64_STANDARD.encode(format!("admin:{}", site.read("preheat.state/admin-password").trim()));
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let (status, reply) = gateway.send(method, path, &[("authorization", &format!("Basic {login}"))], &body).unwrap();
    assert!(status < 300, "{path}: {reply}");
    reply
}

/// Returns what the commands report about a database. No later release may change these values.
fn reading(site: &Site, database: &str) -> Value {
    let trace = if database == SQLITE { site.path("preheat.db") } else { database.into() };
    let replayed = policies(&replay(PREHEAT, &trace, "--json --policy keep-alive"))[0]["calls"].take();
    let (status, decision) = (site.json("status"), site.json("explain f --at 2100-01-01T00:00:00Z")["decision"].take());
    json!({
        "rows": site.number(ROWS),
        "replayed_calls": replayed,
        "functions": status["function_count"],
        "cost_with_plans": status["savings"]["on"]["with"]["cost_usd"],
        "decision": [&decision["verdict"], &decision["warm"], &decision["forecast"]["chance"]],
        "checkpoint": site.json("models")[0]["id"],
    })
}

fn error_of(site: &Site, model: &Path) -> f64 {
    let accuracy =
        site.json(&format!("accuracy {} --device cpu --weights {}", trace_in(site).display(), model.display()));
    accuracy["forecasters"].as_array().unwrap().last().unwrap()["brier"].as_f64().unwrap()
}

fn releases() -> Vec<(PathBuf, Value)> {
    let read = |folder: PathBuf| {
        (folder.clone(), std::fs::read_to_string(folder.join("found.json")).unwrap().parse().unwrap())
    };
    let all = Vec::from_iter(std::fs::read_dir(KEPT).unwrap().map(|entry| read(entry.unwrap().path())));
    assert!(!all.is_empty());
    all
}

fn assert_opens_whole(site: &Site, database: &str, key: &Path, found: &Value) {
    let [now, then] = [reading(site, database), found.clone()].map(|mut figures| {
        // A sum's last digit depends on its order.
        figures["cost_with_plans"] = format!("{:.9e}", figures["cost_with_plans"].as_f64().unwrap()).into();
        figures
    });
    assert_eq!(now, then);
    shell(site, &format!("install -D '{}' {KEY}", key.display()));
    let up = site.start("up");
    // The shipped weights replace a checkpoint of the first release, unless it is pinned.
    let is_superseded = key.starts_with(format!("{KEPT}/0.1.0"));
    up.wait_for_log(&match is_superseded {
        true => format!("model checkpoint {} is from an earlier release", found["checkpoint"]),
        false => format!("restored model checkpoint {}", found["checkpoint"]),
    });
    let is_in_use = || {
        let all = site.json("models");
        all.as_array().unwrap().iter().any(|one| one["id"] == found["checkpoint"] && one["in_use"] == true)
    };
    assert!(!is_superseded || !is_in_use());
    site.json(&format!("models pin {}", found["checkpoint"]));
    assert!(is_in_use());
    up.wait_for_log(&format!("restored model checkpoint {}, which is pinned", found["checkpoint"]));
    assert!(manage(site, &up, "GET", "/system/dead-letters", Value::Null).contains("broken"));
    // The deployed function is served only if its secret can still be read.
    assert_eq!(up.metric(r#"preheat_starts_total{function="deployed"}"#), 0.0);
    let table = site.with_database(async |db| {
        sqlx::query_scalar::<_, String>("SELECT content FROM placement_table").fetch_one(db).await
    });
    assert!(preheat_placement::Table::from_json(&table.unwrap()).unwrap().visits() > 0);
}

#[test]
fn each_releases_sqlite_database_and_model_open_whole() {
    for (folder, found) in releases() {
        let site = Site::new(SQLITE, CONFIG);
        shell(&site, &format!("gunzip < '{}/sqlite.gz' > preheat.db", folder.display()));
        assert_opens_whole(&site, SQLITE, &folder.join("sqlite.key"), &found["sqlite"]);
        let (error, before) =
            (error_of(&site, &folder.join("model.safetensors")), found["model_error"].as_f64().unwrap());
        assert!((error - before).abs() < before / 100.0, "{error} was {before}");
    }
}

#[test]
#[ignore = "starts a Postgres server: make test-all"]
fn each_releases_postgres_database_opens_whole() {
    for (folder, found) in releases() {
        let server = PostgresServer::start();
        let site = Site::new(&server.url(), CONFIG);
        shell(
            &site,
            &format!(
                "gunzip < '{}/postgres.sql.gz' | psql --quiet --set ON_ERROR_STOP=1 {}",
                folder.display(),
                server.url()
            ),
        );
        assert_opens_whole(&site, &server.url(), &folder.join("postgres.key"), &found["postgres"]);
    }
}

#[test]
#[ignore = "adds to tests/kept: make keep"]
fn keep_this_release() {
    let (folder, server) = (Path::new(KEPT).join(env!("CARGO_PKG_VERSION")), PostgresServer::start());
    std::fs::create_dir(&folder).expect("a release is kept once");
    let mut found = json!({});
    for (name, database, dump) in [
        ("sqlite", SQLITE.into(), "gzip -n < preheat.db > sqlite.gz".into()),
        ("postgres", server.url(), format!("pg_dump --no-owner {} | gzip -n > postgres.sql.gz", server.url())),
    ] {
        let site = Site::new(&database, CONFIG);
        let mut up = site.start("up");
        manage(&site, &up, "POST", "/system/secrets", json!({ "name": "word", "value": "made up" }));
        manage(
            &site,
            &up,
            "POST",
            "/system/functions",
            json!({ "service": "deployed", "image": "app:1", "secrets": ["word"] }),
        );
        up.send("POST", "/async-function/broken", &[], "x").unwrap();
        eventually("plans and a checkpoint", || {
            ["f?sleep=0.1", "g", "h"].iter().for_each(|name| drop(up.call(name)));
            site.number("SELECT COUNT(*) FROM plans, models, async_calls WHERE due_us IS NULL") > 0
        });
        assert!(up.end(Signal::TERM));
        site.execute("DELETE FROM models WHERE id < (SELECT MAX(id) FROM models)");
        let table = sqlx::query("INSERT INTO placement_table VALUES (1, $1)")
            .bind(preheat_placement::Table::shipped().to_json());
        site.with_database(async |db| table.execute(db).await.unwrap());
        found[name] = reading(&site, &database);
        site.execute("VACUUM");
        shell(&site, &format!("{dump}; cp *.gz '{0}'; cp {KEY} '{0}/{name}.key'", folder.display()));
    }
    let (site, model) = (Site::new(SQLITE, ""), folder.join("model.safetensors"));
    assert!(
        site.run(&format!("train {} --fine-tune --steps 40 --out {}", trace_in(&site).display(), model.display()))
            .status
            .success()
    );
    found["model_error"] = error_of(&site, &model).into();
    std::fs::write(folder.join("found.json"), format!("{found:#}\n")).unwrap();
}
