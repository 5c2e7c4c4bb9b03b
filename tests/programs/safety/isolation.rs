//! Tests that one caller never harms another.

use std::net::TcpStream;
use std::process::Command;
use std::thread::scope;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::caller::{Caller, ask, request};
use super::{GUNICORN, PLAIN, UVICORN, plain_app, site_with_apps};
use crate::running::*;

/// Sends the harmful request, followed at once by a good one from another caller. The good requests alternate between a
/// GET and a POST, which the gateway may not send twice. Returns the wrong replies to good requests.
fn harm_done(gateway: &Running, harmful: &str, expected: u16, pairs: usize) -> Vec<String> {
    let pair = |number: usize| {
        let (mut first, mut second) = (Caller::of(gateway), Caller::of(gateway));
        assert_eq!(first.ask(harmful).unwrap().status, expected);
        let good = match number % 2 {
            0 => request("GET", "/function/f/echo?mine", "", ""),
            _ => request("POST", "/function/f/echo", "", "mine"),
        };
        Some(second.ask(&good).unwrap()).filter(|reply| !reply.is(200, "mine")).map(|reply| format!("{reply:?}"))
    };
    (0..pairs).filter_map(pair).collect()
}

#[track_caller]
fn assert_harmless(gateway: &Running, harmful: &str, expected: u16, pairs: usize) {
    let harm = harm_done(gateway, harmful, expected, pairs);
    assert!(harm.is_empty(), "{} of {pairs} were harmed, such as {}", harm.len(), harm[0]);
}

#[test]
fn a_call_after_another_callers_error_is_served() {
    let (_site, gateway) = plain_app("");
    assert_harmless(&gateway, &request("GET", "/function/f/raise", "", ""), 500, 100);
}

#[test]
#[ignore = "needs uvicorn and FastAPI: make test-all"]
fn a_call_after_an_exception_in_fastapi_is_served() {
    let site = site_with_apps(&format!("[functions.f]\n{UVICORN}"));
    assert_harmless(&site.start("gateway"), &request("GET", "/function/f/raise", "", ""), 500, 1000);
}

#[test]
#[ignore = "needs uvicorn and FastAPI: make test-all"]
fn a_call_after_one_that_killed_its_instance_is_served() {
    let site = site_with_apps(&format!("[functions.f]\n{UVICORN}"));
    assert_harmless(&site.start("gateway"), &request("GET", "/function/f/die", "", ""), 502, 30);
}

#[test]
#[ignore = "needs uvicorn and FastAPI: make test-all"]
fn a_post_is_served_while_another_callers_background_task_fails() {
    let site = site_with_apps(&format!("[functions.f]\n{UVICORN}"));
    let gateway = site.start("gateway");
    for body in ["", "mine"].repeat(3) {
        assert_eq!(ask(&gateway, "GET", "/function/f/raise_later", "", "").status, 200);
        assert_eq!(ask(&gateway, "POST", "/function/f/slow", "", body).status, 200);
    }
}

#[test]
fn a_caller_who_keeps_calling_a_single_threaded_server_starves_no_other() {
    let (site, gateway) = plain_app("env.SINGLE_THREAD = ''\nresponse_timeout = '10s'");
    assert_eq!(gateway.get("/function/f/echo").0, 200);
    scope(|scope| {
        let other = scope.spawn(|| {
            eventually("the first caller's calls", || site.read("notes").contains("ended"));
            Vec::from_iter((0..5).map(|_| gateway.send("POST", "/function/f/echo", &[], "mine").unwrap().0))
        });
        let mut caller = Caller::of(&gateway);
        while !other.is_finished() {
            assert_eq!(caller.ask(&request("GET", "/function/f/work?0.05", "", "")).unwrap().status, 200);
        }
        assert_eq!(other.join().unwrap(), [200; 5]);
    });
}

#[test]
fn a_call_that_gets_no_answer_cuts_no_other_callers_stream() {
    let (site, gateway) = plain_app("response_timeout = '1s'\ndrain_timeout = '1s'\nstop_timeout = '1s'");
    let mut reader = Caller::of(&gateway);
    reader.write(&request("GET", "/function/f/stream", "", "")).unwrap();
    eventually("the stream", || site.read("notes").contains("streaming"));
    assert_eq!(gateway.get("/function/f/work?60").0, 504);
    assert!(reader.read().unwrap().is(200, &"x".repeat(40)));
}

#[test]
#[ignore = "needs gunicorn: make test-all"]
fn a_call_after_gunicorn_refused_an_upload_is_served() {
    let site = site_with_apps(&format!("[functions.f]\n{GUNICORN}"));
    assert_harmless(&site.start("gateway"), &request("POST", "/function/f/refuse", "", &"x".repeat(100_000)), 401, 60);
}

#[test]
fn only_a_call_that_is_safe_to_repeat_is_sent_again_when_a_reused_connection_closes() {
    let (site, gateway) = plain_app("");
    let mut caller = Caller::of(&gateway);
    // The gateway reuses a connection only for a moment, which a busy machine may miss.
    for (method, status) in [("GET", 200), ("POST", 502)] {
        eventually("a connection that is reused", || {
            caller.ask(&request(method, "/function/f/drop_next", "", "")).unwrap();
            let reply = caller.ask(&request(method, "/function/f/echo", "", "")).unwrap();
            let was_dropped = site.read("notes").contains(&format!("dropped {method}"));
            assert_eq!(reply.status, if was_dropped { status } else { 200 });
            was_dropped
        });
    }
}

