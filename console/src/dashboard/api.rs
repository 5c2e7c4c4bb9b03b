//! `/api/*`: the read-only API behind the dashboard.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::Json;
use axum::extract::{Path, Query, State};
use futures_util::StreamExt;
use preheat_core::Time;
use preheat_placer::{Placements, find_placements};
use preheat_storage::Call;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Dashboard;
use crate::api::log_lines;
use crate::error::{Error, Result};
use crate::inspector::{Checkpoints, DescribedWake, Explanation, Overview, Row, Status, Timeline, Week};

/// How long the status is cached, so that all users' searches and pages share one query.
const STATUS_LIFETIME: Duration = Duration::from_secs(2);
const MAX_ROWS: usize = 1000;
const MAX_SLOTS: u32 = 3000;
const RECENT_CALLS: u32 = 50;
const RECENT_WAKES: u32 = 50;
const RECENT_LINES: usize = 200;

pub(super) type LatestStatus = Mutex<Option<(Instant, Arc<Status>)>>;

pub(super) fn routes() -> OpenApiRouter<Dashboard> {
    OpenApiRouter::new()
        .routes(routes!(overview))
        .routes(routes!(rows))
        .routes(routes!(row))
        .routes(routes!(timeline))
        .routes(routes!(explain))
        .routes(routes!(week))
        .routes(routes!(wakes))
        .routes(routes!(calls))
        .routes(routes!(lines))
        .routes(routes!(models))
        .routes(routes!(placements))
}

