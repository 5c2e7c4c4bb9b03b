//! Maps instances to pods. A pool gives an instance its id before Kubernetes has created a pod for it.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::time::Duration;

use preheat_cluster::Move;
use preheat_core::InstanceId;
use tokio::time::Instant;

use super::Pod;

/// A pod that is still ready this long after it was offered for removal was not removed, and can serve again.
const REMOVAL_GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct PodMap {
    instances: BTreeMap<InstanceId, Binding>,
    /// The pods that were offered for removal, each with the time until which it gets no calls.
    offered: HashMap<String, Instant>,
    /// A ready pod that the placer is moving, and whether it should get no more calls.
    moving: Option<(String, bool)>,
}

enum Binding {
    Waiting(Instant),
    Bound(Pod),
    /// The pod accepts no more calls, and the instance is finishing those that it has.
    Lost(Pod),
}

impl PodMap {
    pub(super) fn add(&mut self, id: InstanceId, now: Instant) {
        self.instances.insert(id, Binding::Waiting(now));
    }

    pub(super) fn remove(&mut self, id: InstanceId) -> bool {
        self.instances.remove(&id).is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.instances.is_empty()
    }

    /// The number of instances that are bound to a ready pod.
    pub(super) fn bound(&self) -> usize {
        self.instances.values().filter(|binding| matches!(binding, Binding::Bound(_))).count()
    }

    /// The replicas that the Deployment should have.
    pub(super) fn wanted(&self) -> u32 {
        let instances = self.instances.values().filter(|binding| !matches!(binding, Binding::Lost(_))).count() as u32;
        instances + u32::from(self.moving.is_some() && !self.instances.is_empty())
    }

    /// Records which pod is being moved. A move needs one extra replica: first for the replacement, and then for the
    /// old pod until it is evicted.
    pub(super) fn track_move(&mut self, pod_move: Option<&Move>, pods: &[Pod]) {
        let is_there = |pod_move: &&Move| pods.iter().any(|pod| pod.name == pod_move.pod && pod.is_ready);
        self.moving = pod_move.filter(is_there).map(|pod_move| (pod_move.pod.clone(), pod_move.is_draining));
    }

    /// The pod that is being moved, once it has no calls and will get none.
    pub(super) fn drained(&self) -> Option<&str> {
        let has = |name: &str| {
            self.instances
                .values()
                .any(|binding| matches!(binding, Binding::Bound(pod) | Binding::Lost(pod) if pod.name == name))
        };
        self.draining().filter(|name| !has(name))
    }

    fn draining(&self) -> Option<&str> {
        self.moving.as_ref().filter(|moving| moving.1).map(|moving| moving.0.as_str())
    }

    /// The instances that have no pod, oldest first, each with the time when it began to wait.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (InstanceId, Instant)> {
        self.instances
            .iter()
            .filter_map(|(id, binding)| if let Binding::Waiting(since) = binding { Some((*id, *since)) } else { None })
    }

    /// Marks and returns the instances whose pods are no longer ready or have been replaced in a move. `pods` must be
    /// sorted by name.
    pub(super) fn mark_lost(&mut self, pods: &[Pod]) -> Vec<InstanceId> {
        let is_ready =
            |pod: &Pod| pods.binary_search_by_key(&&pod.name, |pod| &pod.name).is_ok_and(|at| pods[at] == *pod);
        // A pod that is being moved serves until another can take over.
        let has_successor = self.spare(pods).any(|pod| !self.offered.contains_key(&pod.name));
        let (mut lost, leaving) = (Vec::new(), self.draining().filter(|_| has_successor).map(String::from));
        for (id, binding) in &mut self.instances {
            if let Binding::Bound(pod) = binding
                && (!is_ready(pod) || leaving.as_ref() == Some(&pod.name))
            {
                *binding = Binding::Lost(pod.clone());
                lost.push(*id);
            }
        }
        lost
    }

    /// Gives ready pods to the instances that have none.
    pub(super) fn bind(&mut self, pods: &[Pod], now: Instant) -> Vec<(InstanceId, SocketAddr)> {
        self.offered.retain(|_, until| now < *until);
        let free = self.spare(pods).filter(|pod| !self.offered.contains_key(&pod.name));
        let pairs = Vec::from_iter(self.waiting().map(|(id, _)| id).zip(free.cloned()));
        let bound = pairs.iter().map(|(id, pod)| (*id, pod.address)).collect();
        self.instances.extend(pairs.into_iter().map(|(id, pod)| (id, Binding::Bound(pod))));
        bound
    }

    /// Offers for removal the ready pods that no instance has or waits for, and returns their names. They get no calls
    /// until `REMOVAL_GRACE` after [`Self::start_removal_grace`].
    pub(super) fn offer_spare(&mut self, pods: &[Pod], now: Instant) -> Vec<String> {
        let spare = Vec::from_iter(self.spare(pods).skip(self.waiting().count()).map(|pod| pod.name.clone()));
        self.offered.extend(spare.iter().map(|name| (name.clone(), now + Duration::from_secs(3600))));
        spare
    }

    /// Starts the grace period of the offered pods. Call it when the write that may remove them has ended.
    pub(super) fn start_removal_grace(&mut self, now: Instant) {
        self.offered.values_mut().for_each(|until| *until = (*until).min(now + REMOVAL_GRACE));
    }

    /// The next time at which a pod may become free for a waiting instance without any event.
    pub(super) fn next_free(&self) -> Option<Instant> {
        self.waiting().next().and(self.offered.values().min().copied())
    }

    fn spare<'a>(&self, pods: &'a [Pod]) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let taken = self.instances.values().filter_map(|binding| match binding {
            Binding::Bound(pod) | Binding::Lost(pod) => Some(pod.name.clone()),
            Binding::Waiting(_) => None,
        });
        let taken = std::collections::HashSet::<_>::from_iter(taken.chain(self.draining().map(String::from)));
        pods.iter().filter(move |pod| pod.is_ready && !taken.contains(&pod.name))
    }
}
