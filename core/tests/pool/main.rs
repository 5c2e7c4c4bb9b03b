//! The pool, driven in virtual time.
#![allow(clippy::unwrap_used)]

mod changes;
mod floors;
mod invariants;
mod rig;
mod rivals;
mod rollbacks;
mod timelines;
