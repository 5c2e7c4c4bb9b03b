//! One pass over Knative's Services, which reports them to the registry and patches the revisions whose floors are
//! wrong.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use preheat_cluster::{Cluster, Events, Key, Severity};
use preheat_core::{Duration, Floor, Mode, PolicySpec, Time};
use serde_json::{Value, json};

use super::installation::{Installation, ScalingSettings};
use super::mark::{self, Mark};
use super::objects::{FloorTarget, Objects, RoutedService};
use crate::platforms::preheat_settings;
use crate::registry::{Platform, Service, ServiceRegistry};
use crate::wall_clock;

const REPEAT_INTERVAL: Duration = Duration::from_secs(15);
/// If a floor has had no effect for this long, Knative is assumed to be ignoring it.
const NUDGE_AFTER: Duration = Duration::from_secs(3);
const MAX_CONCURRENT_WRITES: usize = 8;

pub(super) struct Reconciler<'a> {
    cluster: &'a Cluster,
    owner: &'a str,
    registry: &'a ServiceRegistry,
    objects: &'a Objects,
    /// For each Service: its Events, and the advice that it last got.
    reported: HashMap<Key, (Events, String)>,
    /// For each revision: since when Knative has been ignoring its floor.
    ignored_since: HashMap<Key, Time>,
    /// For each revision: the version that was patched, the patch, and the time until which it is not sent again.
    sent: HashMap<Key, (u64, Value, Time)>,
    refusals: HashMap<Key, String>,
}

/// For each revision: the floor that it should have, and its Service. `None` means keep the current floor.
type Wanted = HashMap<Key, (Option<u32>, Key)>;

