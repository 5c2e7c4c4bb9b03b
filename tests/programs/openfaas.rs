//! Tests of the management API. The requests have the form in which faas-cli sends them.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::docker_engine::*;
use crate::running::*;

const PASSWORD: &str = "preheat.state/admin-password";

pub(crate) struct Admin<'a> {
    gateway: &'a Running,
    authorization: String,
}

impl<'a> Admin<'a> {
    fn new(gateway: &'a Running, password: &str) -> Self {
        Self {
            gateway,
            authorization: format!("Basic {}", BASE64_STANDARD.encode(format!("admin:{}", password.trim()))),
        }
    }

    pub(crate) fn of(site: &Site, gateway: &'a Running) -> Self {
        Self::new(gateway, &site.read(PASSWORD))
    }

    pub(crate) fn send(&self, method: &str, path: &str, body: Value) -> (u16, String) {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.gateway.send(method, &format!("/system/{path}"), &[("authorization", &self.authorization)], &body).unwrap()
    }

    pub(crate) fn status(&self, method: &str, path: &str, body: Value) -> u16 {
        self.send(method, path, body).0
    }

    pub(crate) fn get(&self, path: &str) -> Value {
        let (status, body) = self.send("GET", path, Value::Null);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }
}

#[test]
fn every_management_route_needs_the_password_and_none_serves_a_browser() {
    let site = Site::new(SQLITE, "[functions.f]");
    let mut gateway = site.start("gateway");
    let password = site.read(PASSWORD);
    for entry in site.path("preheat.state").read_dir().unwrap() {
        assert_eq!(entry.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let (admin, stranger) = (Admin::new(&gateway, &password), Admin::new(&gateway, "a guess"));
    for route in [
        "functions",
        "function/f",
        "scale-function/f",
        "secrets",
        "logs?name=f",
        "info",
        "namespaces",
        "dead-letters",
        "x",
    ] {
        for method in ["GET", "POST", "PUT", "DELETE"] {
            let response = gateway.open(method, &format!("/system/{route}"), &[], "").unwrap();
            assert!(response.status() == 401 && !response.headers().contains_key("www-authenticate"));
            assert_eq!(stranger.status(method, route, Value::Null), 401);
        }
    }
    for header in [("origin", &*gateway.url), ("sec-fetch-site", "same-origin")] {
        let headers = [("authorization", &*admin.authorization), header];
        assert_eq!(gateway.send("GET", "/system/functions", &headers, "").unwrap().0, 403);
    }
    assert_eq!(admin.get("functions")[0]["name"], "f");
    assert!(!(gateway.log() + &site.read("preheat.state/admin-password.hash")).contains(password.trim()));

    // Only the hash is needed, until the operator writes a new password.
    gateway.end(Signal::TERM);
    std::fs::remove_file(site.path(PASSWORD)).unwrap();
    Admin::new(&site.start("gateway"), &password).get("info");
    std::fs::write(site.path(PASSWORD), "\u{feff}my own password\r\n").unwrap();
    let gateway = site.start("gateway");
    let statuses = [&*password, "my own password"]
        .map(|password| Admin::new(&gateway, password).status("GET", "info", Value::Null));
    assert_eq!(statuses, [401, 200]);
}

#[test]
fn without_a_state_folder_calls_are_served_and_management_is_closed() {
    let site = Site::new(SQLITE, "[functions.f]");
    std::fs::write(site.path("preheat.state"), "").unwrap();
    let gateway = site.start("gateway");
    gateway.wait_for_log("the management API is closed");
    gateway.call("f");
    assert_eq!(Admin::new(&gateway, "").status("GET", "info", Value::Null), 401);
}

#[test]
fn a_function_of_the_config_file_can_be_seen_and_scaled_but_not_changed() {
    let site = Site::new(
        SQLITE,
        "[functions.f]\nenv.PRIVATE = 'hunter2'\n[async]\nattempts = 1\n[functions.broken]\ncommand = ['false']",
    );
    let gateway = site.start("gateway");
    let admin = Admin::new(&gateway, &site.read(PASSWORD));
    assert!(!admin.get("functions").to_string().contains("hunter2"));
    assert_eq!(admin.status("PUT", "functions", json!({ "service": "f", "image": "a" })), 409);
    assert_eq!(admin.status("DELETE", "functions", json!({ "functionName": "f" })), 409);
    assert_eq!(admin.status("POST", "functions", json!({ "service": "g", "image": "a", "command": ["sh"] })), 400);
    assert_eq!(admin.status("GET", "functions?namespace=dev", Value::Null), 400);
    assert_eq!(admin.status("GET", "logs?name=f&since=yesterday", Value::Null), 422);
    for replicas in [3, 0] {
        assert_eq!(admin.status("POST", "scale-function/f", json!({ "serviceName": "f", "replicas": replicas })), 202);
        eventually("that many", || admin.get("function/f.openfaas-fn")["availableReplicas"] == replicas);
    }

    gateway.send("POST", "/async-function/broken", &[("x-call-id", "mine")], "x").unwrap();
    eventually("a dead letter", || admin.get("dead-letters")[0]["callId"] == "mine");
    let dead = admin.get("dead-letters")[0].clone();
    assert_eq!(dead["failure"], "function broken: failed to start: exit code 1");
    let path = format!("dead-letters/{}", dead["id"].as_str().unwrap());
    assert_eq!(admin.status("POST", &format!("{path}/retry"), Value::Null), 202);
    eventually("its second end", || gateway.metric(r#"preheat_async_calls_total{event="dead"}"#) == 2.0);
    assert_eq!([(); 2].map(|()| admin.status("DELETE", &path, Value::Null)), [202, 404]);
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn what_faas_cli_sends_deploys_serves_and_removes_a_function_in_docker() {
    let (image, site) = (TestImage::build(""), Site::new(SQLITE, ""));
    let mut gateway = site.start("gateway");
    let admin = Admin::new(&gateway, &site.read(PASSWORD));
    // These requests are those of `faas-cli login` and `version`.
    assert_eq!(admin.get("functions"), json!([]));
    let info = admin.get("info");
    assert!(info["version"]["release"].is_string() && info["provider"]["version"]["release"].is_string());

    // These are the requests of `secret create` and `secret list`.
    let secret =
        |value: &str| json!({ "name": "api-key", "value": value.trim(), "rawValue": BASE64_STANDARD.encode(value) });
    assert_eq!([(); 2].map(|()| admin.status("POST", "secrets", secret(" hunter2\n"))), [202, 409]);
    assert_eq!(admin.get("secrets"), json!([{ "name": "api-key", "namespace": "openfaas-fn" }]));

    // These are the requests of `deploy`.
    let stack = |mode: &str| {
        json!({
            "service": "shop", "image": image.name, "envProcess": "cat", "envVars": { "MODE": mode }, "secrets": ["api-key"],
            "labels": { "com.openfaas.scale.min": "2" }, "annotations": null, "limits": { "memory": "64Mi" },
            "readOnlyRootFilesystem": true,
        })
    };
    assert_eq!(["PUT", "POST", "POST"].map(|method| admin.status(method, "functions", stack("one"))), [404, 202, 409]);

    // These are the requests of `invoke`, `describe` and `list`.
    let facts = "echo $fprocess $MODE; wc -c < /var/openfaas/secrets/api-key; grep -c NoNewPrivs:.1 /proc/self/status";
    assert_eq!(inside(&gateway, "shop.openfaas-fn", facts), "cat one\n9\n1");
    let response = gateway
        .open("POST", "/function/shop.openfaas-fn/cgi-bin/run?env", &[("content-type", "text/plain")], "x")
        .unwrap();
    let call_id = format!("HTTP_X_CALL_ID={}", response.headers()["x-call-id"].to_str().unwrap());
    assert!(response.into_body().read_to_string().unwrap().contains(&call_id));
    eventually("both replicas", || admin.get("function/shop?usage=1")["availableReplicas"] == 2);
    let listed = admin.get("functions")[0].clone();
    assert_eq!(json!([listed["name"], listed["image"], listed["invocationCount"]]), json!(["shop", image.name, 2]));

    // `logs` keeps following the function through a second deploy.
    let logs = gateway.open(
        "GET",
        "/system/logs?follow=true&name=shop&tail=-1",
        &[("authorization", &admin.authorization)],
        "",
    );
    let lines = BufReader::new(logs.unwrap().into_body().into_reader()).lines();
    assert_eq!(admin.status("PUT", "functions", stack("two")), 202);
    let third: Value = serde_json::from_str(&lines.map(Result::unwrap).nth(2).unwrap()).unwrap();
    assert_eq!(json!([third["name"], third["text"]]), json!(["shop", "serving   [secret]"]));
    eventually("the second version", || inside(&gateway, "shop", "echo $MODE") == "two");

    // The value from `secret update` survives a restart.
    assert_eq!(admin.status("PUT", "secrets", secret("correct horse")), 202);
    gateway.end(Signal::KILL);
    assert!(!(site.read("preheat.db") + &site.read("preheat.db-wal") + &gateway.log()).contains("correct horse"));
    let gateway = site.start("gateway");
    let admin = Admin::new(&gateway, &site.read(PASSWORD));
    eventually("the new secret", || inside(&gateway, "shop", "cat /var/openfaas/secrets/api-key") == "correct horse");

    // These are the requests of `secret remove` and `remove`.
    assert_eq!(admin.status("DELETE", "secrets", json!({ "name": "api-key" })), 409);
    assert_eq!([(); 2].map(|()| admin.status("DELETE", "functions", json!({ "functionName": "shop" }))), [202, 404]);
    assert_eq!([(); 2].map(|()| admin.status("DELETE", "secrets", json!({ "name": "api-key" }))), [202, 404]);
    assert_eq!(gateway.get("/function/shop").0, 404);
    eventually("no container left", || image.containers().is_empty());
}

#[test]
fn logs_take_the_parameters_that_openfaas_takes() {
    let site = Site::new(SQLITE, "[functions.f]\nenv = { KEY = 'k', PYTHONUNBUFFERED = '1' }");
    let gateway = site.start("gateway");
    let admin = Admin::of(&site, &gateway);
    gateway.call("f");
    eventually("its line", || admin.send("GET", "logs?name=f", Value::Null).1.contains("my key is"));
    for query in ["follow=0", "follow=False", "follow=&tail=&since=&instance=", "follow=1&follow=0"] {
        let (status, lines) = admin.send("GET", &format!("logs?name=f&{query}"), Value::Null);
        assert!(status == 200 && lines.contains("my key is"), "{query}: {lines}");
    }
    let followed = gateway.open("GET", "/system/logs?name=f&follow=1", &[("authorization", &admin.authorization)], "");
    let lines = BufReader::new(followed.unwrap().into_body().into_reader()).lines();
    assert_eq!(admin.status("POST", "scale-function/f", json!({ "replicas": 2 })), 202);
    assert!(lines.map(Result::unwrap).nth(1).unwrap().contains("my key is"));
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn a_deploy_starts_an_instance_for_faas_cli_ready_and_shrinks_no_pool() {
    let (image, site) = (TestImage::build(""), Site::new(SQLITE, ""));
    let gateway = site.start("gateway");
    let (admin, stack) = (Admin::of(&site, &gateway), json!({ "service": "shop", "image": image.name }));
    assert_eq!(admin.status("POST", "functions", stack.clone()), 202);
    eventually("an instance without a call", || admin.get("function/shop")["availableReplicas"] == 1);
    assert_eq!(admin.status("POST", "scale-function/shop", json!({ "replicas": 2 })), 202);
    eventually("two", || admin.get("function/shop")["availableReplicas"] == 2);
    assert_eq!(admin.status("PUT", "functions", stack), 202);
    assert!(admin.get("function/shop")["availableReplicas"].as_u64() >= Some(2));
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn retry_annotations_say_which_statuses_are_tried_again_how_often_and_how_soon() {
    // The script logs each call, and answers with the status in the query.
    let script = r"#!/bin/sh\necho $QUERY_STRING >>/tmp/calls\necho Status: $QUERY_STRING X\necho\n";
    let image = TestImage::build(&format!("RUN printf '{script}' >/www/cgi-bin/fail && chmod 755 /www/cgi-bin/fail"));
    let site = Site::new(SQLITE, "[async]\nattempts = 2\nfirst_pause = '1h'");
    let gateway = site.start("gateway");
    let retry = [("attempts", "12"), ("codes", "409, 429"), ("min_wait", "50ms"), ("max_wait", "100ms")];
    let annotations = Value::from_iter(retry.map(|(key, text)| (format!("com.openfaas.retry.{key}"), text)));
    let stack = json!({ "service": "shop", "image": image.name, "annotations": annotations });
    assert_eq!(Admin::of(&site, &gateway).status("POST", "functions", stack), 202);
    for status in [409, 500] {
        let path = format!("/async-function/shop/cgi-bin/fail?{status}");
        assert_eq!(gateway.send("POST", &path, &[], "x").unwrap().0, 202);
    }
    let count = |event: &str| gateway.metric(&format!(r#"preheat_async_calls_total{{event="{event}"}}"#));
    eventually("the end of both", || [count("dead"), count("done")] == [1.0, 1.0]);
    assert_eq!(inside(&gateway, "shop", "grep -c 409 /tmp/calls; grep -c 500 /tmp/calls"), "12\n1");
}
