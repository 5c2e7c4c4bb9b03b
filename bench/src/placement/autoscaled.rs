//! A cluster whose nodes a cluster autoscaler boots and removes. A replay runs its functions' instances on it.
//!
//! The policy sees only the nodes that are up. A container that fits on none of them waits, and the autoscaler boots as
//! many nodes as the waiting containers need. A node that has been empty for a while goes, with its images.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use clap::{Args, value_parser};
use preheat_core::{Duration, Time};
use preheat_placement::{
    Container, ContainerId, Migration, Node, NodeId, NodeInfo, Placer, Power, Report, Resources, WorkloadPlan,
    image_key,
};
use serde::Serialize;

use super::physics::ROUND;
use super::schedulers::{NodeObservation, Scheduler, Spec};
use super::training::{EPISODES, TrainedPolicy};
use super::{papers, traced};

/// The share of its requested memory that a container uses. It is the mean in `preheat place simulate`.
const MEMORY_SHARE: f32 = 0.75;

/// The cluster on which a replay's instances run.
#[derive(Args, Clone, Debug, PartialEq)]
#[command(next_help_heading = "A cluster")]
pub struct ClusterModel {
    /// Run the instances on a cluster that an autoscaler can grow to this many nodes, and report its node-hours
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    #[arg(conflicts_with_all = ["memory_limit_mb", "warm_budget_mb", "park"])]
    pub nodes: Option<u32>,
    /// The memory of a node
    #[arg(long, default_value_t = Self::default().node_memory_mb, value_name = "MB", requires = "nodes")]
    pub node_memory_mb: u32,
    /// How long a new node takes to become ready
    #[arg(long, default_value_t = Self::default().boot_time, value_name = "DURATION", requires = "nodes")]
    #[arg(value_parser = crate::flags::at_most_a_day)]
    pub boot_time: Duration,
    /// How long a node takes to pull a function's image, on top of the start time
    #[arg(long, default_value_t = Self::default().pull_time, value_name = "DURATION", requires = "nodes")]
    #[arg(value_parser = crate::flags::at_most_a_day)]
    pub pull_time: Duration,
    /// How long a node must be empty before the autoscaler removes it
    #[arg(long, default_value_t = Self::default().empty_time, value_name = "DURATION", requires = "nodes")]
    pub empty_time: Duration,
    /// The policy that picks the nodes, as in `preheat place simulate`, such as spread or f-q-lito:plans=off
    #[arg(long, default_value = "f-q-lito", value_name = "POLICY", requires = "nodes")]
    pub placer: Spec,
}

impl Default for ClusterModel {
    fn default() -> Self {
        Self {
            nodes: None,
            node_memory_mb: 8192,
            boot_time: Duration::from_secs(90),
            pull_time: Duration::from_secs(20),
            empty_time: Duration::MINUTE * 10,
            placer: Spec::F_Q_LITO,
        }
    }
}

/// What the cluster did in the scored window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct ClusterFigures {
    /// The time that nodes were up or booting.
    pub node_hours: f64,
    /// The time for which an instance was waiting for room, and no further node could be booted.
    pub full_hours: f64,
    /// The number of nodes that were booted.
    pub boots: u64,
    /// The number of images that were pulled.
    pub pulls: u64,
    /// The number of containers that were moved.
    pub migrations: u64,
}

enum Machine {
    Off,
    Booting { until: Time },
    Up { used_at: Time, pulled_at: BTreeMap<u64, Time> },
}

/// A container, and the instance that it runs.
struct Pod {
    container: Container,
    instance: u64,
    start_time: Duration,
    /// When the container is ready, once it has a node.
    ready_at: Time,
    /// The container that this one replaces when it is ready.
    replaces: Option<ContainerId>,
    busy: Duration,
}

pub(crate) struct AutoscaledCluster<'a> {
    model: &'a ClusterModel,
    scheduler: Box<dyn Scheduler>,
    placer: Placer,
    machines: Vec<(Machine, NodeObservation)>,
    pods: BTreeMap<ContainerId, Pod>,
    /// The container that serves each instance's calls.
    serving: BTreeMap<u64, ContainerId>,
    pending: Vec<ContainerId>,
    next_id: u64,
    now: Time,
    next_round: Time,
    pub(crate) figures: ClusterFigures,
}

