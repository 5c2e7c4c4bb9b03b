//! What the proxy passes on in requests and in responses.

use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use http_body_util::{BodyExt, Channel};
use hyper::StatusCode;
use preheat_core::Settings;
use preheat_gateway::{GatewayConfig, HttpConfig, Protocol};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::*;

async fn serving(app: Router) -> Rig {
    Rig::new(1, Settings { max: 1, ..one_at_a_time() }, Script { app, ..Script::default() }).await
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
async fn end_to_end_headers_pass_and_hop_by_hop_headers_do_not() {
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
        r#"gateway_function_invocation_started{function_name="f0.openfaas-fn"} 2"#,
        r#"gateway_function_invocation_total{function_name="f0.openfaas-fn",code="200"} 2"#,
        r#"gateway_functions_seconds_bucket{function_name="f0.openfaas-fn",code="200",le="10"} 2"#,
        r#"gateway_service_count{function_name="f0.openfaas-fn"} 1"#,
        "# TYPE preheat_idle_gb_seconds_total counter",
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in\n{metrics}");
    }
}

#[tokio::test]
async fn a_remote_service_gets_headers_and_trace_context_byte_for_byte() {
    let service = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (rig, address) = (Rig::empty().await, service.local_addr().unwrap().to_string());
    let backends = preheat_backends::Backends::new(String::new(), Default::default());
    let mut function = rig.define(0, Script::default(), 0);
    function.backend = backends.backend(&function.name, &preheat_backends::Runtime::Remote(address.clone()), "");
    function.http =
        HttpConfig { remote: Some(parsed(&format!("http://{address}/base/"))), ..HttpConfig::default() }.into();
    rig.control.apply(vec![function], GatewayConfig::default(), true);

    let sent = "SOAPAction: \"a  b\"\r\nX-Twice: 1\r\nx-twice: 2\r\n\
        traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01\r\ntracestate: a=1,b=2\r\n";
    let request = format!(
        "GET /function/f0.openfaas-fn/a%2f?b HTTP/1.1\r\nHost: x\r\n{sent}X-Last: 1\r\nConnection: close\r\n\r\n"
    );
    let serving = async {
        let (mut stream, mut head) = (service.accept().await.unwrap().0, Vec::new());
        while !head.ends_with(b"\r\n\r\n") {
            head.push(stream.read_u8().await.unwrap());
        }
        stream
            .write_all(b"HTTP/1.0 200 Fine\r\nETag: \"1\"\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\n\r\nbody")
            .await
            .unwrap();
        String::from_utf8(head).unwrap()
    };
    let (head, reply) = tokio::join!(serving, raw(rig.address, &request));
    assert!(head.starts_with(&format!("GET /base/a%2f?b HTTP/1.1\r\nHost: {address}\r\n{sent}")), "{head}");
    assert!(reply.starts_with("HTTP/1.1 200 Fine\r\nETag: \"1\"\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\n"), "{reply}");
}

#[tokio::test]
async fn forwarded_headers_are_kept_only_from_a_trusted_proxy() {
    for (trusted, proto, chain, host) in [
        ("127.0.0.0/8", "https", "192.0.2.1, 192.0.2.2, 127.0.0.1", "shop.example"),
        ("10.0.0.0/8", "http", "127.0.0.1", "inner"),
    ] {
        let config = GatewayConfig { trusted_proxies: vec![trusted.parse().unwrap()], ..GatewayConfig::default() };
        let rig = Rig::with(echo_head(), Settings::default(), HttpConfig::default(), config).await;
        let request = (Request::get("/function/f0").header("host", "inner").header("forwarded", "for=192.0.2.1"))
            .header("x-forwarded-proto", "https")
            .header("x-forwarded-host", "shop.example")
            .header("x-forwarded-for", "192.0.2.1")
            .header("x-forwarded-for", "192.0.2.2");
        let seen = exchange(rig.address, request.body(Body::empty()).unwrap()).await.body;
        for (name, value) in [("proto", proto), ("for", chain), ("host", host), ("prefix", "/function/f0")] {
            assert!(seen.contains(&format!(r#""x-forwarded-{name}": "{value}""#)), "{seen}");
            assert_eq!(seen.matches(&format!("x-forwarded-{name}")).count(), 1);
        }
        assert_eq!(seen.contains(r#""forwarded""#), proto == "https");
    }
}

#[tokio::test]
async fn a_host_name_gives_a_function_every_path() {
    let http = HttpConfig { hosts: vec![parsed("Shop.example"), parsed("*.apps.example")], ..HttpConfig::default() };
    let rig = Rig::with(echo_head(), Settings::default(), http, GatewayConfig::default()).await;
    for (host, is_match) in
        [("SHOP.example.:8080", true), ("a.apps.example", true), ("apps.example", false), ("[::1]:80", false)]
    {
        for path in ["/metrics", "/system/functions", "//a?b"] {
            let reply =
                exchange(rig.address, Request::get(path).header("host", host).body(Body::empty()).unwrap()).await;
            assert_eq!(reply.body.starts_with(&format!("HTTP/1.1 {path} ")), is_match, "{host}{path}");
            assert!(!reply.body.contains("x-forwarded-prefix"));
        }
    }
}

#[tokio::test]
async fn http1_and_http2_callers_reach_http1_and_http2_instances() {
    for (protocol, start) in [(Protocol::Auto, "HTTP/1.1 /a?b "), (Protocol::H2c, "HTTP/2.0 http://shop.example/a?b ")]
    {
        let rig = Rig::with(
            echo_head(),
            Settings::default(),
            HttpConfig { protocol, ..HttpConfig::default() },
            GatewayConfig::default(),
        )
        .await;
        let request =
            Request::get("http://shop.example/function/f0/a?b").header("cookie", "a=1").header("cookie", "b=2");
        let mut caller = http2_over(TcpStream::connect(rig.address).await.unwrap()).await;
        let seen = read(caller.send_request(request.body(Body::empty()).unwrap()).await.unwrap()).await.body;
        assert!(seen.starts_with(start) && seen.contains(r#""cookie": "a=1; b=2""#), "{seen}");
        assert!(seen.contains(r#""x-forwarded-host": "shop.example""#), "{seen}");

        // An offer to switch to HTTP/2, as curl and Java make, is served in HTTP/1.1.
        let offer = Request::get("/function/f0/a?b").header("host", "shop.example").header("upgrade", "h2c");
        let seen = exchange(rig.address, offer.header("connection", "Upgrade").body(Body::empty()).unwrap()).await.body;
        assert!(seen.starts_with(start) && !seen.contains("upgrade"), "{seen}");
    }
}

#[tokio::test]
async fn over_http2_no_reply_to_head_has_a_body() {
    let rig = serving(echo_head()).await;
    let mut caller = http2_over(TcpStream::connect(rig.address).await.unwrap()).await;
    for (path, status) in [("healthz", 200), ("function/f0", 200), ("function/nobody", 404)] {
        let request = Request::head(format!("http://x/{path}")).body(Body::empty()).unwrap();
        let reply = read(caller.send_request(request).await.unwrap()).await;
        assert_eq!((reply.status, &*reply.body), (status, ""));
    }
}
