//! The formats whose lines are JSON objects.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{LogFormat, Request, given, iso_time};
use crate::log::time::epoch_micros;

/// Parses a line that is an object, or a line of Caddy's console format, which ends in one.
pub(super) fn parse_line(line: &str) -> Option<Request> {
    if line.starts_with('{') {
        return parse(&serde_json::from_str(line).ok()?);
    }
    let mut parts = line.splitn(5, '\t');
    let [Some(time), _level, Some(logger), _message, Some(object)] = [(); 5].map(|()| parts.next()) else {
        return None;
    };
    caddy(&serde_json::from_str(object).ok()?, logger, &time.into())
}

pub(super) fn parse(entry: &Value) -> Option<Request> {
    let caddy = || caddy(entry, entry["logger"].as_str()?, &entry["ts"]);
    traefik(entry).or_else(caddy).or_else(|| envoy(entry)).or_else(|| cloud_run(entry)).or_else(|| preheat(entry))
}

fn preheat(entry: &Value) -> Option<Request> {
    let (is_demand, upstream) = (entry["is_demand"].as_bool()?, Some(entry["function"].as_str()?.to_owned()));
    let request = Request::new(LogFormat::Preheat, iso_time(entry["time"].as_str()?)?, entry["path"].as_str()?);
    let request = request.taking(entry["duration_ms"].as_f64().map(|millis| millis / 1e3));
    Some(Request { upstream, host: entry["host"].as_str().and_then(given), is_ignored: !is_demand, ..request })
}

/// Envoy may write a number as a string.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// Parses a duration with its unit, such as "1.2s".
fn seconds(value: &Value) -> Option<f64> {
    Some(value.as_str()?.parse::<SignedDuration>().ok()?.as_secs_f64())
}

fn first_text<'a>(entry: &'a Value, keys: &[&str]) -> Option<&'a str> {
    keys.iter().find_map(|key| entry[key].as_str())
}

fn traefik(entry: &Value) -> Option<Request> {
    let arrived = iso_time(first_text(entry, &["StartUTC", "StartLocal"])?)?;
    let request = Request::new(LogFormat::Traefik, arrived, entry["RequestPath"].as_str()?);
    let request = request.taking(number(&entry["Duration"]).map(|nanos| nanos / 1e9));
    let host = first_text(entry, &["RequestHost", "RequestAddr"]).and_then(given);
    Some(routed_by_traefik(
        Request { host, ..request },
        first_text(entry, &["ServiceName", "RouterName"]).unwrap_or(""),
    ))
}

/// Traefik's own pages, such as its dashboard and its ping, belong to the provider `internal`.
pub(super) fn routed_by_traefik(request: Request, service: &str) -> Request {
    let upstream = given(service).filter(|name| !name.ends_with("@internal"));
    Request { is_unrouted: upstream.is_none(), upstream, ..request }
}

/// Caddy's error log repeats a failed request, so only the entries of its access loggers count.
fn caddy(entry: &Value, logger: &str, time: &Value) -> Option<Request> {
    let uri = entry["request"]["uri"].as_str().filter(|_| logger.starts_with("http.log.access"))?;
    let ended = match time {
        Value::String(text) => iso_time(text).or_else(|| {
            let wall = DateTime::strptime("%Y/%m/%d %H:%M:%S%.f", text).ok()?;
            Offset::UTC.to_timestamp(wall).ok().map(Timestamp::as_microsecond)
        })?,
        number => epoch_micros(number.as_f64()?)?,
    };
    // With `duration_format nano` the duration is an integer. In seconds it has a fraction, unless it is zero.
    let duration = &entry["duration"];
    let took = duration.as_u64().map(|nanos| nanos as f64 / 1e9).or(duration.as_f64()).or_else(|| seconds(duration));
    let request = Request::new(LogFormat::Caddy, ended, uri).taking(took).stamped_at_end();
    let host = entry["request"]["host"].as_str().and_then(given);
    Some(Request { host, is_unrouted: entry["msg"] == "NOP", ..request })
}

fn envoy(entry: &Value) -> Option<Request> {
    let path = first_text(entry, &["path", "x-envoy-origin-path"]).filter(|path| path.starts_with('/'))?;
    let authority =
        first_text(entry, &["authority", ":authority"]).filter(|_| entry.get("response_flags").is_some())?;
    let request = Request::new(LogFormat::Envoy, iso_time(entry["start_time"].as_str()?)?, path);
    let request = request.taking(number(&entry["duration"]).map(|millis| millis / 1e3));
    let id = first_text(entry, &["request_id", "x-request-id"]).unwrap_or("");
    let is_unrouted = entry["response_flags"] == "NR";
    Some(Request { is_unrouted, ..routed_by_envoy(request, authority, entry["upstream_cluster"].as_str(), id) })
}

/// Istio names a cluster `outbound|PORT|SUBSET|SERVICE`. Its inbound and passthrough clusters name no service.
pub(super) fn routed_by_envoy(request: Request, authority: &str, cluster: Option<&str>, id: &str) -> Request {
    let service = cluster.and_then(|cluster| cluster.trim_end_matches(';').rsplit('|').next());
    let upstream = service.filter(|service| !service.contains("PassthroughCluster")).and_then(given);
    let id = given(id).zip(cluster.map(|cluster| cluster.starts_with("inbound")));
    Request { host: given(authority), upstream, id, ..request }
}

pub(super) fn is_from_cloud_run(entry: &Value) -> bool {
    entry["resource"]["type"] == "cloud_run_revision"
}

/// An app's own entries may describe a request too, so only the request log counts.
fn cloud_run(entry: &Value) -> Option<Request> {
    let is_request =
        is_from_cloud_run(entry) && entry["logName"].as_str().is_none_or(|name| name.ends_with("requests"));
    let http = entry.get("httpRequest").filter(|_| is_request)?;
    let arrived = iso_time(entry["timestamp"].as_str()?)?;
    let request = Request::new(LogFormat::CloudRun, arrived, http["requestUrl"].as_str().unwrap_or("/"));
    let upstream = entry["resource"]["labels"]["service_name"].as_str().and_then(given);
    Some(Request { upstream, ..request.taking(seconds(&http["latency"])) })
}
