//! A real Prometheus, and made-up traffic with a history for it to scrape.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::kubectl::*;
use crate::running::*;

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart/files");
/// The period of the traffic, in seconds. Calls come in the first two seconds of each period.
pub(super) const PERIOD: u64 = 20;
const HISTORY: u64 = 30 * PERIOD;

pub(super) struct Prometheus {
    pub(super) address: String,
    server: Child,
    _folder: tempfile::TempDir,
}

impl Prometheus {
    /// Starts a server that scrapes every second and has the chart's alert rules. `history` is in the
    /// OpenMetrics format.
    pub(super) fn start(targets: &[String], history: &str) -> Self {
        let prometheus = Self::launch(targets, history, json!({}));
        let is_ready =
            || call(&format!("http://{}/-/ready", prometheus.address)).is_ok_and(|reply| reply.status == 200);
        eventually("Prometheus", is_ready);
        prometheus
    }

    /// Starts a server that requires TLS, with a certificate from the cluster's authority, and the user `me` with the
    /// password `sesame`.
    pub(super) fn guarded(traffic: &Traffic) -> Self {
        let (folder, hash) =
            (std::env::var("PREHEAT_CLUSTER").unwrap(), "$2b$04$N65Q.HueaZfDEDVXrkai7uX35Kzc64fEkHmqEAQMxIqjHX8fFgHhm");
        let tls = json!({ "cert_file": format!("{folder}/server.crt"), "key_file": format!("{folder}/server.key") });
        let web = json!({ "tls_server_config": tls, "basic_auth_users": { "me": hash } });
        Self::launch(std::slice::from_ref(&traffic.target), &traffic.history, web)
    }

    fn launch(targets: &[String], history: &str, web: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
        let config = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "5s" },
            "rule_files": [format!("{FILES}/alerts.yaml")],
            "scrape_configs": [{ "job_name": "test", "static_configs": [{ "targets": targets }] }],
        });
        std::fs::write(path("config"), config.to_string()).unwrap();
        std::fs::write(path("web"), web.to_string()).unwrap();
        if !history.is_empty() {
            std::fs::write(path("history"), format!("{history}# EOF\n")).unwrap();
            run("promtool", &["tsdb", "create-blocks-from", "openmetrics", &path("history"), &path("data")], "");
        }
        let address = TcpListener::bind((HOST, 0)).unwrap().local_addr().unwrap().to_string();
        let flags =
            ["--config.file", &path("config"), "--storage.tsdb.path", &path("data"), "--web.listen-address", &address];
        let server = Command::new("prometheus")
            .args(flags)
            .args(["--web.config.file", &path("web")])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { address, server, _folder: folder }
    }

    fn ask(&self, query: &str) -> Value {
        let query: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        call(&format!("http://{}/api/v1/query?query={query}", self.address)).unwrap().body.parse().unwrap()
    }

    /// Asserts that every panel's queries run, and that the queries which `applies` selects return data.
    pub(super) fn assert_the_dashboard_has_data(&self, applies: impl Fn(&str) -> bool) {
        let dashboard: Value = std::fs::read_to_string(format!("{FILES}/dashboard.json")).unwrap().parse().unwrap();
        for target in
            dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
        {
            let query = target["expr"].as_str().unwrap().replace("$function", ".+").replace("$__rate_interval", "5m");
            assert_eq!(self.ask(&query)["status"], "success", "{query}");
            eventually(&query, || !applies(&query) || self.ask(&query)["data"]["result"] != json!([]));
        }
        let rules: Value = call(&format!("http://{}/api/v1/rules", self.address)).unwrap().body.parse().unwrap();
        let rules = rules["data"]["groups"][0]["rules"].as_array().unwrap();
        assert!(rules.iter().all(|rule| rule["health"] == "ok"), "{rules:?}");
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// A list of series, each with a function from the number of one-second calls so far to the series' value.
pub(super) type Counters = Vec<(String, fn(f64) -> f64)>;

pub(super) struct Traffic {
    pub(super) target: String,
    pub(super) history: String,
    /// While this is set, the counters are NaN.
    pub(super) is_garbled: Arc<AtomicBool>,
    /// While this is set, scrapes fail.
    pub(super) is_down: Arc<AtomicBool>,
}

impl Traffic {
    /// Serves counters for three calls a second in each peak. Every series must have at least one label.
    pub(super) fn serve(counters: Counters) -> Self {
        let (listener, began) = (TcpListener::bind((HOST, 0)).unwrap(), seconds() as u64 - HISTORY);
        let (target, calls) = (listener.local_addr().unwrap().to_string(), move |at: u64| {
            (3 * (2 * (at / PERIOD - began / PERIOD) + (at % PERIOD).min(2))) as f64
        });
        let past = |(series, value): &(String, fn(f64) -> f64)| {
            let series = series.replacen('{', &format!(r#"{{job="test",instance="{target}","#), 1).replace(",}", "}");
            String::from_iter((began..began + HISTORY).map(|at| format!("{series} {} {at}\n", value(calls(at)))))
        };
        let history = counters.iter().chain([&("up{}".into(), (|_| 1.0) as fn(f64) -> f64)]).map(past).collect();
        let traffic = Self { target, history, is_garbled: Arc::default(), is_down: Arc::default() };
        let (is_garbled, is_down) = (traffic.is_garbled.clone(), traffic.is_down.clone());
        std::thread::spawn(move || {
            for mut scrape in listener.incoming().flatten().filter(|_| !is_down.load(SeqCst)) {
                let now = if is_garbled.load(SeqCst) { f64::NAN } else { calls(seconds() as u64) };
                let body =
                    String::from_iter(counters.iter().map(|(series, value)| format!("{series} {}\n", value(now))));
                let head = format!(
                    "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: {}",
                    body.len()
                );
                let _ = scrape.read(&mut [0; 4096]).and_then(|_| write!(scrape, "{head}\r\n\r\n{body}"));
            }
        });
        traffic
    }
}

pub(super) fn seconds() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// Sleeps until the clock is next `phase` seconds into a period.
pub(super) fn until_phase(phase: f64) {
    std::thread::sleep(std::time::Duration::from_secs_f64((phase - seconds()).rem_euclid(PERIOD as f64)));
}

/// Asserts that, within a few periods, the floor is up before a peak's first call and down between the peaks.
pub(super) fn assert_it_follows_the_peaks(floor: impl Fn() -> u64, least: u64, at_rest: u64) {
    let mut seen = Vec::new();
    while !seen.last().is_some_and(|&(before, after)| before >= least && after == at_rest) {
        assert!(seen.len() < 4, "the floors before and after each peak were {seen:?}");
        until_phase(PERIOD as f64 - 0.5);
        let before = floor();
        until_phase(9.0);
        seen.push((before, floor()));
    }
}
