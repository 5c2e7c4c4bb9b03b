//! Reads the access logs of web servers, proxies and load balancers, as they write them.
//!
//! Each line is parsed on its own, so a log may hold other lines too. Those are counted, and one of them is shown.

mod json;
mod naming;
mod prefix;
mod text;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::hash::Hasher;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use jiff::Timestamp;
use preheat_core::{Duration, plural};
use serde_json::Value;

pub(crate) use self::naming::FunctionFrom;
use crate::hasher;
use crate::log::{Log, LogOptions};
use crate::table::normalise;

/// A file may have this share of lines in a second format, such as a proxy's own health page. They are skipped.
const MAX_STRAY_SHARE: f64 = 0.01;
const SHOWN_CHARACTERS: usize = 100;

/// The program that wrote a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum LogFormat {
    /// nginx's common or combined format, with or without the host in front
    Nginx,
    /// Apache's common, combined or vhost_combined format
    Apache,
    /// The default format of ingress-nginx
    IngressNginx,
    /// Traefik's text or JSON format
    Traefik,
    /// Caddy's JSON or console format
    Caddy,
    /// The default text or JSON format of Envoy, Istio or Envoy Gateway
    Envoy,
    /// An AWS Application Load Balancer's format
    Alb,
    /// Cloud Run's request log, as JSON
    CloudRun,
    /// The `access_log` of Preheat's own gateway
    Preheat,
}

impl LogFormat {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

/// One line of an access log.
struct Request {
    format: LogFormat,
    /// The arrival time in microseconds since 1970.
    arrived: i64,
    duration: Option<Duration>,
    host: Option<String>,
    /// The service that the request was sent on to.
    upstream: Option<String>,
    path: String,
    /// Whether the proxy answered by itself, because no route matched or the page is its own.
    is_unrouted: bool,
    /// Whether the request could not have woken the function, or kept it awake.
    is_ignored: bool,
    /// In Istio, the request's id, and whether the line is from the sidecar that received the request.
    id: Option<(String, bool)>,
}

impl Request {
    /// Creates a request for `target`, which is a path or a whole URL.
    fn new(format: LogFormat, arrived: i64, target: &str) -> Self {
        let (host, path) = match target.split_once("://").filter(|_| !target.starts_with('/')) {
            Some((_, rest)) => rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())),
            None => ("", target),
        };
        let (host, path) = (given(host), path.to_owned());
        Self {
            format,
            arrived,
            duration: None,
            host,
            upstream: None,
            path,
            is_unrouted: false,
            is_ignored: false,
            id: None,
        }
    }

    /// Sets the duration. A connection that stayed open for longer counts as one day.
    fn taking(self, seconds: Option<f64>) -> Self {
        let seconds = seconds.filter(|seconds| *seconds >= 0.0);
        Self { duration: seconds.map(|seconds| Duration::from_secs_f64(seconds.min(86_400.0))), ..self }
    }

    /// Moves the arrival back by the duration, for a log whose time is the request's end.
    fn stamped_at_end(self) -> Self {
        Self { arrived: self.arrived - self.duration.map_or(0, |duration| duration.as_micros().cast_signed()), ..self }
    }
}

/// Returns `None` for the placeholders that logs write for a missing value.
fn given(text: &str) -> Option<String> {
    (!["", "-", "_"].contains(&text)).then(|| text.to_owned())
}

fn iso_time(text: &str) -> Option<i64> {
    text.parse().ok().map(Timestamp::as_microsecond)
}

/// Parses a line. Also returns the Compose service that it came from, if it has that prefix.
fn parse(line: &str, wanted: Option<LogFormat>) -> Option<(Request, Option<String>)> {
    let (line, container) = prefix::strip(line);
    let request = json::parse_line(&line).or_else(|| text::parse(&line, wanted))?;
    wanted.is_none_or(|wanted| wanted == request.format).then_some((request, container))
}

/// Whether a file that begins with `head` is to be read line by line as an access log.
pub(crate) fn recognises(head: &[u8], options: &LogOptions) -> bool {
    let head = String::from_utf8_lossy(head);
    let is_one_json_value = || {
        let first = head.lines().find(|line| !line.trim().is_empty()).unwrap_or_default().trim();
        ["[", "{"].contains(&first) || first.starts_with("[{")
    };
    // A table may have a log line in one of its cells.
    let is_table = || {
        let headings = head.lines().next().unwrap_or_default().split([',', ';', '\t']);
        let headings = Vec::from_iter(headings.map(normalise));
        headings.len() > 1 && options.is_header(&headings)
    };
    let has_request = || head.lines().any(|line| parse(line, None).is_some()) && !is_table();
    !options.names_columns() && !is_one_json_value() && (options.format.is_some() || has_request())
}

/// What has been read from all the access logs of a trace.
#[derive(Default)]
pub(crate) struct Totals {
    files: Vec<ReadFile>,
    /// The number of skipped lines and the first of them, by the reason.
    skipped: BTreeMap<&'static str, (u64, String)>,
    /// How many times each request has been logged by the sidecars of its callers, and by those of its service.
    seen: HashMap<u64, [u32; 2]>,
    names: HashSet<Arc<str>>,
}

struct ReadFile {
    label: String,
    unit: &'static str,
    format: LogFormat,
    calls: Vec<Call>,
}

impl Totals {
    pub(crate) fn has_calls(&self) -> bool {
        !self.files.is_empty()
    }

