//! Runs a world second by second. A policy sees the placer's cluster state and the nodes' reports, and nothing else.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::time::Instant;

use preheat_placement::{AllowedImages, Container, ContainerId, Migration, NodeId, Placer, Qos, Report, Usage};

use super::figures::{Figures, Tally};
use super::physics::{self, QUEUE_TIMEOUT_SECONDS, ROUND, SLEEP_AFTER_SECONDS, START_SECONDS, WAKING_SECONDS};
use super::schedulers::{NodeObservation, Scheduler};
use super::world::{ALLOWED_IMAGE, World};

/// A container's ID is its job's number, plus this amount for each migration.
const GENERATION: u64 = 1 << 32;

/// A job's container on a node. A job has two containers while it migrates.
struct Resident {
    job: usize,
    id: ContainerId,
    starts: f64,
    leaves: f64,
    /// The usage summed over the seconds of this round in which the container ran, and the number of those seconds.
    used: (Usage, f32),
}

#[derive(Default)]
struct Machine {
    residents: Vec<Resident>,
    awake_from: f64,
    sleeps_from: f64,
    has_failed: bool,
    observation: NodeObservation,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    done: f32,
    containers: u8,
    is_over: bool,
    waits_since: f64,
    is_displaced: bool,
    /// The job's share of the energy that its nodes have used.
    joules: f32,
}

struct Engine<'a> {
    world: &'a World,
    scheduler: &'a mut dyn Scheduler,
    placer: Placer,
    machines: Vec<Machine>,
    progress: Vec<Progress>,
    queue: BTreeSet<(Reverse<Qos>, usize)>,
    /// For each workload, the second for which its usage ratios were last computed, and those ratios.
    usage_cache: Vec<(u64, Usage)>,
    tally: Tally,
    second: u64,
}

pub(super) fn run(world: &World, scheduler: &mut dyn Scheduler) -> Figures {
    let mut placer = scheduler.begin(world.nodes.len());
    placer.images = scheduler.checks_images().then(|| AllowedImages::new([ALLOWED_IMAGE.to_owned()].into()));
    world.nodes.iter().for_each(|node| _ = placer.upsert_node(node.clone(), true));
    let mut engine = Engine {
        world,
        scheduler,
        placer,
        machines: world.nodes.iter().map(|_| Machine::default()).collect(),
        progress: world.jobs.iter().map(|job| Progress { waits_since: job.arrival, ..Progress::default() }).collect(),
        queue: BTreeSet::new(),
        usage_cache: vec![(u64::MAX, [0.0; 4]); world.usage_profiles.len()],
        tally: Tally { speeds: vec![(0.0, 0); world.usage_profiles.len()], ..Tally::default() },
        second: 0,
    };
    let mut arrivals = world.jobs.iter().enumerate().peekable();
    while arrivals.peek().is_some() || engine.is_busy() {
        while let Some((number, job)) = arrivals.next_if(|(_, job)| job.arrival <= engine.second as f64) {
            engine.queue.insert((Reverse(job.container.qos), number));
            *(if job.is_forbidden() { &mut engine.tally.invalid } else { &mut engine.tally.allowed }) += 1;
        }
        if let Some((_, count)) = world.failure.filter(|failure| failure.0 == engine.second) {
            engine.fail(count);
        }
        engine.place_waiting();
        (0..world.nodes.len()).for_each(|node| engine.work(node));
        engine.second += 1;
        if engine.second.is_multiple_of(ROUND) {
            engine.close_round();
        }
    }
    engine.tally.figures()
}

