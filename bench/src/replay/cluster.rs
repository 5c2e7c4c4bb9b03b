//! Runs a replay's instances on a cluster. An instance is then ready only once it has a node and an image.

use std::collections::HashMap;

use preheat_core::{Duration, InstanceId, Time};
use preheat_planner::Planner;

use super::Run;
use super::function::{FunctionReplay, InstanceEvent};
use crate::ClusterFigures;
use crate::placement::AutoscaledCluster;

/// The pools and the cluster take turns of this length.
const STEP: Duration = Duration::SECOND;
/// After the end of the trace, calls go on waiting for a node for this long, plus the time of a boot.
const LAST_WAIT: Duration = Duration::HOUR;

/// The cluster, and how its instances relate to those of the pools.
pub(super) struct ClusterRun<'a> {
    cluster: AutoscaledCluster<'a>,
    /// The number by which the cluster knows each function's instance.
    numbers: HashMap<(usize, InstanceId), u64>,
    instances: HashMap<u64, (usize, InstanceId)>,
    next_number: u64,
    now: Time,
}

impl<'a> ClusterRun<'a> {
    pub(super) fn new(cluster: AutoscaledCluster<'a>) -> Self {
        Self { cluster, numbers: HashMap::new(), instances: HashMap::new(), next_number: 0, now: Time::ZERO }
    }

    fn take_events(&mut self, index: usize, replay: &mut FunctionReplay<'_>) {
        let (memory_mb, start_time) = (replay.memory_mb, replay.record.start_time);
        for (id, event) in replay.record.instance_events.iter_mut().flat_map(|events| events.drain(..)) {
            match event {
                InstanceEvent::Started => {
                    self.next_number += 1;
                    self.numbers.insert((index, id), self.next_number);
                    self.instances.insert(self.next_number, (index, id));
                    self.cluster.start(self.next_number, index, memory_mb, start_time);
                }
                InstanceEvent::Served(duration) => self.cluster.record_call(self.numbers[&(index, id)], duration),
                InstanceEvent::Stopped => {
                    let Some(number) = self.numbers.remove(&(index, id)) else { continue };
                    self.instances.remove(&number);
                    self.cluster.stop(number);
                }
            }
        }
    }
}

impl Run<'_> {
    /// If there is a cluster, runs it and the pools up to `until`.
    pub(super) fn run_cluster(&mut self, until: Time) {
        let Some(cluster_run) = &mut self.cluster_run else { return };
        // Plans and the end of the last turn may have changed any pool, so the first turn visits all of them.
        let mut due = vec![Time::ZERO; self.replays.len()];
        while cluster_run.now < until {
            let now = (cluster_run.now.floor(STEP) + STEP).min(until);
            for (index, (replay, due)) in self.replays.iter_mut().zip(&mut due).enumerate().filter(|one| *one.1.1 < now)
            {
                replay.run_until(now);
                cluster_run.take_events(index, replay);
                *due = replay.next_event();
            }
            for (number, ready_at) in cluster_run.cluster.step(now) {
                let (index, id) = cluster_run.instances[&number];
                self.replays[index].place(now, id, ready_at);
                due[index] = due[index].min(ready_at);
            }
            if now <= self.replay.score_from {
                cluster_run.cluster.figures = ClusterFigures::default();
            }
            cluster_run.now = now;
        }
    }

    /// Tells the placer what the scaler expects.
    pub(super) fn share_plans(&mut self, planner: &Planner, indices: &HashMap<&str, usize>) {
        let Some(cluster_run) = &mut self.cluster_run else { return };
        let plans = planner.instances_ahead().map(|(name, counts)| {
            let index = indices[&**name];
            (index, self.replays[index].memory_mb, counts.to_vec())
        });
        cluster_run.cluster.set_plans(plans, self.replay.model.slots().length);
    }

    /// Ends the cluster's part, and returns its figures at the end of the trace. The cluster first runs on for the calls
    /// that still wait. Those whose function then lacks a node are refused.
    pub(super) fn leave_cluster(&mut self) -> Option<ClusterFigures> {
        let figures = self.cluster_run.as_ref()?.cluster.figures;
        let (mut now, last) = (self.end, self.end + self.replay.model.cluster.boot_time + LAST_WAIT);
        while now < last && self.replays.iter_mut().any(|replay| replay.simulator.pool().waiting() > 0) {
            now = now + Duration::MINUTE;
            self.run_cluster(now);
        }
        let cluster_run = self.cluster_run.take()?;
        for (index, _) in cluster_run.cluster.waiting().map(|number| cluster_run.instances[&number]) {
            self.replays[index].change_pool(now, |pool| pool.close(now));
        }
        for replay in &mut self.replays {
            (replay.simulator.start_time, replay.record.instance_events) = (replay.record.start_time, None);
        }
        Some(figures)
    }
}
