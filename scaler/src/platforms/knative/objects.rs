//! As much of Knative's objects as matters here.

use std::collections::BTreeMap;

use preheat_cluster::{Kind, Object, PREFIX, Subject};

use super::mark::Annotations;
use crate::platforms::OPT_IN_LABEL;

pub(super) const SERVICE: Kind = Kind::new("serving.knative.dev", "v1", "Service", "services");
pub(super) const REVISION: Kind = Kind::new("serving.knative.dev", "v1", "Revision", "revisions");
pub(super) const AUTOSCALER: Kind =
    Kind::new("autoscaling.internal.knative.dev", "v1alpha1", "PodAutoscaler", "podautoscalers");

#[derive(Clone, PartialEq)]
pub(super) struct Routed {
    pub(super) subject: Subject,
    pub(super) opt_in: Option<String>,
    pub(super) annotations: Annotations,
    /// The percentage of its traffic that each revision gets, where that is any.
    pub(super) traffic: BTreeMap<String, u32>,
}

/// A Revision or a PodAutoscaler, which have the same name.
#[derive(Clone, PartialEq)]
pub(super) struct Scaled {
    pub(super) version: u64,
    pub(super) annotations: Annotations,
    pub(super) concurrency: u32,
    /// Only a PodAutoscaler has these.
    pub(super) desired: u32,
    pub(super) ready: u32,
}

impl Routed {
    pub(super) fn read(object: &Object) -> Option<Self> {
        let mut traffic = BTreeMap::new();
        for target in object.list("/status/traffic") {
            if let (Some(revision), Some(percent @ 1..=100)) =
                (target["revisionName"].as_str(), target["percent"].as_u64())
            {
                *traffic.entry(revision.to_owned()).or_default() += percent as u32;
            }
        }
        let (opt_in, annotations) = (object.labels.get(OPT_IN_LABEL).cloned(), starting_with(PREFIX, object));
        (!object.is_deleting).then(|| Self { subject: object.subject(SERVICE), opt_in, annotations, traffic })
    }
}

impl Scaled {
    pub(super) fn read(object: &Object) -> Option<Self> {
        Some(Self {
            version: object.version,
            annotations: starting_with("autoscaling.knative.dev/", object),
            concurrency: object.count("/spec/containerConcurrency"),
            desired: object.count("/status/desiredScale"),
            ready: object.count("/status/actualScale"),
        })
    }
}

fn starting_with(prefix: &str, object: &Object) -> Annotations {
    object
        .annotations
        .iter()
        .filter(|(key, _)| key.starts_with(prefix))
        .map(|(key, text)| (key.clone(), text.clone()))
        .collect()
}
