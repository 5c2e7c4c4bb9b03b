//! A stand-in for Prometheus whose answers a test writes, and for an OpenFaaS provider with two functions.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

/// How far back the server's data goes when the server starts, in seconds.
pub(super) const HISTORY: u64 = 600;

pub(super) fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// What the server knows at one moment.
#[derive(Default)]
pub(super) struct Moment {
    /// The `calls_total` of the services `a` and `b`. Each has its own scrape target, which is down if
    /// the value is `None`.
    pub(super) calls: [Option<f64>; 2],
    /// Whether an answer about this moment has a warning, and lacks the counters.
    pub(super) is_partial: bool,
}

/// How the server behaves.
pub(super) struct Script {
    /// Gives the server's state from the seconds since its data began and the number of counter queries so far.
    pub(super) moment: fn(u64, u64) -> Moment,
    /// How many of the newest seconds the server holds back, as VictoriaMetrics does.
    pub(super) delay: u64,
    /// Whether samples are only slow to arrive, as after a remote write. The server then answers about any moment.
    pub(super) is_remote: bool,
    /// A header line that the server requires, in lower case.
    pub(super) header: &'static str,
}

impl Script {
    pub(super) fn of(moment: fn(u64, u64) -> Moment) -> Self {
        Self { moment, delay: 0, is_remote: false, header: "" }
    }

    /// Starts the server, and returns its URL and the second at which its data begins.
    pub(super) fn serve(self) -> (String, u64) {
        let (listener, began) = (TcpListener::bind("127.0.0.1:0").unwrap(), (now() - HISTORY) / 60 * 60);
        let url = format!("http://{}", listener.local_addr().unwrap());
        let script = Arc::new(self);
        std::thread::spawn(move || {
            let mut queries = 0;
            listener.incoming().flatten().for_each(|stream| drop(script.reply(&stream, began, &mut queries)));
        });
        (url, began)
    }

    fn reply(&self, mut stream: &TcpStream, began: u64, queries: &mut u64) -> std::io::Result<()> {
        let (mut reader, mut head) = (BufReader::new(stream), String::new());
        while reader.read_line(&mut head)? > 2 {}
        let lower_case = head.to_lowercase();
        let length = lower_case.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut form = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut form)?;
        let target = head.split(' ').nth(1).unwrap_or_default();
        form.extend(target.split_once('?').map_or("", |(_, query)| query).bytes());
        let (status, body) = if !lower_case.contains(self.header) {
            (401, json!("no org id"))
        } else if target.starts_with("/system/") {
            let function = |name| json!({ "name": name, "namespace": "n", "replicas": 1, "labels": { "com.preheat.enabled": "true" } });
            (200, json!(["a", "b"].map(function)))
        } else {
            (200, self.range(&url::form_urlencoded::parse(&form).into_owned().collect(), began, queries))
        };
        let body = body.to_string();
        write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    }

    fn range(&self, form: &HashMap<String, String>, began: u64, queries: &mut u64) -> Value {
        let [start, end, step] = ["start", "end", "step"].map(|key| form[key].parse::<u64>().unwrap());
        let query = form["query"].as_str();
        *queries += u64::from(query.contains("calls_total"));
        let (mut series, mut warnings) = (BTreeMap::<String, Vec<Value>>::new(), Vec::new());
        let newest = now() - self.delay;
        // After its newest second, the server repeats the value of the range's last step before that second.
        let last_true = newest.checked_sub(start).map(|since| newest - since % step);
        let last_true = if self.is_remote { Some(newest) } else { last_true };
        for at in (start..=end).step_by(step as usize).filter(|at| *at >= began) {
            let Some(read_at) = last_true.map(|last| last.min(at)) else { break };
            let Moment { calls, is_partial } = (self.moment)(read_at - began, *queries);
            let mut add = |labels: Value, value: f64| {
                series.entry(labels.to_string()).or_default().push(json!([at, value.to_string()]))
            };
            let targets = ["a", "b"].into_iter().zip(calls);
            if query.contains("calls_total") {
                warnings.extend(is_partial.then_some("a store is down"));
                for (name, calls) in targets.filter(|_| !is_partial) {
                    let labels = json!({ "__name__": "calls_total", "service": name, "namespace": "n", "job": "app", "instance": name });
                    calls.into_iter().for_each(|calls| add(labels.clone(), calls));
                }
            } else if query.contains("up == 0") {
                for (name, calls) in targets {
                    add(json!({ "job": "app", "instance": name }), calls.map_or(0.0, |_| 1.0));
                }
            } else if query == "time()" && self.is_remote {
                add(json!({}), at as f64);
            } else {
                // Some other target is always up, and has just been scraped.
                add(json!({}), read_at as f64);
            }
        }
        let result = series
            .into_iter()
            .map(|(labels, values)| json!({ "metric": labels.parse::<Value>().unwrap(), "values": values }));
        json!({ "status": "success", "warnings": warnings, "data": { "resultType": "matrix", "result": Vec::from_iter(result) } })
    }
}