impl Engine<'_> {
    fn now(&self) -> f64 {
        self.second as f64
    }

    fn is_busy(&self) -> bool {
        !self.queue.is_empty() || self.machines.iter().any(|machine| !machine.residents.is_empty())
    }

    fn place_waiting(&mut self) {
        let mut unplaceable = HashSet::new();
        for entry @ (_, number) in std::mem::take(&mut self.queue) {
            let job = &self.world.jobs[number];
            let kind = (job.container.request, job.container.clearance);
            let began = Instant::now();
            let choice = match self.placer.check_container(&job.container) {
                Ok(()) if unplaceable.contains(&kind) => None,
                Ok(()) => {
                    let choice = self.scheduler.choose(&mut self.placer, &job.container, None);
                    self.tally.decisions.push(began.elapsed());
                    choice
                }
                Err(_) => {
                    self.tally.blocked += 1;
                    continue;
                }
            };
            if let Some(node) = choice.filter(|node| self.start(number, job.container.clone(), *node, 0.0).is_some()) {
                if job.is_repeated {
                    self.tally.invalid += 1;
                    self.tally.blocked += u32::from(self.placer.place(job.container.clone(), node).is_err());
                }
            } else if self.now() - self.progress[number].waits_since < QUEUE_TIMEOUT_SECONDS {
                unplaceable.insert(kind);
                self.queue.insert(entry);
            } else {
                self.end(number, None);
            }
        }
    }

    /// Places a container and returns the time at which it will be running, or `None` if the placer refuses it.
    fn start(&mut self, job: usize, container: Container, node: NodeId, pause: f64) -> Option<f64> {
        let (id, now, jobs) = (container.id, self.now(), &self.world.jobs);
        self.placer.place(container, node).ok()?;
        let machine = &mut self.machines[node];
        if machine.residents.is_empty() && now >= machine.sleeps_from {
            machine.awake_from = now + WAKING_SECONDS;
        }
        let up = machine.awake_from.max(now) + START_SECONDS;
        machine.residents.push(Resident { job, id, starts: up + pause, leaves: f64::MAX, used: Default::default() });
        (machine.observation.has_placement, machine.sleeps_from) = (true, f64::MAX);
        self.progress[job].containers += 1;
        if std::mem::take(&mut self.progress[job].is_displaced) {
            self.tally.figures.recovery_seconds =
                self.tally.figures.recovery_seconds.max(up - self.progress[job].waits_since);
        }

        let limits = &self.world.nodes[node];
        let requested =
            |kind: usize| machine.residents.iter().map(|one| jobs[one.job].container.request[kind]).sum::<u64>();
        let is_over = (0..4).any(|kind| requested(kind) > limits.capacity[kind])
            || machine.residents.len() > limits.slots as usize;
        let is_invalid = jobs[job].is_forbidden() || jobs[job].container.clearance > limits.trust || machine.has_failed;
        self.tally.figures.violations += f64::from(is_over || is_invalid);
        Some(up)
    }

    /// Simulates one second on one node.
    fn work(&mut self, number: NodeId) {
        let (now, node, machine) = (self.now(), &self.world.nodes[number], &mut self.machines[number]);
        let mut demand = [0.0; 4];
        for resident in machine.residents.iter_mut().filter(|resident| resident.starts <= now) {
            let job = &self.world.jobs[resident.job];
            let cached = &mut self.usage_cache[job.container.workload as usize];
            if cached.0 != self.second {
                *cached = (self.second, self.world.usage_profiles[job.container.workload as usize].at(self.second));
            }
            for (kind, demand) in demand.iter_mut().enumerate() {
                let used = job.container.request[kind] as f32 * cached.1[kind] * job.usage_factor;
                *demand += used;
                resident.used.0[kind] += used;
            }
            resident.used.1 += 1.0;
        }
        let shares = node.shares(demand);
        let (speed, watts) =
            (physics::speed(shares), physics::watts(node.power, shares[0], now >= machine.sleeps_from));
        self.tally.joules += if machine.has_failed { 0.0 } else { f64::from(watts) };
        machine.observation.slowdown += (1.0 - speed) / ROUND as f32;
        if machine.residents.is_empty() {
            return;
        }

        let mut residents = std::mem::take(&mut machine.residents);
        let requested = self.placer.state.nodes()[number].requested[0].max(1) as f32;
        residents.retain(|resident| {
            let (job, progress) = (&self.world.jobs[resident.job], &mut self.progress[resident.job]);
            progress.joules += watts * job.container.request[0] as f32 / requested;
            if resident.starts <= now && !progress.is_over {
                let needed = (job.work - progress.done) / speed;
                progress.done += speed;
                if needed <= 1.0 {
                    self.end(resident.job, Some(now + f64::from(needed)));
                }
            }
            let stays = !self.progress[resident.job].is_over && now + 1.0 < resident.leaves;
            if !stays {
                self.vacate(resident);
            }
            stays
        });
        if residents.is_empty() {
            self.machines[number].sleeps_from = now + 1.0 + SLEEP_AFTER_SECONDS;
        }
        self.machines[number].residents = residents;
    }

    /// Removes a container. An unfinished job that has no container left is queued to start again from the beginning.
    fn vacate(&mut self, resident: &Resident) {
        self.placer.release(resident.id);
        let (now, progress) = (self.now(), &mut self.progress[resident.job]);
        progress.containers -= 1;
        if progress.containers == 0 && !progress.is_over {
            (progress.done, progress.waits_since, progress.is_displaced) = (0.0, now, true);
            self.queue.insert((Reverse(self.world.jobs[resident.job].container.qos), resident.job));
        }
    }

    fn end(&mut self, number: usize, finished: Option<f64>) {
        let job = &self.world.jobs[number];
        let taken = finished.map(|finished| (finished - job.arrival) as f32);
        let is_late = taken.is_none_or(|taken| taken - job.work > job.container.qos.deadline());
        self.progress[number].is_over = true;
        let watts_per_core =
            self.progress[number].joules / job.work.max(1.0) / job.container.request[0].max(1) as f32 * 1e3;
        self.scheduler.ended(job.container.id, is_late, watts_per_core);
        if !job.is_forbidden() {
            self.tally.completed += u32::from(finished.is_some());
            self.tally.in_time += u32::from(!is_late);
            let speeds = &mut self.tally.speeds[job.container.workload as usize];
            *speeds = (speeds.0 + f64::from(taken.map_or(0.0, |taken| job.work / taken)), speeds.1 + 1);
        }
    }

    fn fail(&mut self, count: usize) {
        let mut fullest = Vec::from_iter(0..self.machines.len());
        fullest.sort_by_key(|node| Reverse(self.machines[*node].residents.len()));
        for node in fullest.into_iter().take(count) {
            self.machines[node].has_failed = true;
            std::mem::take(&mut self.machines[node].residents).iter().for_each(|resident| self.vacate(resident));
            self.placer.upsert_node(self.world.nodes[node].clone(), false);
        }
    }

    fn close_round(&mut self) {
        let mut observations = Vec::with_capacity(self.machines.len());
        for (node, machine) in self.machines.iter_mut().enumerate() {
            let ran = machine.residents.iter_mut().filter(|resident| resident.used.1 > 0.0);
            let containers = Vec::from_iter(ran.map(|resident| {
                let (sum, seconds) = std::mem::take(&mut resident.used);
                (resident.id, sum.map(|sum| sum / seconds))
            }));
            let report = Report::of(containers);
            self.placer.report(node, &report);
            observations.push(NodeObservation { usage: report.total, ..std::mem::take(&mut machine.observation) });
        }
        self.tally.rounds += 1;
        self.tally.imbalance += imbalance(&self.placer);
        self.scheduler.learn(&mut self.placer, &observations);
        let (now, progress) = (self.now(), &self.progress);
        let is_settled = |container: &Container| progress[(container.id.0 % GENERATION) as usize].containers == 1;
        for migration in self.placer.migrations(now, is_settled) {
            self.migrate(migration);
        }
    }

    fn migrate(&mut self, Migration { container: id, from, .. }: Migration) -> Option<()> {
        let job = (id.0 % GENERATION) as usize;
        let successor = Container { id: ContainerId(id.0 + GENERATION), ..self.world.jobs[job].container.clone() };
        let node = self.scheduler.choose(&mut self.placer, &successor, Some(from))?;
        let pause = physics::migration_pause(successor.request);
        let up = self.start(job, successor, node, pause)?;
        self.machines[from].residents.iter_mut().find(|resident| resident.id == id)?.leaves = up;
        self.machines[from].observation.has_migration = true;
        self.tally.figures.migrations += 1.0;
        Some(())
    }
}

/// Computes the papers' objective: the distance of requested shares from the cluster's mean, averaged over nodes and
/// resources. Nodes with more urgent containers count less.
fn imbalance(placer: &Placer) -> f64 {
    let infos = placer.state.nodes();
    let shares = Vec::from_iter(infos.iter().map(|one| one.node.shares(one.requested.map(|amount| amount as f32))));
    let means: [f32; 4] =
        std::array::from_fn(|kind| shares.iter().map(|one| one[kind]).sum::<f32>() / shares.len() as f32);
    let weighted = infos.iter().zip(&shares).map(|(info, shares)| {
        let priorities: f32 = info.containers.iter().map(|container| container.qos.priority()).sum();
        let distance: f32 = (0..4).map(|kind| (shares[kind] - means[kind]).abs()).sum();
        f64::from(distance * (1.0 - priorities / info.containers.len().max(1) as f32))
    });
    weighted.sum::<f64>() / (4 * infos.len()) as f64
}
