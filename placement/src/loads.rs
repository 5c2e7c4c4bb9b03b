//! Each node's real load: its last report, corrected for the containers that have come and gone since.

use fnv::FnvHashMap;

use crate::load_forecaster::Drift;
use crate::sketch::Sketch;
use crate::{Account, Container, ContainerId, LoadForecaster, NodeId, Resource, Shares, Usage};

/// A container that no report names is taken to be part of its node's total after so many.
const SETTLING_REPORTS: u8 = 3;
/// After so many rounds without a report, a node is judged by its containers' requests.
const STALE_ROUNDS: u32 = 4;
const ROUNDS_PER_GENERATION: u64 = 120;
/// A workload that has not been measured may use far more than it requests, and a burst of it would fill a node.
const UNKNOWN_RATIO: f32 = 2.0;
/// A lighter load is too far from any limit to be worth a forecast.
const MIN_FORESEEN: f32 = 0.25;
const MAX_EXAMPLES: usize = 128;

/// What an agent has measured.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// By the whole node.
    pub total: Usage,
    /// By those of its containers that run and could be measured.
    pub containers: Vec<(ContainerId, Usage)>,
}

#[derive(Clone, Default)]
pub(crate) struct NodeLoad {
    pub(crate) now: Shares,
    pub(crate) rise: Shares,
    /// What the containers do not account for.
    rest: Usage,
    reported_in: Option<u64>,
    drift: Drift,
}

impl NodeLoad {
    pub(crate) fn is_measured(&self) -> bool {
        self.reported_in.is_some()
    }

    pub(crate) fn foreseen(&self) -> Shares {
        std::array::from_fn(|kind| self.now[kind] + self.rise[kind])
    }
}

#[derive(Clone, Copy)]
struct Expected {
    usage: Usage,
    reports: u8,
    came_in: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Loads {
    pub(crate) nodes: Vec<NodeLoad>,
    containers: FnvHashMap<ContainerId, Expected>,
    sketch: Option<Sketch>,
    round: u64,
    /// Whether agents tell containers apart. If not, caution would never end.
    has_measured: bool,
}

impl Loads {
    pub(crate) fn new(has_sketch: bool) -> Self {
        Self { sketch: has_sketch.then(Sketch::default), ..Self::default() }
    }

    /// What it uses, or else what its like have used, or else what it requests.
    pub(crate) fn usage(&self, container: &Container) -> Usage {
        let known = self.containers.get(&container.id).map(|expected| expected.usage);
        let caution = if self.has_measured { UNKNOWN_RATIO } else { 1.0 };
        let requested = std::array::from_fn(|kind| {
            container.request[kind] as f32 * if kind == Resource::Memory as usize { 1.0 } else { caution }
        });
        let sketched = || {
            let ratios = self.sketch.as_ref()?.estimate(container.workload)?;
            Some(std::array::from_fn(|kind| ratios[kind] * unit(container, kind)))
        };
        known.or_else(sketched).unwrap_or(requested)
    }

    pub(crate) fn add(&mut self, container: &Container) {
        let expected = Expected { usage: self.usage(container), reports: 0, came_in: self.round };
        self.containers.entry(container.id).or_insert(expected);
    }

    /// In rounds.
    pub(crate) fn age(&self, container: ContainerId) -> u64 {
        self.containers.get(&container).map_or(0, |expected| self.round - expected.came_in)
    }

    pub(crate) fn remove(&mut self, container: ContainerId) {
        self.containers.remove(&container);
    }

    /// To be called after any change to the account.
    pub(crate) fn refresh(&mut self, node: NodeId, account: &Account) {
        self.nodes.resize_with(self.nodes.len().max(node + 1), NodeLoad::default);
        if !account.is_open {
            self.nodes[node] = NodeLoad::default();
        }
        let total = account.containers.iter().fold(self.nodes[node].rest, |sum, one| plus(sum, self.usage(one), 1.0));
        self.nodes[node].now = account.node.shares(total).map(|share| share.max(0.0));
    }

