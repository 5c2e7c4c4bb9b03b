//! `preheat place simulate`: runs a cluster in virtual time under the production placer and under baseline policies.

mod autoscaled;
mod command;
mod engine;
mod figures;
mod page;
mod papers;
mod physics;
mod schedulers;
mod statistics;
mod summary;
mod traced;
mod training;
mod world;

pub(crate) use autoscaled::AutoscaledCluster;
pub use autoscaled::{ClusterFigures, ClusterModel};
pub use command::SimulateArgs;
pub use schedulers::Spec as PlacementPolicy;
pub use training::LoadForecasterLoader;
