//! Many calls at once.

use std::collections::HashMap;

use preheat_core::Settings;
use preheat_gateway::{GatewayConfig, HttpConfig};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::rig::*;

#[tokio::test(flavor = "multi_thread")]
async fn calls_without_a_limit_are_spread_evenly() {
    let hard_limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: hard_limit, maximum: hard_limit }).unwrap();
    let answer = CancellationToken::new();
    let answered = answer.clone();
    let app = axum::Router::new().fallback(move || answered.clone().cancelled_owned());
    let settings = Settings { min: 4, max: 4, ..Settings::default() };
    let rig = Rig::with(app, settings, HttpConfig::default(), GatewayConfig::default()).await;
    eventually("four instances", async || rig.control.status("f0").unwrap().pool.instances.ready == 4).await;

    let calls: JoinSet<_> = (0..1000).map(|_| get(rig.address, "/function/f0")).collect();
    rig.until_running(1000).await;
    answer.cancel();
    let mut shares = HashMap::new();
    calls
        .join_all()
        .await
        .iter()
        .for_each(|reply| *shares.entry(reply.headers["x-instance"].clone()).or_insert(0) += 1);
    assert_eq!(Vec::from_iter(shares.into_values()), [250; 4]);
}