#[test]
fn a_body_that_the_handler_does_not_read_reaches_no_other_caller() {
    let (_site, gateway) = plain_app("");
    let smuggled = request("GET", "/echo?smuggled", "", "");
    for (method, body) in [("GET", "a secret"), ("POST", "a secret"), ("POST", &smuggled)] {
        assert_harmless(&gateway, &request(method, "/function/f/unread", "", body), 200, 10);
    }
}

#[test]
fn a_body_that_the_handler_does_not_read_reaches_no_other_caller_of_the_same_proxy() {
    let (_site, gateway) = plain_app("");
    let mut proxy = Caller::of(&gateway);
    for _ in 0..10 {
        let first = request("POST", "/function/f/unread", "X-Forwarded-For: 192.0.2.1\r\n", "a secret");
        assert!(proxy.ask(&first).unwrap().is(200, "unread"));
        let reply = proxy.ask(&request("GET", "/function/f/echo?mine", "X-Forwarded-For: 192.0.2.2\r\n", "")).unwrap();
        assert!(reply.is(200, "mine"), "{reply:?}");
    }
}

#[test]
fn a_handler_that_watches_its_socket_hears_that_its_caller_left() {
    let (site, gateway) = plain_app("max = 1\nconcurrency = 1");
    hang_up_on_a_watching_handler(&site, &gateway);
    // If the handler is not told, it occupies the instance for 20 s and never logs "left".
    assert_eq!(gateway.get("/function/f/echo?next"), (200, "next".into()));
    assert!(site.read("notes").contains("left"));
}

fn hang_up_on_a_watching_handler(site: &Site, gateway: &Running) {
    let mut caller = Caller::of(gateway);
    caller.write(&request("GET", "/function/f/watch", "", "")).unwrap();
    eventually("the call under way", || site.read("notes").contains("watching"));
}

#[test]
#[ignore = "needs uvicorn and FastAPI: make test-all"]
fn a_fastapi_handler_hears_that_its_caller_left() {
    let site = site_with_apps(&format!("[functions.f]\n{UVICORN}"));
    let gateway = site.start("gateway");
    hang_up_on_a_watching_handler(&site, &gateway);
    eventually("the handler told", || site.read("notes").contains("left"));
}

#[test]
fn a_handler_that_works_on_after_its_caller_left_keeps_its_place() {
    let (site, gateway) = plain_app("max = 1\nconcurrency = 1");
    let mut caller = Caller::of(&gateway);
    caller.write(&request("GET", "/function/f/work?2", "", "")).unwrap();
    eventually("the call under way", || site.read("notes").contains("began"));
    drop(caller);
    assert_eq!(gateway.get("/function/f/work?0").0, 200);
    let notes = site.read("notes");
    assert_eq!(Vec::from_iter(notes.lines().map(|line| &line[..5])), ["began", "ended", "began", "ended"]);
}

#[test]
fn idle_connections_beyond_the_limit_on_open_files_harm_no_call_start_or_health_check() {
    setrlimit(Resource::Nofile, Rlimit { current: getrlimit(Resource::Nofile).maximum, ..getrlimit(Resource::Nofile) })
        .unwrap();
    let site = site_with_apps(&format!("[functions.f]\n{PLAIN}\n[functions.cold]\n{PLAIN}"));
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 1024 && exec "$0" "$@""#, PREHEAT]);
    let gateway = site.start_with(limited, "gateway");
    let mut early = Caller::of(&gateway);
    assert!(early.ask(&request("GET", "/function/f/echo?warm", "", "")).unwrap().is(200, "warm"));

    let idle = Vec::from_iter((0..3000).map(|_| TcpStream::connect(gateway.address()).unwrap()));
    // Connections are accepted in order, so this one comes after all the idle ones.
    let refused = ask(&gateway, "GET", "/function/f/echo", "", "");
    assert_eq!((refused.status, refused.header("x-preheat-error")), (503, Some("too-many-connections")));
    // A request may come a moment after its connection.
    let mut checker = Caller::of(&gateway);
    std::thread::sleep(std::time::Duration::from_millis(10));
    assert!(checker.ask(&request("GET", "/healthz", "", "")).unwrap().is(200, "ok\n"));
    for function in ["f", "cold"] {
        let reply = early.ask(&request("POST", &format!("/function/{function}/echo"), "", "mine")).unwrap();
        assert!(reply.is(200, "mine"), "{reply:?}");
    }
    drop(idle);
    eventually("room again", || ask(&gateway, "GET", "/function/f/echo", "", "").status == 200);
}

#[test]
fn a_function_that_calls_itself_is_stopped_within_ten_hops() {
    let (site, gateway) = plain_app("response_timeout = '20s'");
    assert_eq!(gateway.get(&format!("/function/f/loop?{}/function/f", gateway.url)).0, 508);
    assert!(site.read("notes").lines().count() <= 10);
    assert_eq!(gateway.metric(r#"preheat_starts_total{function="f"}"#), 1.0);
}
