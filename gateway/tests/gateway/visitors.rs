//! The waiting page, robots, and the record of who woke a function.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration as StdDuration;

use preheat_core::{Duration, Settings, WakeState};
use preheat_gateway::{Command, Definition, GatewayConfig, HttpConfig, WaitingPage};
use serde_json::json;

use crate::rig::*;

const BROWSER: [(&str, &str); 2] = [("accept", "text/html,*/*;q=0.8"), ("user-agent", "Browser/1 \t\u{9b}2J")];
const MONITOR: [(&str, &str); 2] = [("accept", "text/html"), ("user-agent", "Mozilla UPTIME-kuma/1.23")];

async fn serve(http: HttpConfig, start_seconds: f64, settings: Settings) -> Rig {
    let rig = Rig::empty().await;
    let script =
        Script { app: echo_head(), start_time: StdDuration::from_secs_f64(start_seconds), ..Script::default() };
    let config = GatewayConfig { access_log: Some(rig.folder.path().join("access.log")), ..GatewayConfig::default() };
    rig.control.apply(vec![Definition { http: http.into(), settings, ..rig.define(0, script, 0) }], config, true);
    rig
}

fn with_page() -> HttpConfig {
    (*http(json!({ "waiting_page": true, "ignore_user_agents": ["Uptime-Kuma"] }))).clone()
}

#[tokio::test]
async fn a_browser_gets_the_page_until_the_function_is_ready_and_other_callers_wait() {
    let rig =
        serve(with_page(), 19.5, Settings { idle: Duration::ZERO, ..Settings::default() }).await.on_paused_clock();
    let visit = async || get_with(rig.address, "/function/f0/deep?key=1", &BROWSER).await;
    let page = visit().await;
    assert_eq!(
        (page.status, &page.headers["cache-control"], &page.headers["refresh"]),
        (503, &parsed("no-store"), &1.into())
    );
    assert!(page.body.contains("f0 <span") && page.body.contains(r#"class="waking""#) && !page.body.contains("{{"));
    let mut pages = 1;
    let reply = loop {
        tokio::time::sleep(StdDuration::from_secs(3)).await;
        match visit().await {
            reply if reply.status == 503 && pages < 20 => pages += 1,
            reply => break reply,
        }
    };
    assert!(pages > 2 && reply.body.starts_with("HTTP/1.1 /deep?key=1 "), "{reply:?}");
    // The reloads are no demand, and the call that stood in for the visitor never reaches the app.
    assert_eq!(
        (
            rig.metric("gateway_function_invocation_started{function_name=\"f0.openfaas-fn\"}").await,
            rig.seen.calls.load(SeqCst)
        ),
        (2.0, 1)
    );
    assert_eq!(rig.metric(r#"preheat_starts_total{function="f0"}"#).await, 1.0);

    rig.until_state("f0", WakeState::Asleep).await;
    let page = visit().await;
    assert!(page.body.contains("ready in about 19 seconds") && page.body.contains(r#"aria-valuenow="5""#), "{page:?}");
    let script = [BROWSER[0], ("sec-fetch-mode", "cors")];
    let (api, fragment) =
        tokio::join!(get(rig.address, "/function/f0/"), get_with(rig.address, "/function/f0/", &script));
    assert_eq!((api.status, fragment.status), (200, 200));
}

#[tokio::test]
async fn a_failed_start_is_shown_in_the_users_template_and_a_monitor_gets_a_503() {
    let template = WaitingPage::Template("{{name}}|{{state}}|{{message}}|{{other}}".into());
    let settings = Settings { start_timeout: Duration::from_secs(5), ..Settings::default() };
    let rig =
        serve(HttpConfig { waiting_page: Some(template), ..with_page() }, 1000.0, settings).await.on_paused_clock();
    let visit = async || get_with(rig.address, "/function/f0/", &BROWSER).await;
    assert!(visit().await.body.starts_with("f0|waking|It was asleep"));
    eventually("the failure", async || rig.control.status("f0").unwrap().pool.failure.is_some()).await;
    let page = visit().await;
    assert!(page.body.starts_with("f0|failed|It could not be started") && page.body.contains("|{{other}}"), "{page:?}");
    assert!(!page.body.contains("start_timeout") && page.headers["x-preheat-error"] == "start-failed");
    assert_eq!(get_with(rig.address, "/function/f0/", &MONITOR).await.status, 503);
}

#[tokio::test]
async fn a_monitor_never_wakes_a_function_or_keeps_it_up_and_the_record_names_who_did() {
    let rig = serve(with_page(), 0.0, Settings { idle: Duration::from_secs(2), ..Settings::default() }).await;
    let poll = async || get_with(rig.address, "/function/f0/", &MONITOR).await;
    let asleep = poll().await;
    assert_eq!(
        (asleep.status, &*asleep.body, &asleep.headers["cache-control"]),
        (200, "asleep\n", &parsed("no-store"))
    );
    assert_eq!(rig.seen.instances.load(SeqCst), 0);

    assert_eq!(get_with(rig.address, "/function/f0/orders/7?token=secret", &BROWSER).await.status, 200);
    assert!(poll().await.body.starts_with("HTTP/1.1 / "));
    eventually("sleep while polled", async || poll().await.body == "asleep\n").await;
    assert_eq!(rig.woken_by("f0", 1).await, "a call: GET /orders/7 from 127.0.0.1 (Browser/1 %09%C2%9B2J)");
    eventually("the call's row", async || !rig.store.calls_after(0, 9).await.unwrap().is_empty()).await;
    assert_eq!(rig.store.calls_after(0, 9).await.unwrap().len(), 1);

    let log = std::fs::read_to_string(rig.folder.path().join("access.log")).unwrap();
    let demand = Vec::from_iter(log.lines().filter(|line| line.contains(r#""is_demand":true"#)));
    assert!(demand.len() == 1 && demand[0].contains(r#""path":"/orders/7""#) && log.lines().count() > 3, "{log}");
    assert!(!log.contains("secret"));

    let post = axum::extract::Request::post("/function/f0/").header(MONITOR[1].0, MONITOR[1].1);
    assert!(exchange(rig.address, post.body("".into()).unwrap()).await.body.starts_with("HTTP/1.1 / "));
}

#[tokio::test]
async fn a_restart_that_must_first_stop_the_only_instance_is_recorded_as_a_command() {
    let rig = serve(HttpConfig::default(), 0.0, Settings { max: 1, ..Settings::default() }).await;
    assert_eq!(get(rig.address, "/function/f0").await.status, 200);
    assert!(rig.control.command("f0", Command::Restart).await.unwrap());
    assert_eq!(rig.woken_by("f0", 2).await, "a command");
}
