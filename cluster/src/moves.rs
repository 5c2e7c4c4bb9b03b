//! The record through which the placer and a gateway agree on moving a pod. It is stored on the Deployment, so that it
//! survives a restart of either program.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

/// A move that takes longer than this is abandoned.
const MAX_SECONDS: u64 = 600;

/// A pod that is to be replaced, and then evicted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// The pod's name.
    pub pod: String,
    /// The node that the pod is leaving.
    pub node: String,
    /// The Deployment's replica count before the move.
    pub replicas: u32,
    /// When the move began, in seconds since 1970.
    pub since: i64,
    /// Whether the replacement is ready and the disruption budgets agree, so that the pod should get no more calls.
    pub is_draining: bool,
}

impl Move {
    /// The Deployment annotation that holds the move as JSON.
    pub const ANNOTATION: &str = "com.preheat.move";
    /// The pod annotation by which the gateway reports that it has no calls on the pod. It holds the move's `since`.
    pub const DRAINED: &str = "com.preheat.drained";

    /// Creates a move that begins now.
    pub fn new(pod: &str, node: &str, replicas: u32) -> Self {
        Self { pod: pod.into(), node: node.into(), replicas, since: Timestamp::now().as_second(), is_draining: false }
    }

    /// Reads a Deployment's move, if it has one.
    pub fn read(deployment: &Deployment) -> Option<Self> {
        serde_json::from_str(deployment.annotations().get(Self::ANNOTATION)?).ok()
    }

    /// Returns the seconds since the move began.
    pub fn age(&self) -> u64 {
        Timestamp::now().as_second().abs_diff(self.since)
    }

    /// Whether the move has taken too long and should be abandoned.
    pub fn is_overdue(&self) -> bool {
        self.age() > MAX_SECONDS
    }
}
