//! Queries Prometheus and turns its counters into numbers of calls. The sidecar and the trace reader both use this.

mod answer;
mod client;
mod counter;
mod queries;
mod targets;

pub use self::answer::{Answer, Labels, PartialResponse, Series, by_process};
pub use self::client::Client;
pub use self::counter::Counter;
pub use self::queries::{Preset, Queries};
pub use self::targets::{Target, Targets};
