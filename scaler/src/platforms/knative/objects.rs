//! Caches of the parts of Knative's objects that the scaler needs.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use preheat_cluster::{Cache, Cluster, Error, Key, Object, PREFIX, ResourceExt, Subject, count, megabytes};
use preheat_core::{Duration, Time};
use serde_json::Value;

use super::Annotations;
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

    /// Returns the annotations of every object of this kind.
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
    pub(super) services: Cache<Service, RoutedService>,
    pub(super) revisions: Cache<Revision, ScaledRevision>,
    pub(super) autoscalers: Cache<PodAutoscaler, ScaledRevision>,
    /// For each revision: when its current start from zero began, and how long its last few starts took.
    pub(super) starts: Mutex<HashMap<Key, Starts>>,
}

type Starts = (Option<Time>, Vec<Duration>);

#[derive(Clone, PartialEq)]
pub(super) struct RoutedService {
    pub(super) subject: Subject,
    pub(super) opt_in: Option<String>,
    pub(super) annotations: Annotations,
    /// The percentage of the Service's traffic that each revision gets. Revisions without traffic are left out.
    pub(super) traffic: BTreeMap<String, u32>,
}

/// A Revision or its PodAutoscaler. The two objects have the same name.
#[derive(Clone, PartialEq)]
pub(super) struct ScaledRevision {
    pub(super) version: u64,
    pub(super) annotations: Annotations,
    pub(super) concurrency: u32,
    /// The memory that a Revision's containers request.
    pub(super) memory_mb: Option<u32>,
    /// Only a PodAutoscaler has `desired` and `ready`.
    pub(super) desired: u32,
    pub(super) ready: u32,
}

impl Objects {
    pub(super) fn new() -> Self {
        Self {
            services: Cache::new(RoutedService::read),
            revisions: Cache::new(|one| Some(ScaledRevision::read(one, &one.spec, &one.status))),
            autoscalers: Cache::new(|one| Some(ScaledRevision::read(one, &one.spec, &one.status))),
            starts: Mutex::default(),
        }
    }

    pub(super) fn is_listed(&self) -> bool {
        self.services.is_listed() && self.revisions.is_listed() && self.autoscalers.is_listed()
    }

    pub(super) fn problem(&self) -> Option<String> {
        self.services.error().or(self.revisions.error()).or(self.autoscalers.error())
    }

    pub(super) fn targets(&self, kind: FloorTarget) -> BTreeMap<Key, ScaledRevision> {
        if kind == FloorTarget::Revision { self.revisions.items() } else { self.autoscalers.items() }
    }

    pub(super) fn routed_to(&self, service: &RoutedService, kind: FloorTarget) -> BTreeMap<Key, ScaledRevision> {
        let get =
            |key: &Key| if kind == FloorTarget::Revision { self.revisions.get(key) } else { self.autoscalers.get(key) };
        let revisions = service.traffic.keys().map(|revision| Key::new(&service.subject.key.namespace, revision));
        revisions.filter_map(|revision| Some((revision.clone(), get(&revision)?))).collect()
    }

    pub(super) fn measure_start(&self, revision: &Key, was: Option<&ScaledRevision>, is: Option<&ScaledRevision>) {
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

impl RoutedService {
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

impl ScaledRevision {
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
