//! Keeps the placer's ledger in step with the cluster, and ahead of it by the pods that are being bound.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use preheat_placement::{Container, ContainerId, Node, NodeId, Placer, Ranking, Refusal};

use crate::objects::{Machine, Pod};

/// Room is held for so long for a pod that kube-scheduler does not bind.
const HOLD: Duration = Duration::from_secs(60);
/// And for so long for one that has been bound, in case the watch never shows it.
const HOLD_WHEN_BOUND: Duration = Duration::from_secs(900);
/// A ranking is as large as the cluster, so beyond this many it is made again when it is needed.
const MAX_RANKINGS: usize = 256;

/// A pod that has been judged, and that the watch has not yet shown on a node.
struct Pending {
    container: Container,
    ranking: Option<Ranking>,
    until: Instant,
}

pub(super) struct View {
    pub(super) placer: Placer,
    pending: HashMap<ContainerId, Pending>,
}

impl View {
    pub(super) fn new(placer: Placer) -> Self {
        Self { placer, pending: HashMap::new() }
    }

    pub(super) fn node_changed(&mut self, was: Option<&Machine>, is: Option<&Machine>) {
        if let Some(Machine { node, is_in_service, mistake }) = is.or(was) {
            mistake.iter().filter(|_| is.is_some()).for_each(|mistake| tracing::warn!("node {}: {mistake}", node.name));
            self.placer.describe(node.clone(), is.is_some() && *is_in_service && mistake.is_none());
        }
    }

    pub(super) fn pod_changed(&mut self, was: Option<&Pod>, is: Option<&Pod>) {
        if let Some(was) = was.filter(|was| is.is_none_or(|is| is.uid != was.uid)) {
            self.pending.remove(&was.container.id);
            self.placer.release(was.container.id);
        }
        if let Some(Pod { container, node: Some(name), .. }) = is {
            // The two watches keep no order between them.
            let unseen = || Node { name: name.as_str().into(), ..Node::default() };
            let node = self.placer.ledger.find(name).unwrap_or_else(|| self.placer.describe(unseen(), false));
            self.pending.remove(&container.id);
            self.placer.find_on(container.clone(), node);
        }
    }

    /// Ranks these nodes, and holds room on the best, so that the next pod is judged with this one in place.
    pub(super) fn judge(&mut self, container: &Container, nodes: &[NodeId]) -> Result<Ranking, Refusal> {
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
            let pending = Pending { container: container.clone(), ranking: kept, until: now + HOLD };
            self.pending.insert(container.id, pending);
        }
        Ok(ranking)
    }

    /// The ranking that [`Self::judge`] has just made.
    pub(super) fn ranking(&self, container: ContainerId) -> Option<&Ranking> {
        self.pending.get(&container)?.ranking.as_ref()
    }

    /// Books the node that kube-scheduler has picked, if the limits still allow it.
    pub(super) fn commit(&mut self, container: &Container, node: NodeId) -> Result<Ranking, Refusal> {
        let judged = self.pending.remove(&container.id).inspect(|_| self.placer.release(container.id));
        let ranking = judged.and_then(|judged| judged.ranking.filter(|_| judged.container == *container));
        let ranking = ranking.unwrap_or_else(|| self.placer.score(container, 0..self.placer.ledger.accounts().len()));
        self.placer.place(container.clone(), node)?;
        let pending = Pending { container: container.clone(), ranking: None, until: Instant::now() + HOLD_WHEN_BOUND };
        self.pending.insert(container.id, pending);
        Ok(ranking)
    }
}
