//! Removes what Docker, Compose and Kubernetes put around a program's own log line.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Deserialize;

/// A line of Docker's `json-file` driver.
#[derive(Deserialize)]
struct DockerLine {
    log: String,
}

/// Returns the program's own line, and the name of its Compose service if the line has that prefix.
pub(super) fn strip(line: &str) -> (String, Option<String>) {
    let unwrapped = line.starts_with(r#"{"log":"#).then(|| serde_json::from_str::<DockerLine>(line).ok()).flatten();
    let plain = without_colours(unwrapped.as_ref().map_or(line, |docker| &docker.log));
    let (mut rest, mut service) = (plain.trim(), None);
    loop {
        let (word, after) = rest.split_once([' ', '|']).unwrap_or((rest, ""));
        let is_name = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        rest = match rest[word.len()..].trim_start().strip_prefix('|') {
            Some(after_bar) if is_name => {
                service = service.or(Some(without_replica(word).to_owned()));
                after_bar
            }
            _ if word.starts_with("[pod/") || (word.contains('T') && word.parse::<Timestamp>().is_ok()) => after,
            // The files that a kubelet keeps name the stream, and mark a whole line with F.
            _ if matches!(word, "stdout" | "stderr") && after.starts_with("F ") => &after[2..],
            _ => return (rest.to_owned(), service),
        }
        .trim_start();
    }
}

/// Compose numbers the containers of a service, as in `web-1` or `web_1`.
fn without_replica(container: &str) -> &str {
    let numbered = container.rsplit_once(['-', '_']).filter(|(_, number)| number.parse::<u32>().is_ok());
    numbered.map_or(container, |(service, _)| service)
}

fn without_colours(line: &str) -> Cow<'_, str> {
    let Some((before, coloured)) = line.split_once("\x1b[") else { return line.into() };
    let after_codes = coloured.split("\x1b[").map(|part| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        rest.strip_prefix(['m', 'K']).unwrap_or(rest)
    });
    String::from_iter(std::iter::once(before).chain(after_codes)).into()
}
