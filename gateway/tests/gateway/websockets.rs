//! WebSockets, with tungstenite at both ends, and streams that carry only heartbeats.

use std::sync::Arc;
use std::time::Duration as StdDuration;

use axum::Router;
use axum::extract::Request;
use futures_util::{SinkExt, StreamExt};
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use preheat_core::{Duration, Settings, WakeState};
use preheat_gateway::{Definition, GatewayConfig};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role};
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::rig::*;

type Socket = WebSocketStream<TcpStream>;
/// The close codes that instances were sent.
type Codes = Arc<Mutex<Vec<u16>>>;

fn closing(code: u16) -> Message {
    Message::Close(Some(CloseFrame { code: code.into(), reason: "".into() }))
}

/// Deploys a WebSocket app that answers each message with its version. It answers `close` with a Close frame, and
/// `flood` with an endless stream of messages.
fn deploy(rig: &Rig, version: u64, settings: Settings, codes: &Codes) {
    rig.control.apply(vec![Definition { settings, ..app(rig, version, codes) }], GatewayConfig::default(), true);
}

fn app(rig: &Rig, version: u64, codes: &Codes) -> Definition {
    let codes = codes.clone();
    let app = Router::new().fallback(async move |mut request: Request| {
        let accept = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
        tokio::spawn(async move {
            let stream = TokioIo::new(hyper::upgrade::on(&mut request).await.unwrap());
            let mut socket = WebSocketStream::from_raw_socket(stream, Role::Server, None).await;
            while let Some(Ok(message)) = socket.next().await {
                match message {
                    Message::Close(frame) => codes.lock().push(frame.unwrap().code.into()),
                    Message::Text(text) if text == "close" => socket.send(closing(4001)).await.unwrap(),
                    Message::Text(text) if text == "flood" => {
                        while socket.send(vec![0x88; 100_001].into()).await.is_ok() {}
                    }
                    Message::Pong(_) => {}
                    _ => socket.send(version.to_string().into()).await.unwrap(),
                }
            }
        });
        let headers = [("upgrade", "websocket"), ("connection", "upgrade"), ("sec-websocket-accept", &accept)];
        (StatusCode::SWITCHING_PROTOCOLS, headers.map(|(name, value)| (name, value.to_owned())))
    });
    let script = Script { app, start_time: StdDuration::from_millis(100), ..Script::default() };
    rig.define(0, script, version)
}

async fn open(rig: &Rig) -> Socket {
    client_async("ws://x/function/f0/chat", connect(rig.address).await).await.unwrap().0
}

async fn ask(socket: &mut Socket, text: &str) -> Message {
    socket.send(text.into()).await.unwrap();
    socket.next().await.unwrap().unwrap()
}

/// Returns the socket's last message. Panics on a broken frame or an incomplete closing handshake.
async fn close_code(socket: Socket) -> Message {
    socket.map(Result::unwrap).fold(None, async |_, message| Some(message)).await.unwrap()
}

#[tokio::test]
async fn a_socket_wakes_a_function_outlives_the_response_timeout_and_passes_close_codes() {
    let (rig, codes) = (Rig::empty().await.on_paused_clock(), Codes::default());
    let settings = Settings { response_timeout: Duration::SECOND, idle: Duration::from_millis(200), ..one_at_a_time() };
    deploy(&rig, 1, settings, &codes);
    let (mut one, mut other) = (open(&rig).await, open(&rig).await);
    sleep(StdDuration::from_secs(2)).await;
    assert_eq!(ask(&mut one, "hello").await, "1".into());
    assert_eq!(ask(&mut other, "close").await, closing(4001));
    one.send(closing(4002)).await.unwrap();
    assert_eq!(close_code(one).await, closing(4002));
    assert!(codes.lock().contains(&4002));
    drop(other);
    rig.until_running(0).await;
}

#[tokio::test]
async fn a_redeploy_sends_new_sockets_to_the_new_version_and_closes_old_ones_at_the_drain_deadline() {
    let (rig, codes) = (Rig::empty().await, Codes::default());
    let settings = Settings { drain_timeout: Duration::from_secs(2), ..Settings::default() };
    deploy(&rig, 1, settings.clone(), &codes);
    let (mut quiet, mut flooded) = (open(&rig).await, open(&rig).await);
    let redeployed = Instant::now();
    deploy(&rig, 2, settings, &codes);
    eventually("the old instance draining", async || rig.control.status("f0").unwrap().pool.instances.leaving == 1)
        .await;
    assert_eq!(ask(&mut open(&rig).await, "hello").await, "2".into());
    assert_eq!(ask(&mut quiet, "hello").await, "1".into());

    ask(&mut flooded, "flood").await;
    assert_eq!(tokio::join!(close_code(quiet), close_code(flooded)), (closing(1001), closing(1001)));
    assert!(redeployed.elapsed() >= StdDuration::from_secs(2));
    eventually("the Close frame at the instance", async || *codes.lock() == [1001]).await;
}

