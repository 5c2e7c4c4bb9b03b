//! What a function has printed, as lines of JSON.

use std::convert::Infallible;
use std::future::ready;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, select_all};
use preheat_cluster::Object;
use preheat_core::Time;
use preheat_gateway::{Line, NAMESPACE, without_namespace};
use serde::Deserialize;
use serde_json::json;

use crate::Console;
use crate::error::Error;

const MOST_PODS: usize = 50;

#[derive(Deserialize)]
pub(super) struct Wanted {
    name: String,
    instance: Option<String>,
    /// Zero or less is all.
    #[serde(default)]
    tail: i64,
    #[serde(default)]
    follow: bool,
    since: Option<String>,
}

pub(super) async fn read(State(console): State<Console>, query: Result<Query<Wanted>, QueryRejection>) -> Response {
    let unreadable = |cause: String| (StatusCode::UNPROCESSABLE_ENTITY, cause + "\n").into_response();
    let Wanted { name, instance, tail, follow, since } = match query {
        Ok(Query(wanted)) => wanted,
        Err(rejection) => return unreadable(rejection.body_text()),
    };
    let since = match since.map(|text| text.parse()).transpose() {
        Ok(since) => since.unwrap_or(Time::ZERO),
        Err(_) => return unreadable("`since`: expected a time such as 2026-01-31T12:00:00Z".into()),
    };
    let tail = usize::try_from(tail).ok().filter(|tail| *tail > 0).unwrap_or(usize::MAX);
    let name = without_namespace(&name).to_owned();
    let lines = match lines(&console, &name, since, tail, follow).await {
        Ok(lines) => lines,
        Err(error) => return error.into_response(),
    };
    let lines = lines.filter_map(move |(own, time, text)| {
        let is_wanted = instance.as_ref().is_none_or(|wanted| wanted.is_empty() || *wanted == own);
        let line =
            json!({ "name": name, "namespace": NAMESPACE, "instance": own, "timestamp": time.to_string(), "text": text });
        ready(is_wanted.then(|| Ok::<_, Infallible>(format!("{line}\n"))))
    });
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}

/// Instance, time and text.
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
        return Ok(lines.map(move |Line { time, instance, text }| (format!("{name}-{instance}"), time, text)).boxed());
    };
    let (cluster, mut all) = (cluster.kubernetes.cluster(), Vec::new());
    let is_running = |pod: &Object| pod.text("/status/phase") == Some("Running");
    for pod in workload.pods(cluster).await?.into_iter().filter(is_running).take(MOST_PODS) {
        let lines = cluster.logs(&pod.key, tail.try_into().ok(), follow).await?;
        let read = move |line: String| {
            let (time, text) = line.split_once(' ')?;
            let time: Time = time.parse().ok()?;
            (time >= since)
                .then(|| (pod.key.name.clone(), time, text.replace(|c: char| c.is_control() && c != '\t', "")))
        };
        all.push(lines.map(read).filter_map(ready).boxed());
    }
    Ok(select_all(all).take_until(console.control.until_draining()).boxed())
}
