//! A copy of some objects that a watch keeps current. While the API server is away it stays as it was.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::BoxStream;
use kube::runtime::watcher::{self, Event};
use parking_lot::{RwLock, RwLockReadGuard};

use crate::{Cluster, Error, Key, Kind, Object};

const WATCH_SECONDS: u32 = 120;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// What `read` makes of each object of one kind.
pub struct Mirror<T> {
    kind: Kind,
    fields: String,
    read: fn(&Object) -> Option<T>,
    items: RwLock<BTreeMap<Key, T>>,
    is_listed: AtomicBool,
    trouble: RwLock<Option<String>>,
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
            trouble: None.into(),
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

    /// Whether every namespace has been listed once. Until then an object that is missing may still exist.
    pub fn is_listed(&self) -> bool {
        self.is_listed.load(SeqCst)
    }

    /// Why it is not current, if it is not.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.read().clone()
    }

    /// Never returns. `changed` gets what an item was and is, and neither when a list has ended.
    pub async fn follow(&self, cluster: &Cluster, labels: &str, changed: impl Fn(&Key, Option<&T>, Option<&T>)) {
        let unlisted = AtomicUsize::new(cluster.namespaces.len());
        join_all(cluster.namespaces.iter().map(async |namespace| {
            let mut changes = pin!(watch(cluster, self.kind, namespace.as_deref(), labels, &self.fields));
            let (mut listed, mut is_first, mut pause) = (None::<HashSet<Key>>, true, FIRST_PAUSE);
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
                        let listed = listed.take().unwrap_or_default();
                        let is_gone = |key: &&Key| {
                            namespace.as_ref().is_none_or(|own| *own == key.namespace) && !listed.contains(key)
                        };
                        let gone = Vec::from_iter(self.items().keys().filter(is_gone).cloned());
                        gone.iter().for_each(|key| self.put(key, None, &changed));
                        if std::mem::take(&mut is_first) && unlisted.fetch_sub(1, SeqCst) == 1 {
                            self.is_listed.store(true, SeqCst);
                        }
                        changed(&Key::default(), None, None);
                    }
                    Err(cause) => {
                        if self.trouble.write().replace(format!("cannot watch {}: {cause}", self.kind.plural)).is_none()
                        {
                            tracing::warn!("cannot watch {}: {cause}; trying again", self.kind.plural);
                        }
                        tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
                        pause = LONGEST_PAUSE.min(pause * 2);
                        continue;
                    }
                }
                pause = FIRST_PAUSE;
                if self.trouble.write().take().is_some() {
                    tracing::info!("watching {} again", self.kind.plural);
                }
            }
        }))
        .await;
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
) -> BoxStream<'static, Result<Change, String>> {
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
        ) => Err(Error::from(error).to_string()),
        Err(error) => Err(error.to_string()),
    };
    watcher::watcher(cluster.api(kind, namespace), config).map(change).boxed()
}
