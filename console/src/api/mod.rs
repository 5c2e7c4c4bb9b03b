//! The routes and authentication of the management API, `/system/*`.

mod commands;
mod dead_letters;
mod functions;
mod logs;
mod secrets;

use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, ORIGIN, RETRY_AFTER};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use preheat_gateway::NAMESPACE;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::Console;
use crate::credentials::Verdict;
use crate::deployment::check_namespace;
use crate::error::{Error, Result};

pub(crate) use self::logs::lines as log_lines;

pub(crate) fn routes() -> OpenApiRouter<Console> {
    OpenApiRouter::new()
        .routes(routes!(functions::list, functions::deploy, functions::update, functions::remove))
        .routes(routes!(functions::describe))
        .routes(routes!(functions::scale))
        .routes(routes!(commands::reload))
        .routes(routes!(commands::wake))
        .routes(routes!(commands::put_to_sleep))
        .routes(routes!(commands::restart))
        .routes(routes!(commands::rollback))
        .routes(routes!(secrets::list, secrets::create, secrets::update, secrets::remove))
        .routes(routes!(logs::read))
        .routes(routes!(dead_letters::list))
        .routes(routes!(dead_letters::remove))
        .routes(routes!(dead_letters::retry))
        .routes(routes!(namespaces))
        .routes(routes!(info))
}

pub(crate) fn router(console: Console) -> Router {
    Router::from(routes())
        .fallback(async || Error::Missing("there is no such route".into()))
        .layer(middleware::from_fn_with_state(console.clone(), authenticate))
        .with_state(console)
}

#[derive(Deserialize)]
struct InNamespace {
    #[serde(default)]
    namespace: String,
}

/// Checks the admin's password. Functions share this origin, and their pages run in browsers. So a browser is never
/// asked for credentials, and is always refused in case a function has prompted it for them.
async fn authenticate(State(console): State<Console>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    if headers.contains_key(ORIGIN) || headers.contains_key("sec-fetch-site") {
        return (StatusCode::FORBIDDEN, "the management API does not accept requests from browsers\n").into_response();
    }
    let verdict = match (&console.credentials, headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok())) {
        (Some(credentials), Some(authorization)) => credentials.check(authorization).await,
        _ => Verdict::Wrong,
    };
    let namespace =
        Query::<InNamespace>::try_from_uri(request.uri()).map(|query| query.0.namespace).unwrap_or_default();
    match (verdict, check_namespace(&namespace)) {
        (Verdict::Right, Ok(())) => next.run(request).await,
        (Verdict::Right, Err(error)) => error.into_response(),
        (Verdict::Wrong, _) => (StatusCode::UNAUTHORIZED, "the admin's password is missing or wrong\n").into_response(),
        (Verdict::Busy, _) => {
            (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "1")], "too many login attempts; try again\n")
                .into_response()
        }
    }
}

/// List the namespaces. There is only one.
#[utoipa::path(get, path = "/system/namespaces", responses((status = OK, body = [String])))]
async fn namespaces() -> Json<[&'static str; 1]> {
    Json([NAMESPACE])
}

/// Show Preheat's version.
#[utoipa::path(get, path = "/system/info", responses((status = OK, body = Object)))]
async fn info(State(console): State<Console>) -> Json<Value> {
    let orchestration = if console.catalog.cluster.is_some() { "kubernetes" } else { "docker" };
    let version = json!({ "release": env!("CARGO_PKG_VERSION"), "sha": "" });
    let provider = json!({ "provider": "preheat", "orchestration": orchestration, "version": version });
    Json(json!({ "provider": provider, "version": version, "arch": std::env::consts::ARCH }))
}

/// Parses a JSON body regardless of `Content-Type`, which OpenFaaS's clients omit. The error does not quote the body,
/// which may hold a secret.
fn parse<T: DeserializeOwned>(body: &[u8], expected: &str) -> Result<T> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).map_err(|error| {
        Error::Invalid(format!("expected {expected} in JSON; see line {}, column {}", error.line(), error.column()))
    })
}

/// Runs a change in its own task, so that a client that disconnects cannot leave it half done.
async fn change(change: impl Future<Output = Result<()>> + Send + 'static) -> Result<StatusCode> {
    tokio::spawn(change).await.map_err(|error| Error::Unavailable(error.to_string()))??;
    Ok(StatusCode::ACCEPTED)
}
