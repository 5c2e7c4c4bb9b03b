//! Decides which function a request was a call of.

use std::str::FromStr;

use super::{LogFormat, Request};
use crate::log::UNNAMED;

/// The part of a request that names its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionFrom {
    /// The host that the request was for.
    Host,
    /// The service that the proxy sent the request to.
    Upstream,
    /// This segment of the path, counted from 1.
    Path(usize),
    /// Nothing, so that the whole log is one function.
    Nothing,
}

impl FromStr for FunctionFrom {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "host" => Ok(Self::Host),
            "upstream" => Ok(Self::Upstream),
            "path" => Ok(Self::Path(1)),
            "none" => Ok(Self::Nothing),
            other => (other.strip_prefix("path:").and_then(|segment| segment.parse().ok()))
                .filter(|segment| *segment > 0)
                .map(Self::Path)
                .ok_or_else(|| "expected host, upstream, path, path:N for the Nth part of the path, or none".into()),
        }
    }
}

/// Returns the function's name and words that say where it comes from. The error says why the request has none.
pub(super) fn function_of(
    request: &Request,
    container: Option<String>,
    from: Option<FunctionFrom>,
) -> Result<(String, &'static str), &'static str> {
    let host = || Some((without_port(request.host.as_ref()?).to_ascii_lowercase(), "with a function for each host"));
    let upstream = || Some((request.upstream.clone()?, "with a function for each upstream"));
    let service = || Some((container?, "with a function for each Compose service"));
    let whole_log = || (UNNAMED.to_owned(), "all as one function");
    match from {
        _ if request.is_unrouted => Err("with a request that reached no function"),
        _ if request.is_ignored => Err("with a request that was not demand"),
        // Envoy's inbound lines name no upstream, and a service must have the same name in all of its lines.
        None if request.format == LogFormat::Envoy => Ok(host().unwrap_or_else(whole_log)),
        None => Ok(upstream().or_else(host).or_else(service).unwrap_or_else(whole_log)),
        Some(FunctionFrom::Host) => host().ok_or("whose request has no host"),
        Some(FunctionFrom::Upstream) => upstream().or_else(service).ok_or("whose request has no upstream"),
        Some(FunctionFrom::Path(segment)) => {
            let segments = request.path.split(['?', '#']).take(1).flat_map(|path| path.split('/'));
            let name = segments.filter(|part| !part.is_empty()).nth(segment - 1).unwrap_or("/");
            Ok((name.to_owned(), "with functions named by their paths"))
        }
        Some(FunctionFrom::Nothing) => Ok(whole_log()),
    }
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name)
}
