//! Nodes, containers and the units of their resources.

use std::hash::Hasher;
use std::str::FromStr;
use std::sync::Arc;

/// A resource of which a node has a limited amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// CPU, in thousandths of a core.
    Cpu,
    /// Memory, in bytes.
    Memory,
    /// Network bandwidth, in bits per second.
    Bandwidth,
    /// Disk I/O, in bytes per second.
    Io,
}

impl Resource {
    /// All resources, in the order that [`Resources`], [`Usage`] and [`Shares`] use.
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Memory, Self::Bandwidth, Self::Io];

    pub(crate) fn name(self) -> &'static str {
        ["CPU", "memory", "bandwidth", "I/O"][self as usize]
    }
}

/// Exact amounts of each [`Resource`].
pub type Resources = [u64; 4];
/// Measured or estimated amounts of each [`Resource`], in the same units as [`Resources`].
pub type Usage = [f32; 4];
/// Fractions of a node's capacity for each [`Resource`].
pub type Shares = [f32; 4];

/// Returns the share of the scarcest resource.
pub(crate) fn largest(shares: Shares) -> f32 {
    shares.into_iter().fold(0.0, f32::max)
}

/// Hashes a name to a key that is the same in every process.
pub fn stable_hash(name: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(name.as_bytes());
    hasher.finish()
}

/// Returns a key that is the same for the short and the full name of an image. A kubelet reports the full one.
pub fn image_key(name: &str) -> u64 {
    let name = name.trim_start_matches("docker.io/").trim_start_matches("library/");
    let (tagged, digest) = name.split_at(name.find('@').unwrap_or(name.len()));
    let (repository, tag) = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((tagged, "latest"));
    stable_hash(repository).rotate_left(1) ^ stable_hash(if digest.is_empty() { tag } else { digest })
}

/// The quality-of-service classes from the papers, least urgent first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "`priority` and `deadline` define each class")]
pub enum Qos {
    Low,
    #[default]
    Medium,
    High,
    Critical,
}

impl Qos {
    /// All classes, least urgent first.
    pub const ALL: [Self; 4] = [Self::Low, Self::Medium, Self::High, Self::Critical];

    /// Returns the weight of this class in the suitability score.
    pub fn priority(self) -> f32 {
        [0.2, 0.5, 0.8, 1.0][self as usize]
    }

    /// Returns the number of seconds by which work of this class may be delayed.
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub struct Level(u8);

impl Level {
    /// All levels, lowest first.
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

/// A node's power draw, in watts. It rises from `idle` to `peak` with CPU usage.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Power {
    /// The draw when the node is awake and has no work.
    pub idle: f32,
    /// The draw at full load.
    pub peak: f32,
}

impl Power {
    /// The draw that is assumed for a server with this many cores.
    pub fn of_cores(cores: f32) -> Self {
        Self { idle: 2.5 * cores, peak: 6.0 * cores }
    }
}

/// A machine that runs containers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// The node's name, which is unique in its cluster.
    pub name: Arc<str>,
    /// The total that the node's containers may request.
    pub capacity: Resources,
    /// The maximum number of containers on the node.
    pub slots: u32,
    /// The highest clearance that a container on the node may have.
    pub trust: Level,
    /// The node's power draw.
    pub power: Power,
    /// Whether the node's owner has asked that its containers are not moved.
    pub is_protected: bool,
    /// The [`image_key`] of each image that the node has pulled, in ascending order.
    pub images: Arc<[u64]>,
}

impl Node {
    pub(crate) fn cores(&self) -> f32 {
        self.capacity[Resource::Cpu as usize] as f32 / 1e3
    }

    /// Converts `usage` to fractions of the node's capacity.
    pub fn shares(&self, usage: Usage) -> Shares {
        std::array::from_fn(|kind| usage[kind] / self.capacity[kind].max(1) as f32)
    }

    /// Returns the share of the scarcest resource, slots included, that `containers` containers with total requests of
    /// `requested` would take.
    pub fn fill(&self, requested: Resources, containers: usize) -> f32 {
        largest(self.shares(requested.map(|amount| amount as f32))).max(containers as f32 / self.slots.max(1) as f32)
    }
}

/// A container's unique ID, which is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerId(pub u64);

/// The unit of placement. In Kubernetes it is a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    /// The container's ID.
    pub id: ContainerId,
    /// A key that is shared by containers that run the same application.
    pub workload: u64,
    /// The container's images, all of which must be allowed.
    pub images: Arc<[String]>,
    /// The resources that are reserved for the container.
    pub request: Resources,
    /// The container's quality-of-service class.
    pub qos: Qos,
    /// The trust level that the container's node must have.
    pub clearance: Level,
    /// The seconds that the container took to start, which its replacement would take again. It is 0 until known.
    pub start_seconds: f32,
    /// Whether the container may be migrated.
    pub is_movable: bool,
    /// Whether this is a daemon. Every node runs one, so a daemon does not keep its node awake.
    pub is_daemon: bool,
}
