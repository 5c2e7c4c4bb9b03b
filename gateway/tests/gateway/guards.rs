//! Tokens, rates and limits.

use std::sync::atomic::Ordering::SeqCst;

use axum::body::Body;
use axum::extract::Request;
use preheat_core::Settings;
use preheat_gateway::{GatewayConfig, HttpConfig, Limits, RateLimit, TokenHash};
use tokio::net::TcpStream;

use crate::rig::*;

async fn post(rig: &Rig, path: &str, headers: &[(&str, &str)]) -> Reply {
    let request = headers.iter().fold(Request::post(path), |request, (name, value)| request.header(*name, *value));
    exchange(rig.address, request.body(Body::empty()).unwrap()).await
}

#[tokio::test]
async fn a_call_without_the_token_wakes_nothing_and_the_token_is_not_passed_on() {
    let http = HttpConfig {
        token: Some(TokenHash::of(b"sesame")),
        hosts: vec![parsed("shop.example")],
        ..HttpConfig::default()
    };
    let rig = Rig::with(echo_head(), Settings::default(), http, GatewayConfig::default()).await;
    for path in ["/function/f0", "/function/f0.openfaas-fn/", "/async-function/f0"] {
        for header in
            [("accept", "*/*"), ("host", "shop.example"), ("authorization", "Bearer sesam"), ("x-preheat-token", "")]
        {
            assert_eq!(post(&rig, path, &[header]).await.status, 401, "{path} {header:?}");
        }
    }
    assert_eq!(rig.metric(r#"gateway_function_invocation_started{function_name="f0.openfaas-fn"}"#).await, 0.0);
    assert_eq!(rig.metric(r#"preheat_call_errors_total{function="f0",reason="unauthorized"}"#).await, 12.0);

    let as_bearer = post(&rig, "/function/f0", &[("authorization", "bearer sesame")]).await;
    let beside = post(&rig, "/function/f0", &[("x-preheat-token", "sesame"), ("authorization", "its own")]).await;
    assert_eq!((as_bearer.status, beside.status), (200, 200));
    assert!(!(as_bearer.body + &beside.body).contains("sesame") && beside.body.contains("its own"));
}

#[tokio::test]
async fn a_rate_limit_tells_callers_apart_only_by_what_a_trusted_proxy_says() {
    for (trusted, last_status) in [("127.0.0.1/32", 200), ("10.0.0.0/8", 429)] {
        let rate_limit = Some(RateLimit { per_second: 0.01, burst: Some(2), per_caller: true });
        let config = GatewayConfig { trusted_proxies: vec![trusted.parse().unwrap()], ..GatewayConfig::default() };
        let rig =
            Rig::with(echo_head(), Settings::default(), HttpConfig { rate_limit, ..HttpConfig::default() }, config)
                .await;
        let from = async |chain| post(&rig, "/function/f0", &[("x-forwarded-for", chain)]).await;
        assert_eq!([from("192.0.2.1").await.status, from("192.0.2.1").await.status], [200; 2]);
        let refused = from("198.51.100.1, 192.0.2.1").await;
        let wait: u32 = refused.headers["retry-after"].to_str().unwrap().parse().unwrap();
        assert!(refused.status == 429 && (70..=100).contains(&wait) && rig.seen.calls.load(SeqCst) == 2, "{refused:?}");
        assert_eq!(from("192.0.2.2").await.status, last_status);
    }
}

#[tokio::test]
async fn headers_and_connections_beyond_their_limits_are_refused() {
    let config = GatewayConfig {
        limits: Limits { connections: 3, header_kb: 2, ..Limits::default() },
        ..GatewayConfig::default()
    };
    let rig = Rig::with(echo_head(), Settings::default(), HttpConfig::default(), config).await;
    for (size, status) in [(1900, 200), (2100, 431)] {
        assert_eq!(post(&rig, "/function/f0", &[("cookie", &"a".repeat(size))]).await.status, status);
    }
    eventually("only the scrape's connection", async || rig.metric("preheat_open_connections").await == 1.0).await;
    let mut open = Vec::new();
    for _ in 0..4 {
        open.push(TcpStream::connect(rig.address).await.unwrap());
    }
    let refusal = raw(rig.address, "GET /function/f0 HTTP/1.1\r\nHost: x\r\n\r\n").await;
    assert!(refusal.starts_with("HTTP/1.1 503") && refusal.ends_with("\r\n\r\ntoo many connections\n"), "{refusal}");
    drop(open);
    let probe = "GET /healthz HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n";
    eventually("room again", async || raw(rig.address, probe).await.ends_with("ok\n")).await;
}
