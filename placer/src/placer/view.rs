//! Keeps the placer's cluster state in step with the cluster, and reserves room in it for pods that are being bound.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use preheat_placement::{Container, ContainerId, FilterFailure, Node, NodeId, Placer, Ranking};

use crate::objects::{ClusterNode, Pod};

/// How long room stays reserved for a pod that kube-scheduler has not bound.
const HOLD: Duration = Duration::from_secs(60);
/// How long room stays reserved for a bound pod, in case the watch never shows it.
const HOLD_WHEN_BOUND: Duration = Duration::from_secs(900);
/// A ranking is as large as the cluster, so at most this many are kept. The others are recomputed when needed.
const MAX_RANKINGS: usize = 256;

/// A pod that has room reserved, and that the watch has not yet shown on a node.
struct AssumedPod {
    container: Container,
    ranking: Option<Ranking>,
    until: Instant,
}

pub(super) struct View {
    pub(super) placer: Placer,
    pending: HashMap<ContainerId, AssumedPod>,
}

impl View {
    pub(super) fn new(placer: Placer) -> Self {
        Self { placer, pending: HashMap::new() }
    }

    pub(super) fn node_changed(&mut self, was: Option<&ClusterNode>, is: Option<&ClusterNode>) {
        if let Some(ClusterNode { node, is_in_service, setting_error, .. }) = is.or(was) {
            setting_error
                .iter()
                .filter(|_| is.is_some())
                .for_each(|setting_error| tracing::warn!("node {}: {setting_error}", node.name));
            self.placer.upsert_node(node.clone(), is.is_some() && *is_in_service && setting_error.is_none());
        }
    }

    pub(super) fn pod_changed(&mut self, was: Option<&Pod>, is: Option<&Pod>) {
        if let Some(was) = was.filter(|was| is.is_none_or(|is| is.uid != was.uid)) {
            self.pending.remove(&was.container.id);
            self.placer.release(was.container.id);
        }
        if let Some(Pod { container, node: Some(name), .. }) = is {
            // The node and pod watches are independent, so a pod may arrive before its node.
            let unseen = || Node { name: name.as_str().into(), ..Node::default() };
            let node = self.placer.state.find(name).unwrap_or_else(|| self.placer.upsert_node(unseen(), false));
            self.pending.remove(&container.id);
            self.placer.record_placement(container.clone(), node);
        }
    }

    /// Ranks `nodes` and reserves room on the chosen one, so that the next pod's ranking accounts for this pod.
    pub(super) fn rank_and_reserve(
        &mut self,
        container: &Container,
        nodes: &[NodeId],
    ) -> Result<Ranking, FilterFailure> {
        let now = Instant::now();
        self.pending.retain(|id, pending| {
            let stays = *id != container.id && now < pending.until;
            if !stays {
                self.placer.release(*id);
            }
            stays
        });
        let ranking = self.placer.rank(container, nodes.iter().copied())?;
        if let Some(node) = ranking.chosen {
            self.placer.place(container.clone(), node)?;
            let kept = (self.pending.len() < MAX_RANKINGS).then(|| ranking.clone());
            let pending = AssumedPod { container: container.clone(), ranking: kept, until: now + HOLD };
            self.pending.insert(container.id, pending);
        }
        Ok(ranking)
    }

    /// Returns the ranking that [`Self::rank_and_reserve`] made for `container`, if it was kept.
    pub(super) fn ranking(&self, container: ContainerId) -> Option<&Ranking> {
        self.pending.get(&container)?.ranking.as_ref()
    }

    /// Reserves room on the node that kube-scheduler has picked, if the hard limits still allow it.
    pub(super) fn commit(&mut self, container: &Container, node: NodeId) -> Result<Ranking, FilterFailure> {
        let reserved = self.pending.remove(&container.id).inspect(|_| self.placer.release(container.id));
        let ranking = reserved.and_then(|reserved| reserved.ranking.filter(|_| reserved.container == *container));
        let ranking = ranking.unwrap_or_else(|| self.placer.score(container, 0..self.placer.state.nodes().len()));
        self.placer.place(container.clone(), node)?;
        let pending =
            AssumedPod { container: container.clone(), ranking: None, until: Instant::now() + HOLD_WHEN_BOUND };
        self.pending.insert(container.id, pending);
        Ok(ranking)
    }
}
