//! A copy of some objects that a watch keeps current. While the API server is away it stays as it was.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::BoxStream;
use kube::runtime::watcher::{self, Event};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::time::Instant;

use crate::{Cluster, Error, Key, Kind, Object};

const WATCH_SECONDS: u32 = 120;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// A new Role takes a moment to come into force. After this long, the other namespaces stop waiting for one that is
/// forbidden. A deleted namespace looks just like that, since its Roles went with it.
const FORBIDDEN_WAIT: Duration = Duration::from_secs(2);
/// What was known of a namespace is dropped once it has been forbidden for this long, as its addresses may be reused.
const FORBIDDEN_EXPIRY: Duration = Duration::from_secs(60);

/// What `read` makes of each object of one kind.
pub struct Mirror<T> {
    kind: Kind,
    fields: String,
    read: fn(&Object) -> Option<T>,
    items: RwLock<BTreeMap<Key, T>>,
    is_listed: AtomicBool,
    /// By namespace. `None` means all namespaces.
    troubles: RwLock<BTreeMap<Option<String>, String>>,
}

/// How far the first list of each namespace has come.
struct FirstLists<'a> {
    awaited: HashSet<&'a Option<String>>,
    has_any: bool,
}

enum Change {
    ListBegins,
    Is(Object),
    Was(Object),
    ListEnds,
}

impl<T: Clone + PartialEq> Mirror<T> {
    /// Empty until it follows a cluster.
    pub fn new(kind: Kind, read: fn(&Object) -> Option<T>) -> Self {
        Self {
            kind,
            fields: String::new(),
            read,
            items: RwLock::default(),
            is_listed: false.into(),
            troubles: RwLock::default(),
        }
    }

    /// Only of those that match a field selector.
    pub fn selecting(self, fields: String) -> Self {
        Self { fields, ..self }
    }

    /// All of them. The watch waits while this is held.
    pub fn items(&self) -> RwLockReadGuard<'_, BTreeMap<Key, T>> {
        self.items.read()
    }

    /// Whether every namespace has been listed once, except those that are forbidden while another is not. Until then
    /// an object that is missing may still exist.
    pub fn is_listed(&self) -> bool {
        self.is_listed.load(SeqCst)
    }

    /// Why it is not current, if it is not.
    pub fn trouble(&self) -> Option<String> {
        self.troubles.read().values().next().cloned()
    }

    /// Never returns. `changed` gets what an item was and is, and neither when a list has ended.
    pub async fn follow(&self, cluster: &Cluster, labels: &str, changed: impl Fn(&Key, Option<&T>, Option<&T>)) {
        let first_lists = Mutex::new(FirstLists { awaited: cluster.namespaces.iter().collect(), has_any: false });
        join_all(cluster.namespaces.iter().map(async |namespace| {
            let stop_awaiting = |is_listed: bool| {
                let mut lists = first_lists.lock();
                lists.has_any |= is_listed;
                let was_awaited = lists.awaited.remove(namespace);
                self.is_listed.store(lists.has_any && lists.awaited.is_empty(), SeqCst);
                was_awaited
            };
            let subject = match namespace {
                Some(namespace) => format!("{} in {namespace}", self.kind.plural),
                None => self.kind.plural.to_owned(),
            };
            let start_watch = || watch(cluster, self.kind, namespace.as_deref(), labels, &self.fields);
            let (mut changes, mut pause) = (start_watch(), FIRST_PAUSE);
            let (mut listed, mut forbidden_since) = (None::<HashSet<Key>>, None);
            while let Some(change) = changes.next().await {
                match change {
                    Ok(Change::ListBegins) => {
                        listed = Some(HashSet::new());
                        continue;
                    }
                    Ok(Change::Is(object)) => {
                        listed.as_mut().map(|listed| listed.insert(object.key.clone()));
                        self.put(&object.key, (self.read)(&object), &changed);
                    }
                    Ok(Change::Was(object)) => self.put(&object.key, None, &changed),
                    Ok(Change::ListEnds) => {
                        self.keep_only(namespace.as_deref(), &listed.take().unwrap_or_default(), &changed);
                        stop_awaiting(true);
                        changed(&Key::default(), None, None);
                    }
                    Err(error) => {
                        let trouble = format!("cannot watch {subject}: {error}");
                        if self.troubles.write().insert(namespace.clone(), trouble.clone()).is_none() {
                            tracing::warn!("{trouble}; trying again");
                        }
                        let is_forbidden = error.status == Some(403) && cluster.namespaces.len() > 1;
                        forbidden_since = is_forbidden.then(|| forbidden_since.unwrap_or_else(Instant::now));
                        if let Some(since) = forbidden_since {
                            if since.elapsed() >= FORBIDDEN_WAIT && stop_awaiting(false) {
                                tracing::warn!("going on without {subject}, which is deleted or not open to us");
                                changed(&Key::default(), None, None);
                            }
                            if since.elapsed() >= FORBIDDEN_EXPIRY {
                                self.keep_only(namespace.as_deref(), &HashSet::new(), &changed);
                            }
                            // The old watch would resume without a list, and so never bring back what was dropped.
                            changes = start_watch();
                        }
                        tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
                        pause = LONGEST_PAUSE.min(pause * 2);
                        continue;
                    }
                }
                (pause, forbidden_since) = (FIRST_PAUSE, None);
                if self.troubles.write().remove(namespace).is_some() {
                    tracing::info!("watching {subject} again");
                }
            }
        }))
        .await;
    }

    /// Removes the other items of the namespace.
    fn keep_only(&self, namespace: Option<&str>, kept: &HashSet<Key>, changed: &impl Fn(&Key, Option<&T>, Option<&T>)) {
        let is_gone = |key: &&Key| namespace.is_none_or(|own| own == key.namespace) && !kept.contains(key);
        let gone = Vec::from_iter(self.items().keys().filter(is_gone).cloned());
        gone.iter().for_each(|key| self.put(key, None, changed));
    }

    fn put(&self, key: &Key, item: Option<T>, changed: &impl Fn(&Key, Option<&T>, Option<&T>)) {
        let before = match item.clone() {
            Some(item) => self.items.write().insert(key.clone(), item),
            None => self.items.write().remove(key),
        };
        if before != item {
            changed(key, before.as_ref(), item.as_ref());
        }
    }
}

/// Not generic, so that kube's watcher is compiled once.
fn watch(
    cluster: &Cluster,
    kind: Kind,
    namespace: Option<&str>,
    labels: &str,
    fields: &str,
) -> BoxStream<'static, Result<Change, Error>> {
    let config = watcher::Config::default().labels(labels).fields(fields).timeout(WATCH_SECONDS);
    let change = |event: watcher::Result<Event<_>>| match event {
        Ok(Event::Init) => Ok(Change::ListBegins),
        Ok(Event::InitApply(object) | Event::Apply(object)) => Ok(Change::Is(Object::from(object))),
        Ok(Event::Delete(object)) => Ok(Change::Was(Object::from(object))),
        Ok(Event::InitDone) => Ok(Change::ListEnds),
        Err(
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error),
        ) => Err(Error::from(error)),
        Err(error) => Err(Error { status: None, message: error.to_string() }),
    };
    watcher::watcher(cluster.api(kind, namespace), config).map(change).boxed()
}
