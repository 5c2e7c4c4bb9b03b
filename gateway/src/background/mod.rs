//! The tasks that run beside the calls. A warm call never waits for one of them.

pub(crate) mod budget;
pub(crate) mod demand;
pub(crate) mod memory;
mod splits;
pub(crate) mod storage;
pub(crate) mod writer;
