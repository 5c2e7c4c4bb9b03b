//! Each node's real load: its last report, corrected for the containers that have come and gone since.

use fnv::FnvHashMap;

use crate::load_forecaster::Drift;
use crate::sketch::Sketch;
use crate::{Container, ContainerId, LoadForecaster, NodeId, NodeInfo, Resource, Shares, Usage};

/// After this many reports, a container that no report lists is assumed to be included in its node's total.
const SETTLING_REPORTS: u8 = 3;
/// After this many rounds without a report, a node's load is estimated from its containers alone.
const STALE_ROUNDS: u32 = 4;
const ROUNDS_PER_GENERATION: u64 = 120;
/// A workload that has not been measured may use far more than it requests, and a burst of it would fill a node.
const UNKNOWN_RATIO: f32 = 1.75;
/// A load below this is too far from any limit to be worth a forecast.
const MIN_FORECAST_LOAD: f32 = 0.25;
const MAX_EXAMPLES: usize = 128;

/// What an agent has measured.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// The usage of the whole node.
    pub total: Usage,
    /// The usage of each running container that could be measured.
    pub containers: Vec<(ContainerId, Usage)>,
}

impl Report {
    /// Creates the report of a node on which nothing runs but these containers.
    pub fn of(containers: Vec<(ContainerId, Usage)>) -> Self {
        Self { total: containers.iter().fold([0.0; 4], |total, (_, usage)| plus(total, *usage, 1.0)), containers }
    }
}

#[derive(Clone, Default)]
pub(crate) struct NodeLoad {
    pub(crate) now: Shares,
    pub(crate) rise: Shares,
    /// The part of the node's usage that its containers do not account for.
    rest: Usage,
    last_report_round: Option<u64>,
    drift: Drift,
    /// For this many more rounds, the node is being emptied.
    pub(crate) draining_rounds: u64,
    /// For this many more rounds, the node is kept for the scaler's plans.
    pub(crate) kept_rounds: u64,
}

impl NodeLoad {
    pub(crate) fn is_measured(&self) -> bool {
        self.last_report_round.is_some()
    }

    pub(crate) fn forecast(&self) -> Shares {
        std::array::from_fn(|kind| self.now[kind] + self.rise[kind])
    }
}

#[derive(Clone, Copy)]
struct ExpectedUsage {
    usage: Usage,
    reports: u8,
    is_measured: bool,
    added_in_round: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Loads {
    pub(crate) nodes: Vec<NodeLoad>,
    containers: FnvHashMap<ContainerId, ExpectedUsage>,
    sketch: Option<Sketch>,
    round: u64,
    /// Whether any report has listed a container. Until one does, `UNKNOWN_RATIO` is not applied, because no
    /// measurement would ever replace that estimate.
    has_measured: bool,
}

impl Loads {
    pub(crate) fn new(has_sketch: bool) -> Self {
        Self { sketch: has_sketch.then(Sketch::default), ..Self::default() }
    }

    /// Estimates a container's usage from its own measurements, or else its workload's, or else its requests.
    pub(crate) fn usage(&self, container: &Container) -> Usage {
        let known = self.containers.get(&container.id).map(|expected| expected.usage);
        let safety_factor = if self.has_measured { UNKNOWN_RATIO } else { 1.0 };
        let requested = std::array::from_fn(|kind| {
            container.request[kind] as f32 * if kind == Resource::Memory as usize { 1.0 } else { safety_factor }
        });
        let sketched = || {
            let ratios = self.sketch.as_ref()?.estimate(container.workload)?;
            Some(std::array::from_fn(|kind| ratios[kind] * unit(container, kind)))
        };
        known.or_else(sketched).unwrap_or(requested)
    }

    pub(crate) fn add(&mut self, container: &Container) {
        let expected =
            ExpectedUsage { usage: self.usage(container), reports: 0, is_measured: false, added_in_round: self.round };
        self.containers.entry(container.id).or_insert(expected);
    }

    /// Returns the number of rounds since the container was added.
    pub(crate) fn age(&self, container: ContainerId) -> u64 {
        self.containers.get(&container).map_or(0, |expected| self.round - expected.added_in_round)
    }

    pub(crate) fn measured_containers(&self) -> usize {
        self.containers.values().filter(|expected| expected.is_measured).count()
    }

    /// Returns the share of its requested CPU that a container uses, up to 1.
    pub(crate) fn busy_share(&self, container: &Container) -> f32 {
        (self.usage(container)[Resource::Cpu as usize] / unit(container, Resource::Cpu as usize)).min(1.0)
    }

    pub(crate) fn mark_draining(&mut self, node: NodeId, rounds: u64) {
        self.nodes[node].draining_rounds = rounds;
    }

    pub(crate) fn remove(&mut self, container: ContainerId) {
        self.containers.remove(&container);
    }

