//! Tests of federation, with five real agents in two clusters and one aggregator.

use std::process::Command;

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use super::super::helm::metric;
use super::super::kubectl::*;
use super::fake_nodes::*;
use super::programs::*;
use crate::running::*;

const NODES: [&str; 5] = ["far-edge-0", "far-edge-1", "far-fog-2", "far-edge-3", "far-edge-4"];
const AGGREGATOR: &str = "127.0.0.1:9195";
const METRICS: &str = "127.0.0.1:9190";

fn figure(name: &str) -> f64 {
    metric(METRICS, &format!("preheat_aggregator_{name} ")).unwrap_or(0.0)
}

/// Sends an offer with grpcurl, an independent client. Returns the answer, or the error as a string.
fn offer(authority: &Authority, holder: Option<(&Authority, &str)>, offer: Value) -> Value {
    let mut grpcurl = Command::new("grpcurl");
    grpcurl.arg("-cacert").arg(&authority.issue("aggregator")[2]).args(["-authority", "aggregator.preheat"]);
    if let Some([certificate, key, _]) = holder.map(|(issuer, role)| issuer.issue(role)) {
        grpcurl.arg("-cert").arg(certificate).arg("-key").arg(key);
    }
    grpcurl.args([
        "-connect-timeout",
        "3",
        "-import-path",
        concat!(env!("CARGO_MANIFEST_DIR"), "/placer"),
        "-proto",
        "placement.proto",
    ]);
    let output =
        grpcurl.args(["-d", &offer.to_string(), AGGREGATOR, "preheat.placement.Aggregator/Sync"]).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| text(&output.stderr).into())
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn five_agents_federate_while_one_is_killed_one_stalls_and_one_sends_rubbish() {
    let (namespace, authority) = (Namespace::new("federation"), Authority::new());
    make_nodes("far", NODES.len());
    let common = format!("interval = '300ms'\naggregator = '{AGGREGATOR}'\naggregator_listen = '{AGGREGATOR}'");
    let home = authority.site("aggregator", &format!("{common}\nlisten = '{METRICS}'"));
    let mut aggregator = start(&home, "aggregator");
    let mut agents = Vec::from_iter(NODES.into_iter().zip(0..).map(|(node, number)| {
        let spec = json!({ "nodeName": node, "containers": [{ "name": "web", "image": "none" }] });
        namespace.apply(json!([{ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": node }, "spec": spec }]));
        let cluster = if number < 3 { "east" } else { "west" };
        let own = format!(
            "cluster = '{cluster}'\nagent_listen = '127.0.0.1:0'\nlisten = '127.0.0.1:918{number}'\nhost_root = '.'"
        );
        let site = authority.site(&format!("agent.{cluster}"), &format!("{common}\n{own}"));
        let counters = Repeating::counters(site.path(""), 2, move |_| 0.3 + 0.17 * f64::from(number));
        (start(&site, &format!("agent --node {node}")), counters, site)
    }));
    let table = || {
        let answer = offer(&authority, Some((&authority, "placer.east")), json!({ "cluster": "east" }));
        answer["table"].as_str().unwrap_or_else(|| panic!("{answer}")).parse::<Value>().unwrap()
    };
    let first = table();
    eventually("five agents' deltas", || figure("agents") == 5.0);

    agents[0].0.end(Signal::KILL);
    kill_process(agents[1].0.pid(), Signal::STOP).unwrap();
    eventually("two agents to be forgotten", || figure("agents") == 3.0);
    // The bad offers are sent in the fifth agent's name, and with its certificate.
    let rubbish = |node: &str, version: f64, delta: Value| {
        let sent = json!({ "cluster": "west", "node": node, "version": version as u64, "deltas": [delta] });
        offer(&authority, Some((&authority, "agent.west")), sent)["rejection"].clone()
    };
    kill_process(agents[4].0.pid(), Signal::STOP).unwrap();
    let delta = |entry: u32, change: Value| json!({ "entry": entry, "change": change, "visits": 4_000_000_000_u32 });
    for (delta, rejection) in [(delta(0, "NaN".into()), "not_finite"), (delta(1 << 20, 0.1.into()), "malformed")] {
        eventually(rejection, || rubbish(NODES[4], figure("table_version"), delta.clone()) == rejection);
    }
    assert_eq!(rubbish(NODES[4], 0.0, delta(0, 0.1.into())), "stale");
    eventually("an outsized delta, twice", || {
        let version = figure("table_version");
        [(); 2].map(|()| rubbish(NODES[4], version, delta(2, (-1e30).into()))) == [Value::Null, "repeated".into()]
    });
    let denied = offer(&authority, Some((&authority, "agent.west")), json!({ "cluster": "east", "node": NODES[0] }));
    assert!(denied.as_str().unwrap().contains("not for agent.east.preheat"), "{denied}");
    for stranger in [None, Some((&Authority::new(), "placer.east"))] {
        assert!(offer(&authority, stranger, json!({ "cluster": "east" })).is_string());
    }

    [1, 4].into_iter().for_each(|stalled| kill_process(agents[stalled].0.pid(), Signal::CONT).unwrap());
    let visits = figure("table_visits");
    eventually("the four to go on", || figure("agents") == 4.0 && figure("table_visits") > visits + 40.0);
    let last = table();
    let entries = |table: &Value| serde_json::from_value::<Vec<(f64, u64)>>(table["entries"].clone()).unwrap();
    let changed =
        Vec::from_iter(entries(&first).into_iter().zip(entries(&last)).filter(|(before, after)| before != after));
    assert!(changed.len() >= 5 && changed.iter().all(|(_, after)| (-4.0..=1.0).contains(&after.0)), "{changed:?}");
    assert!(figure("offers_total{outcome=\"clipped\"}") >= 1.0 && entries(&last)[2].1 < entries(&first)[2].1 + 1000);

    let visits = figure("table_visits");
    assert!(aggregator.end(Signal::TERM));
    let _aggregator = start(&home, "aggregator");
    eventually("the table", || figure("table_visits") > 0.0);
    assert!(figure("table_visits") >= visits);
    let version = figure("table_version");
    let has_caught_up =
        |number| metric(&format!("127.0.0.1:918{number}"), "preheat_agent_table_version") > Some(version);
    eventually("the table to be handed back", || (1..5).all(has_caught_up));
}
