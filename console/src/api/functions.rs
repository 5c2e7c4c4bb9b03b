//! Listing, deploying, scaling and removing functions.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use preheat_backends::Runtime;
use preheat_gateway::{NAMESPACE, without_namespace};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{change, parse};
use crate::catalog::{Deployed, Existing};
use crate::deployment::{Deployment, check_namespace};
use crate::error::{Error, Result};
use crate::{Console, Declared};

pub(super) async fn list(State(console): State<Console>) -> Result<Json<Vec<Value>>> {
    statuses(&console, |_| true).await.map(Json)
}

pub(super) async fn describe(State(console): State<Console>, Path(name): Path<String>) -> Result<Json<Value>> {
    let name = without_namespace(&name);
    statuses(&console, |found| found == name).await?.pop().map(Json).ok_or_else(|| Error::no_function(name))
}

/// In order of name. The command and the environment of an operator's function are not shown.
async fn statuses(console: &Console, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Value>> {
    let elsewhere = console.control.standings_elsewhere().await;
    let (contents, mut all) = (console.catalog.contents().await?, BTreeMap::new());
    for (name, found) in contents.found.iter().filter(|(name, _)| is_wanted(name)) {
        all.insert(&**name, json!({ "image": found.workload.image }));
    }
    for Deployed { deployment, created, .. } in
        contents.all_deployed().filter(|found| is_wanted(&found.deployment.service))
    {
        let mut status = json!(deployment);
        status.as_object_mut().map(|fields| fields.remove("service"));
        status["createdAt"] = created.to_string().into();
        all.insert(&deployment.service, status);
    }
    for Declared { name, runtime, .. } in
        contents.configured.functions.iter().filter(|function| is_wanted(&function.name))
    {
        let image = if let Runtime::Image(image) = runtime { image.name.to_string() } else { String::new() };
        all.insert(name, json!({ "image": image }));
    }
    let with_standing = |(name, mut status): (&str, Value)| {
        let standing = console.control.standing(name).or_else(|| elsewhere.get(name).cloned());
        let (starting, ready, calls) =
            standing.map(|has| (has.pool.starting, has.pool.ready, has.calls)).unwrap_or_default();
        status["name"] = name.into();
        status["namespace"] = NAMESPACE.into();
        status["replicas"] = (starting + ready).into();
        status["availableReplicas"] = ready.into();
        status["invocationCount"] = calls.into();
        status
    };
    Ok(all.into_iter().map(with_standing).collect())
}

pub(super) async fn deploy(State(console): State<Console>, method: Method, body: Bytes) -> Result<StatusCode> {
    let deployment = Deployment::parse(parse(&body, "a deployment")?)?;
    let (name, existing) = (deployment.service.clone(), Existing::for_method(&method));
    change(async move {
        console.catalog.clone().deploy(deployment, existing).await?;
        wake(&console, &name).await;
        Ok(())
    })
    .await
}

/// Starts an instance unless there is one, since `faas-cli ready` waits for that after a deploy.
async fn wake(console: &Console, name: &str) {
    let standing = match console.control.standing(name) {
        Some(standing) => Some(standing),
        None => console.control.standings_elsewhere().await.remove(name),
    };
    if standing.is_some_and(|has| has.pool.starting + has.pool.ready == 0)
        && let Err(error) = console.control.scale(name, 1).await
    {
        tracing::warn!("{name} is deployed, but the gateway that has it cannot be asked to start it: {error}");
    }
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
    let exists = console.control.scale(&name, replicas).await;
    let exists =
        exists.map_err(|error| Error::Unavailable(format!("cannot reach the gateway that has it: {error}")))?;
    exists.then_some(StatusCode::ACCEPTED).ok_or_else(|| Error::no_function(&name))
}
