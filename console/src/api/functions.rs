//! Listing, deploying, scaling and removing functions.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use preheat_backends::Runtime;
use preheat_gateway::{NAMESPACE, without_namespace};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::{change, parse};
use crate::deployment::{DeployedFunction, Deployment, WriteMode, check_namespace};
use crate::error::{Error, Result};
use crate::{Console, FunctionSpec};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Function {
    name: String,
    namespace: &'static str,
    image: String,
    replicas: u32,
    available_replicas: u32,
    invocation_count: u64,
    /// For a deployed function, the other fields of its deployment, and `createdAt`.
    #[serde(flatten)]
    #[schema(ignore)]
    deployed: Map<String, Value>,
}

/// List every function.
#[utoipa::path(get, path = "/system/functions", responses((status = OK, body = [Function])))]
pub(super) async fn list(State(console): State<Console>) -> Result<Json<Vec<Function>>> {
    functions(&console, |_| true).await.map(Json)
}

/// Show one function.
#[utoipa::path(get, path = "/system/function/{name}", responses((status = OK, body = Function)))]
pub(super) async fn describe(State(console): State<Console>, Path(name): Path<String>) -> Result<Json<Function>> {
    let name = without_namespace(&name);
    functions(&console, |found| found == name).await?.pop().map(Json).ok_or_else(|| Error::no_function(name))
}

/// Lists the functions by name. The command and environment of a function from the config file are not shown.
async fn functions(console: &Console, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Function>> {
    let elsewhere = console.control.peer_statuses().await;
    let (contents, mut all) = (console.catalog.contents().await?, BTreeMap::new());
    for (name, found) in contents.found.iter().filter(|(name, _)| is_wanted(name)) {
        all.insert(&**name, (found.workload.image.clone(), Map::new()));
    }
    for DeployedFunction { deployment, created, .. } in
        contents.all_deployed().filter(|found| is_wanted(&found.deployment.service))
    {
        let mut fields = json!(deployment).as_object().cloned().unwrap_or_default();
        fields.retain(|key, _| !["service", "image", "namespace"].contains(&key.as_str()));
        fields.insert("createdAt".into(), created.to_string().into());
        all.insert(&deployment.service, (deployment.image.clone(), fields));
    }
    let containers = contents.served().filter(|spec| matches!(spec.runtime, Runtime::Container(_)));
    for FunctionSpec { name, runtime, .. } in
        containers.chain(&contents.configured.functions).filter(|spec| is_wanted(&spec.name))
    {
        let image = if let Runtime::Image(image) = runtime { image.name.to_string() } else { String::new() };
        all.insert(name, (image, Map::new()));
    }
    let describe = |(name, (image, deployed)): (&str, _)| {
        let status = console.control.status(name).or_else(|| elsewhere.get(name).cloned());
        let (instances, invocation_count) =
            status.map(|status| (status.pool.instances, status.calls)).unwrap_or_default();
        let (name, replicas, available_replicas) = (name.into(), instances.warm(), instances.ready);
        Function { name, namespace: NAMESPACE, image, replicas, available_replicas, invocation_count, deployed }
    };
    Ok(all.into_iter().map(describe).collect())
}

/// Deploy a new function.
#[utoipa::path(post, path = "/system/functions", request_body = Deployment, responses((status = ACCEPTED)))]
pub(super) async fn deploy(State(console): State<Console>, body: Bytes) -> Result<StatusCode> {
    put(console, WriteMode::Create, body).await
}

/// Replace a deployed function.
#[utoipa::path(put, path = "/system/functions", request_body = Deployment, responses((status = ACCEPTED)))]
pub(super) async fn update(State(console): State<Console>, body: Bytes) -> Result<StatusCode> {
    put(console, WriteMode::Update, body).await
}

async fn put(console: Console, mode: WriteMode, body: Bytes) -> Result<StatusCode> {
    let deployment = Deployment::parse(parse(&body, "a deployment")?)?;
    let name = deployment.service.clone();
    change(async move {
        console.catalog.clone().deploy(deployment, mode).await?;
        wake(&console, &name).await;
        Ok(())
    })
    .await
}

/// Starts an instance if there is none, because `faas-cli ready` waits for one after a deploy.
async fn wake(console: &Console, name: &str) {
    if console.pool_status(name).await.is_some_and(|pool| pool.instances.warm() == 0)
        && let Err(error) = console.control.scale(name, 1).await
    {
        tracing::warn!("{name} is deployed, but the gateway that owns it cannot be asked to start it: {error}");
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Removal {
    function_name: String,
    namespace: Option<String>,
}

/// Remove a deployed function.
#[utoipa::path(delete, path = "/system/functions", request_body = Removal, responses((status = ACCEPTED)))]
pub(super) async fn remove(State(console): State<Console>, body: Bytes) -> Result<StatusCode> {
    let Removal { function_name, namespace } = parse(&body, "a functionName")?;
    check_namespace(&namespace.unwrap_or_default())?;
    change(console.catalog.remove(without_namespace(&function_name).to_owned())).await
}

#[derive(Deserialize, ToSchema)]
struct ScaleRequest {
    #[serde(default)]
    replicas: u32,
    namespace: Option<String>,
}

/// Scale a function, and keep that size for its `idle` period.
#[utoipa::path(post, path = "/system/scale-function/{name}", request_body = ScaleRequest, responses((status = ACCEPTED)))]
pub(super) async fn scale(State(console): State<Console>, Path(name): Path<String>, body: Bytes) -> Result<StatusCode> {
    let ScaleRequest { replicas, namespace } = parse(&body, "a whole number of replicas")?;
    check_namespace(&namespace.unwrap_or_default())?;
    let exists = console.control.scale(&name, replicas).await;
    let exists = exists.map_err(|error| Error::Unavailable(format!("cannot reach the function's gateway: {error}")))?;
    exists.then_some(StatusCode::ACCEPTED).ok_or_else(|| Error::no_function(&name))
}
