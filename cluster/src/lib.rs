//! Kubernetes support for the gateway, the scaler and the placer: requests, watches, Events and leader election.

mod cache;
mod client;
mod connection;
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

/// The pod annotation that orders removal: of the pods that a Deployment could remove, the cheapest goes first.
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
