//! Sets the `min-scale` of routed revisions. Knative's own autoscaler carries on above it.

mod installation;
mod mark;
mod objects;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use preheat_cluster::{Cluster, Events, Key, Kind, Mirror, Severity};
use preheat_core::{Floor, Span, Time};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use self::installation::{Installation, Scaling};
use self::mark::Mark;
use self::objects::{AUTOSCALER, REVISION, Routed, SERVICE, Scaled};
use super::our_settings;
use crate::board::{Board, Platform, Service};
use crate::wall_clock;

pub use self::installation::KnativeOptions;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Span = Span::SECOND;
const INSTALLATION_INTERVAL: Span = Span::from_secs(30);
const RETRY_INTERVAL: Span = Span::from_secs(5);
const REPEAT_INTERVAL: Span = Span::from_secs(15);
/// A floor that has had no effect for so long is being ignored.
const NUDGE_AFTER: Span = Span::from_secs(3);
const REMEMBERED_STARTS: usize = 5;
const WRITES_AT_ONCE: usize = 8;

struct Objects {
    services: Mirror<Routed>,
    revisions: Mirror<Scaled>,
    autoscalers: Mirror<Scaled>,
    /// By revision: since when it has been waking, and how long that took the last few times.
    starts: Mutex<HashMap<Key, Starts>>,
}

type Starts = (Option<Time>, Vec<Span>);

struct Steering<'a> {
    cluster: &'a Cluster,
    owner: &'a str,
    board: &'a Board,
    objects: &'a Objects,
    /// By Service: its Events, and the advice that it last got.
    told: HashMap<Key, (Events, String)>,
    /// By revision.
    ignored_since: HashMap<Key, Time>,
    /// By revision: the version that was patched, with what, and until when that is not sent again.
    sent: HashMap<Key, (u64, Value, Time)>,
    refusals: HashMap<Key, String>,
}

/// What a revision is to have: nothing if it stays as it is. With its Service.
type Wanted = HashMap<Key, (Option<u32>, Key)>;

/// Never returns.
pub(crate) async fn steer(cluster: &Cluster, options: &KnativeOptions, owner: String, board: &Board) {
    let (services, starts, wake) = (Mirror::new(SERVICE, Routed::read), Mutex::default(), Notify::new());
    let [revisions, autoscalers] = [REVISION, AUTOSCALER].map(|kind| Mirror::new(kind, Scaled::read));
    let objects = &Objects { services, revisions, autoscalers, starts };
    let steering = async {
        let (told, ignored_since, sent, refusals) = Default::default();
        let mut steering = Steering { cluster, owner: &owner, board, objects, told, ignored_since, sent, refusals };
        let (mut plans, mut installation, mut read_at) = (board.subscribe(), Err(String::new()), Time::ZERO);
        loop {
            if wall_clock() >= read_at {
                let read = Installation::read(cluster, options).await.map_err(|error| format!("{error:#}"));
                read_at = wall_clock() + if read.is_ok() { INSTALLATION_INTERVAL } else { RETRY_INTERVAL };
                installation = if read.is_ok() { read } else { installation.or(read) };
            }
            let mut next = Time::NEVER;
            match &installation {
                Ok(installation) if objects.is_listed() => next = steering.pass(installation).await,
                _ => board.describe(
                    Platform::Knative,
                    BTreeMap::new(),
                    installation.as_ref().err().cloned().or(objects.trouble()),
                ),
            }
            sleep(SHORTEST_PAUSE).await;
            let changed = async {
                tokio::select! { _ = plans.changed() => {}, () = wake.notified() => {} }
            };
            let _ = timeout((next - wall_clock()).min(LONGEST_PAUSE).into(), changed).await;
        }
    };
    tokio::join!(
        objects.services.follow(cluster, "", |_, _, _| wake.notify_one()),
        objects.revisions.follow(cluster, "", |_, _, _| {}),
        objects.autoscalers.follow(cluster, "", |key, was, is| objects.time_start(key, was, is)),
        steering,
    );
}

