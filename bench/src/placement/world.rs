//! The nodes and the jobs of one run.

use std::sync::Arc;

use clap::ValueEnum;
use preheat_placement::{Container, ContainerId, Level, Node, Qos, Resources};
use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use super::physics::{self, UsageProfile};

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
    /// Halfway through the run, the three fullest nodes fail permanently
    Failure,
    /// Halfway through the run, jobs arrive six times as fast for a minute
    Burst,
    /// A tenth of the workloads use three times the CPU that they request
    Spoofing,
}

#[derive(Clone, Debug)]
pub(super) struct Job {
    pub(super) arrival: f64,
    /// The seconds that the job takes on a node without contention.
    pub(super) work: f32,
    /// The job's container, whose `workload` is an index into [`World::usage_profiles`].
    pub(super) container: Container,
    /// The job's usage relative to its workload's profile.
    pub(super) usage_factor: f32,
    /// Whether the job is submitted a second time after it has been placed.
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
    pub(super) usage_profiles: Vec<UsageProfile>,
    /// The jobs, which [`Self::finish`] sorts by arrival time.
    pub(super) jobs: Vec<Job>,
    /// The second at which nodes fail, and the number that fail.
    pub(super) failure: Option<(u64, usize)>,
    clearances: Vec<Level>,
    /// The image list of an allowed job and that of a forbidden job.
    images: [Arc<[String]>; 2],
}

impl World {
    /// Creates a world with `workloads` workloads and no jobs.
    pub(super) fn new(nodes: Vec<Node>, workloads: usize, random: &mut Pcg64Mcg) -> Self {
        let highest = nodes.iter().map(|node| node.trust).max().unwrap_or_default();
        let level = |draw: f64| Level::ALL[[0.7, 0.85, 0.95].iter().filter(|step| draw > **step).count()].min(highest);
        Self {
            nodes,
            usage_profiles: (0..workloads).map(|_| UsageProfile::draw(random)).collect(),
            jobs: Vec::new(),
            failure: None,
            clearances: (0..workloads).map(|_| level(random.random())).collect(),
            images: [ALLOWED_IMAGE, "forbidden"].map(|image| Arc::from([image.to_owned()])),
        }
    }

    pub(super) fn add(&mut self, arrival: f64, work: f32, kind: (usize, Resources, Qos), random: &mut Pcg64Mcg) {
        let (workload, request, qos) = kind;
        let container = Container {
            workload: workload as u64,
            images: self.images[usize::from(random.random_bool(FORBIDDEN_SHARE))].clone(),
            request,
            qos,
            clearance: self.clearances[workload],
            start_seconds: (physics::START_SECONDS + physics::migration_pause(request)) as f32,
            is_movable: true,
            ..Container::default()
        };
        let (usage_factor, is_repeated) = (random.random_range(0.9..1.1), random.random_bool(REPEATED_SHARE));
        self.jobs.push(Job { arrival, work, container, usage_factor, is_repeated });
    }

    pub(super) fn finish(mut self, scenario: Option<Scenario>, random: &mut Pcg64Mcg) -> Self {
        let half = self.last_arrival() / 2.0;
        match scenario {
            None => {}
            Some(Scenario::Failure) => self.failure = Some((half as u64, FAILING_NODES)),
            Some(Scenario::Burst) => {
                let normal_count = (self.jobs.len() as f64 * (BURST_SECONDS / (2.0 * half)).min(1.0)) as usize;
                let extra_job = |_| Job {
                    arrival: half + random.random_range(0.0..BURST_SECONDS),
                    ..self.jobs[random.random_range(0..self.jobs.len())].clone()
                };
                let more = Vec::from_iter((0..normal_count * (BURST_FACTOR - 1)).map(extra_job));
                self.jobs.extend(more);
            }
            Some(Scenario::Spoofing) => {
                let spoofing = self.usage_profiles.iter_mut().filter(|_| random.random_bool(SPOOFING_SHARE));
                spoofing.for_each(|profile| profile.ratios[0] = SPOOFED_RATIO);
            }
        }
        self.jobs.sort_by(|one, other| one.arrival.total_cmp(&other.arrival));
        self.jobs.iter_mut().zip(0..).for_each(|(job, number)| job.container.id = ContainerId(number));
        self
    }

    fn last_arrival(&self) -> f64 {
        self.jobs.iter().map(|job| job.arrival).fold(0.0, f64::max)
    }

    /// Returns the mean share of the scarcest resource that the jobs request.
    pub(super) fn load(&self) -> f64 {
        let seconds = self.last_arrival().max(1.0);
        let jobs = self.jobs.iter().map(|job| (job.container.request, f64::from(job.work).min(seconds - job.arrival)));
        load(&self.nodes, jobs, seconds)
    }
}

/// Returns the mean share of the scarcest resource that jobs with these requests and durations take over `seconds`.
pub(super) fn load(nodes: &[Node], jobs: impl Iterator<Item = (Resources, f64)> + Clone, seconds: f64) -> f64 {
    let share = |kind: usize| {
        let asked: f64 = jobs.clone().map(|(request, work)| request[kind] as f64 * work).sum();
        asked / nodes.iter().map(|node| node.capacity[kind] as f64).sum::<f64>()
    };
    let slots =
        jobs.clone().map(|job| job.1).sum::<f64>() / nodes.iter().map(|node| f64::from(node.slots)).sum::<f64>();
    (0..4).map(share).fold(slots, f64::max) / seconds
}
