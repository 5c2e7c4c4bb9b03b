//! A function's settings, the pool state machine, the reactive policies, costs and the simulator.
//!
//! Nothing here does I/O or reads a clock: events and the time go in, and actions come out. The gateway drives a
//! [`Pool`] with sockets and the [`Simulator`] drives it in virtual time, so both make the same decisions.

mod budget;
mod cost;
mod demand;
mod estimates;
mod instance_id;
mod memory_limit;
mod mode;
mod park;
mod plan;
mod policy;
mod pool;
mod savings;
mod schedule;
mod serde_errors;
mod settings;
mod simulator;
mod stack;
mod text;
mod time;
mod time_zone;
mod wake;
mod warm_target;

pub use budget::{EvictionCandidate, evict_excess};
pub use cost::{InstanceTime, Memory, Prices, dollars, gigabytes};
pub use demand::{Demand, SlotDemand, Slots};
pub use estimates::{Footprint, Measurements};
pub use instance_id::InstanceId;
pub use memory_limit::{LimitedPools, MemoryOrder, MemoryUse, check_fit, share_memory};
pub use mode::Mode;
pub use park::{Park, SleepRequests};
pub use plan::{InstancesAhead, Outlook, Plan, PlansAhead, Step};
pub use policy::{
    Bound, Decision, KedaTiming, Load, Objective, Parking, PlatformTiming, Policy, PolicySpec, QCell, QRow, QTable,
    Reason, ScaleDown,
};
pub use pool::{
    Action, Admission, Exit, IgnoredLease, InstanceCounts, Lease, Pool, PoolStatus, Refusal, StartFailure, Ticket,
};
pub use savings::{Saving, Savings, Tally};
pub use schedule::Schedule;
pub use serde_errors::simplify_serde_error;
pub use settings::{Floor, Settings, check_name};
pub use simulator::{Event, Scenario, Simulator, WaitingCall};
pub use stack::{BadDependency, start_order};
pub use text::{plural, quoted};
pub use time::{CLOCK_SKEW, Duration, Time};
pub use time_zone::TimeZone;
pub use wake::{CallSource, OpenStream, StateTimes, Wake, WakeCause, WakeState, Wakefulness};
pub use warm_target::WarmTarget;
