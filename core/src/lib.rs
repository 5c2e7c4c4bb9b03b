//! Function settings, the pool state machine, reactive policies and costs.
//!
//! Nothing here does I/O or reads a clock: events and the time go in, actions come out. The gateway
//! drives it with sockets, and the replay and the estimate of savings with virtual clocks, so all run the same decisions.

mod budget;
mod cost;
mod demand;
mod mode;
mod plan;
mod policy;
mod pool;
mod savings;
mod schedule;
mod settings;
mod time;

pub use budget::{Spare, evict_excess};
pub use cost::{Prices, Usage, dollars, gigabytes};
pub use demand::{Demand, SlotDemand, Slots};
pub use mode::Mode;
pub use plan::{Plan, Step};
pub use policy::{
    Bound, Decision, HistogramOptions, HpaOptions, KpaOptions, Load, Method, Objective, Policy, PolicySpec, QCell,
    QRow, QTable, Reason, Surplus,
};
pub use pool::{Action, Admission, Exit, InstanceId, Lease, Measured, Pool, PoolStatus, Refusal, StartFailure, Ticket};
pub use savings::{Saving, Savings, Tally};
pub use schedule::Schedule;
pub use settings::{Floor, Settings, check_name};
pub use time::{CLOCK_SKEW, Span, Time};
