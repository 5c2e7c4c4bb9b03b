//! What passes through, in both directions.

use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use http_body_util::{BodyExt, Channel};
use hyper::StatusCode;
use preheat_core::Settings;

use crate::rig::*;

async fn serving(app: Router) -> Rig {
    Rig::new(1, Settings { max: 1, ..Settings::default() }, Script { app, ..Script::default() }).await
}

#[tokio::test]
async fn the_path_after_the_name_and_the_query_arrive_as_sent() {
    let rig = serving(Router::new().fallback(async |request: Request| request.uri().to_string())).await;
    for (sent, seen) in
        [("", "/"), ("/", "/"), ("?a=1", "/?a=1"), ("/a%2Fb//../c?x=%20&x", "/a%2Fb//../c?x=%20&x"), ("//x", "//x")]
    {
        assert_eq!(get(rig.address, format!("/function/f0{sent}")).await.body, seen);
    }
}

#[tokio::test]
async fn end_to_end_headers_pass_and_the_others_do_not() {
    let app = Router::new().fallback(async |request: Request| {
        (StatusCode::IM_A_TEAPOT, [("x-answer", "42"), ("keep-alive", "timeout=5")], format!("{:?}", request.headers()))
    });
    let request = Request::get("/function/f0/")
        .header("host", "shop.example")
        .header("x-kept", "yes")
        .header("connection", "x-private")
        .header("x-private", "no")
        .header("x-forwarded-for", "192.0.2.1");
    let rig = serving(app).await;
    let reply = exchange(rig.address, request.body(Body::empty()).unwrap()).await;
    assert_eq!((reply.status, reply.headers["x-answer"].to_str().unwrap()), (418, "42"));
    assert!(!reply.headers.contains_key("keep-alive") && !reply.body.contains("x-private"));
    for expected in [r#""host": "shop.example""#, r#""x-kept": "yes""#, r#""x-forwarded-for": "127.0.0.1""#] {
        assert!(reply.body.contains(expected), "{}", reply.body);
    }
}

#[tokio::test]
async fn bodies_stream_both_ways_and_the_instance_is_busy_until_the_last_byte() {
    let rig = serving(Router::new().fallback(async |request: Request| request.into_body())).await;
    let (mut upload, body) = Channel::<Bytes, Infallible>::new(1);
    let mut download =
        send(rig.address, Request::post("/function/f0").body(Body::new(body)).unwrap()).await.into_body();
    let second = tokio::spawn(get(rig.address, "/function/f0"));
    eventually("a second call waiting", async || rig.metric(r#"preheat_waiting_calls{function="f0"}"#).await == 1.0)
        .await;

    for piece in ["one", "two"] {
        upload.send_data(piece.into()).await.unwrap();
        assert_eq!(download.frame().await.unwrap().unwrap().into_data().unwrap(), piece);
    }
    assert_eq!(rig.seen.calls.load(SeqCst), 1);
    drop(upload);
    assert!(download.frame().await.is_none());
    assert_eq!(second.await.unwrap().status, 200);
}

#[tokio::test]
async fn a_reply_to_head_gains_no_length() {
    let rig = serving(Router::new().fallback(async || Body::new(Channel::<Bytes, Infallible>::new(1).1))).await;
    let reply = exchange(rig.address, Request::head("/function/f0").body(Body::empty()).unwrap()).await;
    assert_eq!((reply.status, reply.headers.get("content-length")), (200, None));
}

#[tokio::test]
async fn a_call_that_reached_an_instance_is_never_repeated() {
    let breaks_off = async || -> &'static str { std::panic::resume_unwind(Box::new(())) };
    let rig = serving(Router::new().fallback(breaks_off)).await;
    assert_eq!((get(rig.address, "/function/f0").await.status, rig.seen.calls.load(SeqCst)), (502, 1));
}

#[tokio::test]
async fn metrics_describe_each_function_and_no_unknown_one() {
    let rig = serving(echo_after(0)).await;
    assert_eq!(get(rig.address, "/healthz").await.status, 200);
    assert_eq!(get(rig.address, "/function/nobody/").await.status, 404);
    assert_eq!(get(rig.address, "/function/f0").await.status, 200);
    assert_eq!(get(rig.address, "/function/f0").await.status, 200);

    let metrics = get(rig.address, "/metrics").await.body;
    assert!(!metrics.contains("nobody"));
    for line in [
        r#"preheat_calls_total{function="f0",code="200"} 2"#,
        r#"preheat_call_duration_seconds_count{function="f0"} 2"#,
        r#"preheat_call_wait_seconds_bucket{function="f0",le="+Inf"} 2"#,
        r#"preheat_cold_starts_total{function="f0"} 1"#,
        r#"preheat_instances{function="f0",state="ready"} 1"#,
        "# TYPE preheat_idle_gb_seconds_total counter",
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in\n{metrics}");
    }
}
