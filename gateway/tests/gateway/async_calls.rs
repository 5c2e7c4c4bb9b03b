//! Asynchronous calls.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration as StdDuration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use hyper::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use preheat_core::{Duration, Settings};
use preheat_gateway::{AsyncConfig, GatewayConfig, HttpConfig};

use crate::rig::*;

type Requests = Arc<Mutex<Vec<(Instant, String, HeaderMap)>>>;

/// Answers with these statuses, and then with 200.
fn scripted(statuses: &'static [u16]) -> (Router, Requests) {
    let requests = Requests::default();
    let log = requests.clone();
    let app = Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: String| {
        let status = statuses.get(log.lock().len()).copied().unwrap_or(200);
        log.lock().push((Instant::now(), format!("{uri} {body}"), headers));
        (StatusCode::from_u16(status).unwrap(), [("x-own", "yes"), ("location", "/elsewhere")], body.to_uppercase())
    });
    (app, requests)
}

struct Fixture {
    rig: Rig,
    callback: String,
    calls: Requests,
    callbacks: Requests,
}

impl Fixture {
    async fn new(function: &'static [u16], callback: &'static [u16]) -> Self {
        let ((app, calls), (receiver, callbacks)) = (scripted(function), scripted(callback));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = listener.local_addr().unwrap().to_string();
        tokio::spawn(axum::serve(listener, receiver).into_future());
        let asynchronous = AsyncConfig {
            callback_hosts: vec![parsed(&host)],
            attempts: 3,
            first_pause: Duration::from_millis(300),
            ..AsyncConfig::default()
        };
        let rig = Rig::with(
            app,
            Settings::default(),
            HttpConfig::default(),
            GatewayConfig { asynchronous, ..GatewayConfig::default() },
        )
        .await;
        Self { rig, callback: format!("http://{host}/done"), calls, callbacks }
    }

    async fn call(&self) -> Reply {
        let request = Request::post("/async-function/f0/a?b").header("x-callback-url", &self.callback);
        exchange(self.rig.address, request.header("x-odd", &b"\xff"[..]).body("order".into()).unwrap()).await
    }

    /// Waits for the event, and returns how many times the function and the callback have been called.
    async fn until(&self, event: &str) -> (usize, usize) {
        let series = format!(r#"preheat_async_calls_total{{event="{event}"}}"#);
        eventually(event, async || self.rig.metric(&series).await == 1.0).await;
        (self.calls.lock().len(), self.callbacks.lock().len())
    }
}

#[tokio::test]
async fn a_call_is_retried_with_growing_pauses_and_a_failing_callback_does_not_run_it_again() {
    let fixture = Fixture::new(&[503, 500], &[502]).await;
    let accepted = fixture.call().await;
    assert_eq!((accepted.status, &*accepted.body), (202, ""));
    assert_eq!(fixture.until("done").await, (3, 2));

    let (calls, (_, reply, headers)) = (fixture.calls.lock().clone(), fixture.callbacks.lock().remove(1));
    assert!(
        calls[1].0 - calls[0].0 >= StdDuration::from_millis(300)
            && calls[2].0 - calls[1].0 >= StdDuration::from_millis(600)
    );
    assert_eq!((&*calls[2].1, calls[2].2["x-odd"].as_bytes(), &*reply), ("/a?b order", &b"\xff"[..], "/done ORDER"));
    assert!([&calls[2].2, &headers].iter().all(|seen| seen["x-call-id"] == accepted.headers["x-call-id"]));
    assert_eq!(["x-function-status", "x-function-name", "x-own"].map(|name| &headers[name]), ["200", "f0", "yes"]);
    assert!(headers["x-duration-seconds"].to_str().unwrap().parse::<f64>().is_ok());
}

#[tokio::test]
async fn a_dead_letter_is_reported_and_its_retry_resumes_at_the_failed_step() {
    for (function, callback, cause, before, after) in [
        (&[500, 500, 500][..], &[][..], "the response status was 500", (3, 1), (4, 2)),
        (&[404], &[307], "callback: the response status was 307", (1, 1), (1, 2)),
    ] {
        let fixture = Fixture::new(function, callback).await;
        fixture.call().await;
        assert_eq!(fixture.until("dead").await, before);
        assert_eq!(fixture.callbacks.lock()[0].2["x-function-status"], function[0].to_string());
        let dead = fixture.rig.store.dead_letters(0, 9).await.unwrap().remove(0);
        assert!(dead.failure.starts_with(cause), "{dead:?}");
        fixture.rig.store.revive_dead_letter(dead.id).await.unwrap();
        assert_eq!(fixture.until("done").await, after);
    }
}

#[tokio::test]
async fn invalid_or_excess_async_calls_are_refused_and_not_stored() {
    let asynchronous = AsyncConfig { body_kb: 1, backlog: 2, parallel: 1, ..AsyncConfig::default() };
    let config = GatewayConfig { asynchronous, ..GatewayConfig::default() };
    let rig = Rig::with(echo_after(3_600_000), Settings::default(), HttpConfig::default(), config).await;
    let post = || Request::post("/async-function/f0");
    let in_pieces =
        Body::from_stream(futures_util::stream::iter([Ok::<_, String>("a".repeat(600)), Ok("a".repeat(600))]));
    for (request, body, status) in [
        (Request::get("/async-function/f0"), Body::empty(), 405),
        (Request::post("/async-function/nobody"), Body::empty(), 404),
        (post().header("x-callback-url", format!("http://{}/", rig.address)), Body::empty(), 400),
        (post(), "a".repeat(1025).into(), 413),
        (post(), in_pieces, 413),
        (post(), "a".repeat(1024).into(), 202),
        (post(), Body::empty(), 202),
        (post(), Body::empty(), 503),
    ] {
        assert_eq!(exchange(rig.address, request.body(body).unwrap()).await.status, status);
    }
    eventually("one delivery at a time", async || rig.seen.calls.load(SeqCst) == 1).await;
    assert_eq!(rig.store.functions_with_async_calls(preheat_core::Time::NEVER).await.unwrap(), ["f0"]);
    assert_eq!(rig.metric(r#"preheat_async_calls_total{event="accepted"}"#).await, 2.0);
}
