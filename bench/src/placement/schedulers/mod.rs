//! The policies of a simulation. All keep to the placer's hard limits.

mod gradient;
mod lito;
mod rules;
mod spec;

use preheat_placement::{Container, ContainerId, NodeId, Placer, Tuning, Usage};

pub(super) use self::gradient::Gradient;
pub(super) use self::lito::Lito;
pub(super) use self::rules::{Rule, Ruled};
pub(super) use self::spec::{LitoSpec, Spec};

/// What an agent can tell of a round on its node.
#[derive(Clone, Copy, Default)]
pub(super) struct NodeObservation {
    pub(super) usage: Usage,
    pub(super) slowdown: f32,
    pub(super) has_gained: bool,
    pub(super) has_shed: bool,
}

/// How a job fared.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub(super) is_late: bool,
    pub(super) watts_per_core: f32,
}

pub(super) trait Scheduler {
    /// The placer for a run on so many nodes.
    fn begin(&mut self, _nodes: usize) -> Placer {
        Placer::new(Tuning { sketch: false, moves_per_minute: 0.0, ..Tuning::default() }, 0)
    }

    fn checks_images(&self) -> bool {
        true
    }

    /// Nothing if no node can take it now.
    fn choose(&mut self, placer: &mut Placer, container: &Container, except: Option<NodeId>) -> Option<NodeId>;

    /// After each round of reports.
    fn learn(&mut self, _placer: &mut Placer, _nodes: &[NodeObservation]) {}

    fn ended(&mut self, _job: ContainerId, _ending: Ending) {}
}

fn possible_nodes<'a>(placer: &'a Placer, container: &'a Container) -> impl Iterator<Item = NodeId> + 'a {
    let accounts = placer.ledger().accounts().iter().enumerate();
    accounts.filter(|(_, account)| account.admit(container).is_ok()).map(|(node, _)| node)
}