#[tokio::test]
async fn a_silent_socket_and_one_of_a_stopping_gateway_are_closed_in_good_order() {
    let (rig, codes) = (Rig::empty().await, Codes::default());
    deploy(&rig, 1, Settings { stream_timeout: Duration::from_millis(300), ..Settings::default() }, &codes);
    assert_eq!(close_code(open(&rig).await).await, closing(1001));
    deploy(&rig, 1, Settings { drain_timeout: Duration::from_millis(300), ..Settings::default() }, &codes);
    let socket = open(&rig).await;
    rig.stop.cancel();
    assert_eq!(close_code(socket).await, closing(1001));
    rig.serving.await.unwrap();
}

#[tokio::test]
async fn a_socket_with_only_heartbeats_lets_its_function_sleep_and_loses_no_message_when_it_wakes_it() {
    let (rig, codes) = (Rig::empty().await.on_paused_clock(), Codes::default());
    let (settings, http) = (
        Settings { idle: Duration::MINUTE, ..Settings::default() },
        http(serde_json::json!({ "ignore_heartbeats": 2 })),
    );
    rig.control.apply(vec![Definition { settings, http, ..app(&rig, 0, &codes) }], GatewayConfig::default(), true);
    let mut socket = open(&rig).await;
    let mut exchange = async |message: Message| {
        sleep(StdDuration::from_secs(10)).await;
        socket.send(message).await.unwrap();
        for _ in 0..3 {
            match socket.next().await.unwrap().unwrap() {
                Message::Ping(_) => {}
                reply => return reply,
            }
        }
        panic!("only pings came");
    };
    for _ in 0..10 {
        assert_eq!(exchange("a real message".into()).await, "0".into());
    }
    let stream = rig.control.status("f0").unwrap().pool.wakefulness.unwrap().stream.unwrap();
    assert_eq!(stream.call.to_string(), "GET /chat from 127.0.0.1");
    for _ in 0..5 {
        assert_eq!(exchange("hb".into()).await, "0".into());
    }
    sleep(StdDuration::from_secs(11)).await;
    assert_eq!((rig.state("f0"), codes.lock().clone()), (WakeState::Asleep, vec![1001]));
    for _ in 0..5 {
        assert_eq!(exchange(Message::Ping("there?".into())).await, Message::Pong("there?".into()));
    }
    assert_eq!((rig.state("f0"), exchange("a click".into()).await), (WakeState::Asleep, "0".into()));
    let clicked = Instant::now();
    assert_eq!((socket.next().await.unwrap().unwrap(), clicked.elapsed().as_secs_f64().round()), (closing(1001), 30.0));
}

#[tokio::test]
async fn an_event_stream_with_only_comments_lets_its_function_sleep_and_ends_at_the_next_call() {
    let app = Router::new().fallback(async || {
        let events = futures_util::stream::iter(0..).then(async |index| {
            sleep(StdDuration::from_secs(10)).await;
            Ok::<_, std::io::Error>(if index < 10 { "data: news\n\n" } else { ": keep-alive\n\n" })
        });
        ([("content-type", "text/event-stream")], axum::body::Body::from_stream(events))
    });
    let http = (*http(serde_json::json!({ "ignore_heartbeats": true }))).clone();
    let settings = Settings { idle: Duration::MINUTE, ..Settings::default() };
    let rig = Rig::with(app, settings, http, GatewayConfig::default()).await.on_paused_clock();
    let subscribe = async || send(rig.address, Request::get("/function/f0").body("".into()).unwrap()).await;
    let reading = tokio::spawn(subscribe().await.into_body().collect());
    sleep(StdDuration::from_secs(155)).await;
    assert_eq!(rig.state("f0"), WakeState::Awake);
    sleep(StdDuration::from_secs(50)).await;
    assert!(rig.state("f0") == WakeState::Asleep && !reading.is_finished());
    let _second = subscribe().await;
    let received = String::from_utf8(reading.await.unwrap().unwrap().to_bytes().into()).unwrap();
    assert!(received.matches("data: news").count() == 10 && received.ends_with("\n\n:\n:\n"), "{received:?}");
}
