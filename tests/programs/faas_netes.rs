//! Tests of a sidecar beside a stand-in for faas-netes, which lists no `envVars` and keeps any replica
//! count it is given.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::running::*;

/// Returns a sidecar's site and the replicas of the one function, `web`. The namespace `deleted` cannot be listed.
fn provider(namespaces: &str) -> (Site, Arc<AtomicU64>) {
    let (listener, replicas) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicU64::new(1)));
    let tables = format!(
        "[prometheus]\nurl = 'http://127.0.0.1:1'\nqueries = 'openfaas'\n[openfaas]\nurl = 'http://{}'\nnamespaces = {namespaces}",
        listener.local_addr().unwrap()
    );
    let count = replicas.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let head = Vec::from_iter((&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
            let length =
                head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
            let sent: Value = serde_json::from_reader((&mut stream).take(length.unwrap_or(0))).unwrap_or_default();
            sent["replicas"].as_u64().into_iter().for_each(|replicas| count.store(replicas, SeqCst));
            let labels = json!({
                "com.preheat.enabled": "true", "com.openfaas.scale.type": "capacity",
                "com.openfaas.scale.target": "5", "com.openfaas.scale.target-proportion": "0.8",
            });
            let body = json!([{
                "name": "web", "namespace": "openfaas-fn", "replicas": count.load(SeqCst), "labels": labels,
                "annotations": { "com.preheat.schedule": "00:00-24:00 UTC min=3" },
            }]);
            let status = if head.concat().contains("namespace=deleted") { 500 } else { 200 };
            let _ = write!(
                stream.get_mut(),
                "HTTP/1.0 {status} X\r\nContent-Length: {}\r\n\r\n{body}",
                body.to_string().len()
            );
        }
    });
    (Site::new(SQLITE, &tables), replicas)
}

#[test]
fn concurrency_comes_from_the_scaling_labels() {
    let (site, replicas) = provider("[]");
    let _scaler = site.start("scaler");
    eventually("the function", || replicas.load(SeqCst) == 3 && site.number("SELECT COUNT(*) FROM functions") == 1);
    assert_eq!(site.number("SELECT settings ->> 'concurrency' FROM functions"), 5);
    assert_eq!(site.json("status")["functions"][0]["policy"], "openfaas+floor:target=80%");
}

#[test]
fn replicas_that_were_raised_before_a_crash_are_lowered_by_a_release_or_by_the_next_scaler() {
    let (site, replicas) = provider("[]");
    let crash = || {
        let mut scaler = site.start("scaler");
        eventually("the floor", || replicas.load(SeqCst) == 3);
        scaler.end(Signal::KILL);
    };
    crash();
    assert_eq!((site.json("release")["released"].as_array().unwrap().len(), replicas.load(SeqCst)), (1, 1));
    crash();
    std::fs::write(site.path("preheat.toml"), site.read("preheat.toml").replace("[scaler]", "[scaler]\nmode = 'off'"))
        .unwrap();
    let _scaler = site.start("scaler");
    eventually("its own count", || replicas.load(SeqCst) == 1);
}

#[test]
fn other_namespaces_get_their_floors_when_openfaas_cannot_list_one() {
    let (site, replicas) = provider("['deleted', 'openfaas-fn']");
    let scaler = site.start("scaler");
    eventually("the floor", || replicas.load(SeqCst) == 3);
    scaler.wait_for_log("cannot list deleted");
}