impl<'a> Reconciler<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        owner: &'a str,
        registry: &'a ServiceRegistry,
        objects: &'a Objects,
    ) -> Self {
        let (reported, ignored_since, sent, refusals) = Default::default();
        Self { cluster, owner, registry, objects, reported, ignored_since, sent, refusals }
    }

    /// Reconciles every Service once, and returns when a floor next changes.
    pub(super) async fn pass(&mut self, installation: &Installation, export_problem: Option<String>) -> Time {
        let (now, mut next) = (wall_clock(), Time::NEVER);
        let (mut found, mut wanted) = (BTreeMap::new(), Wanted::new());
        for (key, routed) in self.objects.services.items().iter() {
            let Some((function, service)) = self.describe(key, routed, installation) else { continue };
            let (floor, changes) = self.registry.floor(&function, &service, now);
            for (revision, percent) in &routed.traffic {
                let share = floor.map(|floor| (floor * percent).div_ceil(100));
                wanted.insert(Key::new(&key.namespace, revision), (share, key.clone()));
            }
            next = next.min(changes);
            found.insert(function, service);
        }
        self.reported.retain(|key, _| self.objects.services.get(key).is_some());
        let problem = self.objects.problem().or_else(|| self.missing_service()).or(export_problem);
        self.registry.set_services(Platform::Knative, found, problem);

        let (cluster, patches) = (self.cluster, self.patches(&wanted, installation, now));
        let send = async |(revision, patch): (Key, Value)| {
            (installation.floor_target.merge(cluster, &revision, patch.clone()).await, revision, patch)
        };
        let mut results = stream::iter(patches).map(send).buffer_unordered(MAX_CONCURRENT_WRITES);
        while let Some((result, revision, patch)) = results.next().await {
            let reported = wanted.get(&revision).and_then(|(_, service)| self.reported.get_mut(service));
            let (severity, reason, note) = match result {
                Ok(_) => {
                    self.refusals.remove(&revision);
                    let Some(floor) = patch["metadata"]["annotations"].get(mark::MIN_SCALE) else { continue };
                    (
                        Severity::Normal,
                        "FloorSet",
                        format!("the min-scale of {} is {}", revision.name, floor.as_str().unwrap_or("unset")),
                    )
                }
                // The revision has changed or been deleted, and the watch will report that.
                Err(error) if matches!(error.status, Some(404 | 409)) => {
                    self.sent.entry(revision).and_modify(|sent| sent.1 = Value::Null);
                    continue;
                }
                Err(error) => {
                    let note = format!("cannot set the min-scale of {}: {error}", revision.name);
                    self.refusals.insert(revision, note.clone());
                    (Severity::Warning, "FloorRefused", note)
                }
            };
            match reported {
                Some((events, _)) => events.report(severity, reason, &note),
                None => tracing::info!("{note}"),
            }
        }
        next
    }

    /// Builds the registry's entry for a Service, using the settings of the revision with the most traffic.
    fn describe(
        &mut self,
        key: &Key,
        routed: &RoutedService,
        installation: &Installation,
    ) -> Option<(Arc<str>, Service)> {
        let [targets, autoscalers] =
            [installation.floor_target, FloorTarget::PodAutoscaler].map(|kind| self.objects.routed_to(routed, kind));
        let main = Key::new(
            &key.namespace,
            routed.traffic.iter().max_by_key(|(_, percent)| **percent).map_or("", |(name, _)| name),
        );
        let annotations = targets.get(&main).map(|main| mark::user_annotations(&main.annotations)).unwrap_or_default();
        let scaling = ScalingSettings { annotations: &annotations, cluster: &installation.settings };
        let name = format!("{}.{}", key.name, key.namespace);
        let (function, mut service) = self.registry.admit(
            Platform::Knative,
            &name,
            routed.opt_in.as_deref(),
            PolicySpec::knative(scaling.delay()),
        )?;

        service.settings.concurrency = scaling.concurrency(targets.get(&main).map_or(0, |main| main.concurrency));
        service.settings.policy = service.settings.policy.tuned(scaling.utilization(), scaling.window());
        // Take the lower median of the measured starts and the default. Otherwise one slow start would keep the service
        // warm, so that no later start could correct the estimate.
        let mut starts = self.objects.starts.lock().get(&main).map(|starts| starts.1.clone()).unwrap_or_default();
        starts.push(service.start_time);
        starts.sort_unstable();
        service.start_time = starts[(starts.len() - 1) / 2];
        let requested = self.objects.revisions.get(&main).and_then(|revision| revision.memory_mb);
        service.settings.memory_mb = requested.or(service.settings.memory_mb);
        service.apply_settings(preheat_settings(&routed.annotations));
        service.settings.max = service.settings.max.min(scaling.highest_floor());
        service.settings.platform_min = Some(scaling.kept());
        service.ready = autoscalers.values().map(|autoscaler| autoscaler.ready).sum();
        let marks = Vec::from_iter(targets.values().filter_map(|target| Mark::from_annotations(&target.annotations)));
        service.floor = marks.iter().filter(|mark| mark.by == self.owner).map(|mark| mark.floor).sum();
        if let Some(other) = marks.iter().find(|mark| mark.by != self.owner) {
            service.add_notice(&format!("Another Preheat installation, {}, sets this floor.", other.by));
        }
        targets
            .keys()
            .filter_map(|revision| self.refusals.get(revision))
            .for_each(|refusal| service.add_notice(&format!("Preheat {refusal}.")));

        let costly = scaling.costly_settings().join(" and ");
        let (events, advised) = self
            .reported
            .entry(key.clone())
            .or_insert_with(|| (Events::new(self.cluster.clone(), routed.subject.clone()), String::new()));
        if !costly.is_empty() && self.registry.is_planned(&function, wall_clock()) {
            let advice = format!("This service is now pre-warmed. To get the saving, remove {costly}.");
            service.add_notice(&advice);
            if std::mem::replace(advised, advice.clone()) != advice {
                events.report(Severity::Normal, "Advice", &advice);
            }
        } else if !costly.is_empty() && self.registry.controls().mode.resolve(service.settings.mode) == Mode::Shadow {
            service.add_notice(&format!(
                "The estimate assumes mode `on` without {costly}. Change nothing until the mode is `on`."
            ));
        } else if !costly.is_empty() {
            service.add_notice(&format!("This service is not pre-warmed at present, so keep {costly}."));
        }
        Some((function, service))
    }

    /// Returns an error message if one of the gateway's functions names a Service that does not exist.
    fn missing_service(&self) -> Option<String> {
        let exists = |name: &str| {
            name.split_once('.')
                .is_some_and(|(name, namespace)| self.objects.services.get(&Key::new(namespace, name)).is_some())
        };
        let missing =
            |floor| if let Floor::Knative(name) = floor { Some(name).filter(|name| !exists(name)) } else { None };
        let name = self.registry.fronted().into_iter().filter_map(missing).min()?;
        Some(format!("there is no Knative Service {name} in `kubernetes.namespaces`"))
    }

    /// Returns the patches to send. A revision that has this scaler's mark but no longer needs a floor is restored.
    fn patches(&mut self, wanted: &Wanted, installation: &Installation, now: Time) -> Vec<(Key, Value)> {
        self.sent.retain(|_, (.., until)| now < *until);
        let (mut patches, mut ignored_since) = (Vec::new(), HashMap::new());
        let targets = self.objects.targets(installation.floor_target);
        self.refusals.retain(|revision, _| self.sent.contains_key(revision));
        for (revision, target) in targets {
            let mark = Mark::from_annotations(&target.annotations);
            let floor = match (wanted.get(&revision), &mark) {
                (_, Some(mark)) if mark.by != self.owner => continue,
                (Some((Some(floor), _)), _) => *floor,
                (Some((None, _)), Some(mark)) => mark.floor,
                (None, Some(_)) => 0,
                (_, None) => continue,
            };
            if mark.is_some()
                && self.objects.autoscalers.get(&revision).is_some_and(|autoscaler| autoscaler.desired == 0)
            {
                ignored_since.insert(revision.clone(), *self.ignored_since.get(&revision).unwrap_or(&now));
            }
            let nudge = ignored_since.get(&revision).is_some_and(|since| now >= *since + NUDGE_AFTER);
            let sent = self.sent.get(&revision);
            if sent.is_none_or(|sent| sent.0 != target.version)
                && let Some(patch) = mark::patch(&target.annotations, &installation.settings, self.owner, floor, nudge)
            {
                if sent.is_some_and(|sent| sent.1 == patch) {
                    let undone = format!(
                        "cannot keep the min-scale of {}, because the change is reverted; check `knative.version`",
                        revision.name
                    );
                    self.refusals.insert(revision, undone);
                    continue;
                }
                self.sent.insert(revision.clone(), (target.version, patch.clone(), now + REPEAT_INTERVAL));
                patches.push((
                    revision,
                    json!({ "metadata": { "resourceVersion": target.version.to_string(), "annotations": patch } }),
                ));
            }
        }
        self.ignored_since = ignored_since;
        patches
    }
}
