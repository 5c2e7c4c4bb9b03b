//! Serves `/metrics`.
//!
//! The metrics of each function do not go through a `metrics` recorder. A recorder cannot drop the series of a removed
//! function, has no fractional counters, and copies every series for a scrape, which is 50 MB of text for 10,000
//! functions. They are counted under the lock that a call takes anyway, and encoded by the exporter as they are sent.

mod families;

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use hyper::header::CONTENT_TYPE;
use metrics::{counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::formatting::{write_help_line, write_type_line};
use tokio::task::yield_now;

use self::families::{FAMILIES, Samples};
use crate::function::Counts;
use crate::state::State;

/// A scrape lets calls run after each batch of this many functions.
const BATCH_SIZE: usize = 32;

pub(crate) async fn scrape(state: &State) -> Response {
    let mut batches = Vec::new();
    for functions in state.routes().functions.chunks(BATCH_SIZE) {
        batches.push(Vec::from_iter(functions.iter().map(|function| function.snapshot())));
        yield_now().await;
    }
    let count = batches.len();
    let pieces = FAMILIES.iter().flat_map(move |family| (0..count).map(move |batch| (family, batch)));
    let pieces = pieces.map(move |(family, batch)| {
        let mut text = String::new();
        if batch == 0 {
            write_help_line(&mut text, family.name, None, None, family.help);
            write_type_line(&mut text, family.name, None, None, family.kind);
        }
        for snapshot in &batches[batch] {
            (family.write)(snapshot, &mut Samples::new(&mut text, family.name, &snapshot.name));
        }
        text
    });
    let totals = preheat_common::metrics::render(|| record_totals(state));
    let body = stream::iter(pieces.chain([totals]).filter(|piece| !piece.is_empty())).then(|piece| async {
        yield_now().await;
        Ok::<_, Infallible>(piece)
    });
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], Body::from_stream(body)).into_response()
}

/// Records the metrics of the gateway as a whole.
fn record_totals(state: &State) {
    let gauge = |name: &'static str, help: &'static str, value: u64| {
        describe_gauge!(name, help);
        gauge!(name).set(value as f64);
    };
    let counter = |name: &'static str, help: &'static str, labels: &[(&'static str, &'static str)], value: u64| {
        describe_counter!(name, help);
        counter!(name, labels).absolute(value);
    };
    let (counters, routes) = (&state.counters, state.routes());
    gauge("preheat_open_connections", "Open connections from callers", counters.open_connections.load(Relaxed));
    let refused = counters.refused_connections.load(Relaxed);
    counter("preheat_refused_connections_total", "Connections that were over the limit", &[], refused);
    for (result, count) in [("applied", &counters.reloads), ("refused", &counters.refused_reloads)] {
        counter("preheat_reloads_total", "Reloads of the config file", &[("result", result)], count.load(Relaxed));
    }
    let was_refused = counters.was_last_reload_refused.load(Relaxed);
    gauge("preheat_reload_refused", "1 if the last reload of the config file was refused", was_refused.into());
    for (device, &limit_mb) in &routes.config.memory_limits {
        describe_gauge!("preheat_memory_limit_bytes", "The limit on the memory of all instances on a device");
        gauge!("preheat_memory_limit_bytes", "device" => device.clone()).set((u64::from(limit_mb) << 20) as f64);
    }
    if let Some(peers) = &routes.config.peers {
        gauge("preheat_gateways", "Gateways that share the functions", peers.owners.len() as u64);
        let counts = Vec::from_iter(routes.links.values().map(|link| link.snapshot().counts));
        let calls = counts.iter().map(Counts::ended).sum();
        counter("preheat_forwarded_calls_total", "Calls forwarded to the gateways that still exist", &[], calls);
        let errors = counts.iter().flat_map(|counts| &counts.errors).map(|(_, count)| count).sum();
        counter("preheat_forwarding_errors_total", "Calls for other gateways that failed at this gateway", &[], errors);
    }
    for (event, count) in
        [("accepted", &counters.async_accepted), ("done", &counters.async_done), ("dead", &counters.async_dead)]
    {
        let help = "Asynchronous calls that were accepted, done, or given up on";
        counter("preheat_async_calls_total", help, &[("event", event)], count.load(Relaxed));
    }

    let (recorder, store) = (state.context.recorder.health(), state.store.health());
    let is_up = recorder.is_writing && !store.is_damaged;
    gauge("preheat_storage_up", "1 while the database takes writes and shows no damage", is_up.into());
    counter("preheat_storage_errors_total", "Reads and writes of stored data that failed", &[], store.errors);
    let buffered = recorder.buffered_demand as u64;
    gauge("preheat_buffered_demand_records", "Demand records that are waiting for the database", buffered);
    counter(
        "preheat_dropped_slots_total",
        "Slots of demand lost because the buffer was full",
        &[],
        recorder.dropped_slots,
    );
    for (reason, count) in [("rate", recorder.sampled_out), ("buffer", recorder.overflowed)] {
        counter(
            "preheat_unrecorded_calls_total",
            "Calls that got no row in the database",
            &[("reason", reason)],
            count,
        );
    }
}
