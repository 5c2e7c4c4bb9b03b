//! A local copy of some objects, which a watch keeps current. It keeps its contents while the API server is down.
//!
//! It is kube's reflector with three additions. It keeps only the few fields that its user needs of each object. It
//! spans several namespaces, each of which may fail by itself. And it reports the old and the new value of each change.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{Lookup, ObjectRef, Store};
use kube::runtime::watcher::{self, Event};
use parking_lot::RwLock;
use tokio::time::Instant;

use crate::{Cluster, Error, Key, Object};

const WATCH_SECONDS: u32 = 120;
const MIN_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(4);
/// A new Role takes a moment to come into force. After this long, the cache stops waiting for a forbidden namespace. A
/// deleted namespace looks forbidden too, since its Roles were deleted with it.
const FORBIDDEN_WAIT: Duration = Duration::from_secs(2);
/// A namespace's objects are dropped once it has been forbidden for this long, since their addresses may be reused.
const FORBIDDEN_EXPIRY: Duration = Duration::from_secs(60);

/// Holds a `T` for each object of the kind `K`.
pub struct Cache<K, T: 'static> {
    read: fn(&K) -> Option<T>,
    field_selector: String,
    /// The state of each watched namespace. The key `None` means all namespaces.
    namespaces: RwLock<BTreeMap<Option<String>, Namespace<T>>>,
}

struct Namespace<T: 'static> {
    store: Store<Entry<T>>,
    first_list: FirstList,
    error: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum FirstList {
    Pending,
    Done,
    Forbidden,
}

#[derive(Clone)]
struct Entry<T> {
    key: Key,
    value: T,
}

impl<K: Object, T: Clone + PartialEq> Cache<K, T> {
    /// Creates a cache, which is empty until it is run. `read` extracts the value to keep from an object, or returns
    /// `None` to ignore the object.
    pub fn new(read: fn(&K) -> Option<T>) -> Self {
        Self { read, field_selector: String::new(), namespaces: RwLock::default() }
    }

    /// Keeps only the objects that match a field selector.
    pub fn selecting(self, field_selector: String) -> Self {
        Self { field_selector, ..self }
    }

    /// Returns the cached value of one object.
    pub fn get(&self, key: &Key) -> Option<T> {
        self.namespaces.read().values().find_map(|namespace| Some(namespace.store.get(&reference(key))?.value.clone()))
    }

    /// A copy of the entries that meet a condition, in order of their keys.
    pub fn filter(&self, condition: impl Fn(&Key, &T) -> bool) -> BTreeMap<Key, T> {
        let namespaces = self.namespaces.read();
        let entries =
            namespaces.values().flat_map(|one| one.store.state_filter(|entry| condition(&entry.key, &entry.value)));
        entries.map(|entry| (entry.key.clone(), entry.value.clone())).collect()
    }

    /// A copy of all entries.
    pub fn items(&self) -> BTreeMap<Key, T> {
        self.filter(|_, _| true)
    }

    /// Whether every namespace has been listed once, apart from forbidden ones. Until then, a missing object may exist.
    pub fn is_listed(&self) -> bool {
        let any = |state| self.namespaces.read().values().any(|namespace| namespace.first_list == state);
        any(FirstList::Done) && !any(FirstList::Pending)
    }

    /// Why the cache is not current, if it is not.
    pub fn error(&self) -> Option<String> {
        self.namespaces.read().values().find_map(|namespace| namespace.error.clone())
    }

    /// Watches the cluster, and never returns. `changed` gets the old and the new value of each entry that changes. At
    /// the end of each list, it is called once with both values `None`.
    pub async fn run(&self, cluster: &Cluster, labels: &str, changed: impl Fn(&Key, Option<&T>, Option<&T>)) {
        let watches = Vec::from_iter(cluster.namespaces.iter().map(|name| {
            let writer = Writer::default();
            let namespace = Namespace { store: writer.as_reader(), first_list: FirstList::Pending, error: None };
            self.namespaces.write().insert(name.clone(), namespace);
            self.watch(cluster, name, labels, writer, &changed)
        }));
        join_all(watches).await;
    }

