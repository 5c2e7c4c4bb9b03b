//! The exact record of which containers are on which nodes, and the hard limits that no score can override.

use std::collections::HashMap;
use std::sync::Arc;

use crate::{Container, ContainerId, Level, Node, Qos, Resource, Resources};

/// A node's index in the cluster state. The index of a removed node is reused.
pub type NodeId = usize;

/// Why a container may not go to a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum FilterFailure {
    /// The image is not on the allowlist, so no node may run the container.
    #[display("the image {_0:.200} is not allowed")]
    ForbiddenImage(String),
    /// The container is already on the named node.
    #[display("the container has already been placed on {_0}")]
    Duplicate(Arc<str>),
    /// The node is down or unknown.
    #[display("the node is down or not known yet")]
    Closed,
    /// The node's trust is below the clearance that the container needs.
    #[display("the node's trust is below the clearance of {_0}")]
    Untrusted(Level),
    /// The node would be too small even if it were empty.
    #[display("the node has less {} than is requested", _0.name())]
    TooSmall(Resource),
    /// The node has too little of this resource left.
    #[display("the node has too little {} left", _0.name())]
    Full(Resource),
    /// The node already has its maximum number of containers.
    #[display("the node already has its maximum number of containers")]
    NoSlot,
}

impl FilterFailure {
    /// Whether waiting, or removing other containers, can help.
    pub fn is_resolvable(&self) -> bool {
        matches!(self, Self::Closed | Self::Full(_) | Self::NoSlot)
    }
}

/// A node and the containers on it.
#[derive(Clone, Debug, Default)]
pub struct NodeInfo {
    /// The node's name, capacity, trust and power.
    pub node: Node,
    /// Whether the node accepts new containers.
    pub is_open: bool,
    /// The node's containers, in order of arrival.
    pub containers: Vec<Container>,
    /// The sum of the containers' requests.
    pub requested: Resources,
    /// The most urgent QoS class on the node, ignoring daemons. `None` means that the node could sleep.
    pub highest_qos: Option<Qos>,
    /// A contiguous copy of the containers' workload keys, because every decision reads them for every node.
    pub(crate) workloads: Vec<u64>,
}

impl NodeInfo {
    /// Creates the info of an open node that holds `containers`.
    pub fn new(node: Node, containers: Vec<Container>) -> Self {
        let mut info = Self { node, is_open: true, containers, ..Self::default() };
        info.recompute_totals();
        info
    }

    /// Checks whether the node's hard limits allow adding `container`.
    pub fn admit(&self, container: &Container) -> Result<(), FilterFailure> {
        let (Node { capacity, slots, trust, .. }, request) = (&self.node, &container.request);
        if !self.is_open {
            return Err(FilterFailure::Closed);
        } else if container.clearance > *trust {
            return Err(FilterFailure::Untrusted(container.clearance));
        }
        let short =
            |left: Resources| Resource::ALL.into_iter().find(|kind| request[*kind as usize] > left[*kind as usize]);
        match short(std::array::from_fn(|kind| capacity[kind].saturating_sub(self.requested[kind]))) {
            Some(resource) => Err(short(*capacity).map_or(FilterFailure::Full(resource), FilterFailure::TooSmall)),
            None if self.containers.len() >= *slots as usize => Err(FilterFailure::NoSlot),
            None => Ok(()),
        }
    }

    /// Returns the requested share of the node's scarcest resource, counting container slots as one.
    pub(crate) fn fill(&self) -> f32 {
        self.node.fill(self.requested, self.containers.len())
    }

    /// Returns what the total requests would be if `container` were added.
    pub fn requested_with(&self, container: &Container) -> Resources {
        std::array::from_fn(|kind| self.requested[kind].saturating_add(container.request[kind]))
    }

    /// Recomputes the fields that are derived from `containers`.
    pub(crate) fn recompute_totals(&mut self) {
        let sum = |kind: usize| self.containers.iter().map(|one| one.request[kind]).fold(0, u64::saturating_add);
        self.requested = std::array::from_fn(sum);
        self.workloads = self.containers.iter().map(|one| one.workload).collect();
        self.highest_qos = self.containers.iter().filter(|one| !one.is_daemon).map(|one| one.qos).max();
    }
}

/// All nodes and containers.
#[derive(Clone, Debug, Default)]
pub struct ClusterState {
    nodes: Vec<NodeInfo>,
    by_name: HashMap<Arc<str>, NodeId>,
    node_by_container: HashMap<ContainerId, NodeId>,
}

impl ClusterState {
    /// Returns all nodes, indexed by [`NodeId`].
    pub fn nodes(&self) -> &[NodeInfo] {
        &self.nodes
    }

    /// Looks up a node by its name.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    /// Returns the node that holds `container`.
    pub fn node_of(&self, container: ContainerId) -> Option<NodeId> {
        self.node_by_container.get(&container).copied()
    }

    /// Adds or updates a node. A new node reuses the index of a closed and empty one, if there is any.
    pub(crate) fn upsert_node(&mut self, node: Node, is_open: bool) -> NodeId {
        let id = self.find(&node.name).unwrap_or_else(|| {
            let vacant = self.nodes.iter().position(|info| !info.is_open && info.containers.is_empty());
            let id = vacant.unwrap_or(self.nodes.len());
            self.nodes.resize_with(self.nodes.len().max(id + 1), NodeInfo::default);
            self.by_name.remove(&self.nodes[id].node.name);
            self.by_name.insert(node.name.clone(), id);
            id
        });
        (self.nodes[id].node, self.nodes[id].is_open) = (node, is_open);
        id
    }

    /// Adds a container without checking any limit. The container must not be in the cluster state already.
    pub(crate) fn add(&mut self, container: Container, node: NodeId) {
        self.node_by_container.insert(container.id, node);
        self.nodes[node].containers.push(container);
        self.nodes[node].recompute_totals();
    }

    pub(crate) fn remove(&mut self, container: ContainerId) -> Option<NodeId> {
        let node = self.node_by_container.remove(&container)?;
        self.nodes[node].containers.retain(|other| other.id != container);
        self.nodes[node].recompute_totals();
        Some(node)
    }
}
