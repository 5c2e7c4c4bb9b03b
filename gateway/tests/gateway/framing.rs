//! Where HTTP/1.1 messages end, between caller and gateway and between gateway and instance.

use std::sync::atomic::Ordering::SeqCst;

use preheat_core::Settings;
use preheat_gateway::{GatewayConfig, HttpConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::*;

const POST: &str = "POST /function/f0 HTTP/1.1\r\nHost: x\r\n";

async fn echoing() -> Rig {
    Rig::with(echo_after(0), Settings::default(), HttpConfig::default(), GatewayConfig::default()).await
}

async fn read_until(stream: &mut TcpStream, end: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        bytes.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8(bytes).unwrap()
}

#[tokio::test]
async fn a_request_with_a_length_and_chunks_is_read_as_chunked_and_nothing_after_it_is_served() {
    let rig = Rig::with(echo_head(), Settings::default(), HttpConfig::default(), GatewayConfig::default()).await;
    let request = format!("{POST}Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n{POST}\r\n");
    let reply = raw(rig.address, &request).await;
    let (_, seen_by_instance) = reply.split_once("\r\n\r\n").unwrap();
    assert!(seen_by_instance.contains("chunked") && !seen_by_instance.contains("content-length"), "{reply}");
    assert_eq!(rig.seen.calls.load(SeqCst), 1);
}

#[tokio::test]
async fn a_request_whose_end_is_in_doubt_is_refused_and_nothing_after_it_is_served() {
    let rig = echoing().await;
    for headers in [
        "Content-Length: 4\r\nContent-Length: 5",
        "Content-Length: +4",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding : chunked",
        "A: b\r\n Transfer-Encoding: chunked",
        "Host: y",
    ] {
        let reply = raw(rig.address, &format!("{POST}{headers}\r\n\r\n0\r\n\r\n{POST}\r\n")).await;
        assert!(reply.starts_with("HTTP/1.1 400 ") && reply.matches("HTTP/1.1 ").count() == 1, "{headers}: {reply}");
    }
    assert_eq!(rig.seen.calls.load(SeqCst), 0);
    let reply = raw(rig.address, &format!("{POST}Transfer-Encoding: chunked\r\n\r\n1;a\nb\r\n0\r\n\r\n")).await;
    assert!(reply.starts_with("HTTP/1.1 400 ") && reply.contains("bad-upload"), "{reply}");
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order_even_past_a_body_that_nobody_reads() {
    let requests = [
        format!("{POST}Content-Length: 3\r\n\r\none"),
        format!("POST /healthz HTTP/1.1\r\nHost: x\r\nContent-Length: 200000\r\n\r\n{}", "x".repeat(200_000)),
        format!("{POST}Transfer-Encoding: chunked\r\n\r\n2\r\ntw\r\n1\r\no\r\n0\r\n\r\n"),
        format!("{POST}Connection: close\r\nContent-Length: 5\r\n\r\nthree"),
    ];
    let replies = raw(echoing().await.address, &requests.concat()).await;
    let bodies = replies.split("HTTP/1.1 200 OK").filter_map(|reply| Some(reply.split_once("\r\n\r\n")?.1));
    assert_eq!(Vec::from_iter(bodies), ["one", "ok\n", "two", "three"]);
}

#[tokio::test]
async fn a_caller_gets_100_continue_only_if_its_body_is_wanted() {
    let (rig, expect) = (echoing().await, "Expect: 100-continue\r\nContent-Length: 4\r\n\r\n");
    let mut caller = TcpStream::connect(rig.address).await.unwrap();
    caller.write_all(format!("{POST}{expect}").as_bytes()).await.unwrap();
    assert_eq!(read_until(&mut caller, "\r\n\r\n").await, "HTTP/1.1 100 Continue\r\n\r\n");
    caller.write_all(b"body").await.unwrap();
    assert!(read_until(&mut caller, "\r\n\r\nbody").await.starts_with("HTTP/1.1 200 "));

    let refused = raw(rig.address, &format!("POST /function/nobody HTTP/1.1\r\nHost: x\r\n{expect}")).await;
    assert!(refused.starts_with("HTTP/1.1 404 ") && refused.contains("connection: close"), "{refused}");
}

#[tokio::test]
async fn every_way_that_an_instance_ends_a_reply_reaches_the_caller() {
    let service = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (rig, address) = (Rig::empty().await, service.local_addr().unwrap().to_string());
    let backends = preheat_backends::Backends::new(String::new(), Default::default());
    let mut function = rig.define(0, Script::default(), 0);
    function.backend = backends.backend(&function.name, &preheat_backends::Runtime::Remote(address), "");
    rig.control.apply(vec![function], GatewayConfig::default(), true);

    let chunked = "200 OK\r\nTrailer: Sum\r\nTransfer-Encoding: chunked\r\nContent-Length: 9\r\n\r\n2\r\nok\r\n0\r\nSum: 1\r\n\r\n";
    for (version, sent, status, end) in [
        ("1.1", chunked, 200, "\r\n\r\n2\r\nok\r\n0\r\nsum: 1\r\n\r\n"),
        ("1.0", chunked, 200, "\r\n\r\nok"),
        ("1.1", "200 OK\r\n\r\nok", 200, "\r\n\r\n2\r\nok\r\n0\r\n\r\n"),
        (
            "1.1",
            "103 Early Hints\r\n\r\nHTTP/1.1 304 Same\r\nConnection: close\r\nContent-Length: 7\r\n\r\n",
            304,
            "\r\n\r\n",
        ),
        (
            "1.1",
            &chunked.replace("Content-Length: 9", "Transfer-Encoding: chunked\r\nConnection: close"),
            200,
            "sum: 1\r\n\r\n",
        ),
        // A reply that breaks off must not look complete.
        ("1.1", "200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n", 200, "\r\n\r\n2\r\nok\r\n"),
        ("1.1", "200 OK\r\nContent-Length: x\r\n\r\n", 502, "content-length parsed\n"),
    ] {
        let serving = async {
            let mut stream = service.accept().await.unwrap().0;
            // After a reply that was interrupted, the gateway probes with an empty connection.
            while stream.peek(&mut [0]).await.unwrap() == 0 {
                drop(stream);
                stream = service.accept().await.unwrap().0;
            }
            read_until(&mut stream, "\r\n\r\n").await;
            stream.write_all(format!("HTTP/1.1 {sent}").as_bytes()).await.unwrap();
        };
        let request =
            format!("GET /function/f0 HTTP/{version}\r\nHost: x\r\nTE: trailers\r\nConnection: close\r\n\r\n");
        let reply = tokio::join!(serving, raw(rig.address, &request)).1;
        assert!(
            reply.starts_with(&format!("HTTP/{version} {status} ")) && reply.to_lowercase().ends_with(end),
            "{reply:?}"
        );
        assert!(!reply.contains("Content-Length: 9"), "{reply:?}");
    }
}
