//! `/metrics`. Ten thousand functions make 50 MB of it, so it is written piece by piece as it is read.

mod counts;
mod families;

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Body;
use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use tokio::task::yield_now;

use self::families::{FAMILIES, Lines};
use crate::Shared;
use crate::failure::typed;
use crate::message::Response;
use crate::proxy::Reply;

pub(crate) use self::counts::Counts;

/// Calls get their turn after so many.
const FUNCTIONS_AT_ONCE: usize = 64;

pub(crate) async fn scrape(shared: Arc<Shared>) -> Response<Reply> {
    let mut groups = Vec::new();
    for functions in shared.routes().functions.chunks(FUNCTIONS_AT_ONCE) {
        groups.push(Vec::from_iter(functions.iter().map(|function| function.snapshot())));
        yield_now().await;
    }
    let count = groups.len();
    let pieces = FAMILIES.iter().flat_map(move |family| (0..count).map(move |group| (family, group)));
    let pieces = pieces.map(move |(family, group)| {
        let mut text = if group == 0 { heading(family.name, family.kind, family.help) } else { String::new() };
        for snapshot in &groups[group] {
            (family.write)(snapshot, &mut Lines::new(&mut text, family.name, &snapshot.name));
        }
        text
    });
    let pieces = stream::iter(pieces.chain([of_the_gateway(&shared)]).filter(|piece| !piece.is_empty()));
    let body = pieces.then(|piece| async {
        yield_now().await;
        Ok::<_, Infallible>(piece)
    });
    typed(StatusCode::OK, "text/plain; version=0.0.4", Body::from_stream(body))
}

fn heading(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
}

fn of_the_gateway(shared: &Shared) -> String {
    let (health, mut text) = (shared.recorder.health(), String::new());
    let mut add = |name: &str, help: &str, series: &[(&str, u64)]| {
        text += &heading(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        for (labels, value) in series {
            let _ = writeln!(text, "{name}{labels} {value}");
        }
    };
    add("preheat_open_connections", "Callers' connections", &[("", shared.open_connections.load(Relaxed))]);
    let refused = shared.refused_connections.load(Relaxed);
    add("preheat_refused_connections_total", "Connections beyond the limit", &[("", refused)]);
    let routes = shared.routes();
    if let Some(peers) = &routes.rules.peers {
        add("preheat_gateways", "Gateways that functions are shared among", &[("", peers.owners.len() as u64)]);
        let counts = Vec::from_iter(routes.links.values().map(|link| link.snapshot().counts));
        let (calls, errors) = (counts.iter().map(Counts::ended), counts.iter().flat_map(|counts| &counts.errors));
        add("preheat_forwarded_calls_total", "Calls passed to the gateways that are still there", &[("", calls.sum())]);
        let errors = errors.map(|(_, count)| count).sum();
        add("preheat_forwarding_errors_total", "Calls for those that this one refused or failed", &[("", errors)]);
    }
    let [accepted, done, dead] = shared.inbox.counts();
    add(
        "preheat_async_calls_total",
        "Asynchronous calls that were accepted, done, or given up on",
        &[(r#"{event="accepted"}"#, accepted), (r#"{event="done"}"#, done), (r#"{event="dead"}"#, dead)],
    );
    let stored = shared.store.health();
    let is_up = health.is_writing && !stored.is_damaged;
    add("preheat_storage_up", "1 while the database takes writes, and no damage is met", &[("", is_up.into())]);
    add("preheat_storage_errors_total", "Reads and writes of stored data that failed", &[("", stored.errors)]);
    let buffered = health.buffered_demand as u64;
    add("preheat_buffered_demand_records", "Demand records that wait for the database", &[("", buffered)]);
    let dropped = health.dropped_slots;
    add("preheat_dropped_slots_total", "Slots of demand lost because their buffer was full", &[("", dropped)]);
    add(
        "preheat_unrecorded_calls_total",
        "Calls that got no row, because of the rate or the buffer",
        &[(r#"{reason="rate"}"#, health.sampled_out), (r#"{reason="buffer"}"#, health.overflowed)],
    );
    text
}
