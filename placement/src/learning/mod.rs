//! Tabular Q-learning on each node, and the averaging of what the nodes have learned.

mod aggregator;
mod learner;
mod table;

pub use aggregator::{Aggregator, Averaging, DeltaRejection};
pub use learner::{Learner, Observation};
pub(crate) use table::{Action, State};
pub use table::{Delta, Table};
