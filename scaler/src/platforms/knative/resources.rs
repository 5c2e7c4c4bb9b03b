//! Knative's custom resources, with only the fields that the scaler reads.

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Container;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

macro_rules! resource {
    ($kind:ident, $group:literal, $version:literal, $plural:literal) => {
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default)]
        pub(super) struct $kind {
            pub(super) metadata: ObjectMeta,
            #[allow(dead_code, reason = "nothing is read from the spec of a Service")]
            pub(super) spec: Spec,
            pub(super) status: Status,
        }

        impl k8s_openapi::Resource for $kind {
            const API_VERSION: &'static str = concat!($group, "/", $version);
            const GROUP: &'static str = $group;
            const KIND: &'static str = stringify!($kind);
            const VERSION: &'static str = $version;
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = NamespaceResourceScope;
        }

        impl k8s_openapi::Metadata for $kind {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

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
