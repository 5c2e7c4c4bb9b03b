//! Slow bodies and slow callers.

use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration as StdDuration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Channel};
use preheat_core::{Duration, Settings};
use preheat_gateway::{GatewayConfig, HttpConfig, Limits};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::rig::*;

fn short_client_timeout() -> GatewayConfig {
    GatewayConfig {
        limits: Limits { client_timeout: Duration::SECOND, ..Limits::default() },
        ..GatewayConfig::default()
    }
}

#[tokio::test]
async fn streamed_responses_are_not_buffered_for_any_accept_header() {
    // The instance makes each piece only once the caller has the one before.
    static ASKED: Semaphore = Semaphore::const_new(0);
    let app = Router::new().fallback(async |request: Request| {
        let pieces = stream::iter(0..3).then(async |number| {
            ASKED.acquire().await.unwrap().forget();
            Ok::<_, Infallible>(format!("data: {number}\n\n"))
        });
        ([("content-type", request.uri().query().unwrap().to_owned())], Body::from_stream(pieces))
    });
    let rig = Rig::with(app, Settings::default(), HttpConfig::default(), GatewayConfig::default()).await;
    let mut http2 = http2_over(TcpStream::connect(rig.address).await.unwrap()).await;
    for kind in ["text/event-stream", "text/plain"] {
        for accept in ["text/event-stream", "*/*", "application/json"] {
            for is_http2 in [false, true] {
                let request = Request::get(format!("http://x/function/f0?{kind}")).header("accept", accept);
                let request = request.body(Body::empty()).unwrap();
                let response = if is_http2 {
                    http2.send_request(request).await.unwrap()
                } else {
                    send(rig.address, request).await
                };
                let mut body = response.into_body();
                for number in 0..3 {
                    ASKED.add_permits(1);
                    assert_eq!(
                        body.frame().await.unwrap().unwrap().into_data().unwrap(),
                        format!("data: {number}\n\n")
                    );
                }
                assert_eq!(body.collect().await.unwrap().to_bytes(), "");
            }
        }
    }
}

#[tokio::test]
async fn a_reply_is_cut_once_both_directions_have_been_silent_for_the_stream_timeout() {
    let app = Router::new().fallback(async |request: Request| {
        tokio::spawn(request.into_body().collect());
        Body::from_stream(stream::pending::<Result<Bytes, Infallible>>())
    });
    let limit = Duration::from_secs(4);
    let settings = Settings { stream_timeout: limit, response_timeout: limit, ..Settings::default() };
    let rig = Rig::with(app, settings, HttpConfig::default(), GatewayConfig::default()).await.on_paused_clock();
    let (mut upload, body) = Channel::<Bytes, Infallible>::new(1);
    let reply =
        tokio::spawn(send(rig.address, Request::post("/function/f0").body(Body::new(body)).unwrap()).await.collect());
    for _ in 0..100 {
        upload.send_data("more".into()).await.unwrap();
        sleep(StdDuration::from_millis(100)).await;
    }
    assert!(!reply.is_finished());
    assert!(reply.await.unwrap().is_err());
    rig.until_running(0).await;
    assert_eq!(rig.metric(r#"preheat_call_errors_total{function="f0",reason="stream-deadline"}"#).await, 1.0);
}

#[tokio::test]
async fn a_caller_who_stalls_is_cut_off_and_its_instance_is_not_blamed() {
    let rig = Rig::with(echo_after(0), Settings::default(), HttpConfig::default(), short_client_timeout())
        .await
        .on_paused_clock();
    assert_eq!(raw(rig.address, "").await, "");
    assert!(!raw(rig.address, "GET /function/f0 HTTP/1.1\r\nHost:").await.contains("200"));
    let reply = raw(rig.address, "POST /function/f0 HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\npart").await;
    assert!(reply.starts_with("HTTP/1.1 408") && reply.contains("slow-caller"), "{reply}");
    assert_eq!(get(rig.address, "/function/f0").await.headers["x-instance"], "1");
}

#[tokio::test]
async fn a_caller_who_reads_nothing_loses_its_instance_in_either_http_version() {
    let endless = async || Body::from_stream(stream::repeat(Ok::<_, Infallible>(Bytes::from_static(&[0; 1 << 16]))));
    let rig =
        Rig::with(Router::new().fallback(endless), Settings::default(), HttpConfig::default(), short_client_timeout())
            .await;
    let _http1 = call_without_reading(rig.address).await;
    let mut http2 = http2_over(TcpStream::connect(rig.address).await.unwrap()).await;
    let unread = http2.send_request(Request::get("http://x/function/f0").body(Body::empty()).unwrap()).await.unwrap();
    eventually("both calls", async || rig.seen.calls.load(SeqCst) == 2).await;
    rig.until_running(0).await;
    eventually("both connections closed", async || rig.metric("preheat_open_connections").await == 1.0).await;
    assert!(unread.collect().await.is_err());
}

#[tokio::test]
async fn a_waiting_upload_whose_caller_has_left_is_dropped_and_one_that_stays_is_whole() {
    let script = Script { app: echo_after(0), start_time: StdDuration::from_secs(5), ..Script::default() };
    let rig = Rig::new(1, Settings { max: 1, ..one_at_a_time() }, script).await;
    let text = "0123456789".repeat(5000);
    let post = |text: &str| exchange(rig.address, Request::post("/function/f0").body(text.to_owned().into()).unwrap());
    assert!(tokio::time::timeout(StdDuration::from_millis(300), post(&text)).await.is_err());
    assert_eq!(post(&text.repeat(9)).await.body, text.repeat(9));
    assert_eq!(rig.seen.calls.load(SeqCst), 1);
}

#[tokio::test]
async fn a_get_keeps_a_body_of_unknown_length() {
    let rig = Rig::with(echo_after(0), Settings::default(), HttpConfig::default(), GatewayConfig::default()).await;
    let mut http2 = http2_over(TcpStream::connect(rig.address).await.unwrap()).await;
    for _cold_and_warm in 0..2 {
        let body = Body::from_stream(stream::iter(["a ", "query"].map(Ok::<_, Infallible>)));
        let response = http2.send_request(Request::get("http://x/function/f0").body(body).unwrap()).await.unwrap();
        assert_eq!(read(response).await.body, "a query");
    }
}

#[tokio::test]
async fn an_upload_that_stalls_after_an_early_answer_is_cut_off() {
    let app = Router::new().fallback(async |request: Request| drop(tokio::spawn(request.into_body().collect())));
    let rig =
        Rig::with(app, Settings::default(), HttpConfig::default(), short_client_timeout()).await.on_paused_clock();
    let reply = raw(rig.address, "POST /function/f0 HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\npart").await;
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
}
