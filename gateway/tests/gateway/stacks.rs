//! Functions that depend on others.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration as StdDuration;

use preheat_core::WakeState::{Asleep, Awake, Waking};
use preheat_core::{Duration, Settings};
use preheat_gateway::{Definition, GatewayConfig};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::rig::*;

/// The apps `f0` and `f1` need `f2`, which needs the database `f3`. Each takes 40 s to start, and is allowed a minute.
async fn stack(database_seconds: u64) -> Rig {
    let rig = Rig::empty().await;
    let define = |(index, depends_on): (usize, &[&str])| {
        let start_time = StdDuration::from_secs(if index == 3 { database_seconds } else { 40 });
        let (idle, depends_on) = (
            Duration::from_secs([60, 60, 3600, 3600][index]),
            depends_on.iter().map(|name| name.to_string()).collect(),
        );
        Definition {
            settings: Settings { idle, depends_on, ..Settings::default() },
            http: http(if index == 3 { json!({ "protocol": "tcp", "ready_path": "/" }) } else { json!({}) }),
            ..rig.define(index, Script { app: echo_head(), start_time, ..Script::default() }, 0)
        }
    };
    let graph: [&[&str]; 4] = [&["f2"], &["f2"], &["f3"], &[]];
    rig.control.apply(graph.into_iter().enumerate().map(define).collect(), GatewayConfig::default(), true);
    rig.on_paused_clock()
}

fn states(rig: &Rig) -> [preheat_core::WakeState; 4] {
    ["f0", "f1", "f2", "f3"].map(|name| rig.state(name))
}

#[tokio::test]
async fn a_chain_starts_in_order_and_a_shared_dependency_stops_after_its_last_dependant() {
    let (rig, began) = (stack(40).await, Instant::now());
    let watching = async {
        sleep(StdDuration::from_secs(60)).await;
        (states(&rig), rig.seen.instances.load(SeqCst))
    };
    let (reply, midway) = tokio::join!(get(rig.address, "/function/f0"), watching);
    assert_eq!((reply.status, began.elapsed().as_secs(), midway), (200, 120, ([Waking, Asleep, Waking, Awake], 2)));

    assert_eq!(get(rig.address, "/function/f1").await.status, 200);
    let pool = |name: &str| rig.control.status(name).unwrap().pool;
    assert_eq!((began.elapsed().as_secs(), pool("f1").measured.start_time.unwrap().as_secs_f64() as u64), (160, 120));
    assert_eq!(pool("f2").wakefulness.unwrap().dependants, ["f0", "f1"]);
    assert_eq!((get(rig.address, "/function/f3").await.status, rig.seen.calls.load(SeqCst)), (404, 2));

    for (seconds, expected) in [
        (210, [Asleep, Awake, Awake, Awake]),
        (223, [Asleep, Asleep, Awake, Awake]),
        (228, [Asleep, Asleep, Asleep, Awake]),
        (233, [Asleep; 4]),
    ] {
        tokio::time::sleep_until(began + StdDuration::from_secs(seconds)).await;
        assert_eq!(states(&rig), expected, "after {seconds} s");
    }
}

#[tokio::test]
async fn a_dependency_that_cannot_start_fails_the_call_by_name_and_the_app_is_never_launched() {
    let rig = stack(10_000).await;
    let reply = get(rig.address, "/function/f2").await;
    assert!(
        reply.status >= 503 && reply.body.contains("its dependency f3: not ready by the start deadline"),
        "{reply:?}"
    );
    assert_eq!(rig.metric(r#"preheat_starts_total{function="f2"}"#).await, 0.0);
}
