//! Prometheus as the source of demand.

mod collector;
mod counters;
mod pods;
mod source;

pub(crate) use self::collector::collect;
