//! `/api/*`. `openapi.json` describes it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::extract::{Path, Query, State};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::StreamExt;
use preheat_core::Time;
use preheat_storage::Call;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::Dashboard;
use crate::api::log_lines;
use crate::error::{Error, Result};
use crate::insight::{Checkpoints, Explanation, Row, Status};

/// Searching and paging read one listing, however many people look.
const STATUS_LIFETIME: Duration = Duration::from_secs(2);
const MOST_ROWS: usize = 1000;
const MOST_SLOTS: u32 = 3000;
const RECENT_CALLS: u32 = 50;
const RECENT_LINES: usize = 200;

pub(super) type LatestStatus = Mutex<Option<(Instant, Arc<Status>)>>;

pub(super) fn routes() -> Router<Dashboard> {
    Router::new()
        .route("/api/overview", get(overview))
        .route("/api/functions", get(functions))
        .route("/api/functions/{name}", get(function))
        .route("/api/functions/{name}/timeline", get(timeline))
        .route("/api/functions/{name}/explain", get(explain))
        .route("/api/functions/{name}/calls", get(calls))
        .route("/api/functions/{name}/logs", get(logs))
        .route("/api/models", get(models))
        .route("/api/placements", get(placements))
}

impl Dashboard {
    async fn status(&self) -> Result<Arc<Status>> {
        let mut latest = self.0.latest.lock().await;
        if let Some((_, status)) = latest.as_ref().filter(|(read, _)| read.elapsed() < STATUS_LIFETIME) {
            return Ok(status.clone());
        }
        *latest = None;
        let status = Arc::new(self.insight().status().await?);
        Ok(latest.insert((Instant::now(), status)).1.clone())
    }

    async fn row(&self, name: &str) -> Result<Row> {
        self.status()
            .await?
            .functions
            .iter()
            .find(|row| *row.name == *name)
            .cloned()
            .ok_or_else(|| Error::no_function(name))
    }
}

async fn overview(State(dashboard): State<Dashboard>) -> Result<Json<Value>> {
    Ok(Json(json!(dashboard.status().await?.overview)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    search: String,
    sort: Order,
    offset: usize,
    limit: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    #[default]
    Name,
    Calls,
    Saved,
}

async fn functions(State(dashboard): State<Dashboard>, Query(page): Query<Page>) -> Result<Json<Value>> {
    let (status, search) = (dashboard.status().await?, page.search.trim().to_lowercase());
    let mut rows = Vec::from_iter(status.functions.iter().filter(|row| row.name.to_lowercase().contains(&search)));
    match page.sort {
        Order::Name => {}
        Order::Calls => rows.sort_by_key(|row| Reverse(row.savings.calls())),
        Order::Saved => rows.sort_by(|one, other| other.savings.saved_usd().total_cmp(&one.savings.saved_usd())),
    }
    let shown = Vec::from_iter(rows.iter().skip(page.offset).take(page.limit.unwrap_or(50).min(MOST_ROWS)));
    Ok(Json(json!({ "total": rows.len(), "functions": shown })))
}

async fn function(State(dashboard): State<Dashboard>, Path(name): Path<String>) -> Result<Json<Row>> {
    dashboard.row(&name).await.map(Json)
}

#[derive(Deserialize)]
struct Moment {
    at: Option<String>,
    slots: Option<u32>,
}

impl Moment {
    fn time(&self) -> Result<Time> {
        let time = self.at.as_ref().map_or(Ok(SystemTime::now().into()), |text| text.parse());
        time.map_err(|expected| Error::Invalid(format!("`at`: {expected}")))
    }
}

async fn timeline(
    State(dashboard): State<Dashboard>,
    Path(name): Path<String>,
    Query(moment): Query<Moment>,
) -> Result<Json<Value>> {
    let slots = Some(moment.slots.unwrap_or(60)).filter(|slots| (1..=MOST_SLOTS).contains(slots));
    let slots = slots.ok_or_else(|| Error::Invalid(format!("`slots`: expected 1 to {MOST_SLOTS}")))?;
    Ok(Json(dashboard.insight().timeline(&dashboard.row(&name).await?.name, moment.time()?, slots).await?))
}

async fn explain(
    State(dashboard): State<Dashboard>,
    Path(name): Path<String>,
    Query(moment): Query<Moment>,
) -> Result<Json<Explanation>> {
    dashboard.insight().explain(&name, moment.time()?).await.map(Json)
}

async fn calls(State(dashboard): State<Dashboard>, Path(name): Path<String>) -> Result<Json<Vec<Value>>> {
    let describe = |call: Call| {
        json!({
            "arrived": call.arrived.to_string(),
            "wait_seconds": call.wait.as_secs_f64(),
            "duration_seconds": call.duration.as_secs_f64(),
            "status": call.status,
            "outcome": call.outcome.name(),
            "cold_start": call.cold_start,
            "instance": call.instance,
        })
    };
    let calls = dashboard.insight().store.recent_calls(&dashboard.row(&name).await?.name, RECENT_CALLS).await?;
    Ok(Json(calls.into_iter().map(describe).collect()))
}

async fn logs(State(dashboard): State<Dashboard>, Path(name): Path<String>) -> Result<Json<Vec<Value>>> {
    let Some(console) = &dashboard.0.console else { return dashboard.row(&name).await.map(|_| Json(Vec::new())) };
    let mut lines: Vec<_> = log_lines(console, &name, Time::ZERO, RECENT_LINES, false).await?.collect().await;
    lines.sort_by_key(|(_, time, _)| *time);
    let latest = lines.iter().skip(lines.len().saturating_sub(RECENT_LINES));
    Ok(Json(
        latest
            .map(|(instance, time, text)| json!({ "time": time.to_string(), "instance": instance, "text": text }))
            .collect(),
    ))
}

async fn models(State(dashboard): State<Dashboard>) -> Result<Json<Checkpoints>> {
    Ok(Json(dashboard.insight().models().await?))
}

async fn placements(State(dashboard): State<Dashboard>) -> Result<Json<Value>> {
    let mut found = json!(preheat_placement::live::Placements::default());
    if let Some((access, scheduler)) = &dashboard.0.placer {
        let listed = preheat_placement::live::find_placements(access, scheduler).await;
        found = json!(listed.map_err(|error| Error::Unavailable(format!("cannot list the pods: {error:#}")))?);
    }
    found["enabled"] = dashboard.0.placer.is_some().into();
    Ok(Json(found))
}
