//! Which instance is which pod. A pool names an instance before Kubernetes has made any.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::time::Duration;

use preheat_cluster::Move;
use preheat_core::InstanceId;
use tokio::time::Instant;

use super::Pod;

/// A pod that is still ready so long after it was offered for removal has been passed over, and can serve again.
const REMOVAL_GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct PodMap {
    instances: BTreeMap<InstanceId, Place>,
    /// Until when each gets no calls.
    offered: HashMap<String, Instant>,
    /// A ready pod that the placer is moving, and whether it should get no more calls.
    moving: Option<(String, bool)>,
}

enum Place {
    Awaited(Instant),
    On(Pod),
    /// Its pod takes no more calls, and it is finishing those that it has.
    Lost(Pod),
}

impl PodMap {
    pub(super) fn add(&mut self, id: InstanceId, now: Instant) {
        self.instances.insert(id, Place::Awaited(now));
    }

    pub(super) fn remove(&mut self, id: InstanceId) -> bool {
        self.instances.remove(&id).is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.instances.is_empty()
    }

    /// The instances that are on a ready pod.
    pub(super) fn bound(&self) -> usize {
        self.instances.values().filter(|place| matches!(place, Place::On(_))).count()
    }

    /// The replicas that the Deployment should have.
    pub(super) fn wanted(&self) -> u32 {
        let instances = self.instances.values().filter(|place| !matches!(place, Place::Lost(_))).count() as u32;
        instances + u32::from(self.moving.is_some() && !self.instances.is_empty())
    }

    /// While a pod is being moved, there is one more: first its replacement, and then it, until it is evicted.
    pub(super) fn follow(&mut self, order: Option<&Move>, pods: &[Pod]) {
        let is_there = |order: &&Move| pods.iter().any(|pod| pod.name == order.pod && pod.is_ready);
        self.moving = order.filter(is_there).map(|order| (order.pod.clone(), order.is_draining));
    }

    /// The pod that is being moved, once it has no calls and will get none.
    pub(super) fn drained(&self) -> Option<&str> {
        let has = |name: &str| {
            self.instances.values().any(|place| matches!(place, Place::On(pod) | Place::Lost(pod) if pod.name == name))
        };
        self.draining().filter(|name| !has(name))
    }

    fn draining(&self) -> Option<&str> {
        self.moving.as_ref().filter(|moving| moving.1).map(|moving| moving.0.as_str())
    }

    /// Those without a pod, the oldest first, and since when.
    pub(super) fn awaited(&self) -> impl Iterator<Item = (InstanceId, Instant)> {
        self.instances
            .iter()
            .filter_map(|(id, place)| if let Place::Awaited(since) = place { Some((*id, *since)) } else { None })
    }

    /// Those whose pods are not among the ready ones any more. `pods` are in order of name.
    pub(super) fn lose(&mut self, pods: &[Pod]) -> Vec<InstanceId> {
        let is_ready =
            |pod: &Pod| pods.binary_search_by_key(&&pod.name, |pod| &pod.name).is_ok_and(|at| pods[at] == *pod);
        // A pod that is being moved serves until another can take over.
        let has_successor = self.spare(pods).any(|pod| !self.offered.contains_key(&pod.name));
        let (mut lost, leaving) = (Vec::new(), self.draining().filter(|_| has_successor).map(String::from));
        for (id, place) in &mut self.instances {
            if let Place::On(pod) = place
                && (!is_ready(pod) || leaving.as_ref() == Some(&pod.name))
            {
                *place = Place::Lost(pod.clone());
                lost.push(*id);
            }
        }
        lost
    }

    /// Gives ready pods to the instances that have none.
    pub(super) fn bind(&mut self, pods: &[Pod], now: Instant) -> Vec<(InstanceId, SocketAddr)> {
        self.offered.retain(|_, until| now < *until);
        let free = self.spare(pods).filter(|pod| !self.offered.contains_key(&pod.name));
        let pairs = Vec::from_iter(self.awaited().map(|(id, _)| id).zip(free.cloned()));
        let bound = pairs.iter().map(|(id, pod)| (*id, pod.address)).collect();
        self.instances.extend(pairs.into_iter().map(|(id, pod)| (id, Place::On(pod))));
        bound
    }

    /// The ready pods that no instance has or waits for. They get no calls from now until a moment after [`Self::offered_at`].
    pub(super) fn offer_spare(&mut self, pods: &[Pod], now: Instant) -> Vec<String> {
        let spare = Vec::from_iter(self.spare(pods).skip(self.awaited().count()).map(|pod| pod.name.clone()));
        self.offered.extend(spare.iter().map(|name| (name.clone(), now + Duration::from_secs(3600))));
        spare
    }

    /// The write that may remove the offered pods has ended.
    pub(super) fn offered_at(&mut self, now: Instant) {
        self.offered.values_mut().for_each(|until| *until = (*until).min(now + REMOVAL_GRACE));
    }

    /// When a pod may next become free without any event.
    pub(super) fn next_free(&self) -> Option<Instant> {
        self.awaited().next().and(self.offered.values().min().copied())
    }

    fn spare<'a>(&self, pods: &'a [Pod]) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let taken = self.instances.values().filter_map(|place| match place {
            Place::On(pod) | Place::Lost(pod) => Some(pod.name.clone()),
            Place::Awaited(_) => None,
        });
        let taken = std::collections::HashSet::<_>::from_iter(taken.chain(self.draining().map(String::from)));
        pods.iter().filter(move |pod| pod.is_ready && !taken.contains(&pod.name))
    }
}
