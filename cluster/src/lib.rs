//! What the gateway, the scaler and the placer need of Kubernetes: requests, watches, Events and a Lease.

mod cache;
mod client;
mod election;
mod events;
mod moves;
mod object;
mod quantity;

pub use cache::Cache;
pub use client::{Access, Cluster, Error, own_name};
pub use election::Election;
pub use events::{Events, Severity};
pub use kube::ResourceExt;
pub use moves::Move;
pub use object::{FUNCTION_ANNOTATION, Key, Object, PREFIX, Scope, Subject, count, is_dns_label};
pub use quantity::{megabytes, quantity};

/// On a pod: of those that a Deployment could remove, the lowest goes first.
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