impl<'a> AutoscaledCluster<'a> {
    pub(crate) fn new(model: &'a ClusterModel, nodes: u32, seed: u64) -> Result<Self> {
        let loader = || bail!("--placer cannot have lstm=on, which only `preheat place simulate` offers");
        let mut scheduler = TrainedPolicy::new(model.placer, EPISODES, loader)?.scheduler(seed, loader)?;
        let mut placer = scheduler.begin(nodes as usize);
        let capacity = request(model.node_memory_mb);
        for number in 0..nodes {
            let (name, power) = (format!("node-{number}").into(), Power::of_cores(capacity[0] as f32 / 1e3));
            placer.upsert_node(Node { name, capacity, slots: traced::SLOTS, power, ..Node::default() }, true);
        }
        (0..nodes as usize).for_each(|node| _ = placer.upsert_node(placer.state.nodes()[node].node.clone(), false));
        Ok(Self {
            model,
            scheduler,
            placer,
            machines: (0..nodes).map(|_| (Machine::Off, NodeObservation::default())).collect(),
            pods: BTreeMap::new(),
            serving: BTreeMap::new(),
            pending: Vec::new(),
            next_id: 0,
            now: Time::ZERO,
            next_round: Time::ZERO,
            figures: ClusterFigures::default(),
        })
    }

    /// Asks for a container for an instance of a function. `workload` is the function's number.
    pub(crate) fn start(&mut self, instance: u64, workload: usize, memory_mb: u32, start_time: Duration) {
        let container = Container {
            workload: workload as u64,
            images: [format!("function-{workload}")].into(),
            request: request(memory_mb),
            start_seconds: start_time.as_secs_f64() as f32,
            is_movable: true,
            ..Container::default()
        };
        let id = self.add(container, instance, start_time, None);
        self.serving.insert(instance, id);
        self.pending.push(id);
    }

    pub(crate) fn stop(&mut self, instance: u64) {
        let Some(id) = self.serving.remove(&instance) else { return };
        self.pending.retain(|pending| *pending != id);
        self.remove(id);
    }

    pub(crate) fn record_call(&mut self, instance: u64, duration: Duration) {
        if let Some(pod) = self.serving.get(&instance).and_then(|id| self.pods.get_mut(id)) {
            pod.busy += duration;
        }
    }

    /// Takes each function's number, its memory, and the instances that it is expected to have in each slot.
    pub(crate) fn set_plans(&mut self, plans: impl Iterator<Item = (usize, u32, Vec<u32>)>, slot: Duration) {
        let plan = |(workload, mb, counts)| WorkloadPlan { workload: workload as u64, request: request(mb), counts };
        self.placer.set_plans(&Vec::from_iter(plans.map(plan)), slot.as_secs_f64() as f32);
    }