    /// Recomputes a node's load. This must be called after any change to the node's info.
    pub(crate) fn refresh(&mut self, node: NodeId, info: &NodeInfo) {
        self.nodes.resize_with(self.nodes.len().max(node + 1), NodeLoad::default);
        if !info.is_open {
            self.nodes[node] = NodeLoad::default();
        }
        let total = info.containers.iter().fold(self.nodes[node].rest, |sum, one| plus(sum, self.usage(one), 1.0));
        self.nodes[node].now = info.node.shares(total).map(|share| share.max(0.0));
    }

    pub(crate) fn report(&mut self, node: NodeId, info: &NodeInfo, report: &Report) {
        let (mut rest, mut drift) = (report.total, [0.0; 4]);
        self.has_measured |= !report.containers.is_empty();
        let measured = FnvHashMap::from_iter(report.containers.iter().copied());
        for container in &info.containers {
            let Some(expected) = self.containers.get_mut(&container.id) else { continue };
            if let Some(&usage) = measured.get(&container.id) {
                if expected.reports >= SETTLING_REPORTS {
                    drift = plus(drift, plus(usage, expected.usage, -1.0), 1.0);
                }
                (expected.usage, expected.reports, expected.is_measured) = (usage, SETTLING_REPORTS, true);
                if let Some(sketch) = &mut self.sketch {
                    sketch.record(container.workload, std::array::from_fn(|kind| usage[kind] / unit(container, kind)));
                }
            }
            let is_known = self.nodes[node].is_measured();
            expected.reports = if is_known { SETTLING_REPORTS.min(expected.reports + 1) } else { SETTLING_REPORTS };
            if expected.reports == SETTLING_REPORTS {
                rest = plus(rest, expected.usage, -1.0);
            }
        }
        let load = &mut self.nodes[node];
        if load.last_report_round.replace(self.round).is_some() {
            load.drift.push(info.node.shares(plus(drift, plus(rest, load.rest, -1.0), 1.0)));
        }
        load.rest = rest;
        self.refresh(node, info);
    }

    /// Ends a round of reports.
    pub(crate) fn close_round(&mut self, infos: &[NodeInfo], load_forecaster: Option<&mut (dyn LoadForecaster + '_)>) {
        self.round += 1;
        if let Some(sketch) = self.sketch.as_mut().filter(|_| self.round.is_multiple_of(ROUNDS_PER_GENERATION)) {
            sketch.rotate();
        }
        for (node, info) in infos.iter().enumerate() {
            let NodeLoad { rise, draining_rounds, kept_rounds, .. } = &mut self.nodes[node];
            (*rise, *draining_rounds, *kept_rounds) =
                ([0.0; 4], draining_rounds.saturating_sub(1), kept_rounds.saturating_sub(1));
            if self.nodes[node].last_report_round.is_some_and(|round| self.round - round > STALE_ROUNDS.into()) {
                self.nodes[node] = NodeLoad::default();
                self.refresh(node, info);
            }
        }
        let Some(load_forecaster) = load_forecaster else { return };
        let all = (0..self.nodes.len()).flat_map(|node| (0..4).map(move |kind| (node, kind)));
        let is_watched = |load: &NodeLoad, kind: usize| load.is_measured() && load.now[kind] >= MIN_FORECAST_LOAD;
        let watched = Vec::from_iter(all.filter(|(node, kind)| is_watched(&self.nodes[*node], *kind)));
        let step = watched.len().div_ceil(MAX_EXAMPLES).max(1);
        let sample = watched.iter().skip(self.round as usize % step).step_by(step);
        load_forecaster
            .learn(&Vec::from_iter(sample.filter_map(|(node, kind)| self.nodes[*node].drift.example(*kind))));
        let windows = Vec::from_iter(watched.iter().map(|(node, kind)| self.nodes[*node].drift.window(*kind, 0)));
        for ((node, kind), rise) in watched.into_iter().zip(load_forecaster.predict(&windows)) {
            // A predicted fall is ignored, because relying on it could overload the node.
            self.nodes[node].rise[kind] = if rise.is_finite() { rise.clamp(0.0, 1.0) } else { 0.0 };
        }
    }
}

/// Returns the unit in which the sketch stores a container's usage. Relative units keep the estimate for a small
/// workload small, even if it shares cells with a large one.
fn unit(container: &Container, kind: usize) -> f32 {
    const WITHOUT_REQUEST: Usage = [100.0, 1e8, 1e7, 1e7];
    if container.request[kind] == 0 { WITHOUT_REQUEST[kind] } else { container.request[kind] as f32 }
}

fn plus(one: Usage, other: Usage, times: f32) -> Usage {
    std::array::from_fn(|kind| one[kind] + times * other[kind])
}
