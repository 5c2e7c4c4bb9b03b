//! Starting and stopping instances, including the faults that users of other platforms have met.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration as StdDuration;

use axum::body::Body;
use axum::extract::Request;
use preheat_core::{Duration, Settings, Time};
use preheat_gateway::{GatewayConfig, HttpConfig, WarmUp};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::rig::*;

fn quick() -> Script {
    Script { app: echo_after(0), ..Script::default() }
}

#[tokio::test]
async fn a_post_to_an_instance_that_is_not_really_ready_runs_exactly_once() {
    let rig = Rig::new(1, Settings::default(), Script { refuses_for: StdDuration::from_secs(2), ..quick() })
        .await
        .on_paused_clock();
    let reply = exchange(rig.address, Request::post("/function/f0/").body(Body::from("order")).unwrap()).await;
    assert_eq!((reply.status, &*reply.body, rig.seen.calls.load(SeqCst)), (200, "order", 1));
    assert_eq!(rig.metric(r#"preheat_cold_starts_total{function="f0"}"#).await, 1.0);
}

#[tokio::test]
async fn the_response_timeout_starts_at_dispatch() {
    let settings = Settings { response_timeout: Duration::SECOND, ..Settings::default() };
    let script = Script { app: echo_after(500), start_time: StdDuration::from_secs(5), ..quick() };
    assert_eq!(get(Rig::new(1, settings, script).await.on_paused_clock().address, "/function/f0").await.status, 200);
}

#[tokio::test]
async fn each_default_deadline_gives_a_504_that_names_it_and_comes_on_time() {
    let hour = StdDuration::from_secs(3600);
    for (script, seconds, named) in [
        (Script { start_time: hour, ..quick() }, 60, "start deadline (start_timeout = 1m)"),
        (Script { refuses_for: hour, ..quick() }, 60, "start deadline"),
        (Script { app: echo_after(3_600_000), ..quick() }, 300, "response deadline (response_timeout = 5m)"),
    ] {
        let (rig, began) = (Rig::new(1, Settings::default(), script).await.on_paused_clock(), Instant::now());
        let reply = get(rig.address, "/function/f0").await;
        assert!(reply.status == 504 && reply.body.contains(named), "{reply:?}");
        assert_eq!(began.elapsed().as_secs(), seconds);
        tokio::time::resume();
    }
}

#[tokio::test]
async fn an_unused_instance_is_stopped_after_ten_minutes_and_not_before() {
    let rig = Rig::new(1, Settings::default(), quick()).await.on_paused_clock();
    get(rig.address, "/function/f0").await;
    for (seconds, instances) in [(599, 1), (2, 0)] {
        sleep(StdDuration::from_secs(seconds)).await;
        assert_eq!(rig.seen.instances.load(SeqCst), instances);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn scaling_up_and_down_under_load_fails_no_call() {
    let settings = Settings { linger: Some(Duration::ZERO), ..Settings::default() };
    let rig =
        Rig::new(1, settings, Script { app: echo_after(2), start_time: StdDuration::from_millis(5), ..quick() }).await;
    let done = tokio_util::sync::CancellationToken::new();
    let mut callers = JoinSet::new();
    for pause in [0, 1, 5, 20] {
        let (address, done) = (rig.address, done.clone());
        callers.spawn(async move {
            while !done.is_cancelled() {
                assert_eq!(get(address, "/function/f0").await.status, 200);
                sleep(StdDuration::from_millis(pause)).await;
            }
        });
    }
    for _ in 0..20 {
        rig.publish_plan(10).await;
        eventually("ten instances", async || rig.seen.instances.load(SeqCst) >= 10).await;
        rig.publish_plan(1).await;
        eventually("no more instances than callers", async || rig.seen.instances.load(SeqCst) <= 4).await;
    }
    done.cancel();
    callers.join_all().await;
    assert!(rig.seen.calls.load(SeqCst) > 100);
    assert_eq!(rig.seen.calls_after_stop.load(SeqCst), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn five_hundred_functions_reach_zero_and_wake_again() {
    let rig = Rig::new(500, Settings { idle: Duration::from_millis(200), ..Settings::default() }, quick()).await;
    for round in 1..=2 {
        for batch in 0..10 {
            let calls: JoinSet<_> =
                (0..50).map(|index| get(rig.address, format!("/function/f{}", batch * 50 + index))).collect();
            assert!(calls.join_all().await.iter().all(|reply| reply.status == 200));
        }
        eventually("all at zero", async || rig.seen.instances.load(SeqCst) == 0).await;
        let metrics = get(rig.address, "/metrics").await.body;
        let cold_starts = metrics.lines().filter(|line| line.starts_with("preheat_cold_starts_total{"));
        assert_eq!(cold_starts.filter(|line| line.ends_with(&format!(" {round}"))).count(), 500);
    }
}

#[tokio::test]
async fn a_full_queue_refuses_at_once_and_a_caller_who_leaves_frees_its_place() {
    let script = Script { start_time: StdDuration::from_secs(3600), ..quick() };
    let rig = Rig::new(1, Settings { queue: 1, ..one_at_a_time() }, script).await;
    let waiting = async || rig.metric(r#"preheat_waiting_calls{function="f0"}"#).await;
    let caller = call_without_reading(rig.address).await;
    eventually("a waiting call", async || waiting().await == 1.0).await;

    let refused = get(rig.address, "/function/f0").await;
    assert_eq!((refused.status, refused.headers["retry-after"].to_str().unwrap()), (503, "1"));
    assert_eq!(refused.headers["x-preheat-error"], "queue-full");

    drop(caller);
    eventually("an empty queue", async || waiting().await == 0.0).await;
    assert_eq!(rig.metric(r#"preheat_calls_total{function="f0",code="499"}"#).await, 1.0);
}

#[tokio::test]
async fn a_hung_instance_is_replaced() {
    let app = echo_after(0).route("/hang", axum::routing::get(std::future::pending::<()>));
    let rig = Rig::new(1, Settings::default(), Script { app, ..quick() }).await.on_paused_clock();
    assert_eq!(get(rig.address, "/function/f0/hang").await.status, 504);
    assert_eq!(get(rig.address, "/function/f0/").await.status, 200);
    assert_eq!(rig.metric(r#"preheat_starts_total{function="f0"}"#).await, 2.0);
}

#[tokio::test]
async fn a_handler_that_stops_with_its_caller_frees_its_place_and_the_call_counts_as_abandoned() {
    let answer = tokio_util::sync::CancellationToken::new();
    let answered = answer.clone();
    let app = axum::Router::new().fallback(move || answered.clone().cancelled_owned());
    let rig = Rig::new(1, Settings { max: 1, ..one_at_a_time() }, Script { app, ..quick() }).await;
    let caller = call_without_reading(rig.address).await;
    eventually("a running call", async || rig.seen.calls.load(SeqCst) == 1).await;
    drop(caller);

    let next = tokio::spawn(get(rig.address, "/function/f0"));
    eventually("the next call", async || rig.seen.calls.load(SeqCst) == 2).await;
    answer.cancel();
    assert_eq!(next.await.unwrap().status, 200);
    let abandoned = async || rig.metric(r#"preheat_calls_total{function="f0",code="499"}"#).await == 1.0;
    eventually("the first call counted as abandoned", abandoned).await;
}

#[tokio::test]
async fn a_stored_plan_warms_an_instance_and_lets_it_go() {
    let rig = Rig::new(1, Settings::default(), quick()).await;
    rig.publish_plan(1).await;
    eventually("a ready instance", async || {
        rig.metric(r#"preheat_instances{function="f0",state="ready"}"#).await == 1.0
    })
    .await;
    assert_eq!(get(rig.address, "/function/f0").await.status, 200);
    assert_eq!(rig.metric(r#"preheat_cold_starts_total{function="f0"}"#).await, 0.0);
    assert_eq!(rig.metric(r#"preheat_plan_in_force{function="f0"}"#).await, 1.0);
    rig.publish_plan(0).await;
    eventually("zero, long before `idle`", async || rig.seen.instances.load(SeqCst) == 0).await;
    assert!(rig.metric(r#"preheat_idle_gb_seconds_total{function="f0"}"#).await > 0.0);
}

#[tokio::test]
async fn stopping_finishes_calls_stops_instances_and_stores_exact_demand() {
    let rig = Rig::new(1, Settings::default(), Script { app: echo_after(1200), ..quick() }).await;
    let calls: JoinSet<_> = (0..30).map(|_| get(rig.address, "/function/f0")).collect();
    eventually("every call running", async || rig.seen.calls.load(SeqCst) == 30).await;
    rig.stop.cancel();
    assert!(calls.join_all().await.iter().all(|reply| reply.status == 200));
    rig.serving.await.unwrap();
    assert_eq!(rig.seen.instances.load(SeqCst), 0);

    let store = preheat_storage::Store::new(rig.store.database().clone()).unwrap();
    let slots = store.demand(SLOTS, Time::ZERO, 1000).await.unwrap();
    let records = || slots.iter().flat_map(|slot| &slot.functions).map(|record| record.1);
    assert_eq!(records().map(|demand| demand.arrivals).sum::<u32>(), 30);
    assert_eq!(records().map(|demand| demand.finished).sum::<u32>(), 30);
    assert!(records().map(|demand| demand.busy.as_secs_f64()).sum::<f64>() >= 36.0);
}

#[tokio::test]
async fn a_gateway_registers_again_after_another_has_replaced_its_functions() {
    let rig = Rig::new(1, Settings::default(), quick()).await;
    eventually("its first registration", async || rig.store.functions_registered().await.unwrap().is_some()).await;
    rig.store.register_functions(Time::ZERO, &[("other".into(), Settings::default())]).await.unwrap();
    let is_back = async || rig.store.functions().await.unwrap().iter().any(|f| &*f.name == "f0" && f.status.is_some());
    eventually("f0 and its status", is_back).await;
}

#[tokio::test]
async fn a_reply_tells_how_long_it_waited_for_a_start() {
    let settings = Settings::default();
    let rig =
        Rig::new(1, settings, Script { start_time: StdDuration::from_millis(600), ..quick() }).await.on_paused_clock();
    let (first, second) = tokio::join!(get(rig.address, "/function/f0"), get(rig.address, "/function/f0"));
    for reply in [first, second] {
        let waited = reply.headers["x-preheat-start-wait-ms"].to_str().unwrap();
        assert!((590..650).contains(&waited.parse::<u32>().unwrap()), "{reply:?}");
        assert_eq!(reply.headers["server-timing"], format!("cold-start;dur={waited}"));
    }
    let warm = get(rig.address, "/function/f0").await.headers;
    assert!(warm["x-preheat-start-wait-ms"] == "0" && !warm.contains_key("server-timing"));
}

#[tokio::test]
async fn an_instance_gets_its_first_call_after_its_readiness_path_and_its_warm_up() {
    let asked = std::sync::Arc::new(parking_lot::Mutex::new(Vec::new()));
    let log = asked.clone();
    let app = axum::Router::new().fallback(async move |uri: hyper::Uri, body: String| {
        log.lock().push(format!("{uri}{body}"));
        if [1, 2, 4].contains(&log.lock().len()) {
            hyper::StatusCode::SERVICE_UNAVAILABLE
        } else {
            hyper::StatusCode::OK
        }
    });
    let warm_up = Some(WarmUp { path: parsed("/warm"), body: Some("{}".into()), content_type: None });
    let http = HttpConfig { ready_path: Some(parsed("/up")), warm_up, ..HttpConfig::default() };
    let rig = Rig::with(app, Settings { max: 1, ..one_at_a_time() }, http, GatewayConfig::default()).await;
    assert_eq!(get(rig.address, "/function/f0/call").await.status, 200);
    assert_eq!(*asked.lock(), ["/up", "/up", "/up", "/warm{}", "/warm{}", "/call"]);
}

#[tokio::test]
async fn probes_of_a_health_path_let_a_function_sleep_and_are_not_demand() {
    let http = HttpConfig {
        health_paths: vec![parsed("/live")],
        hosts: vec![parsed("shop.example")],
        ..HttpConfig::default()
    };
    let rig = Rig::with(
        echo_after(0),
        Settings { idle: Duration::from_millis(1500), ..Settings::default() },
        http,
        GatewayConfig::default(),
    )
    .await;
    assert_eq!(get(rig.address, "/function/f0/").await.status, 200);
    for _ in 0..4 {
        let by_host = Request::get("/live").header("host", "shop.example").body(Body::empty()).unwrap();
        assert_eq!(exchange(rig.address, by_host).await.status, 200);
        assert_eq!(get(rig.address, "/function/f0/live?verbose").await.status, 200);
        sleep(StdDuration::from_secs(1)).await;
    }
    assert_eq!((rig.seen.instances.load(SeqCst), rig.seen.calls.load(SeqCst)), (0, 1));
    rig.stop.cancel();
    rig.serving.await.unwrap();
    let store = preheat_storage::Store::new(rig.store.database().clone()).unwrap();
    let slots = store.demand(SLOTS, Time::ZERO, 1000).await.unwrap();
    assert_eq!(slots.iter().flat_map(|slot| &slot.functions).map(|record| record.1.arrivals).sum::<u32>(), 1);
    assert_eq!(store.calls_after(0, 100).await.unwrap().len(), 1);
}
