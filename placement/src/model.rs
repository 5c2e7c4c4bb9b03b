//! Nodes and containers, and what they are measured in.

use std::fmt;
use std::hash::Hasher;
use std::str::FromStr;
use std::sync::Arc;

/// What a node has a limited amount of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// In thousandths of a core.
    Cpu,
    /// In bytes.
    Memory,
    /// In bits a second.
    Bandwidth,
    /// In bytes a second.
    Io,
}

impl Resource {
    /// In the order of every array of four.
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Memory, Self::Bandwidth, Self::Io];

    pub(crate) fn name(self) -> &'static str {
        ["CPU", "memory", "bandwidth", "I/O"][self as usize]
    }
}

/// Exact amounts of each [`Resource`].
pub type Amounts = [u64; 4];
/// Measured or estimated amounts, in the same units.
pub type Usage = [f32; 4];
/// Parts of a node's capacity.
pub type Shares = [f32; 4];

/// The share of the scarcest resource.
pub(crate) fn largest(shares: Shares) -> f32 {
    shares.into_iter().fold(0.0, f32::max)
}

/// A key for a name, the same in every process.
pub fn key_of(name: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(name.as_bytes());
    hasher.finish()
}

/// The papers' classes, the least urgent first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "their figures are below")]
pub enum Qos {
    Low,
    #[default]
    Medium,
    High,
    Critical,
}

impl Qos {
    /// In rising order.
    pub const ALL: [Self; 4] = [Self::Low, Self::Medium, Self::High, Self::Critical];

    /// Its weight in the suitability score.
    pub fn priority(self) -> f32 {
        [0.2, 0.5, 0.8, 1.0][self as usize]
    }

    /// The seconds by which its work may be delayed.
    pub fn deadline(self) -> f32 {
        [40.0, 25.0, 15.0, 10.0][self as usize]
    }

    pub(crate) fn name(self) -> &'static str {
        ["low", "medium", "high", "critical"][self as usize]
    }
}

impl FromStr for Qos {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|class| text.eq_ignore_ascii_case(class.name()));
        found.ok_or("expected critical, high, medium or low")
    }
}

/// A node's trust, or the trust that a container needs, from 1 to 4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Level(u8);

impl Level {
    /// In rising order.
    pub const ALL: [Self; 4] = [Self(1), Self(2), Self(3), Self(4)];

    pub(crate) fn above(self, other: Self) -> u8 {
        self.0.saturating_sub(other.0)
    }
}

impl Default for Level {
    fn default() -> Self {
        Self::ALL[0]
    }
}

impl FromStr for Level {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().ok().filter(|level| (1..=4).contains(level)).map(Self).ok_or("expected 1, 2, 3 or 4")
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a node draws, in watts. Between the two it rises with the use of its processor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Power {
    /// Awake, with nothing to do.
    pub idle: f32,
    /// At full load.
    pub peak: f32,
}

/// A machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Unique in its cluster.
    pub name: Arc<str>,
    /// What its containers may request in all.
    pub capacity: Amounts,
    /// The most containers that it takes.
    pub slots: u32,
    /// The highest clearance that it may hold.
    pub trust: Level,
    /// What it draws.
    pub power: Power,
}

impl Node {
    /// As parts of its capacity.
    pub fn shares(&self, usage: Usage) -> Shares {
        std::array::from_fn(|kind| usage[kind] / self.capacity[kind].max(1) as f32)
    }

    /// The share of whatever is scarcest, slots included, that so many containers with these requests take.
    pub fn fill(&self, requested: Amounts, containers: usize) -> f32 {
        largest(self.shares(requested.map(|amount| amount as f32))).max(containers as f32 / self.slots.max(1) as f32)
    }
}

/// Names a container among all that there ever are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerId(pub u64);

/// What is placed. In Kubernetes it is a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    /// Its name.
    pub id: ContainerId,
    /// Shared by containers that run the same thing.
    pub workload: u64,
    /// Each must be allowed.
    pub images: Arc<[String]>,
    /// What is set aside for it.
    pub request: Amounts,
    /// How urgent it is.
    pub qos: Qos,
    /// The trust that its node must have.
    pub clearance: Level,
    /// Whether it may be migrated.
    pub is_movable: bool,
    /// Whether every node has one, so that it keeps none awake.
    pub is_daemon: bool,
}
