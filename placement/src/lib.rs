//! Chooses the node for each container with Q-LiTO, which scores nodes by load, energy use and a learnt Q-table. In the
//! federated variant, an aggregator merges the updates from every node's agent.
//!
//! [`Placer`], [`Learner`] and [`Aggregator`] do no I/O and read no clock. The simulator drives them in virtual time,
//! and the `placer` crate drives them in a real cluster, beside a kube-scheduler.

mod cluster_state;
mod explanation;
mod images;
mod learning;
mod load_forecaster;
mod loads;
mod model;
mod placer;
mod score;
mod settings;
mod sketch;

pub use cluster_state::{ClusterState, FilterFailure, NodeId, NodeInfo};
pub use explanation::Explanation;
pub use images::AllowedImages;
pub use learning::{Aggregator, Averaging, Delta, DeltaRejection, Learner, Observation, Table};
pub use load_forecaster::{HORIZON, LoadForecaster, WINDOW, Window};
pub use loads::Report;
use model::largest;
pub use model::{Container, ContainerId, Level, Node, Power, Qos, Resource, Resources, Shares, Usage};
pub use model::{image_key, stable_hash};
pub use placer::{Migration, MigrationReason, Placer, Ranking, WorkloadPlan};
pub use settings::PlacerSettings;
