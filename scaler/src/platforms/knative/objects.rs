//! As much of Knative's objects as matters here.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use preheat_cluster::{Key, Kind, Mirror, Object, PREFIX, Subject, megabytes};
use preheat_core::{Span, Time};

use super::mark::Annotations;
use crate::platforms::OPT_IN_LABEL;
use crate::wall_clock;

pub(super) const SERVICE: Kind = Kind::new("serving.knative.dev", "v1", "Service", "services");
pub(super) const REVISION: Kind = Kind::new("serving.knative.dev", "v1", "Revision", "revisions");
pub(super) const AUTOSCALER: Kind =
    Kind::new("autoscaling.internal.knative.dev", "v1alpha1", "PodAutoscaler", "podautoscalers");
const REMEMBERED_STARTS: usize = 5;

pub(super) struct Objects {
    pub(super) services: Mirror<Routed>,
    pub(super) revisions: Mirror<Scaled>,
    pub(super) autoscalers: Mirror<Scaled>,
    /// By revision: since when it has been waking, and how long that took the last few times.
    pub(super) starts: Mutex<HashMap<Key, Starts>>,
}

type Starts = (Option<Time>, Vec<Span>);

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
    /// What a Revision's containers request.
    pub(super) memory_mb: Option<u32>,
    /// Only a PodAutoscaler has these.
    pub(super) desired: u32,
    pub(super) ready: u32,
}

impl Objects {
    pub(super) fn new() -> Self {
        let [revisions, autoscalers] = [REVISION, AUTOSCALER].map(|kind| Mirror::new(kind, Scaled::read));
        Self { services: Mirror::new(SERVICE, Routed::read), revisions, autoscalers, starts: Mutex::default() }
    }

    pub(super) fn is_listed(&self) -> bool {
        self.services.is_listed() && self.revisions.is_listed() && self.autoscalers.is_listed()
    }

    pub(super) fn trouble(&self) -> Option<String> {
        self.services.trouble().or(self.revisions.trouble()).or(self.autoscalers.trouble())
    }

    pub(super) fn carriers(&self, kind: Kind) -> &Mirror<Scaled> {
        if kind == REVISION { &self.revisions } else { &self.autoscalers }
    }

    pub(super) fn routed_to(&self, service: &Routed, kind: Kind) -> BTreeMap<Key, Scaled> {
        let (all, namespace) = (self.carriers(kind).items(), &service.subject.key.namespace);
        let revisions = service.traffic.keys().map(|revision| Key::new(namespace, revision));
        revisions.filter_map(|revision| Some((revision.clone(), all.get(&revision)?.clone()))).collect()
    }

    pub(super) fn time_start(&self, revision: &Key, was: Option<&Scaled>, is: Option<&Scaled>) {
        let mut starts = self.starts.lock();
        let Some((was, is)) = was.zip(is) else {
            starts.remove(revision);
            return;
        };
        let (began, took) = starts.entry(revision.clone()).or_default();
        match (was.desired + was.ready, is.desired, is.ready) {
            (0, 1.., 0) => *began = Some(wall_clock()),
            (_, _, 1..) if let Some(began) = began.take() => {
                took.truncate(REMEMBERED_STARTS - 1);
                took.insert(0, wall_clock() - began);
            }
            _ => {}
        }
    }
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
        let requests =
            object.list("/spec/containers").iter().filter_map(|one| one["resources"]["requests"]["memory"].as_str());
        Some(Self {
            memory_mb: megabytes(requests),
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
