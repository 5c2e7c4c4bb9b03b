//! Builds a run's nodes and jobs from a trace. Traces give no real usage, power or trust, so those are drawn at random.

use anyhow::{Result, ensure};
use preheat_placement::{Level, Node, Power, Qos, Resources};
use preheat_traces::tasks::{Task, TaskTrace};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::world::{self, Scenario, World};
use super::{papers, physics};

pub(super) const MAX_JOBS: usize = 2_000_000;
/// The default limit on pods per node in Kubernetes.
pub(super) const SLOTS: u32 = 110;

/// Builds the world of one run. If the trace's load is above `load`, its jobs are sampled.
pub(super) fn world(
    trace: &TaskTrace,
    nodes: usize,
    load: f64,
    scenario: Option<Scenario>,
    seed: u64,
) -> Result<World> {
    let random = &mut Pcg64Mcg::seed_from_u64(seed);
    let machine = |number: usize| {
        let (cores, bytes) = *trace.machines.choose(random)?;
        Some(Node {
            name: format!("machine-{number}").into(),
            capacity: amounts(cores, bytes, cores),
            slots: SLOTS,
            trust: Level::ALL[random.random_range(0..4)],
            power: physics::varied(Power::of_cores(cores as f32), random),
            ..Node::default()
        })
    };
    let nodes = (0..nodes).map(machine).collect::<Option<_>>().unwrap_or_else(|| papers::nodes(nodes, random));

    let request = |task: &Task| amounts(task.cores, task.bytes, 0.0);
    let offered = trace.tasks.iter().map(|task| (request(task), task.seconds * f64::from(task.instances)));
    let kept = (load / world::load(&nodes, offered, trace.seconds)).min(1.0);
    let expected = kept * trace.tasks.iter().map(|task| f64::from(task.instances)).sum::<f64>();
    ensure!(
        expected <= MAX_JOBS as f64,
        "the trace would give {expected:.0} jobs, but the limit is {MAX_JOBS}: lower --nodes or --load"
    );

    let workloads = trace.tasks.iter().map(|task| task.workload + 1).max().unwrap_or(0);
    let mut world = World::new(nodes, workloads, random);
    let classes = Vec::from_iter((0..workloads).map(|_| Qos::ALL[random.random_range(0..4)]));
    for task in &trace.tasks {
        let kind = (task.workload, request(task), task.qos.unwrap_or(classes[task.workload]));
        for _ in 0..(f64::from(task.instances) * kept + random.random::<f64>()) as u64 {
            world.add(task.arrival, task.seconds as f32, kind, random);
        }
    }
    ensure!(!world.jobs.is_empty(), "sampling the trace down to that load leaves no jobs: raise --nodes or --load");
    Ok(world.finish(scenario, random))
}

/// Converts cores and bytes to amounts, adding the bandwidth and I/O that the papers give to `io_cores` cores.
fn amounts(cores: f64, bytes: f64, io_cores: f64) -> Resources {
    let [_, _, bandwidth, io] = papers::PER_CORE.map(|amount| amount as f64 * io_cores);
    [cores * 1000.0, bytes, bandwidth, io].map(|amount| amount.round() as u64)
}
