//! Objects, and their names and kinds.

use std::collections::BTreeMap;
use std::fmt;

use kube::api::{ApiResource, DynamicObject};
use kube::core::GroupVersionKind;
use serde_json::Value;

/// A kind of object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    group: &'static str,
    version: &'static str,
    pub(crate) name: &'static str,
    pub(crate) plural: &'static str,
}

#[expect(missing_docs, reason = "they are Kubernetes' own")]
impl Kind {
    pub const CONFIG_MAP: Self = Self::new("", "v1", "ConfigMap", "configmaps");
    pub const DEPLOYMENT: Self = Self::new("apps", "v1", "Deployment", "deployments");
    pub const ENDPOINT_SLICE: Self = Self::new("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices");
    pub(crate) const EVENT: Self = Self::new("events.k8s.io", "v1", "Event", "events");
    pub(crate) const LEASE: Self = Self::new("coordination.k8s.io", "v1", "Lease", "leases");
    /// The only one that lives in no namespace.
    pub const NODE: Self = Self::new("", "v1", "Node", "nodes");
    pub const POD: Self = Self::new("", "v1", "Pod", "pods");
    pub const REPLICA_SET: Self = Self::new("apps", "v1", "ReplicaSet", "replicasets");
    pub const SECRET: Self = Self::new("", "v1", "Secret", "secrets");
    pub const SERVICE: Self = Self::new("", "v1", "Service", "services");

    pub const fn new(group: &'static str, version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { group, version, name, plural }
    }

    pub(crate) fn resource(self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(self.group, self.version, self.name), self.plural)
    }
}

/// Names an object among those of its kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Its namespace.
    pub namespace: String,
    /// Its name there.
    pub name: String,
}

impl Key {
    /// This name in this namespace.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What an Event is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    /// Its kind.
    pub kind: Kind,
    /// Its name.
    pub key: Key,
    /// Tells it from an earlier one of that name.
    pub uid: String,
}

/// One object, as the API server sent it.
#[derive(Clone, Debug, Default)]
pub struct Object {
    /// Its name.
    pub key: Key,
    /// Tells it from an earlier one of that name.
    pub uid: String,
    /// Its `resourceVersion`, which rises with every change among its kind.
    pub version: u64,
    /// Rises with every change of its `spec`.
    pub generation: u32,
    /// Seconds since 1970.
    pub created: i64,
    /// Whether it is on its way out.
    pub is_deleting: bool,
    /// The kind and the name of its controller.
    pub owner: Option<(String, String)>,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
    /// All but its metadata.
    pub body: Value,
}

impl Object {
    /// For an Event.
    pub fn subject(&self, kind: Kind) -> Subject {
        Subject { kind, key: self.key.clone(), uid: self.uid.clone() }
    }

    /// Ours of this name, as a label or else as an annotation.
    pub fn setting(&self, name: &str) -> Option<&str> {
        let key = format!("{}{name}", crate::PREFIX);
        self.labels.get(&key).or(self.annotations.get(&key)).map(|text| text.trim())
    }

    /// Whether a gateway scales this Deployment.
    pub fn is_function(&self) -> bool {
        self.annotations.get(crate::FUNCTION_ANNOTATION).is_some_and(|name| !name.trim().eq_ignore_ascii_case("false"))
    }

    /// The text at a JSON pointer.
    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.body.pointer(pointer)?.as_str()
    }

    /// The count at a JSON pointer. Kubernetes leaves a zero out, and Knative writes -1 for an unknown one.
    pub fn count(&self, pointer: &str) -> u32 {
        self.body.pointer(pointer).and_then(Value::as_u64).and_then(|count| count.try_into().ok()).unwrap_or(0)
    }

    /// The list at a JSON pointer.
    pub fn list(&self, pointer: &str) -> &[Value] {
        self.body.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}

impl From<DynamicObject> for Object {
    fn from(DynamicObject { metadata, data, .. }: DynamicObject) -> Self {
        let mut owners = metadata.owner_references.into_iter().flatten();
        Self {
            owner: owners.find(|owner| owner.controller == Some(true)).map(|owner| (owner.kind, owner.name)),
            key: Key { namespace: metadata.namespace.unwrap_or_default(), name: metadata.name.unwrap_or_default() },
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.and_then(|version| version.parse().ok()).unwrap_or(0),
            generation: metadata.generation.and_then(|number| number.try_into().ok()).unwrap_or(0),
            created: metadata.creation_timestamp.map_or(0, |time| time.0.as_second()),
            is_deleting: metadata.deletion_timestamp.is_some(),
            labels: metadata.labels.unwrap_or_default(),
            annotations: metadata.annotations.unwrap_or_default(),
            body: data,
        }
    }
}

impl TryFrom<Value> for Object {
    type Error = serde_json::Error;

    fn try_from(manifest: Value) -> Result<Self, Self::Error> {
        serde_json::from_value::<DynamicObject>(manifest).map(Self::from)
    }
}

/// Whether it can name a namespace or a Service.
pub fn is_dns_label(name: &str) -> bool {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    is_plain && (1..=63).contains(&name.len()) && !name.starts_with('-') && !name.ends_with('-')
}
