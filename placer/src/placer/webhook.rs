//! The admission webhook that sets `schedulerName` on new pods. No Deployment has to change, so none is left without a
//! scheduler after an uninstall.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1 as core;
use preheat_cluster::{Object, ResourceExt};
use serde_json::{Value, json};

use super::Shared;
use crate::objects::Pod;

const MAX_REVIEW: usize = 8 << 20;
const KNATIVE_LABEL: &str = "serving.knative.dev/revision";

pub(super) fn routes(shared: Arc<Shared>) -> Router {
    Router::new().route("/admit", post(admit)).layer(DefaultBodyLimit::max(MAX_REVIEW)).with_state(shared)
}

async fn admit(State(shared): State<Arc<Shared>>, Json(review): Json<Value>) -> Json<Value> {
    let mut response = json!({ "uid": review["request"]["uid"], "allowed": true });
    if is_wanted(&shared, &review["request"]).await == Some(true) {
        let patch = json!([{ "op": "add", "path": "/spec/schedulerName", "value": shared.config.scheduler }]);
        (response["patchType"], response["patch"]) =
            ("JSONPatch".into(), BASE64_STANDARD.encode(patch.to_string()).into());
    }
    Json(json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }))
}

/// Whether the placer should schedule this pod. It takes the pods of functions and of Knative revisions, and any pod
/// with a `qos` or a `clearance`.
async fn is_wanted(shared: &Shared, request: &Value) -> Option<bool> {
    let mut object: core::Pod = serde_json::from_value(request["object"].clone()).ok()?;
    object.metadata.namespace = Some(request["namespace"].as_str()?.into());
    let pod = Pod::read(&object).filter(|pod| pod.scheduler == "default-scheduler" && pod.node.is_none())?;
    if object.labels().contains_key(KNATIVE_LABEL) || object.setting("clearance").or(object.setting("qos")).is_some() {
        return Some(true);
    }
    let key = pod.deployment.filter(|key| shared.cluster.covers(&key.namespace))?;
    let known = shared.deployments.get(&key).map(|owner| owner.is_function);
    // A Deployment's first pod may arrive before the watch has shown the Deployment.
    if known.is_some() { known } else { Some(shared.cluster.get::<Deployment>(&key).await.ok()??.is_function()) }
}
