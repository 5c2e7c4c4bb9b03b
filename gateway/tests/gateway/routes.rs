//! Functions under a path of a host, and hosts that are split by weight.

use axum::Router;
use preheat_core::WakeState;
use preheat_gateway::{Definition, GatewayConfig};
use serde_json::{Value, json};

use crate::rig::*;

fn serve(rig: &Rig, functions: &[Value]) {
    let define = |(index, keys): (usize, &Value)| {
        let app = Router::new().fallback(async move |request: axum::extract::Request| {
            let prefix = request.headers().get("x-forwarded-prefix").map_or("-", |prefix| prefix.to_str().unwrap());
            format!("f{index} {prefix} {}", request.uri())
        });
        Definition { http: http(keys.clone()), ..rig.define(index, Script { app, ..Script::default() }, 0) }
    };
    rig.control.apply(functions.iter().enumerate().map(define).collect(), GatewayConfig::default(), true);
}

fn split(weights: [u32; 2]) -> [Value; 2] {
    weights.map(|weight| json!({ "hosts": ["shop.test"], "weight": weight }))
}

#[tokio::test]
async fn the_longest_mounted_path_wins_and_a_functions_host_hides_the_gateways_own_paths() {
    let rig = Rig::empty().await;
    serve(
        &rig,
        &[
            json!({ "hosts": ["a.test"] }),
            json!({ "hosts": ["a.test/wiki/", "b.test/wiki"] }),
            json!({ "hosts": ["a.test/wiki/admin"], "keep_path": true }),
        ],
    );
    for (host, path, expected) in [
        ("a.test", "/wikipedia", "f0 - /wikipedia"),
        ("A.test:80", "/wiki/page?x=1", "f1 /wiki /page?x=1"),
        ("a.test", "/wiki?x=1", "f1 /wiki /?x=1"),
        ("a.test", "/wiki/admin/users", "f2 - /wiki/admin/users"),
        ("b.test", "/metrics", "this host has no function under that path\n"),
    ] {
        assert_eq!(get_with(rig.address, path, &[("host", host)]).await.body, expected);
    }
    assert_eq!(
        get_with(rig.address, "/function/f0/", &[("host", "c.test"), ("x-preheat-hosts-only", "1")]).await.status,
        404
    );
    let page = get_with(rig.address, "/wiki?x=1", &[("host", "a.test"), ("accept", "text/html")]).await;
    assert_eq!((page.status, &page.headers["location"]), (307, &parsed("/wiki/?x=1")));
}

#[tokio::test]
async fn a_split_of_90_to_10_holds_over_2000_visitors_and_each_stays_on_one_side() {
    let rig = Rig::empty().await;
    serve(&rig, &split([90, 10]));
    let mut visitors = Vec::new();
    for _ in 0..2000 {
        let reply = get_with(rig.address, "/", &[("host", "shop.test")]).await;
        let cookie = reply.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
        visitors.push((format!("theme=dark; {cookie}"), reply.body.starts_with("f1")));
    }
    let on_second = visitors.iter().filter(|visitor| visitor.1).count();
    println!("{on_second} of 2,000 visitors went to the side with a weight of 10");
    assert!((160..=240).contains(&on_second), "{on_second}");

    // A raised weight takes visitors from the other side, and loses none of its own.
    for (weights, may_move) in [([90, 10], false), ([50, 50], true)] {
        serve(&rig, &split(weights));
        let mut moved = 0;
        for (cookie, was_on_second) in &visitors[..300] {
            let reply = get_with(rig.address, "/", &[("host", "shop.test"), ("cookie", cookie)]).await;
            assert!(!reply.headers.contains_key("set-cookie") && (!was_on_second || reply.body.starts_with("f1")));
            moved += usize::from(reply.body.starts_with("f1") != *was_on_second);
        }
        assert!(if may_move { (100..140).contains(&moved) } else { moved == 0 }, "{moved}");
    }
    serve(&rig, &split([0, 1]));
    let reply = get_with(rig.address, "/", &[("host", "shop.test"), ("cookie", "preheat-visitor=0")]).await;
    assert!(reply.body.starts_with("f1"));
}

#[tokio::test]
async fn a_side_with_no_history_is_pre_warmed_for_its_share_of_the_plan() {
    let rig = Rig::empty().await;
    serve(&rig, &split([100, 0]));
    let ready = |name: &str| rig.control.status(name).unwrap().pool.instances.ready;
    eventually("the registration", async || rig.store.functions().await.unwrap().len() == 2).await;
    rig.publish_plan(8).await;
    eventually("the plan", async || ready("f0") == 8).await;
    assert_eq!((rig.woken_by("f0", 1).await, rig.state("f1")), ("the scaler's plan".into(), WakeState::Asleep));
    serve(&rig, &split([75, 25]));
    eventually("a quarter of the plan", async || ready("f1") == 2).await;
    assert_eq!(rig.woken_by("f1", 1).await, "the scaler's plan for a host that it shares");
}
