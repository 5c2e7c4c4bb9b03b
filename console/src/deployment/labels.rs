//! Reads OpenFaaS's scaling labels, and the annotations that set Preheat's own settings.

use std::collections::BTreeMap;
use std::str::FromStr;

use preheat_core::{Duration, Settings, quoted};
use preheat_gateway::{HttpConfig, Retry};
use serde_json::{Value, json};

use crate::error::{Error, Result};

type Labels = BTreeMap<String, String>;

/// OpenFaaS's default scaling target.
const DEFAULT_TARGET: f64 = 50.0;
const DEFAULT_PROPORTION: f64 = 0.9;
const MAX_WAIT: Duration = Duration::from_secs(30 * 86_400);

pub(super) fn apply_scale_labels(labels: &Labels, settings: &mut Settings) -> Result<()> {
    let count = |name: &str| label::<u32>(labels, name, "a whole number");
    let (min, max) = (count("min")?, count("max")?);
    settings.max = max.unwrap_or(settings.max.max(min.unwrap_or(0)));
    (settings.min, settings.min_awake) = match (label::<bool>(labels, "zero", "true or false")?, min) {
        (Some(true), min) => (0, min.filter(|min| *min > 1).unwrap_or(0)),
        (Some(false), min) => (min.unwrap_or(1).max(1), 0),
        (None, Some(min)) => (min, 0),
        (None, None) => (settings.min.min(settings.max), settings.min_awake.min(settings.max)),
    };
    if count("factor")? == Some(0) {
        settings.max = settings.min.max(settings.min_awake).max(1);
    }
    settings.idle = label(labels, "zero-duration", "a duration, such as 15m")?.unwrap_or(settings.idle);

    let (kind, target) = (label::<String>(labels, "type", "")?, label::<f64>(labels, "target", "a number")?);
    let proportion = label(labels, "target-proportion", "a number")?.unwrap_or(DEFAULT_PROPORTION);
    let load = Some(target.unwrap_or(DEFAULT_TARGET) * proportion);
    let is_sized = settings.concurrency > 0 || settings.target_rps.is_some() || settings.target_concurrency.is_some();
    (settings.target_rps, settings.target_concurrency) = match kind.as_deref() {
        None if target.is_none() && is_sized => (settings.target_rps, settings.target_concurrency),
        None | Some("rps") => (load, None),
        Some("capacity" | "queue") => (None, load),
        // CPU use is not measured. The target is in millicores, and each call is assumed to keep one core busy.
        Some("cpu") => (None, load.map(|millicpus| (millicpus / 1000.0).max(1.0))),
        Some(other) => {
            let expected = "rps, capacity, queue or cpu";
            return Err(Error::Invalid(format!(
                "the label com.openfaas.scale.type: expected {expected}, found {}",
                quoted(other)
            )));
        }
    };
    Ok(())
}

fn label<T: FromStr>(labels: &Labels, name: &str, expected: &str) -> Result<Option<T>> {
    let key = format!("com.openfaas.scale.{name}");
    let invalid = |text: &str| Error::Invalid(format!("the label {key}: expected {expected}, found {}", quoted(text)));
    labels.get(&key).map(|text| text.trim().to_ascii_lowercase().parse().map_err(|_| invalid(text))).transpose()
}

/// Reads the retry settings for asynchronous calls. Invalid annotations are skipped, and the error for the first is
/// returned too.
pub(super) fn parse_retry(annotations: &Labels) -> (Retry, Option<Error>) {
    let (mut retry, mut first_error) = (Retry::default(), None);
    for (key, text) in annotations {
        let Some(name) = key.strip_prefix("com.openfaas.retry.") else { continue };
        let wait = || text.trim().parse().ok().filter(|wait| *wait <= MAX_WAIT).ok_or("a duration of at most 30d");
        let status = |code: &str| code.trim().parse().ok().filter(|code| (100..600).contains(code));
        let codes = || text.split(',').filter(|code| !code.trim().is_empty()).map(status).collect::<Option<_>>();
        let set = match name {
            "attempts" => text.trim().parse().map(|count| retry.attempts = Some(count)).or(Err("a whole number")),
            "codes" => codes().map(|codes| retry.statuses = Some(codes)).ok_or("HTTP statuses, such as 429,503"),
            "min_wait" => wait().map(|wait| retry.first_pause = Some(wait)),
            "max_wait" => wait().map(|wait| retry.longest_pause = Some(wait)),
            _ => Err("the key to end in attempts, codes, min_wait or max_wait"),
        };
        let invalid =
            |expected| Error::Invalid(format!("the annotation {key:.80}={}: expected {expected}", quoted(text)));
        first_error = first_error.or(set.err().map(invalid));
    }
    (retry, first_error)
}

pub(super) fn apply_annotations(annotations: &Labels, settings: &mut Settings, http: &mut HttpConfig) -> Result<()> {
    // Annotations are applied in name order, so the readiness path overrides the health path, and ours override both.
    for (key, text) in annotations {
        let set = match (key.as_str(), key.strip_prefix(preheat_cluster::PREFIX)) {
            ("com.openfaas.health.http.path" | "com.openfaas.ready.http.path", _) => {
                set("ready_path", text, settings, http)
            }
            (_, Some(name)) => set(name, text, settings, http),
            _ => Ok(()),
        };
        set.map_err(|cause| Error::Invalid(format!("the annotation {key:.80}: {cause}")))?;
    }
    Ok(())
}

/// Sets one key from an annotation, where every value is text.
pub(crate) fn set(
    key: &str,
    text: &str,
    settings: &mut Settings,
    http: &mut HttpConfig,
) -> std::result::Result<(), String> {
    const UNKNOWN: &str = "no such setting can be given here; check its spelling in the manual";
    let text = text.trim();
    let value = match key {
        _ if Settings::has_key(key) => return settings.set_from_text(key, text),
        // A host takes over every path, so only a Deployment's own annotations may claim one, and they are checked. The
        // same goes for a model.
        "hosts" | "models" => return Err(UNKNOWN.into()),
        "health_paths" | "ignore_user_agents" => list(text),
        "waiting_page" | "keep_path" | "weight" | "ignore_heartbeats" => {
            text.to_ascii_lowercase().parse().unwrap_or_else(|_| text.into())
        }
        "rate_limit" => json!({ "per_second": text.parse().map_or_else(|_| text.into(), Value::Number) }),
        _ => text.into(),
    };
    http.set(key, value).unwrap_or(Err(UNKNOWN.into()))
}

/// Like [`set`], but for a Deployment or a container, which may also claim hosts and models.
pub(crate) fn set_with_routes(
    key: &str,
    text: &str,
    settings: &mut Settings,
    http: &mut HttpConfig,
) -> std::result::Result<(), String> {
    match key {
        "hosts" | "models" => http.set(key, list(text)).unwrap_or(Ok(())),
        _ => set(key, text, settings, http),
    }
}

fn list(text: &str) -> Value {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
}