    /// The instances that have no node.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = u64> {
        self.pending.iter().map(|id| self.pods[id].instance)
    }

    /// Advances to `now`. Returns the instances that have been given a node, each with the time when it will be ready.
    pub(crate) fn step(&mut self, now: Time) -> Vec<(u64, Time)> {
        let running = self.machines.iter().filter(|(machine, _)| !matches!(machine, Machine::Off)).count();
        let hours = (now - self.now).ratio(Duration::HOUR);
        self.figures.node_hours += running as f64 * hours;
        self.now = now;
        for node in 0..self.machines.len() {
            if matches!(self.machines[node].0, Machine::Booting { until } if until <= now) {
                self.set(node, Machine::Up { used_at: now, pulled_at: BTreeMap::new() });
            }
        }
        let mut placed = Vec::new();
        for id in std::mem::take(&mut self.pending) {
            match self.place(id, None) {
                Some(ready_at) => placed.push((self.pods[&id].instance, ready_at)),
                None => self.pending.push(id),
            }
        }
        if !self.boot_for_pending() {
            self.figures.full_hours += hours;
        }
        if now >= self.next_round {
            self.next_round = now + Duration::from_secs(ROUND);
            self.finish_migrations();
            self.report();
            self.start_migrations();
            self.remove_empty_nodes();
        }
        placed
    }

    fn add(
        &mut self,
        container: Container,
        instance: u64,
        start_time: Duration,
        replaces: Option<ContainerId>,
    ) -> ContainerId {
        self.next_id += 1;
        let container = Container { id: ContainerId(self.next_id), ..container };
        let pod = Pod { container, instance, start_time, ready_at: Time::NEVER, replaces, busy: Duration::ZERO };
        self.pods.insert(ContainerId(self.next_id), pod);
        ContainerId(self.next_id)
    }

    fn remove(&mut self, id: ContainerId) {
        self.pods.remove(&id);
        self.placer.release(id);
    }

    fn set(&mut self, node: NodeId, machine: Machine) {
        let images = if let Machine::Up { pulled_at, .. } = &machine { Some(pulled_at.keys().copied()) } else { None };
        let is_up = images.is_some();
        let described =
            Node { images: images.into_iter().flatten().collect(), ..self.placer.state.nodes()[node].node.clone() };
        self.placer.upsert_node(described, is_up);
        self.machines[node].0 = machine;
    }

    /// Gives a container a node, and returns when it will be ready.
    fn place(&mut self, id: ContainerId, except: Option<NodeId>) -> Option<Time> {
        let pod = self.pods.get_mut(&id)?;
        let node = self.scheduler.choose(&mut self.placer, &pod.container, except)?;
        self.placer.place(pod.container.clone(), node).ok()?;
        let (Machine::Up { used_at, pulled_at }, observation) = &mut self.machines[node] else { return None };
        (*used_at, observation.has_placement) = (self.now, true);
        let images = pulled_at.len();
        let pulled = *pulled_at.entry(image_key(&pod.container.images[0])).or_insert(self.now + self.model.pull_time);
        pod.ready_at = pulled.max(self.now) + pod.start_time;
        let ready_at = pod.ready_at;
        if pulled_at.len() > images {
            self.figures.pulls += 1;
            let machine = std::mem::replace(&mut self.machines[node].0, Machine::Off);
            self.set(node, machine);
        }
        Some(ready_at)
    }

    /// Boots the nodes that the pending containers need. Returns whether the cluster may have that many.
    fn boot_for_pending(&mut self) -> bool {
        let (mut needed, empty) = (Vec::<NodeInfo>::new(), &self.placer.state.nodes()[0].node);
        for container in self.pending.iter().map(|id| &self.pods[id].container) {
            let fitting = needed.iter().position(|info| info.admit(container).is_ok()).map(|at| needed.remove(at));
            let containers = fitting.into_iter().flat_map(|info| info.containers).chain([container.clone()]);
            needed.push(NodeInfo::new(empty.clone(), containers.collect()));
        }
        let booting = self.machines.iter().filter(|(machine, _)| matches!(machine, Machine::Booting { .. })).count();
        let off = self.machines.iter_mut().filter(|(machine, _)| matches!(machine, Machine::Off));
        let mut missing = needed.len().saturating_sub(booting);
        for (machine, _) in off.take(missing) {
            *machine = Machine::Booting { until: self.now + self.model.boot_time };
            self.figures.boots += 1;
            missing -= 1;
        }
        missing == 0
    }

    /// A container uses the CPU that it requests while it serves a call, and none otherwise. Nothing is slowed down.
    fn report(&mut self) {
        let (mut observations, round) = (Vec::new(), Duration::from_secs(ROUND));
        for (node, (_, observation)) in self.machines.iter_mut().enumerate() {
            let usage = |container: &Container| {
                let pod = self.pods.get_mut(&container.id).filter(|pod| pod.ready_at <= self.now)?;
                let busy = pod.busy.min(round);
                pod.busy = pod.busy - busy;
                let [cpu, memory, ..] = container.request.map(|amount| amount as f32);
                Some((container.id, [cpu * busy.ratio(round) as f32, memory * MEMORY_SHARE, 0.0, 0.0]))
            };
            let containers = Vec::from_iter(self.placer.state.nodes()[node].containers.iter().filter_map(usage));
            let report = Report::of(containers);
            self.placer.report(node, &report);
            observations.push(NodeObservation { usage: report.total, ..std::mem::take(observation) });
        }
        self.scheduler.learn(&mut self.placer, &observations);
    }

    /// As in a real cluster, an instance keeps its old container until the new one is ready.
    fn start_migrations(&mut self) {
        let leaving = Vec::from_iter(self.pods.values().filter_map(|pod| pod.replaces));
        let may_move = |one: &Container| self.pods[&one.id].ready_at <= self.now && !leaving.contains(&one.id);
        let seconds = (self.now - Time::ZERO).as_secs_f64();
        for Migration { container: old, from, .. } in self.placer.migrations(seconds, may_move) {
            let Pod { container, instance, start_time, .. } = &self.pods[&old];
            let new = self.add(container.clone(), *instance, *start_time, Some(old));
            if self.place(new, Some(from)).is_none() {
                self.remove(new);
                continue;
            }
            self.machines[from].1.has_migration = true;
            self.figures.migrations += 1;
        }
    }

    fn finish_migrations(&mut self) {
        let ready = self.pods.iter_mut().filter(|(_, pod)| pod.ready_at <= self.now);
        for (new, old, instance) in
            Vec::from_iter(ready.filter_map(|(id, pod)| Some((*id, pod.replaces.take()?, pod.instance))))
        {
            let is_still_wanted = self.serving.get_mut(&instance).map(|serving| *serving = new).is_some();
            self.remove(if is_still_wanted { old } else { new });
        }
    }

    fn remove_empty_nodes(&mut self) {
        for node in 0..self.machines.len() {
            let Machine::Up { used_at, .. } = &mut self.machines[node].0 else { continue };
            // As in Kubernetes' cluster autoscaler, the time for which a node was kept does not count as empty.
            if !self.placer.state.nodes()[node].containers.is_empty() || self.placer.is_kept(node) {
                *used_at = self.now;
            } else if self.now - *used_at >= self.model.empty_time {
                self.set(node, Machine::Off);
            }
        }
    }
}

/// Returns the resources that go with this much memory, in the ratio of the papers' nodes.
fn request(memory_mb: u32) -> Resources {
    let bytes = u64::from(memory_mb) << 20;
    [bytes * papers::PER_CORE[0] / papers::PER_CORE[1], bytes, 0, 0]
}
