//! Tests that no data reaches a caller or a function that should not have it.

use std::process::Command;

use super::caller::ask;
use super::{PLAIN, plain_app, site_with_apps};
use crate::running::*;

#[test]
fn no_path_leads_from_one_url_function_into_another_that_has_a_token() {
    // The remote service is a function of another gateway, and answers with the path that it was asked for.
    let (_service_site, service) = plain_app("");
    let url = format!("{}/function/f", service.url);
    let alias = url.replace("127.0.0.1", "localhost");
    let functions = format!(
        "[functions.pub]\nurl = '{url}/pub'\n[functions.root]\nurl = '{alias}'\n\
         [functions.priv]\nurl = '{url}/priv'\ntoken_file = 'token'"
    );
    let site = Site::new(SQLITE, &functions);
    std::fs::write(site.path("token"), "a-long-token").unwrap();
    let gateway = site.start("gateway");

    let climbs = ["../", "%2e%2e/", "%2E./", "..%2f", "..%5c", "..\\", "..;/", "%252e%252e/", "a/../../"];
    let through_the_root = ["priv/x", "/priv/x", "./priv/x", "%70riv/x", "PRIV/x", "priv;a/x"];
    let paths = climbs.map(|climb| format!("pub/{climb}priv/x"));
    for path in paths.into_iter().chain(through_the_root.map(|path| format!("root/{path}"))) {
        for route in ["function", "async-function"] {
            let reply = ask(&gateway, "POST", &format!("/{route}/{path}"), "", "");
            assert_eq!((reply.status, reply.header("x-preheat-error")), (400, Some("bad-path")), "{route} {path}");
        }
    }
    for (path, seen) in [("pub/a..b/...?up=../", "/pub/a..b/...?up=../"), ("root/private", "/private")] {
        assert!(ask(&gateway, "GET", &format!("/function/{path}"), "", "").is(200, seen), "{path}");
    }
    assert!(ask(&gateway, "GET", "/function/priv/x", "Authorization: Bearer a-long-token\r\n", "").is(200, "/priv/x"));
}

#[test]
fn no_path_climbs_out_of_a_url_where_no_function_has_a_token() {
    let (_service_site, service) = plain_app("");
    let site = Site::new(SQLITE, &format!("[functions.pub]\nurl = '{}/function/f/pub'", service.url));
    let gateway = site.start("gateway");
    for (path, status) in [("../x", 400), ("%2e%2e/x", 400), ("a/..;/x", 400), ("a.b/x", 200), ("a..b", 200)] {
        assert_eq!(ask(&gateway, "GET", &format!("/function/pub/{path}"), "", "").status, status, "{path}");
    }
}

#[test]
fn a_function_does_not_inherit_the_gateways_credentials() {
    let site = site_with_apps(&format!("[functions.f]\n{PLAIN}\nenv.PGPASSWORD = 'its-own'"));
    let mut program = Command::new(PREHEAT);
    program.envs(["PROMETHEUS_TOKEN", "PGPASSWORD", "PGSSLKEY", "KUBECONFIG"].map(|name| (name, "the-gateways")));
    program.env("ORDINARY", "inherited");
    let (_, variables) = site.start_with(program, "gateway").get("/function/f/env");
    assert!(variables.contains("inherited") && variables.contains("its-own") && !variables.contains("the-gateways"));
}

#[test]
fn forwarding_headers_from_an_untrusted_caller_are_replaced_or_removed() {
    let (_site, gateway) = plain_app("");
    let names =
        ["X-Real-IP", "X-Forwarded-Port", "X-Forwarded-User", "X_Forwarded_For", "X-Original-URL", "True-Client-IP"];
    let claims = String::from_iter(names.map(|name| format!("{name}: claimed\r\n")));
    let seen = ask(&gateway, "GET", "/function/f/headers", &claims, "").body;
    let port = format!("x-forwarded-port: {}", gateway.address().split_once(':').unwrap().1);
    assert!(!seen.contains("claimed") && seen.contains("x-real-ip: 127.0.0.1") && seen.contains(&port), "{seen}");
}

#[test]
fn an_error_tells_a_caller_no_local_path_and_the_log_has_it() {
    let functions = "[functions.program]\ncommand = ['/opt/hidden plans/run']\n\
        [functions.engine]\nimage = 'registry.example/hidden/app'\n[docker]\nhost = 'unix:///opt/hidden/engine.sock'";
    let site = Site::new(SQLITE, functions);
    let gateway = site.start("gateway");
    for function in ["program", "engine"] {
        let (status, cause) = gateway.get(&format!("/function/{function}"));
        assert!(status == 503 && !["hidden", "plans"].iter().any(|word| cause.contains(word)), "{cause}");
    }
    gateway.wait_for_log("/opt/hidden plans/run");
}