/// Undoes all that `owner` has set, and returns the revisions.
pub(crate) async fn release(cluster: &Cluster, options: &KnativeOptions, owner: &str) -> Result<Vec<String>> {
    let (Installation { carrier, settings }, mut released) = (Installation::read(cluster, options).await?, Vec::new());
    for object in cluster.list(carrier, "").await? {
        if Mark::of(&object.annotations).is_some_and(|mark| mark.by == owner)
            && let Some(patch) = mark::patch(&object.annotations, &settings, owner, 0, false)
        {
            let patch = json!({ "metadata": { "annotations": patch } });
            cluster
                .merge(carrier, &object.key, patch)
                .await
                .with_context(|| format!("cannot restore {}", object.key))?;
            released.push(object.key.to_string());
        }
    }
    Ok(released)
}

impl Objects {
    fn is_listed(&self) -> bool {
        self.services.is_listed() && self.revisions.is_listed() && self.autoscalers.is_listed()
    }

    fn trouble(&self) -> Option<String> {
        self.services.trouble().or(self.revisions.trouble()).or(self.autoscalers.trouble())
    }

    fn carriers(&self, kind: Kind) -> &Mirror<Scaled> {
        if kind == REVISION { &self.revisions } else { &self.autoscalers }
    }

    fn routed_to(&self, service: &Routed, kind: Kind) -> BTreeMap<Key, Scaled> {
        let (all, namespace) = (self.carriers(kind).items(), &service.subject.key.namespace);
        let revisions = service.traffic.keys().map(|revision| Key::new(namespace, revision));
        revisions.filter_map(|revision| Some((revision.clone(), all.get(&revision)?.clone()))).collect()
    }

