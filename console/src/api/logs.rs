//! Serves a function's logs as lines of JSON.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::ready;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, select_all};
use k8s_openapi::api::core::v1::Pod;
use preheat_cluster::{Object, ResourceExt};
use preheat_core::Time;
use preheat_gateway::{LogLine, NAMESPACE, without_namespace};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::Console;
use crate::error::Error;

const MAX_PODS: usize = 50;
/// The annotation that names the container that `kubectl logs` reads.
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

#[derive(Serialize, ToSchema)]
struct LogMessage {
    name: String,
    namespace: &'static str,
    instance: String,
    timestamp: String,
    text: String,
}

/// Read what a function has printed, as one JSON object per line.
// As in OpenFaaS, the last value of a repeated parameter is used, and an empty value counts as absent.
#[utoipa::path(
    get, path = "/system/logs", operation_id = "logs",
    params(
        ("name" = String, Query, description = "The function's name"),
        ("instance" = Option<String>, Query, description = "Only the lines of this instance"),
        ("tail" = Option<i64>, Query, description = "Only this many of the latest lines"),
        ("since" = Option<String>, Query, format = DateTime, description = "Only the lines after this time"),
        ("follow" = Option<bool>, Query, description = "Keep sending new lines"),
    ),
    responses((status = OK, body = LogMessage, content_type = "application/x-ndjson")),
)]
pub(super) async fn read(State(console): State<Console>, Query(query): Query<HashMap<String, String>>) -> Response {
    let invalid = |cause: String| (StatusCode::UNPROCESSABLE_ENTITY, cause + "\n").into_response();
    let given = |key: &str| query.get(key).filter(|text| !text.is_empty()).cloned();
    let (Some(name), instance, since) = (given("name"), given("instance"), given("since")) else {
        return invalid("`name`: expected the name of a function".into());
    };
    // Zero or less means all lines.
    let Ok(tail) = given("tail").map_or(Ok(0), |text| text.parse::<i64>()) else {
        return invalid("`tail`: expected a whole number".into());
    };
    // These are the spellings that Go accepts.
    let follow = match given("follow").map(|text| text.to_ascii_lowercase()).as_deref() {
        Some("1" | "t" | "true") => true,
        Some("0" | "f" | "false") | None => false,
        Some(_) => return invalid("`follow`: expected true, false, 1 or 0".into()),
    };
    let since = match since.map(|text| text.parse()).transpose() {
        Ok(since) => since.unwrap_or(Time::ZERO),
        Err(_) => return invalid("`since`: expected a time such as 2026-01-31T12:00:00Z".into()),
    };
    let tail = usize::try_from(tail).ok().filter(|tail| *tail > 0).unwrap_or(usize::MAX);
    let name = without_namespace(&name).to_owned();
    let lines = match lines(&console, &name, since, tail, follow).await {
        Ok(lines) => lines,
        Err(error) => return error.into_response(),
    };
    let lines = lines.filter_map(move |(source, time, text)| {
        let is_wanted = instance.as_ref().is_none_or(|wanted| *wanted == source);
        let line = json!(LogMessage {
            name: name.clone(),
            namespace: NAMESPACE,
            instance: source,
            timestamp: time.to_string(),
            text
        });
        ready(is_wanted.then(|| Ok::<_, Infallible>(format!("{line}\n"))))
    });
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}

/// A stream of log lines, as (instance, time, text).
type Lines = BoxStream<'static, (String, Time, String)>;

pub(crate) async fn lines(
    console: &Console,
    name: &str,
    since: Time,
    tail: usize,
    follow: bool,
) -> Result<Lines, Error> {
    let found =
        console.catalog.contents().await.ok().and_then(|contents| Some(contents.found.get(name)?.workload.clone()));
    let (Some(cluster), Some(workload)) = (&console.catalog.cluster, found) else {
        let (lines, name) =
            (console.control.logs(name, since, tail, follow).ok_or_else(|| Error::no_function(name))?, name.to_owned());
        return Ok(lines
            .map(move |LogLine { time, instance, text }| (format!("{name}-{instance}"), time, text))
            .boxed());
    };
    let (cluster, mut all, mut failure) = (cluster.kubernetes.cluster(), Vec::new(), None);
    let is_running = |pod: &Pod| pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running");
    for pod in workload.pods(cluster).await?.into_iter().filter(is_running).take(MAX_PODS) {
        for container in containers(&pod) {
            let instance = pod.name_any();
            let read = move |line: String| {
                let (time, text) = line.split_once(' ')?;
                let time: Time = time.parse().ok()?;
                (time >= since)
                    .then(|| (instance.clone(), time, text.replace(|c: char| c.is_control() && c != '\t', "")))
            };
            match cluster.logs(&pod.key(), &container, tail.try_into().ok(), follow).await {
                Ok(lines) => all.push(lines.map(read).filter_map(ready).boxed()),
                // An unstarted container or an unreachable node must not hide the other containers' lines.
                Err(error) => failure = Some(error),
            }
        }
    }
    match failure.filter(|_| all.is_empty()) {
        Some(error) => Err(error.into()),
        None => Ok(select_all(all).take_until(console.control.until_draining()).boxed()),
    }
}

/// Returns the pod's default container, or all its containers if it names no default.
fn containers(pod: &Pod) -> Vec<String> {
    let names =
        Vec::from_iter(pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| container.name.clone()));
    match pod.annotations().get(DEFAULT_CONTAINER).filter(|name| names.contains(name)) {
        Some(name) => vec![name.clone()],
        None => names,
    }
}
