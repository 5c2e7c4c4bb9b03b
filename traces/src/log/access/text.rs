//! The formats whose lines are fields with spaces between them.

use std::net::IpAddr;

use jiff::Timestamp;

use super::json::{routed_by_envoy, routed_by_traefik};
use super::{LogFormat, Request, given, iso_time};

/// One field of a line, without the quotes or brackets around it.
#[derive(Clone, Copy, PartialEq)]
enum Field<'a> {
    Bare(&'a str),
    Quoted(&'a str),
    Bracketed(&'a str),
}

use Field::{Bare, Bracketed, Quoted};

/// Splits a line into fields. Traefik and Envoy do not escape quotes, so only a quote before a space ends a field.
fn fields(mut line: &str) -> Vec<Field<'_>> {
    let mut fields = Vec::new();
    while let Some(first) = line.chars().next() {
        let closed_by = |closer: char| {
            let is_end = |at: &usize| {
                let backslashes = line[..*at].bytes().rev().take_while(|byte| *byte == b'\\').count();
                *at > 0 && backslashes % 2 == 0 && line.as_bytes().get(at + 1).is_none_or(|next| *next == b' ')
            };
            line.match_indices(closer).map(|(at, _)| at).find(is_end)
        };
        // An IPv6 address with a port also begins with a bracket.
        let is_address = || line.split(' ').next().is_some_and(|word| word.contains("]:"));
        let (field, length) = match first {
            '"' => closed_by('"').map_or((Bare(line), line.len()), |end| (Quoted(&line[1..end]), end + 1)),
            '[' if !is_address() => {
                closed_by(']').map_or((Bare(line), line.len()), |end| (Bracketed(&line[1..end]), end + 1))
            }
            _ => line.split_once(' ').map_or((Bare(line), line.len()), |(word, _)| (Bare(word), word.len())),
        };
        fields.push(field);
        line = line[length..].trim_start();
    }
    fields
}

/// Returns the target of a request line such as `GET /a HTTP/1.1`. Scanners' junk and Apache's `OPTIONS *` have none.
fn target(request_line: &str) -> Option<&str> {
    let (method, rest) = request_line.split_once(' ')?;
    let target = rest.split(' ').next().filter(|target| target.starts_with('/') || target.contains("://"));
    target.filter(|_| method.starts_with(|c: char| c.is_ascii_uppercase()) && method.is_ascii())
}

/// `wanted` tells nginx from Apache, whose lines look the same.
pub(super) fn parse(line: &str, wanted: Option<LogFormat>) -> Option<Request> {
    let fields = fields(line);
    envoy(&fields).or_else(|| alb(&fields)).or_else(|| common(&fields, wanted))
}

/// The common log format, and the formats that add fields to it.
fn common(fields: &[Field<'_>], wanted: Option<LogFormat>) -> Option<Request> {
    let at = fields.windows(2).position(|pair| matches!(pair, [Bracketed(_), Quoted(_)]))?;
    let (before, [Bracketed(time), Quoted(request_line), Bare(_status), Bare(_size), after @ ..]) = fields.split_at(at)
    else {
        return None;
    };
    let time =
        Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", time).ok().map(Timestamp::as_microsecond).or(iso_time(time))?;
    let request = |format: LogFormat| Some(Request::new(format, time, target(request_line)?));

    if let [.., Bare(_count), Quoted(router), Quoted(_server), Bare(duration)] = after
        && let Some(millis) = duration.strip_suffix("ms").and_then(|millis| millis.parse::<f64>().ok())
    {
        return Some(routed_by_traefik(request(LogFormat::Traefik)?.taking(Some(millis / 1e3)), router));
    }
    if let [Quoted(_referer), Quoted(_agent), Bare(_length), Bare(seconds), Bracketed(upstream), ..] = after {
        let request = request(LogFormat::IngressNginx)?.taking(seconds.parse().ok()).stamped_at_end();
        let upstream = given(upstream).filter(|upstream| upstream != "upstream-default-backend");
        return Some(Request { is_unrouted: upstream.is_none(), upstream, ..request });
    }

    let mut added = after.iter().filter_map(|field| if let Bare(text) = field { Some(*text) } else { None });
    let request = if wanted == Some(LogFormat::Apache) {
        // People add %D, which is in microseconds, at the end. Apache's time is when the request arrived.
        let micros = added.next_back().and_then(|text| text.parse::<u64>().ok());
        request(LogFormat::Apache)?.taking(micros.map(|micros| micros as f64 / 1e6))
    } else {
        // People add $request_time, which always has three decimals. nginx's time is when the line was written.
        // So does $msec, which is a Unix time.
        let is_duration = |seconds: &f64| *seconds < 1e8;
        let unlabelled = added.map(|text| text.trim_start_matches("rt=").trim_start_matches("request_time="));
        let mut times = unlabelled.filter(|text| text.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3));
        request(LogFormat::Nginx)?.taking(times.find_map(|text| text.parse().ok().filter(is_duration))).stamped_at_end()
    };
    Some(match before {
        [Bare(host), _client, _ident, _user] if is_host(host) => {
            Request { is_unrouted: given(host).is_none(), host: given(host), ..request }
        }
        // Scanners that look for an open proxy ask for whole URLs, whose hosts are not this server's.
        _ => Request { host: None, ..request },
    })
}

/// Whether the field before the client's address is a host. It may also be a forwarded address, or `-` for none.
fn is_host(text: &str) -> bool {
    text == "_" || (text.contains(char::is_alphabetic) && text.trim_end_matches(',').parse::<IpAddr>().is_err())
}

/// Envoy's default format, and Istio's, which has more fields in the middle and at the end.
fn envoy(fields: &[Field<'_>]) -> Option<Request> {
    let [Bracketed(time), Quoted(request_line), rest @ ..] = fields else { return None };
    let request = Request::new(LogFormat::Envoy, iso_time(time)?, target(request_line)?);
    let is_last_number = |four: &[Field<'_>]| matches!(four, [Bare(_), Quoted(_), Quoted(_), Quoted(_)]);
    let [.., Bare(millis), _upstream_millis] = rest[..=rest.windows(4).rposition(is_last_number)?] else { return None };
    let last_quoted = rest.iter().rposition(|field| matches!(field, Quoted(_)))?;
    let ([.., Quoted(id), Quoted(authority), _upstream_host], later) = rest.split_at(last_quoted + 1) else {
        return None;
    };
    let cluster = if let [Bare(cluster), ..] = later { Some(*cluster) } else { None };
    let request = request.taking(millis.parse().ok().map(|millis: f64| millis / 1e3));
    // The flag NR means that no route matched.
    Some(Request { is_unrouted: rest.get(1) == Some(&Bare("NR")), ..routed_by_envoy(request, authority, cluster, id) })
}

/// An Application Load Balancer's format. AWS adds fields at the end from time to time.
fn alb(fields: &[Field<'_>]) -> Option<Request> {
    let [Bare(_type), Bare(ended), Bare(balancer), _client, _target, rest @ ..] = fields else { return None };
    let [Bare(to_target), Bare(in_target), Bare(to_client), _, _, _, _, Quoted(request_line), later @ ..] = rest else {
        return None;
    };
    let ended = iso_time(ended).filter(|_| balancer.starts_with("app/"))?;
    let [_agent, _cipher, _protocol, Bare(target_group), later @ ..] = later else { return None };
    let arrived = if let [_, _, _, _, Bare(created), ..] = later { iso_time(created) } else { None };
    // A time of -1 means that the target never answered.
    let parts = [to_target, in_target, to_client].map(|text| text.parse().ok().filter(|seconds: &f64| *seconds >= 0.0));
    let seconds = arrived.map(|arrived| (ended - arrived) as f64 / 1e6).filter(|_| parts.contains(&None));
    let request = Request::new(LogFormat::Alb, arrived.unwrap_or(ended), target(request_line)?);
    let request = request.taking(seconds.or(parts.into_iter().sum()));
    let upstream = target_group.split('/').nth(1).and_then(given);
    let request = if arrived.is_some() { request } else { request.stamped_at_end() };
    Some(Request { is_unrouted: upstream.is_none(), upstream, ..request })
}
