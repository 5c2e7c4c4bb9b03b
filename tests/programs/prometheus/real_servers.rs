//! Tests of reading demand from real servers, which scrape a counter of ten calls a second.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::Instant;

use serde_json::json;
use tempfile::TempDir;

use super::stand_in::Script;
use super::{Sidecar, steady};
use crate::running::*;

/// Starts a server that answers each connection's first request with the result of `reply`.
fn serve(mut reply: impl FnMut(&str, &[u8]) -> Vec<u8> + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut answer = move |mut stream: &TcpStream| {
        let (mut reader, mut head) = (BufReader::new(stream), String::new());
        while reader.read_line(&mut head)? > 2 {}
        let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        stream.write_all(&reply(&head, &body))
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(answer(&stream))));
    address
}

fn old_process() -> SocketAddr {
    let began = Instant::now();
    serve(move |_, _| {
        let calls = 5_000_000 + began.elapsed().as_millis() / 100;
        let head = "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n";
        format!("{head}calls_total{{service=\"a\",namespace=\"n\"}} {calls}\n").into()
    })
}

/// Sends each request to the next server in turn.
fn load_balancer(servers: Vec<SocketAddr>) -> SocketAddr {
    let mut servers = servers.into_iter().cycle();
    serve(move |head, body| {
        let (mut server, mut reply) = (TcpStream::connect(servers.next().unwrap()).unwrap(), Vec::new());
        let head = head.replacen("\r\n", "\r\nConnection: close\r\n", 1);
        server.write_all(&[head.as_bytes(), body].concat()).unwrap();
        server.read_to_end(&mut reply).unwrap();
        reply
    })
}

struct Server {
    address: SocketAddr,
    _process: Running,
    _folder: TempDir,
}

impl Server {
    /// Starts a server. `flags` are its flags for the config, the data folder and the address. Prometheus derives its
    /// scrape times from its labels, so each replica scrapes at different moments.
    fn start(program: &str, flags: [&str; 3], target: SocketAddr, replica: u32) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = json!({
            "global": { "scrape_interval": "2s", "external_labels": { "replica": replica.to_string() } },
            "scrape_configs": [{ "job_name": "app", "static_configs": [{ "targets": [target] }] }],
        });
        std::fs::write(folder.path().join("config"), config.to_string()).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let values = ["config".into(), "data".into(), address.to_string()];
        let arguments = flags.iter().zip(values).map(|(flag, value): (_, String)| format!("{flag}={value}"));
        let mut process = Running::spawn(Command::new(program).args(arguments).current_dir(folder.path()));
        process.url = format!("http://{address}");
        let has_scraped = || process.send("GET", "/api/v1/query?query=calls_total", &[], "");
        eventually("a scrape", || has_scraped().is_ok_and(|(_, body)| body.contains("5000")));
        Self { address, _process: process, _folder: folder }
    }
}

fn assert_ten_calls_a_second(server: SocketAddr) {
    let (provider, began) = Script::of(|second, _| steady(second)).serve();
    let calls = Sidecar::beside(&format!("http://{server}"), &provider, began).calls_after(30, "a.n");
    let first = calls.iter().find(|(_, calls)| **calls > 0).map(|(second, _)| *second).expect("no calls arrived");
    let (total, seconds) = (calls.values().sum::<u32>(), calls.range(first..).count() as u32);
    assert!(seconds >= 25 && total.abs_diff(10 * seconds) <= 50, "{total} calls in {seconds} s: {calls:?}");
}

#[test]
#[ignore = "needs Prometheus"]
fn two_prometheus_servers_behind_one_address_give_the_true_call_count() {
    let (target, flags) = (old_process(), ["--config.file", "--storage.tsdb.path", "--web.listen-address"]);
    let replicas = [0, 1].map(|replica| Server::start("prometheus", flags, target, replica));
    // An odd number of turns keeps a round of queries from meeting the same replica each time.
    assert_ten_calls_a_second(load_balancer([0, 1, 1, 0, 1, 0, 0].map(|replica| replicas[replica].address).into()));
}

#[test]
#[ignore = "needs VictoriaMetrics"]
fn demand_arrives_from_victoria_metrics() {
    let flags = ["-promscrape.config", "-storageDataPath", "-httpListenAddr"];
    let server = Server::start("victoria-metrics", flags, old_process(), 0);
    assert_ten_calls_a_second(server.address);
}