    fn skip(&mut self, reason: &'static str, lines: u64, first: impl FnOnce() -> String) {
        self.skipped.entry(reason).or_insert_with(|| (0, first())).0 += lines;
    }

    /// Whether another sidecar has logged this request. Apps pass an id on to every call that they make for one
    /// request, so the same id may also be a new call. It is one if its own side has now logged it more often than the
    /// other.
    fn is_repeat(&mut self, request: &Request) -> bool {
        let Some((id, is_inbound)) = &request.id else { return false };
        let counts =
            self.seen.entry(hasher(&format!("{id} {:?} {}", request.host, request.path)).finish()).or_default();
        counts[usize::from(*is_inbound)] += 1;
        counts[usize::from(*is_inbound)] <= counts[usize::from(!is_inbound)]
    }

    /// Makes a log of the calls.
    pub(crate) fn into_log(self, options: &LogOptions) -> Result<Log<'_>> {
        let mut log = Log::new(options);
        for ReadFile { label, unit, calls, .. } in self.files {
            for Call { function, arrived, duration, number, .. } in calls {
                let place = || format!("{label}, {unit} {number}");
                log.add_call("", &function, arrived, duration, place)
                    .map_err(|cause| anyhow!("{}: {cause}", place()))?;
            }
            log.files.insert(label);
        }
        Ok(log)
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let mut counts = BTreeMap::<_, u64>::new();
        for ReadFile { format, calls, .. } in &self.files {
            calls.iter().for_each(|call| *counts.entry((*format, call.source)).or_default() += 1);
        }
        let read = counts.iter().map(|((format, source), calls)| {
            let format = if *format == LogFormat::Nginx { "nginx or apache".into() } else { format.name() };
            format!("Read {} in the format of {format}, {source} (see --function-from)", plural(*calls, "call"))
        });
        let skipped = self
            .skipped
            .iter()
            .map(|(reason, (lines, first))| format!("Skipped {} {reason}, such as {first}", plural(*lines, "line")));
        read.chain(skipped).collect()
    }
}

struct Call {
    function: Arc<str>,
    /// What the function is named after, in words.
    source: &'static str,
    arrived: i64,
    duration: Option<Duration>,
    number: u64,
}

/// The calls of one file. They are kept apart by format until the file ends, because the output of `docker compose
/// logs` can hold each call twice: once from the proxy and once from the app.
pub(crate) struct File<'a> {
    label: &'a str,
    /// What the file's parts are called in messages: "line" or "entry".
    unit: &'static str,
    calls: BTreeMap<LogFormat, Vec<Call>>,
}

impl<'a> File<'a> {
    pub(crate) fn new(label: &'a str, unit: &'static str) -> Self {
        Self { label, unit, calls: BTreeMap::new() }
    }

    pub(crate) fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub(crate) fn add_line(&mut self, line: &str, number: u64, log: &mut Log<'_>) {
        if !line.trim().is_empty() {
            self.add(parse(line, log.options.format), number, &line, log);
        }
    }

    /// Adds an entry of a JSON array, and returns whether it is from an access log.
    pub(crate) fn add_entry(&mut self, entry: &Value, number: u64, log: &mut Log<'_>) -> bool {
        if log.options.names_columns() {
            return false;
        }
        let request = json::parse(entry);
        let is_ours = request.is_some() || self.has_calls() || json::is_from_cloud_run(entry);
        if is_ours {
            self.add(request.map(|request| (request, None)), number, entry, log);
        }
        is_ours
    }

    fn add(&mut self, parsed: Option<(Request, Option<String>)>, number: u64, text: &dyn Display, log: &mut Log<'_>) {
        let (totals, shown) = (&mut log.access, || {
            format!(
                "{}, {} {number}: {:?}",
                self.label,
                self.unit,
                String::from_iter(text.to_string().chars().take(SHOWN_CHARACTERS))
            )
        });
        let Some((request, container)) = parsed else { return totals.skip("with no request", 1, shown) };
        let (name, source) = match naming::function_of(&request, container, log.options.function_from) {
            Ok(named) => named,
            Err(reason) => return totals.skip(reason, 1, shown),
        };
        if totals.is_repeat(&request) {
            return totals.skip("with a request that another proxy logged too", 1, shown);
        }
        let function = totals.names.get(name.as_str()).cloned().unwrap_or_else(|| name.into());
        totals.names.insert(function.clone());
        let Request { format, arrived, duration, .. } = request;
        self.calls.entry(format).or_default().push(Call { function, source, arrived, duration, number });
    }

    /// Adds the file's calls to the log's totals.
    pub(crate) fn finish(self, log: &mut Log<'_>) -> Result<()> {
        let Self { label, unit, calls } = self;
        let mut formats = Vec::from_iter(calls);
        formats.sort_by_key(|(_, calls)| calls.len());
        let Some((format, calls)) = formats.pop() else { return Ok(()) };
        for (other, strays) in formats {
            let [one, another] = [(format, &calls), (other, &strays)]
                .map(|(format, calls)| format!("{} of {}", plural(calls.len(), "request"), format.name()));
            ensure!(
                strays.len() as f64 <= calls.len() as f64 * MAX_STRAY_SHARE,
                "{label} has {one} and {another}, which may be the same calls: choose one with --format"
            );
            let first = || format!("{label}, {unit} {}", strays[0].number);
            log.access.skip("in another format", strays.len() as u64, first);
        }
        log.access.files.push(ReadFile { label: label.to_owned(), unit, format, calls });
        Ok(())
    }
}
