//! The policies that the simulator can run. All of them obey the placer's hard limits.

mod gradient;
mod lito;
mod rules;
mod spec;

use preheat_placement::{Container, ContainerId, NodeId, Placer, PlacerSettings, Usage};

pub(super) use self::gradient::Gradient;
pub(super) use self::lito::Lito;
pub(super) use self::rules::{Rule, RuleBased};
pub(super) use self::spec::LitoSpec;
pub use self::spec::Spec;

/// What an agent can observe on its node during one round.
#[derive(Clone, Copy, Default)]
pub(super) struct NodeObservation {
    pub(super) usage: Usage,
    pub(super) slowdown: f32,
    pub(super) has_placement: bool,
    pub(super) has_migration: bool,
}

pub(super) trait Scheduler {
    /// Creates the placer for a run on the given number of nodes.
    fn begin(&mut self, _nodes: usize) -> Placer {
        Placer::new(PlacerSettings { sketch: false, moves_per_minute: 0.0, ..PlacerSettings::default() }, 0)
    }

    fn checks_images(&self) -> bool {
        true
    }

    /// Chooses a node for `container`, or returns `None` if no node can take it now.
    fn choose(&mut self, placer: &mut Placer, container: &Container, except: Option<NodeId>) -> Option<NodeId>;

    /// Learns from a round of reports. The engine calls this after each round.
    fn learn(&mut self, _placer: &mut Placer, _nodes: &[NodeObservation]) {}

    /// Learns from a job that has finished or been dropped.
    fn ended(&mut self, _job: ContainerId, _is_late: bool, _watts_per_core: f32) {}
}

fn possible_nodes<'a>(placer: &'a Placer, container: &'a Container) -> impl Iterator<Item = NodeId> + 'a {
    let infos = placer.state.nodes().iter().enumerate();
    infos.filter(|(_, info)| info.admit(container).is_ok()).map(|(node, _)| node)
}
