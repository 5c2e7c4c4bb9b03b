//! What the gateway, the scaler and the placer need of Kubernetes: requests, watches, Events and a Lease.
//!
//! Objects are untyped, and each reader keeps only the few fields that it uses.

mod client;
mod election;
mod events;
mod mirror;
mod moves;
mod object;
mod quantity;

pub use client::{Access, Cluster, Error};
pub use election::Election;
pub use events::{Events, Severity};
pub use mirror::Mirror;
pub use moves::Move;
pub use object::{Key, Kind, Object, Subject, is_dns_label};
pub use quantity::{megabytes, quantity};

/// Of the labels and annotations that users give us.
pub const PREFIX: &str = "com.preheat.";

/// Makes a Deployment a function.
pub const FUNCTION_ANNOTATION: &str = "com.preheat.function";

/// On a pod: of those that a Deployment could remove, the lowest goes first.
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// The name of the pod that this program runs in, or else of its host.
pub fn own_name() -> String {
    let host = || std::fs::read_to_string("/proc/sys/kernel/hostname");
    std::env::var("POD_NAME").or_else(|_| host()).unwrap_or_default().trim().to_owned()
}