    pub(crate) fn report(&mut self, node: NodeId, account: &Account, report: &Report) {
        let (mut rest, mut drift) = (report.total, [0.0; 4]);
        self.has_measured |= !report.containers.is_empty();
        let measured = FnvHashMap::from_iter(report.containers.iter().copied());
        for container in &account.containers {
            let Some(expected) = self.containers.get_mut(&container.id) else { continue };
            if let Some(&usage) = measured.get(&container.id) {
                if expected.reports >= SETTLING_REPORTS {
                    drift = plus(drift, plus(usage, expected.usage, -1.0), 1.0);
                }
                (expected.usage, expected.reports) = (usage, SETTLING_REPORTS);
                if let Some(sketch) = &mut self.sketch {
                    sketch.note(container.workload, std::array::from_fn(|kind| usage[kind] / unit(container, kind)));
                }
            }
            let is_known = self.nodes[node].is_measured();
            expected.reports = if is_known { SETTLING_REPORTS.min(expected.reports + 1) } else { SETTLING_REPORTS };
            if expected.reports == SETTLING_REPORTS {
                rest = plus(rest, expected.usage, -1.0);
            }
        }
        let load = &mut self.nodes[node];
        if load.reported_in.replace(self.round).is_some() {
            load.drift.push(account.node.shares(plus(drift, plus(rest, load.rest, -1.0), 1.0)));
        }
        load.rest = rest;
        self.refresh(node, account);
    }

    /// Ends a round of reports.
    pub(crate) fn close_round(
        &mut self,
        accounts: &[Account],
        load_forecaster: Option<&mut (dyn LoadForecaster + '_)>,
    ) {
        self.round += 1;
        if let Some(sketch) = self.sketch.as_mut().filter(|_| self.round.is_multiple_of(ROUNDS_PER_GENERATION)) {
            sketch.age();
        }
        for (node, account) in accounts.iter().enumerate() {
            self.nodes[node].rise = [0.0; 4];
            if self.nodes[node].reported_in.is_some_and(|round| self.round - round > STALE_ROUNDS.into()) {
                self.nodes[node] = NodeLoad::default();
                self.refresh(node, account);
            }
        }
        let Some(load_forecaster) = load_forecaster else { return };
        let all = (0..self.nodes.len()).flat_map(|node| (0..4).map(move |kind| (node, kind)));
        let is_watched = |load: &NodeLoad, kind: usize| load.is_measured() && load.now[kind] >= MIN_FORESEEN;
        let watched = Vec::from_iter(all.filter(|(node, kind)| is_watched(&self.nodes[*node], *kind)));
        let step = watched.len().div_ceil(MAX_EXAMPLES).max(1);
        let sample = watched.iter().skip(self.round as usize % step).step_by(step);
        load_forecaster
            .learn(&Vec::from_iter(sample.filter_map(|(node, kind)| self.nodes[*node].drift.example(*kind))));
        let windows = Vec::from_iter(watched.iter().map(|(node, kind)| self.nodes[*node].drift.window(*kind, 0)));
        for ((node, kind), rise) in watched.into_iter().zip(load_forecaster.foresee(&windows)) {
            // A fall is not counted on.
            self.nodes[node].rise[kind] = if rise.is_finite() { rise.clamp(0.0, 1.0) } else { 0.0 };
        }
    }
}

/// The sketch holds use as a multiple of this, so that a small workload which shares cells with a large one stays small.
fn unit(container: &Container, kind: usize) -> f32 {
    const WITHOUT_REQUEST: Usage = [100.0, 1e8, 1e7, 1e7];
    if container.request[kind] == 0 { WITHOUT_REQUEST[kind] } else { container.request[kind] as f32 }
}

fn plus(one: Usage, other: Usage, times: f32) -> Usage {
    std::array::from_fn(|kind| one[kind] + times * other[kind])
}
