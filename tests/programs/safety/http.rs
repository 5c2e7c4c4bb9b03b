//! Tests that the gateway handles HTTP as other proxies do.

use std::io::Read;
use std::process::Command;
use std::thread::{scope, sleep};
use std::time::Duration;

use super::caller::{Caller, ask, request};
use super::{PLAIN, plain_app, site_with_apps};
use crate::running::*;

/// Returns the path at which the plain app sends exactly this reply.
fn replying(reply: &str) -> String {
    format!("/function/f/raw?{}", String::from_iter(reply.bytes().map(|byte| format!("%{byte:02X}"))))
}

#[test]
fn an_upload_that_keeps_moving_may_outlast_every_timeout() {
    let config = format!("[limits]\nclient_timeout = '2s'\n[functions.f]\n{PLAIN}\nresponse_timeout = '2s'");
    let site = site_with_apps(&config);
    let gateway = site.start("gateway");
    assert_eq!(gateway.get("/function/f/echo").0, 200);
    let upload = |route: &str| {
        let mut caller = Caller::of(&gateway);
        caller.write(&request("POST", &format!("/{route}/f/echo"), "Content-Length: 16\r\n", "")).unwrap();
        for _ in 0..16 {
            sleep(Duration::from_millis(250));
            let _ = caller.write("x");
        }
        caller.read().unwrap()
    };
    let (direct, later) = scope(|scope| {
        let later = scope.spawn(|| upload("async-function"));
        (upload("function"), later.join().unwrap())
    });
    assert!(direct.is(200, &"x".repeat(16)) && later.status == 202, "{direct:?} {later:?}");

    let stalled = Caller::of(&gateway).ask(&request("POST", "/function/f/echo", "Content-Length: 16\r\n", "")).unwrap();
    assert_eq!((stalled.status, stalled.header("x-preheat-error")), (408, Some("slow-caller")));
}

#[test]
#[ignore = "needs curl with HTTP/2: make test-all"]
fn a_204_with_a_length_reaches_an_http2_caller() {
    let (_site, gateway) = plain_app("");
    let url = gateway.url.clone() + &replying("HTTP/1.1 204 No Content\r\nContent-Length: 5\r\n\r\n");
    let flags = ["--http2-prior-knowledge", "--noproxy", "*", "--silent", "--write-out", "%{http_code}"];
    let output = Command::new("curl").args(flags).arg(url).output().unwrap();
    assert!(output.status.success() && text(&output.stdout) == "204", "{output:?}");
}

#[test]
fn a_426_keeps_its_upgrade_header_and_a_103_does_not_hide_the_final_reply() {
    let (_site, gateway) = plain_app("");
    let required =
        "HTTP/1.1 426 Upgrade Required\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nContent-Length: 0\r\n\r\n";
    let reply = ask(&gateway, "GET", &replying(required), "", "");
    assert_eq!((reply.status, reply.header("upgrade")), (426, Some("websocket")));

    let hinted = "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nfinal";
    assert!(ask(&gateway, "GET", &replying(hinted), "", "").is(200, "final"));
}

#[test]
fn a_request_needs_a_valid_host_from_http_1_1_on() {
    let (_site, gateway) = plain_app("");
    let status = |version: &str, host: &str| {
        Caller::of(&gateway).ask(&format!("GET /function/f/echo HTTP/{version}\r\n{host}\r\n")).unwrap().status
    };
    for host in ["", "Host:\r\n", "Host: a b\r\n", "Host: a/b\r\n", "Host: me@a\r\n", "Host: a:b\r\n"] {
        assert_eq!(status("1.1", host), 400, "{host}");
    }
    for host in ["Host: a\r\n", "Host: my_app.example.:80\r\n", "Host: [::1]:8080\r\n"] {
        assert_eq!(status("1.1", host), 200, "{host}");
    }
    assert_eq!(status("1.0", ""), 200);
}

#[test]
fn a_reply_that_breaks_off_does_not_look_whole_to_an_http_1_0_caller() {
    let (_site, gateway) = plain_app("");
    let cut = replying("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n");
    let mut caller = Caller::of(&gateway);
    caller.write(&format!("GET {cut} HTTP/1.0\r\n\r\n")).unwrap();
    assert!(caller.0.read_to_end(&mut Vec::new()).is_err());
}

#[test]
fn one_instance_serves_a_hundred_calls_at_once_and_more_calls_start_another() {
    let (site, gateway) = plain_app("");
    let hold = |calls: usize| {
        let callers = Vec::from_iter((0..calls).map(|_| Caller::of(&gateway)).map(|mut caller| {
            caller.write(&request("GET", "/function/f/watch", "", "")).unwrap();
            caller
        }));
        eventually("the calls under way", || {
            assert!(gateway.metric(r#"preheat_starts_total{function="f"}"#) <= 2.0);
            gateway.metric(r#"preheat_waiting_calls{function="f"}"#) == 0.0 && site.read("notes").lines().count() >= 100
        });
        callers
    };
    let _first = hold(100);
    assert_eq!(gateway.metric(r#"preheat_starts_total{function="f"}"#), 1.0);
    let _further = hold(20);
    eventually("a second instance", || gateway.metric(r#"preheat_starts_total{function="f"}"#) == 2.0);
}

#[test]
fn an_app_that_takes_only_its_own_host_passes_its_probe() {
    let keys = "env.ONLY_HOST = 'shop.example'\nhosts = ['*.old.example', 'shop.example']\nready_path = '/echo'";
    let (_site, gateway) = plain_app(&format!("{keys}\nstart_timeout = '20s'"));
    let reply = Caller::of(&gateway).ask("GET /echo?up HTTP/1.1\r\nHost: shop.example\r\n\r\n").unwrap();
    assert!(reply.is(200, "up"), "{reply:?}");
}

#[test]
fn a_start_that_times_out_names_the_last_status_of_its_probe() {
    let (_site, gateway) = plain_app("ready_path = '/refuse'\nstart_timeout = '5s'");
    let (status, cause) = gateway.get("/function/f/echo");
    assert!(status == 504 && cause.contains("401"), "{cause}");
}
