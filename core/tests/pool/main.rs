//! The pool, driven in virtual time.
#![allow(clippy::unwrap_used)]

mod changes;
mod fleet;
mod floors;
mod invariants;
mod memory_limit;
mod parking;
mod rig;
mod rivals;
mod rollbacks;
mod sleeping;
mod timelines;