impl Dashboard {
    async fn status(&self) -> Result<Arc<Status>> {
        let mut latest = self.0.latest.lock().await;
        if let Some((_, status)) = latest.as_ref().filter(|(read, _)| read.elapsed() < STATUS_LIFETIME) {
            return Ok(status.clone());
        }
        *latest = None;
        let status = Arc::new(self.inspector().status().await?);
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

/// Show the savings so far, the warm memory, and any problems.
#[utoipa::path(get, path = "/api/overview", responses((status = OK, body = Overview)))]
async fn overview(State(dashboard): State<Dashboard>) -> Result<Json<Overview>> {
    Ok(Json(dashboard.status().await?.overview.clone()))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
struct Page {
    /// Only list functions whose name contains this text.
    search: String,
    #[param(inline)]
    sort: Order,
    /// How many rows to skip.
    offset: usize,
    /// How many rows to return. The default is 50, and the maximum is 1000.
    limit: Option<usize>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Order {
    #[default]
    Name,
    Calls,
    Saved,
}

#[derive(Serialize, ToSchema)]
struct Rows {
    total: usize,
    functions: Vec<Row>,
}

/// List a page of the functions.
#[utoipa::path(get, path = "/api/functions", params(Page), responses((status = OK, body = Rows)))]
async fn rows(State(dashboard): State<Dashboard>, Query(page): Query<Page>) -> Result<Json<Rows>> {
    let (status, search) = (dashboard.status().await?, page.search.trim().to_lowercase());
    let mut rows = Vec::from_iter(status.functions.iter().filter(|row| row.name.to_lowercase().contains(&search)));
    match page.sort {
        Order::Name => {}
        Order::Calls => rows.sort_by_key(|row| Reverse(row.savings.calls())),
        Order::Saved => rows.sort_by(|one, other| other.savings.saved_usd().total_cmp(&one.savings.saved_usd())),
    }
    let shown = rows.iter().copied().skip(page.offset).take(page.limit.unwrap_or(50).min(MAX_ROWS));
    Ok(Json(Rows { total: rows.len(), functions: shown.cloned().collect() }))
}

/// Show the state of one function.
#[utoipa::path(get, path = "/api/functions/{name}", responses((status = OK, body = Row)))]
async fn row(State(dashboard): State<Dashboard>, Path(name): Path<String>) -> Result<Json<Row>> {
    dashboard.row(&name).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
struct TimeQuery {
    /// A time such as 2026-01-31T12:00:00Z. The default is now.
    at: Option<String>,
    /// How many slots a timeline has. The default is 60, and the maximum 3000.
    slots: Option<u32>,
}

impl TimeQuery {
    fn time(&self) -> Result<Time> {
        let time = self.at.as_ref().map_or(Ok(SystemTime::now().into()), |text| text.parse());
        time.map_err(|expected| Error::Invalid(format!("`at`: {expected}")))
    }
}

/// Show a function's demand, forecast and instances, oldest slot first.
#[utoipa::path(get, path = "/api/functions/{name}/timeline", params(TimeQuery), responses((status = OK, body = Timeline)))]
async fn timeline(
    State(dashboard): State<Dashboard>,
    Path(name): Path<String>,
    Query(query): Query<TimeQuery>,
) -> Result<Json<Timeline>> {
    let slots = Some(query.slots.unwrap_or(60)).filter(|slots| (1..=MAX_SLOTS).contains(slots));
    let slots = slots.ok_or_else(|| Error::Invalid(format!("`slots`: expected 1 to {MAX_SLOTS}")))?;
    Ok(Json(dashboard.inspector().timeline(&dashboard.row(&name).await?.name, query.time()?, slots).await?))
}

/// Explain one decision of the scaler.
#[utoipa::path(get, path = "/api/functions/{name}/explain", params(TimeQuery), responses((status = OK, body = Explanation)))]
async fn explain(
    State(dashboard): State<Dashboard>,
    Path(name): Path<String>,
    Query(query): Query<TimeQuery>,
) -> Result<Json<Explanation>> {
    dashboard.inspector().explain(&name, query.time()?).await.map(Json)
}

/// Show a function's last seven days by the hour, and its learnt weekly pattern.
#[utoipa::path(get, path = "/api/functions/{name}/week", responses((status = OK, body = Week)))]
async fn week(State(dashboard): State<Dashboard>, Path(name): Path<String>) -> Result<Json<Week>> {
    Ok(Json(dashboard.inspector().week(&dashboard.row(&name).await?.name, SystemTime::now().into()).await?))
}

/// List the last 50 times that a function woke, and what woke it.
#[utoipa::path(get, path = "/api/functions/{name}/wakes", responses((status = OK, body = [DescribedWake])))]
async fn wakes(State(dashboard): State<Dashboard>, Path(name): Path<String>) -> Result<Json<Vec<DescribedWake>>> {
    Ok(Json(dashboard.inspector().wakes(&dashboard.row(&name).await?.name, Time::NEVER, RECENT_WAKES).await?))
}

#[derive(Serialize, ToSchema)]
struct RecentCall {
    arrived: String,
    wait_seconds: f64,
    duration_seconds: f64,
    status: u16,
    /// `served`, `refused`, `failed`, `abandoned`, or `deferred` for a call that got the waiting page.
    outcome: &'static str,
    cold_start: bool,
    instance: Option<u32>,
}

/// List a function's last 50 calls, among the last 200,000 of all functions.
#[utoipa::path(get, path = "/api/functions/{name}/calls", responses((status = OK, body = [RecentCall])))]
async fn calls(State(dashboard): State<Dashboard>, Path(name): Path<String>) -> Result<Json<Vec<RecentCall>>> {
    let describe = |call: Call| RecentCall {
        arrived: call.arrived.to_string(),
        wait_seconds: call.wait.as_secs_f64(),
        duration_seconds: call.duration.as_secs_f64(),
        status: call.status,
        outcome: call.outcome.into(),
        cold_start: call.cold_start,
        instance: call.instance,
    };
    let calls = dashboard.inspector().store.recent_calls(&dashboard.row(&name).await?.name, RECENT_CALLS).await?;
    Ok(Json(calls.into_iter().map(describe).collect()))
}

#[derive(Serialize, ToSchema)]
struct RecentLine {
    time: String,
    instance: String,
    text: String,
}

/// Read the last 200 lines that a function has printed.
#[utoipa::path(get, path = "/api/functions/{name}/logs", responses((status = OK, body = [RecentLine])))]
async fn lines(State(dashboard): State<Dashboard>, Path(name): Path<String>) -> Result<Json<Vec<RecentLine>>> {
    let Some(console) = &dashboard.0.console else { return dashboard.row(&name).await.map(|_| Json(Vec::new())) };
    let mut lines: Vec<_> = log_lines(console, &name, Time::ZERO, RECENT_LINES, false).await?.collect().await;
    lines.sort_by_key(|(_, time, _)| *time);
    let latest = lines.drain(lines.len().saturating_sub(RECENT_LINES)..);
    Ok(Json(latest.map(|(instance, time, text)| RecentLine { time: time.to_string(), instance, text }).collect()))
}

/// List the model checkpoints, newest first.
#[utoipa::path(get, path = "/api/models", responses((status = OK, body = Checkpoints)))]
async fn models(State(dashboard): State<Dashboard>) -> Result<Json<Checkpoints>> {
    Ok(Json(dashboard.inspector().models().await?))
}

/// List the placer's pods by node.
#[utoipa::path(get, path = "/api/placements", responses((status = OK, body = Placements)))]
async fn placements(State(dashboard): State<Dashboard>) -> Result<Json<Placements>> {
    let Some((access, scheduler)) = &dashboard.0.placer else { return Ok(Json(Placements::default())) };
    let found = find_placements(access, scheduler).await;
    found.map(Json).map_err(|error| Error::Unavailable(format!("cannot list the pods: {error:#}")))
}
