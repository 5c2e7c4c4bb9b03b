//! The exact account of what is where, and the limits that no score can outweigh.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::{Amounts, Container, ContainerId, Level, Node, Qos, Resource};

/// A node's place in the ledger. That of a node which has gone is used again.
pub type NodeId = usize;

/// Why a container may not go to a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    /// It may go to none.
    ForbiddenImage(String),
    /// It is on this one already.
    Duplicate(Arc<str>),
    /// The node is down, or unknown.
    Closed,
    /// The node's trust is below this clearance.
    Untrusted(Level),
    /// The node would be too small even if it were empty.
    TooSmall(Resource),
    /// Too much of this is requested there.
    Full(Resource),
    /// The node has as many containers as it takes.
    NoSlot,
}

impl Refusal {
    /// Whether waiting, or removing other containers, can help.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Closed | Self::Full(_) | Self::NoSlot)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ForbiddenImage(image) => write!(f, "the image {image:.200} is not allowed"),
            Self::Duplicate(node) => write!(f, "it has been placed on {node} already"),
            Self::Closed => f.write_str("the node is down or not known yet"),
            Self::Untrusted(clearance) => write!(f, "the node's trust is below the clearance of {clearance}"),
            Self::TooSmall(resource) => write!(f, "the node has less {} than is requested", resource.name()),
            Self::Full(resource) => write!(f, "the node has too little {} left", resource.name()),
            Self::NoSlot => f.write_str("the node takes no more containers"),
        }
    }
}

/// A node, and what is on it.
#[derive(Clone, Debug, Default)]
pub struct Account {
    /// Its figures.
    pub node: Node,
    /// Whether it takes containers.
    pub is_open: bool,
    /// In order of arrival.
    pub containers: Vec<Container>,
    /// By all of them.
    pub requested: Amounts,
    /// The most urgent class among them. Nothing if the node could sleep.
    pub strictest: Option<Qos>,
    /// Theirs, side by side, since every decision reads them for every node.
    pub(crate) workloads: Vec<u64>,
}

impl Account {
    /// The account of a node that holds `containers`.
    pub fn new(node: Node, containers: Vec<Container>) -> Self {
        let mut account = Self { node, containers, ..Self::default() };
        account.total();
        account
    }

    /// Whether the container may be added.
    pub fn admit(&self, container: &Container) -> Result<(), Refusal> {
        let (Node { capacity, slots, trust, .. }, request) = (&self.node, &container.request);
        if !self.is_open {
            return Err(Refusal::Closed);
        } else if container.clearance > *trust {
            return Err(Refusal::Untrusted(container.clearance));
        }
        let short =
            |left: Amounts| Resource::ALL.into_iter().find(|kind| request[*kind as usize] > left[*kind as usize]);
        match short(std::array::from_fn(|kind| capacity[kind].saturating_sub(self.requested[kind]))) {
            Some(resource) => Err(short(*capacity).map_or(Refusal::Full(resource), Refusal::TooSmall)),
            None if self.containers.len() >= *slots as usize => Err(Refusal::NoSlot),
            None => Ok(()),
        }
    }

    /// The share that is requested of whatever is scarcest.
    pub(crate) fn fill(&self) -> f32 {
        self.node.fill(self.requested, self.containers.len())
    }

    /// What would be requested with the container.
    pub fn requested_with(&self, container: &Container) -> Amounts {
        std::array::from_fn(|kind| self.requested[kind].saturating_add(container.request[kind]))
    }

    /// Makes the sums agree with the containers.
    pub(crate) fn total(&mut self) {
        let sum = |kind: usize| self.containers.iter().map(|one| one.request[kind]).fold(0, u64::saturating_add);
        self.requested = std::array::from_fn(sum);
        self.workloads = self.containers.iter().map(|one| one.workload).collect();
        self.strictest = self.containers.iter().filter(|one| !one.is_daemon).map(|one| one.qos).max();
    }
}

/// All nodes and containers.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    accounts: Vec<Account>,
    by_name: HashMap<Arc<str>, NodeId>,
    homes: HashMap<ContainerId, NodeId>,
}

impl Ledger {
    /// By [`NodeId`].
    pub fn accounts(&self) -> &[Account] {
        &self.accounts
    }

    /// The node of this name.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    /// Where a container is.
    pub fn home(&self, container: ContainerId) -> Option<NodeId> {
        self.homes.get(&container).copied()
    }

    /// Adds a node, or changes its figures. A closed and empty one makes way for the next that is new.
    pub(crate) fn describe(&mut self, node: Node, is_open: bool) -> NodeId {
        let id = self.find(&node.name).unwrap_or_else(|| {
            let vacant = self.accounts.iter().position(|account| !account.is_open && account.containers.is_empty());
            let id = vacant.unwrap_or(self.accounts.len());
            self.accounts.resize_with(self.accounts.len().max(id + 1), Account::default);
            self.by_name.remove(&self.accounts[id].node.name);
            self.by_name.insert(node.name.clone(), id);
            id
        });
        (self.accounts[id].node, self.accounts[id].is_open) = (node, is_open);
        id
    }

    /// Books a container that is in no account, whatever the limits.
    pub(crate) fn add(&mut self, container: Container, node: NodeId) {
        self.homes.insert(container.id, node);
        self.accounts[node].containers.push(container);
        self.accounts[node].total();
    }

    pub(crate) fn remove(&mut self, container: ContainerId) -> Option<NodeId> {
        let node = self.homes.remove(&container)?;
        self.accounts[node].containers.retain(|other| other.id != container);
        self.accounts[node].total();
        Some(node)
    }
}
