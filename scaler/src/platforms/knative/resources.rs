//! Knative's custom resources, with only the fields that the scaler reads.

use k8s_openapi::api::core::v1::Container;
use serde::Deserialize;

use crate::platforms::custom_resource::resource;

resource!(Service, "serving.knative.dev", "v1", "services");
resource!(Revision, "serving.knative.dev", "v1", "revisions");
resource!(PodAutoscaler, "autoscaling.internal.knative.dev", "v1alpha1", "podautoscalers");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    /// Only a Revision has containers.
    pub(super) containers: Vec<Container>,
    pub(super) container_concurrency: Option<i32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    /// Only a Service has traffic targets.
    pub(super) traffic: Vec<TrafficTarget>,
    /// Only a PodAutoscaler has a desired and an actual scale.
    pub(super) desired_scale: Option<i32>,
    pub(super) actual_scale: Option<i32>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TrafficTarget {
    pub(super) revision_name: Option<String>,
    pub(super) percent: Option<u32>,
}