    async fn watch(
        &self,
        cluster: &Cluster,
        name: &Option<String>,
        labels: &str,
        mut writer: Writer<Entry<T>>,
        changed: &impl Fn(&Key, Option<&T>, Option<&T>),
    ) {
        let place = name.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
        let subject = format!("{}{place}", <K as kube::Resource>::plural(&()));
        let config = watcher::Config::default().labels(labels).fields(&self.field_selector).timeout(WATCH_SECONDS);
        let start = || watcher::watcher(cluster.api::<K>(name.as_deref()), config.clone()).boxed();
        let set_error = |error| std::mem::replace(&mut self.namespaces.write().get_mut(name)?.error, error);
        let end_first_list = |state| {
            let mut namespaces = self.namespaces.write();
            let namespace = namespaces.get_mut(name).filter(|one| one.first_list != FirstList::Done);
            namespace.is_some_and(|namespace| std::mem::replace(&mut namespace.first_list, state) != state)
        };
        let (mut events, mut backoff, mut forbidden_since) = (start(), MIN_BACKOFF, None);
        while let Some(event) = events.next().await {
            let error = match event {
                Ok(event) => {
                    let (is_start, is_end) = (matches!(event, Event::Init), matches!(event, Event::InitDone));
                    self.apply(&mut writer, event, changed);
                    if is_end {
                        end_first_list(FirstList::Done);
                        changed(&Key::default(), None, None);
                    }
                    // The start of a list is announced before any request, so it does not show that the server is back.
                    if !is_start && set_error(None).is_some() {
                        (backoff, forbidden_since) = (MIN_BACKOFF, None);
                        tracing::info!("watching {subject} again");
                    }
                    continue;
                }
                Err(error) => watch_error(error),
            };
            if set_error(Some(format!("cannot watch {subject}: {error}"))).is_none() {
                tracing::warn!("cannot watch {subject}: {error}; trying again");
            }
            let is_forbidden = error.status == Some(403) && cluster.namespaces.len() > 1;
            forbidden_since = is_forbidden.then(|| forbidden_since.unwrap_or_else(Instant::now));
            if let Some(since) = forbidden_since {
                if since.elapsed() >= FORBIDDEN_WAIT && end_first_list(FirstList::Forbidden) {
                    tracing::warn!("continuing without {subject}: the namespace is deleted or forbidden");
                    changed(&Key::default(), None, None);
                }
                if since.elapsed() >= FORBIDDEN_EXPIRY {
                    [Event::Init, Event::InitDone]
                        .into_iter()
                        .for_each(|empty| self.apply(&mut writer, empty, changed));
                }
                // The old watch would resume without a list, and so would never bring back what was dropped.
                events = start();
            }
            tokio::time::sleep(backoff.mul_f64(rand::random_range(0.5..1.0))).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    fn apply(&self, writer: &mut Writer<Entry<T>>, event: Event<K>, changed: &impl Fn(&Key, Option<&T>, Option<&T>)) {
        let store = writer.as_reader();
        let entry = |object: &K| Some(Entry { key: object.key(), value: (self.read)(object)? });
        let (event, before) = match event {
            Event::Init => (Event::Init, Vec::new()),
            Event::InitApply(object) => {
                return entry(&object)
                    .into_iter()
                    .for_each(|entry| writer.apply_watcher_event(&Event::InitApply(entry)));
            }
            Event::InitDone => (Event::InitDone, store.state()),
            Event::Apply(object) if let Some(new) = entry(&object) => {
                (Event::Apply(new), Vec::from_iter(store.get(&reference(&object.key()))))
            }
            Event::Apply(object) | Event::Delete(object) => {
                let Some(old) = store.get(&reference(&object.key())) else { return };
                (Event::Delete(Entry::clone(&old)), vec![old])
            }
        };
        writer.apply_watcher_event(&event);
        let after = match event {
            Event::InitDone => store.state(),
            Event::Apply(entry) => vec![Arc::new(entry)],
            _ => Vec::new(),
        };
        let mut changes = BTreeMap::<_, [Option<&T>; 2]>::new();
        for (side, entries) in [&before, &after].into_iter().enumerate() {
            entries.iter().for_each(|entry| changes.entry(&entry.key).or_default()[side] = Some(&entry.value));
        }
        changes.into_iter().filter(|(_, [old, new])| old != new).for_each(|(key, [old, new])| changed(key, old, new));
    }
}

fn watch_error(error: watcher::Error) -> Error {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        error => Error { status: None, message: error.to_string() },
    }
}

fn reference<T>(key: &Key) -> ObjectRef<Entry<T>> {
    ObjectRef::new(&key.name).within(&key.namespace)
}

/// The reflector finds an entry by its name and namespace alone, so the rest is left empty.
impl<T> Lookup for Entry<T> {
    type DynamicType = ();

    fn name(&self) -> Option<Cow<'_, str>> {
        Some(self.key.name.as_str().into())
    }

    fn namespace(&self) -> Option<Cow<'_, str>> {
        Some(self.key.namespace.as_str().into())
    }

    fn kind((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn resource_version(&self) -> Option<Cow<'_, str>> {
        None
    }

    fn uid(&self) -> Option<Cow<'_, str>> {
        None
    }
}
