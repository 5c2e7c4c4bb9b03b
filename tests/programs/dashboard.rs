//! Tests of the console's listener, and of the documents that describe the API and the config file.

use serde_json::Value;

use crate::running::*;

const HOSTILE: &str = "<img src=x onerror=document.body.remove()></pre><script>alert(1)</script>";

/// Starts a gateway with `count` other functions and a function `shown`, which has been called, has printed markup, and
/// has a decision from the scaler.
fn busy(count: i64) -> (Site, Running, String) {
    let others = String::from_iter((0..count).map(|index| format!("[functions.other{index}]\n")));
    let site = Site::new(SQLITE, &format!("[functions.shown]\nenv.KEY = '{HOSTILE}'\n{others}"));
    let up = site.start("up");
    eventually("every status", || site.number("SELECT COUNT(status) FROM functions") == count + 1);
    // The scaler does not count calls from before it started, so keep calling.
    eventually("a saving and a call", || {
        up.call("shown?sleep=0.2");
        site.number("SELECT COUNT(*) FROM savings, invocations") > 0
    });
    // The first decision is for a slot that is still to come.
    eventually("a decision in force", || !site.json("explain shown")["decision"].is_null());
    let url = site.json("dashboard")["url"].as_str().unwrap().to_owned();
    (site, up, url)
}

#[test]
fn the_api_needs_the_token_and_shares_no_origin_with_the_functions() {
    let (_site, mut up, url) = busy(1);
    assert_eq!(up.get("/api/overview").0, 404);
    let (address, token) = url.split_once("/#token=").unwrap();
    assert!(address.starts_with("http://127.0.0.1:") && !up.log().contains(token));
    up.url = address.into();
    let get =
        |path: &str, token: &str| up.send("GET", path, &[("authorization", &format!("Bearer {token}"))], "").unwrap();
    assert_eq!((up.get("/api/overview").0, get("/api/overview", &token[1..]).0, up.get("/").0), (401, 401, 200));
    for (path, status) in
        [("/function/shown", 404), ("/api/functions/x'--", 404), ("/api/functions/shown/timeline?slots=0", 400)]
    {
        assert_eq!(get(path, token).0, status, "{path}");
    }
    let page: Value = get("/api/functions?search=SHO", token).1.parse().unwrap();
    assert_eq!((&page["total"], &page["functions"][0]["ready"]), (&1.into(), &1.into()));
    let timeline: Value = get("/api/functions/shown/timeline?slots=3000", token).1.parse().unwrap();
    let sum =
        |key: &str| timeline["slots"].as_array().unwrap().iter().map(|slot| slot[key].as_u64().unwrap()).sum::<u64>();
    assert_eq!((sum("calls") > 0, sum("cold_starts"), &timeline["slots"][0]["watched"]), (true, 1, &false.into()));
}

#[test]
#[ignore = "starts Chromium: make test-all"]
fn in_chromium_the_dashboard_works_by_keyboard_with_10_000_functions_and_shows_logs_as_text() {
    let (_site, _up, url) = busy(9999);
    python("dashboard.py", &[&url, "shown", HOSTILE]);
}

#[test]
#[ignore = "needs Python's jsonschema: make test-all"]
fn replies_fit_the_openapi_document_and_the_examples_fit_the_configs_schema() {
    let (site, up, url) = busy(0);
    std::fs::write(site.path("schema.json"), site.run("schema").stdout).unwrap();
    let password = site.read("preheat.state/admin-password");
    python("documents.py", &[&url, &up.url, password.trim(), site.path("schema.json").to_str().unwrap()]);
}
