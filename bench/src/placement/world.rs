//! The nodes and the jobs of one run.

use std::sync::Arc;

use clap::ValueEnum;
use preheat_placement::{Amounts, Container, ContainerId, Level, Node, Qos};
use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use super::physics::Appetite;

pub(super) const ALLOWED_IMAGE: &str = "allowed";
const FORBIDDEN_SHARE: f64 = 0.01;
const REPEATED_SHARE: f64 = 0.01;
const SPOOFING_SHARE: f64 = 0.1;
const SPOOFED_RATIO: f32 = 3.0;
const BURST_SECONDS: f64 = 60.0;
const BURST_FACTOR: usize = 6;
const FAILING_NODES: usize = 3;

/// The papers' disturbances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Scenario {
    /// Half-way, the three fullest nodes fail for good
    Failure,
    /// Half-way, jobs come six times as fast for a minute
    Burst,
    /// A tenth of the workloads use three times the CPU that they request
    Spoofing,
}

#[derive(Clone, Debug)]
pub(super) struct Job {
    pub(super) arrives: f64,
    /// In seconds, on a node without contention.
    pub(super) work: f32,
    /// Its `workload` is a place among the appetites.
    pub(super) container: Container,
    /// What it uses, relative to its workload.
    pub(super) greed: f32,
    /// Whether it is submitted again once it has been placed.
    pub(super) is_repeated: bool,
}

impl Job {
    pub(super) fn is_forbidden(&self) -> bool {
        self.container.images[0] != ALLOWED_IMAGE
    }
}

#[derive(Clone, Debug)]
pub(super) struct World {
    pub(super) nodes: Vec<Node>,
    pub(super) appetites: Vec<Appetite>,
    /// In order of arrival, once it is finished.
    pub(super) jobs: Vec<Job>,
    /// When, and how many.
    pub(super) failure: Option<(u64, usize)>,
    clearances: Vec<Level>,
    /// Allowed, and forbidden.
    images: [Arc<[String]>; 2],
}

impl World {
    /// With so many workloads, and no jobs yet.
    pub(super) fn new(nodes: Vec<Node>, workloads: usize, random: &mut Pcg64Mcg) -> Self {
        let highest = nodes.iter().map(|node| node.trust).max().unwrap_or_default();
        let level = |draw: f64| Level::ALL[[0.7, 0.85, 0.95].iter().filter(|step| draw > **step).count()].min(highest);
        Self {
            nodes,
            appetites: (0..workloads).map(|_| Appetite::draw(random)).collect(),
            jobs: Vec::new(),
            failure: None,
            clearances: (0..workloads).map(|_| level(random.random())).collect(),
            images: [ALLOWED_IMAGE, "forbidden"].map(|image| Arc::from([image.to_owned()])),
        }
    }

    pub(super) fn add(&mut self, arrives: f64, work: f32, kind: (usize, Amounts, Qos), random: &mut Pcg64Mcg) {
        let (workload, request, qos) = kind;
        let container = Container {
            workload: workload as u64,
            images: self.images[usize::from(random.random_bool(FORBIDDEN_SHARE))].clone(),
            request,
            qos,
            clearance: self.clearances[workload],
            is_movable: true,
            ..Container::default()
        };
        let (greed, is_repeated) = (random.random_range(0.9..1.1), random.random_bool(REPEATED_SHARE));
        self.jobs.push(Job { arrives, work, container, greed, is_repeated });
    }

    pub(super) fn finish(mut self, scenario: Option<Scenario>, random: &mut Pcg64Mcg) -> Self {
        let half = self.last_arrival() / 2.0;
        match scenario {
            None => {}
            Some(Scenario::Failure) => self.failure = Some((half as u64, FAILING_NODES)),
            Some(Scenario::Burst) => {
                let usual = (self.jobs.len() as f64 * (BURST_SECONDS / (2.0 * half)).min(1.0)) as usize;
                let like = |_| Job {
                    arrives: half + random.random_range(0.0..BURST_SECONDS),
                    ..self.jobs[random.random_range(0..self.jobs.len())].clone()
                };
                let more = Vec::from_iter((0..usual * (BURST_FACTOR - 1)).map(like));
                self.jobs.extend(more);
            }
            Some(Scenario::Spoofing) => {
                let spoofing = self.appetites.iter_mut().filter(|_| random.random_bool(SPOOFING_SHARE));
                spoofing.for_each(|appetite| appetite.ratios[0] = SPOOFED_RATIO);
            }
        }
        self.jobs.sort_by(|one, other| one.arrives.total_cmp(&other.arrives));
        self.jobs.iter_mut().zip(0..).for_each(|(job, number)| job.container.id = ContainerId(number));
        self
    }

    fn last_arrival(&self) -> f64 {
        self.jobs.iter().map(|job| job.arrives).fold(0.0, f64::max)
    }

    /// The mean share of the scarcest resource that jobs request.
    pub(super) fn load(&self) -> f64 {
        let seconds = self.last_arrival().max(1.0);
        let jobs = self.jobs.iter().map(|job| (job.container.request, f64::from(job.work).min(seconds - job.arrives)));
        load(&self.nodes, jobs, seconds)
    }
}

/// Of jobs with these requests and lengths, over so many seconds.
pub(super) fn load(nodes: &[Node], jobs: impl Iterator<Item = (Amounts, f64)> + Clone, seconds: f64) -> f64 {
    let share = |kind: usize| {
        let asked: f64 = jobs.clone().map(|(request, work)| request[kind] as f64 * work).sum();
        asked / nodes.iter().map(|node| node.capacity[kind] as f64).sum::<f64>()
    };
    let slots =
        jobs.clone().map(|job| job.1).sum::<f64>() / nodes.iter().map(|node| f64::from(node.slots)).sum::<f64>();
    (0..4).map(share).fold(slots, f64::max) / seconds
}
