//! Listing, deploying, scaling and removing functions.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use preheat_backends::Runtime;
use preheat_gateway::{NAMESPACE, without_namespace};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{change, parse, rfc3339};
use crate::catalog::{Deployed, Existing};
use crate::deployment::{Deployment, check_namespace};
use crate::error::{Error, Result};
use crate::{Console, Declared};

pub(super) async fn list(State(console): State<Console>) -> Result<Json<Vec<Value>>> {
    let contents = console.catalog.contents().await?;
    let configured = contents.configured.functions.iter().map(|function| of_configured(&console, function));
    let deployed = contents.deployed.values().map(|function| of_deployed(&console, function));
    let mut all: Vec<_> = configured.chain(deployed).collect();
    all.sort_by(|one, other| one["name"].as_str().cmp(&other["name"].as_str()));
    all.dedup_by(|later, earlier| later["name"] == earlier["name"]);
    Ok(Json(all))
}

pub(super) async fn describe(State(console): State<Console>, Path(name): Path<String>) -> Result<Json<Value>> {
    let (contents, name) = (console.catalog.contents().await?, without_namespace(&name));
    let configured = contents.in_config(name).map(|function| of_configured(&console, function));
    let found = configured.or_else(|| contents.deployed.get(name).map(|function| of_deployed(&console, function)));
    found.map(Json).ok_or_else(|| Error::no_function(name))
}

/// Its command and its environment are the operator's, and are not shown.
fn of_configured(console: &Console, function: &Declared) -> Value {
    let image = if let Runtime::Image(image) = &function.runtime { image.name.to_string() } else { String::new() };
    with_standing(console, &function.name, json!({ "image": image }))
}

fn of_deployed(console: &Console, function: &Deployed) -> Value {
    let mut status = json!(function.deployment);
    status.as_object_mut().map(|fields| fields.remove("service"));
    status["createdAt"] = rfc3339(function.created).into();
    with_standing(console, &function.deployment.service, status)
}

fn with_standing(console: &Console, name: &str, mut status: Value) -> Value {
    let standing =
        console.control.standing(name).map(|standing| (standing.pool.starting, standing.pool.ready, standing.calls));
    let (starting, ready, calls) = standing.unwrap_or_default();
    status["name"] = name.into();
    status["namespace"] = NAMESPACE.into();
    status["replicas"] = (starting + ready).into();
    status["availableReplicas"] = ready.into();
    status["invocationCount"] = calls.into();
    status
}

pub(super) async fn deploy(State(console): State<Console>, method: Method, body: Bytes) -> Result<StatusCode> {
    let deployment = Deployment::parse(parse(&body, "a deployment")?)?;
    change(console.catalog.deploy(deployment, Existing::for_method(&method))).await
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Removal {
    function_name: String,
    namespace: Option<String>,
}

pub(super) async fn remove(State(console): State<Console>, body: Bytes) -> Result<StatusCode> {
    let Removal { function_name, namespace } = parse(&body, "a functionName")?;
    check_namespace(&namespace.unwrap_or_default())?;
    change(console.catalog.remove(without_namespace(&function_name).to_owned())).await
}

#[derive(Deserialize)]
struct Scaling {
    #[serde(default)]
    replicas: u32,
    namespace: Option<String>,
}

pub(super) async fn scale(State(console): State<Console>, Path(name): Path<String>, body: Bytes) -> Result<StatusCode> {
    let Scaling { replicas, namespace } = parse(&body, "a whole number of replicas")?;
    check_namespace(&namespace.unwrap_or_default())?;
    console.control.scale(&name, replicas).then_some(StatusCode::ACCEPTED).ok_or_else(|| Error::no_function(&name))
}