    fn time_start(&self, revision: &Key, was: Option<&Scaled>, is: Option<&Scaled>) {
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

impl Steering<'_> {
    /// Returns when a floor next changes.
    async fn pass(&mut self, installation: &Installation) -> Time {
        let (now, mut next) = (wall_clock(), Time::NEVER);
        let (mut found, mut wanted) = (BTreeMap::new(), Wanted::new());
        for (key, routed) in self.objects.services.items().iter() {
            let Some((function, service)) = self.describe(key, routed, installation) else { continue };
            let (floor, changes) = self.board.floor(&function, now);
            for (revision, percent) in &routed.traffic {
                let share = floor.map(|floor| (floor * percent).div_ceil(100));
                wanted.insert(Key::new(&key.namespace, revision), (share, key.clone()));
            }
            next = next.min(changes);
            found.insert(function, service);
        }
        self.told.retain(|key, _| self.objects.services.items().contains_key(key));
        self.board.describe(Platform::Knative, found, self.objects.trouble().or_else(|| self.missing()));

        let (cluster, patches) = (self.cluster, self.patches(&wanted, installation, now));
        let send = async |(revision, patch): (Key, Value)| {
            (cluster.merge(installation.carrier, &revision, patch.clone()).await, revision, patch)
        };
        let mut results = stream::iter(patches).map(send).buffer_unordered(WRITES_AT_ONCE);
        while let Some((result, revision, patch)) = results.next().await {
            let told = wanted.get(&revision).and_then(|(_, service)| self.told.get_mut(service));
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
                // It has changed or gone, which the watch will tell.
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
            match told {
                Some((events, _)) => events.report(severity, reason, &note),
                None => tracing::info!("{note}"),
            }
        }
        next
    }

    /// Its settings are those of the revision with the most traffic.
    fn describe(&mut self, key: &Key, routed: &Routed, installation: &Installation) -> Option<(Arc<str>, Service)> {
        let [carriers, autoscalers] =
            [installation.carrier, AUTOSCALER].map(|kind| self.objects.routed_to(routed, kind));
        let main = Key::new(
            &key.namespace,
            routed.traffic.iter().max_by_key(|(_, percent)| **percent).map_or("", |(name, _)| name),
        );
        let annotations = carriers.get(&main).map(|main| mark::users(&main.annotations)).unwrap_or_default();
        let scaling = Scaling { annotations: &annotations, cluster: &installation.settings };
        let name = format!("{}.{}", key.name, key.namespace);
        let (function, mut service) =
            self.board.admit(Platform::Knative, &name, routed.opt_in.as_deref(), scaling.delay())?;

        service.settings.concurrency = scaling.concurrency(carriers.get(&main).map_or(0, |main| main.concurrency));
        // The lower median, beside the guess: one slow start would keep the service warm, and so never be corrected.
        let mut starts = self.objects.starts.lock().get(&main).map(|starts| starts.1.clone()).unwrap_or_default();
        starts.push(service.start_time);
        starts.sort_unstable();
        service.start_time = starts[(starts.len() - 1) / 2];
        service.adjust(our_settings(&routed.annotations));
        service.settings.max = service.settings.max.min(scaling.highest_floor());
        service.ready = autoscalers.values().map(|autoscaler| autoscaler.ready).sum();
        let marks = Vec::from_iter(carriers.values().filter_map(|carrier| Mark::of(&carrier.annotations)));
        service.floor = marks.iter().filter(|mark| mark.by == self.owner).map(|mark| mark.floor).sum();
        if let Some(other) = marks.iter().find(|mark| mark.by != self.owner) {
            service.note(&format!("Its floor is set by another Preheat, {}.", other.by));
        }
        carriers
            .keys()
            .filter_map(|revision| self.refusals.get(revision))
            .for_each(|refusal| service.note(&format!("We {refusal}.")));

        let standing = scaling.standing().join(" and ");
        let (events, advised) = self
            .told
            .entry(key.clone())
            .or_insert_with(|| (Events::new(self.cluster.clone(), routed.subject.clone()), String::new()));
        if !standing.is_empty() && self.board.is_planned(&function, wall_clock()) {
            let advice = format!("It is pre-warmed now. To get the saving, remove {standing}.");
            service.note(&advice);
            if std::mem::replace(advised, advice.clone()) != advice {
                events.report(Severity::Normal, "Advice", &advice);
            }
        } else if !standing.is_empty() {
            service.note(&format!("It is not pre-warmed now, so keep {standing}."));
        }
        Some((function, service))
    }

    /// A function of our gateway's that names no Service.
    fn missing(&self) -> Option<String> {
        let exists = |name: &str| {
            name.split_once('.')
                .is_some_and(|(name, namespace)| self.objects.services.items().contains_key(&Key::new(namespace, name)))
        };
        let missing =
            |floor| if let Floor::Knative(name) = floor { Some(name).filter(|name| !exists(name)) } else { None };
        let name = self.board.fronted().into_iter().filter_map(missing).min()?;
        Some(format!("there is no Knative Service {name} in `kubernetes.namespaces`"))
    }

    /// A revision that has our mark, and is not wanted any more, is restored.
    fn patches(&mut self, wanted: &Wanted, installation: &Installation, now: Time) -> Vec<(Key, Value)> {
        self.sent.retain(|_, (.., until)| now < *until);
        let (mut patches, mut ignored_since) = (Vec::new(), HashMap::new());
        let carriers = self.objects.carriers(installation.carrier).items().clone();
        self.refusals.retain(|revision, _| self.sent.contains_key(revision));
        for (revision, carrier) in carriers {
            let mark = Mark::of(&carrier.annotations);
            let floor = match (wanted.get(&revision), &mark) {
                (_, Some(mark)) if mark.by != self.owner => continue,
                (Some((Some(floor), _)), _) => *floor,
                (Some((None, _)), Some(mark)) => mark.floor,
                (None, Some(_)) => 0,
                (_, None) => continue,
            };
            if mark.is_some()
                && self.objects.autoscalers.items().get(&revision).is_some_and(|autoscaler| autoscaler.desired == 0)
            {
                ignored_since.insert(revision.clone(), *self.ignored_since.get(&revision).unwrap_or(&now));
            }
            let nudge = ignored_since.get(&revision).is_some_and(|since| now >= *since + NUDGE_AFTER);
            let sent = self.sent.get(&revision);
            if sent.is_none_or(|sent| sent.0 != carrier.version)
                && let Some(patch) = mark::patch(&carrier.annotations, &installation.settings, self.owner, floor, nudge)
            {
                if sent.is_some_and(|sent| sent.1 == patch) {
                    let undone = format!(
                        "cannot keep the min-scale of {}, as it is undone; check `knative.version`",
                        revision.name
                    );
                    self.refusals.insert(revision, undone);
                    continue;
                }
                self.sent.insert(revision.clone(), (carrier.version, patch.clone(), now + REPEAT_INTERVAL));
                patches.push((
                    revision,
                    json!({ "metadata": { "resourceVersion": carrier.version.to_string(), "annotations": patch } }),
                ));
            }
        }
        self.ignored_since = ignored_since;
        patches
    }
}
