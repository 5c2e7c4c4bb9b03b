//! Chooses the node for each container, with Q-LiTO and its federated variant.
//!
//! [`Placer`], [`Learner`] and [`Aggregator`] do no I/O and read no clock. The simulator drives them in virtual time,
//! and the `placer` crate drives them in a real cluster, beside a kube-scheduler.

mod explanation;
mod images;
mod learning;
mod ledger;
mod load_forecaster;
mod loads;
mod model;
mod placer;
mod score;
mod sketch;
mod tuning;

pub use explanation::Explanation;
pub use images::AllowedImages;
pub use learning::{Aggregator, Averaging, Delta, Learner, Observation, Rejection, Table};
pub use ledger::{Account, Ledger, NodeId, Refusal};
pub use load_forecaster::{HORIZON, LoadForecaster, WINDOW, Window};
pub use loads::Report;
pub use model::key_of;
use model::largest;
pub use model::{Amounts, Container, ContainerId, Level, Node, Power, Qos, Resource, Shares, Usage};
pub use placer::{Cause, Migration, Placer, Ranking};
pub use tuning::Tuning;
