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
use preheat_core::Time;
use preheat_gateway::{Line, NAMESPACE, without_namespace};
use serde::Deserialize;
use serde_json::json;

use super::rfc3339;
use crate::Console;
use crate::error::Error;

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
    let since = match since.map(|text| text.parse::<jiff::Timestamp>()).transpose() {
        Ok(since) => Time::from_micros(since.map_or(0, |since| since.as_microsecond().max(0).unsigned_abs())),
        Err(_) => return unreadable("`since`: expected a time such as 2026-01-31T12:00:00Z".into()),
    };
    let tail = usize::try_from(tail).ok().filter(|tail| *tail > 0).unwrap_or(usize::MAX);
    let name = without_namespace(&name).to_owned();
    let Some(lines) = console.control.logs(&name, since, tail, follow) else {
        return Error::no_function(&name).into_response();
    };
    let lines = lines.filter_map(move |Line { time, instance: number, text }| {
        let own = format!("{name}-{number}");
        let is_wanted = instance.as_ref().is_none_or(|wanted| wanted.is_empty() || *wanted == own);
        let line =
            json!({ "name": name, "namespace": NAMESPACE, "instance": own, "timestamp": rfc3339(time), "text": text });
        ready(is_wanted.then(|| Ok::<_, Infallible>(format!("{line}\n"))))
    });
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}
