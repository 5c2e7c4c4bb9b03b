//! The tasks that run beside the calls. No call ever waits for one of them.

pub(crate) mod budget;
pub(crate) mod demand;
pub(crate) mod storage;
pub(crate) mod writer;
