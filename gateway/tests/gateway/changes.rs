//! Functions that change, come and go while calls run.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use preheat_core::Settings;
use preheat_gateway::{Definition, GatewayConfig, HttpConfig, Protocol};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::rig::*;

#[tokio::test(flavor = "multi_thread")]
async fn new_versions_and_settings_under_load_fail_no_call() {
    let rig = Rig::empty().await;
    let apply = |version: u32| {
        let app = axum::Router::new().fallback(async move || version.to_string());
        let script = Script { app, start_time: Duration::from_millis(20), ..Script::default() };
        let settings = Settings { concurrency: version % 3, max: 1 + version % 4, ..Settings::default() };
        rig.control.apply(
            vec![Definition { settings, ..rig.define(0, script, version.into()) }],
            GatewayConfig::default(),
            true,
        );
    };
    apply(0);
    let (address, done) = (rig.address, CancellationToken::new());
    let caller = |done: CancellationToken| async move {
        while !done.is_cancelled() {
            let reply = get(address, "/function/f0").await;
            assert_eq!(reply.status, 200, "{reply:?}");
        }
    };
    let callers: JoinSet<_> = (0..4).map(|_| caller(done.clone())).collect();
    for version in 1..=24 {
        apply(version);
        if version % 2 == 0 {
            eventually("the new version", async || get(address, "/function/f0").await.body == version.to_string())
                .await;
        }
    }
    done.cancel();
    callers.join_all().await;
    assert_eq!(rig.seen.calls_after_stop.load(SeqCst), 0);
}

#[tokio::test]
async fn a_removed_function_ends_its_calls_and_leaves_nothing_behind() {
    let rig = Rig::new(2, Settings::default(), Script { app: echo_after(1000), ..Script::default() }).await;
    let call = tokio::spawn(get(rig.address, "/function/f0"));
    rig.until_running(1).await;
    rig.control.apply(vec![rig.define(1, Script::default(), 0)], GatewayConfig::default(), true);
    assert_eq!((get(rig.address, "/function/f0").await.status, call.await.unwrap().status), (404, 200));
    eventually("its instance gone", async || rig.seen.instances.load(SeqCst) == 0).await;
    eventually("its row gone", async || rig.store.functions().await.unwrap().len() == 1).await;
    assert!(!get(rig.address, "/metrics").await.body.contains("f0"));
}

#[tokio::test]
async fn before_all_functions_are_known_a_missing_one_gets_not_loaded_and_keeps_its_plan() {
    let rig = Rig::empty().await;
    rig.store.register_functions(preheat_core::Time::ZERO, &[("f0".into(), Settings::default())]).await.unwrap();
    rig.publish_plan(1).await;
    rig.control.apply(vec![rig.define(1, Script::default(), 0)], GatewayConfig::default(), false);
    assert_eq!(get(rig.address, "/function/f0").await.headers["x-preheat-error"], "not-loaded");
    sleep(Duration::from_millis(1500)).await;
    rig.control.apply(vec![rig.define(0, Script::default(), 0)], GatewayConfig::default(), true);
    eventually("the stored plan's instance", async || rig.seen.instances.load(SeqCst) == 1).await;
}

#[tokio::test]
async fn an_instance_is_spoken_to_in_the_protocol_of_its_own_version() {
    let rig =
        Rig::new(1, Settings::default(), Script { app: echo_head(), ..Script::default() }).await.on_paused_clock();
    get(rig.address, "/function/f0").await;
    let slow = rig.define(0, Script { app: echo_head(), start_time: Duration::from_secs(2), ..Script::default() }, 1);
    let http = HttpConfig { protocol: Protocol::H2c, ..HttpConfig::default() }.into();
    rig.control.apply(vec![Definition { http, ..slow }], GatewayConfig::default(), true);
    assert!(get(rig.address, "/function/f0").await.body.starts_with("HTTP/1.1"));
    eventually("the new one", async || get(rig.address, "/function/f0").await.body.starts_with("HTTP/2")).await;
}
