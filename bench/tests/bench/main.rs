//! Reading traces, and replaying them under the reactive policies.
#![allow(clippy::unwrap_used)]

mod reading;
mod replaying;
