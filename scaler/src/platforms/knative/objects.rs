//! As much of Knative's objects as matters here.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use preheat_cluster::{Cache, Cluster, Error, Key, Object, PREFIX, ResourceExt, Subject, count, megabytes};
use preheat_core::{Duration, Time};
use serde_json::Value;

use super::mark::Annotations;
use super::resources::{PodAutoscaler, Revision, Service, Spec, Status};
use crate::platforms::OPT_IN_LABEL;
use crate::wall_clock;

const REMEMBERED_STARTS: usize = 5;

/// The kind of object that a floor is written on, which depends on the version of Knative.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FloorTarget {
    Revision,
    PodAutoscaler,
}

impl FloorTarget {
    pub(super) async fn merge(self, cluster: &Cluster, key: &Key, patch: Value) -> Result<u64, Error> {
        match self {
            Self::Revision => cluster.merge::<Revision>(key, patch).await,
            Self::PodAutoscaler => cluster.merge::<PodAutoscaler>(key, patch).await,
        }
    }

    /// The annotations of every object of this kind.
    pub(super) async fn list(self, cluster: &Cluster) -> Result<Vec<(Key, Annotations)>, Error> {
        fn annotations(objects: Vec<impl Object>) -> Vec<(Key, Annotations)> {
            objects.iter().map(|object| (object.key(), object.annotations().clone())).collect()
        }
        match self {
            Self::Revision => cluster.list::<Revision>("").await.map(annotations),
            Self::PodAutoscaler => cluster.list::<PodAutoscaler>("").await.map(annotations),
        }
    }
}

pub(super) struct Objects {
    pub(super) services: Cache<Service, Routed>,
    pub(super) revisions: Cache<Revision, Scaled>,
    pub(super) autoscalers: Cache<PodAutoscaler, Scaled>,
    /// By revision: since when it has been waking, and how long that took the last few times.
    pub(super) starts: Mutex<HashMap<Key, Starts>>,
}

type Starts = (Option<Time>, Vec<Duration>);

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
        Self {
            services: Cache::new(Routed::read),
            revisions: Cache::new(|one| Some(Scaled::read(one, &one.spec, &one.status))),
            autoscalers: Cache::new(|one| Some(Scaled::read(one, &one.spec, &one.status))),
            starts: Mutex::default(),
        }
    }

    pub(super) fn is_listed(&self) -> bool {
        self.services.is_listed() && self.revisions.is_listed() && self.autoscalers.is_listed()
    }

    pub(super) fn trouble(&self) -> Option<String> {
        self.services.error().or(self.revisions.error()).or(self.autoscalers.error())
    }

    pub(super) fn targets(&self, kind: FloorTarget) -> BTreeMap<Key, Scaled> {
        if kind == FloorTarget::Revision { self.revisions.items() } else { self.autoscalers.items() }
    }

    pub(super) fn routed_to(&self, service: &Routed, kind: FloorTarget) -> BTreeMap<Key, Scaled> {
        let get =
            |key: &Key| if kind == FloorTarget::Revision { self.revisions.get(key) } else { self.autoscalers.get(key) };
        let revisions = service.traffic.keys().map(|revision| Key::new(&service.subject.key.namespace, revision));
        revisions.filter_map(|revision| Some((revision.clone(), get(&revision)?))).collect()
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
    fn read(service: &Service) -> Option<Self> {
        let mut traffic = BTreeMap::new();
        for target in &service.status.traffic {
            if let (Some(revision), Some(percent @ 1..=100)) = (&target.revision_name, target.percent) {
                *traffic.entry(revision.clone()).or_default() += percent;
            }
        }
        let (opt_in, annotations) = (service.labels().get(OPT_IN_LABEL).cloned(), starting_with(PREFIX, service));
        (!service.is_deleting()).then(|| Self { subject: service.subject(), opt_in, annotations, traffic })
    }
}

impl Scaled {
    fn read(object: &impl Object, spec: &Spec, status: &Status) -> Self {
        let requests =
            spec.containers.iter().filter_map(|one| one.resources.as_ref()?.requests.as_ref()?.get("memory"));
        Self {
            memory_mb: megabytes(requests),
            version: object.revision(),
            annotations: starting_with("autoscaling.knative.dev/", object),
            concurrency: count(spec.container_concurrency),
            desired: count(status.desired_scale),
            ready: count(status.actual_scale),
        }
    }
}

fn starting_with(prefix: &str, object: &impl Object) -> Annotations {
    let matching = object.annotations().iter().filter(|(key, _)| key.starts_with(prefix));
    matching.map(|(key, text)| (key.clone(), text.clone())).collect()
}
