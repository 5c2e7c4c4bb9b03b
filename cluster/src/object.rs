//! What Preheat reads from the metadata of any object.

use std::fmt;

use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

/// The annotation that makes a Deployment a function.
pub const FUNCTION_ANNOTATION: &str = "com.preheat.function";
/// The prefix of Preheat's labels and annotations.
pub const PREFIX: &str = "com.preheat.";

/// Any typed Kubernetes object, such as k8s-openapi's `Pod`.
pub trait Object:
    Resource<DynamicType = (), Scope: Scope> + Clone + fmt::Debug + DeserializeOwned + Send + 'static
{
    /// The object's namespace and name.
    fn key(&self) -> Key {
        Key { namespace: self.namespace().unwrap_or_default(), name: self.name_any() }
    }

    /// The object's `resourceVersion` as a number, which rises with every change to an object of its kind.
    fn revision(&self) -> u64 {
        self.meta().resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0)
    }

    /// Whether the object is being deleted.
    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    /// The kind and the name of the object that controls this one.
    fn controller(&self) -> Option<(&str, &str)> {
        let controller = self.owner_references().iter().find(|owner| owner.controller == Some(true))?;
        Some((&controller.kind, &controller.name))
    }

    /// The value of `com.preheat.NAME`, from a label or else from an annotation.
    fn setting(&self, name: &str) -> Option<&str> {
        let key = format!("{PREFIX}{name}");
        self.labels().get(&key).or(self.annotations().get(&key)).map(|text| text.trim())
    }

    /// Whether the object is annotated as a function, which a gateway scales.
    fn is_function(&self) -> bool {
        self.annotations().get(FUNCTION_ANNOTATION).is_some_and(|name| !name.trim().eq_ignore_ascii_case("false"))
    }

    /// A reference to the object, for use in an Event.
    fn subject(&self) -> Subject {
        Subject::new::<Self>(self.key(), self.uid().unwrap_or_default())
    }
}

impl<K: Resource<DynamicType = (), Scope: Scope> + Clone + fmt::Debug + DeserializeOwned + Send + 'static> Object
    for K
{
}

/// Lets generic code handle both namespaced and cluster-scoped kinds.
pub trait Scope {
    /// Returns the API of the kind `K` in a namespace. `None` means all namespaces.
    fn api<K: Resource<DynamicType = (), Scope = Self>>(client: Client, namespace: Option<&str>) -> Api<K>;
}

impl Scope for NamespaceResourceScope {
    fn api<K: Resource<DynamicType = (), Scope = Self>>(client: Client, namespace: Option<&str>) -> Api<K> {
        match namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        }
    }
}

impl Scope for ClusterResourceScope {
    fn api<K: Resource<DynamicType = (), Scope = Self>>(client: Client, _: Option<&str>) -> Api<K> {
        Api::all(client)
    }
}

/// Names an object among those of its kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{namespace}/{name}")]
pub struct Key {
    /// The object's namespace.
    pub namespace: String,
    /// The object's name within the namespace.
    pub name: String,
}

impl Key {
    /// Creates a key from a namespace and a name.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

/// The object that an Event is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    /// The object's namespace and name.
    pub key: Key,
    /// The object's UID, which distinguishes it from an earlier object of the same name.
    pub uid: String,
}

impl Subject {
    /// Creates a reference to an object of the kind `K`.
    pub fn new<K: Object>(key: Key, uid: String) -> Self {
        Self { api_version: K::api_version(&()).into(), kind: K::kind(&()).into(), key, uid }
    }
}

/// Reads a count from an object. Kubernetes leaves out a zero, and Knative writes -1 for an unknown count.
pub fn count(field: Option<i32>) -> u32 {
    field.and_then(|count| count.try_into().ok()).unwrap_or(0)
}

/// Whether the name is a DNS label, as the name of a namespace or a Service must be.
pub fn is_dns_label(name: &str) -> bool {
    let has_valid_characters = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    has_valid_characters && (1..=63).contains(&name.len()) && !name.starts_with('-') && !name.ends_with('-')
}
