//! The cluster and the synthetic jobs that the papers describe.

use preheat_placement::{Level, Node, Power, Qos, Resources};
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use rand_pcg::Pcg64Mcg;

use super::physics;
use super::world::{Scenario, World};

pub(super) const NODES: usize = 100;
const WORKLOADS: usize = 200;
/// The arrival rate that loads [`NODES`] nodes to about 50%.
const JOBS_PER_SECOND: f64 = 2.4;
const BURSTS_PER_SECOND: f64 = 1.0 / 60.0;
const BURST_SECONDS: f64 = 5.0;
const BURST_JOBS: (f64, f64) = (12.0, 150.0);
const BURST_SHAPE: f64 = 1.5;
/// The resources that come with each core. The papers give CPU, memory and I/O in the ratio 2 : 4 : 1.
pub(super) const PER_CORE: Resources = [1000, 2_000_000_000, 100_000_000, 50_000_000];

/// Creates `count` nodes. Of every ten, six are edge nodes, three are fog nodes and one is a cloud node.
pub(super) fn nodes(count: usize, random: &mut Pcg64Mcg) -> Vec<Node> {
    let node = |number: usize| {
        let (tier, cores, slots, (idle, peak), trust) = match number % 10 {
            9 => ("cloud", 8, 10, (45.0, 100.0), 3..4),
            2 | 5 | 8 => ("fog", 4, 8, (22.0, 52.0), 1..4),
            _ => ("edge", 2, 6, (10.0, 24.0), 0..3),
        };
        Node {
            name: format!("{tier}-{number}").into(),
            capacity: PER_CORE.map(|amount| amount * cores),
            slots,
            trust: Level::ALL[random.random_range(trust)],
            power: physics::varied(Power { idle, peak }, random),
            ..Node::default()
        }
    };
    (0..count).map(node).collect()
}

pub(super) fn world(node_count: usize, jobs: usize, load: f64, scenario: Option<Scenario>, seed: u64) -> World {
    let random = &mut Pcg64Mcg::seed_from_u64(seed);
    let mut world = World::new(nodes(node_count, random), WORKLOADS, random);
    // Inference is heavy on CPU, training on memory, streams on bandwidth and databases on I/O.
    let kind = |workload: usize| {
        let cores = f64::from(random.random_range(1..=4_u8)) / 4.0;
        let mut weights = [(); 4].map(|()| random.random_range(0.4..1.0));
        (weights[workload % 4], weights[0]) = (1.25, 1.0);
        let request = std::array::from_fn(|kind| (PER_CORE[kind] as f64 * cores * weights[kind]) as u64);
        (workload, request, Qos::ALL[random.random_range(0..4)])
    };
    let kinds = Vec::from_iter((0..WORKLOADS).map(kind));

    let (rate, mut now) = (JOBS_PER_SECOND + BURSTS_PER_SECOND, 0.0);
    while world.jobs.len() < jobs {
        now += random.sample::<f64, _>(Exp1) / (rate * (load / 0.5) * node_count as f64 / NODES as f64);
        let pareto = BURST_JOBS.0 / (1.0 - random.random::<f64>()).powf(1.0 / BURST_SHAPE);
        let is_burst = random.random_bool(BURSTS_PER_SECOND / rate);
        let (count, spread) = if is_burst { (pareto.min(BURST_JOBS.1) as usize, BURST_SECONDS) } else { (1, 0.0) };
        let kind = kinds[random.random_range(0..WORKLOADS)];
        for _ in 0..count.min(jobs - world.jobs.len()) {
            let work = (60.0 * (0.8 * random.sample::<f32, _>(StandardNormal)).exp()).min(900.0);
            world.add(now + spread * random.random::<f64>(), work, kind, random);
        }
    }
    world.finish(scenario, random)
}
