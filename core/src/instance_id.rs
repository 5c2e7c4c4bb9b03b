//! The id by which a pool, its driver and the limits on memory refer to an instance.

/// Identifies an instance within its pool. An id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{serial}")]
pub struct InstanceId {
    pub(crate) serial: u32,
    pub(crate) index: u32,
}

impl InstanceId {
    /// The instance's number. A pool numbers its instances from 1.
    pub fn number(self) -> u32 {
        self.serial
    }
}
