//! Function settings, the pool state machine, reactive policies and costs.
//!
//! Nothing here does I/O or reads a clock: events and the time go in, actions come out. The gateway
//! drives it with sockets and the replay with a virtual clock, so both run the same decisions.

mod cost;
mod demand;
mod plan;
mod policy;
mod pool;
mod settings;
mod time;

pub use cost::{Prices, Usage, gigabytes};
pub use demand::{Demand, SlotDemand, Slots};
pub use plan::{Plan, Step};
pub use policy::{
    Bound, Decision, HistogramOptions, HpaOptions, KpaOptions, Load, Method, Objective, Policy, PolicySpec, QCell,
    QRow, QTable, Reason, Surplus,
};
pub use pool::{Action, Admission, Exit, InstanceId, Lease, Measured, Pool, PoolStatus, Refusal, StartFailure, Ticket};
pub use settings::{Floor, Settings};
pub use time::{CLOCK_SKEW, Span, Time};
