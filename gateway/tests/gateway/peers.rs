//! Two gateways that are configured as peers.

use std::sync::atomic::Ordering::SeqCst;

use axum::body::Body;
use axum::extract::Request;
use preheat_backends::Secret;
use preheat_core::Settings;
use preheat_gateway::{Definition, GatewayConfig, HttpConfig, Member, Peers, RateLimit, TokenHash};
use tokio::net::TcpStream;

use crate::rig::*;

/// Configures gateway `me` with the function, and with gateway `owner` as the only owner.
fn configure(rigs: &[Rig; 2], me: usize, owner: usize, epoch: u64, function: Definition) {
    let all = Vec::from_iter((0..2).map(|at| Member { name: at.to_string(), address: rigs[at].address }));
    let (owners, key) = (vec![all[owner].clone()], Secret::new(b"key"));
    let peers = Some(Peers { me: me.to_string(), owners, all, is_listed: true, epoch, key });
    rigs[me].control.apply(vec![function], GatewayConfig { peers, ..GatewayConfig::default() }, true);
}

#[tokio::test]
async fn a_forwarded_call_is_checked_once_and_arrives_as_a_direct_one_would() {
    let rigs = [Rig::empty().await, Rig::empty().await];
    let rate_limit = Some(RateLimit { per_second: 0.001, burst: Some(3), per_caller: true });
    for me in 0..2 {
        let http = HttpConfig { token: Some(TokenHash::of(b"t")), rate_limit, ..HttpConfig::default() }.into();
        configure(
            &rigs,
            me,
            1,
            1,
            Definition { http, ..rigs[me].define(0, Script { app: echo_head(), ..Script::default() }, 0) },
        );
    }
    let request = || Request::get("http://shop/function/f0/a?b").header("authorization", "Bearer t");
    let call = async |at: usize| exchange(rigs[at].address, request().body(Body::empty()).unwrap()).await;
    assert_eq!(get(rigs[0].address, "/function/f0").await.status, 401);
    let (forwarded, direct) = (call(0).await, call(1).await);
    assert_eq!((forwarded.status, &forwarded.body), (200, &direct.body));
    assert_ne!(forwarded.headers["x-preheat-start-wait-ms"], "0");

    let mut caller = http2_over(TcpStream::connect(rigs[0].address).await.unwrap()).await;
    let grpc = request().header("content-type", "application/grpc").body(Body::empty()).unwrap();
    let seen = read(caller.send_request(grpc).await.unwrap()).await.body;
    assert!(seen.starts_with("HTTP/2.0 http://shop/a?b ") && !seen.contains("x-preheat-peer"), "{seen}");
    assert_eq!([call(0).await.status, call(1).await.status], [429, 429]);
    assert_eq!(rigs.each_ref().map(|rig| rig.seen.calls.load(SeqCst)), [0, 3]);
}

#[tokio::test]
async fn waiting_calls_follow_a_function_to_an_owner_that_has_not_heard_of_it_yet() {
    let rigs = [Rig::empty().await, Rig::empty().await];
    let function = |me: usize| Definition {
        settings: Settings { max: 1, ..one_at_a_time() },
        ..rigs[me].define(0, Script { app: echo_after(300), ..Script::default() }, 0)
    };
    (0..2).for_each(|me| configure(&rigs, me, 0, 1, function(me)));
    let call = |at: usize| {
        tokio::spawn(exchange(rigs[at % 2].address, Request::post("/function/f0").body(at.to_string().into()).unwrap()))
    };
    let calls = Vec::from_iter((0..4).map(call));
    let is_queued = async || {
        rigs[0].control.status("f0").is_some_and(|status| status.pool.running == 1 && status.pool.waiting >= 2)
    };
    eventually("a queue", is_queued).await;

    configure(&rigs, 0, 1, 2, function(0));
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    configure(&rigs, 1, 1, 2, function(1));
    for (at, call) in calls.into_iter().enumerate() {
        assert_eq!(call.await.unwrap().body, at.to_string());
    }
    let served = rigs.each_ref().map(|rig| rig.seen.calls.load(SeqCst));
    assert!(served[0] + served[1] == 4 && served[1] >= 2, "{served:?}");
}
