//! Evicts idle instances, so that the memory of all warm but unused instances stays within one budget.
//!
//! The memory of instances that serve calls is not counted. If it were, each cold start would evict an instance and so
//! cause the next cold start.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::{InstanceId, Time};

/// An idle instance that its pool could give up. Candidates are evicted in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EvictionCandidate {
    pub(crate) priority: i32,
    /// Whether the pool would fall below its target without this instance.
    pub is_within_target: bool,
    pub(crate) last_used: Time,
    pub(crate) memory_mb: u32,
    pub(crate) instance: InstanceId,
}

/// Evicts instances until `excess_mb` has been freed or no candidate is left.
///
/// `candidates` yields the first candidate of each pool that has one, with the pool's index. `evict` stops the
/// candidate of the given pool, and returns that pool's next candidate.
pub fn evict_excess(
    mut excess_mb: u64,
    candidates: impl Iterator<Item = (EvictionCandidate, usize)>,
    mut evict: impl FnMut(usize) -> Option<EvictionCandidate>,
) {
    if excess_mb == 0 {
        return;
    }
    let mut candidates = BinaryHeap::from_iter(candidates.map(Reverse));
    while excess_mb > 0
        && let Some(Reverse((candidate, pool))) = candidates.pop()
    {
        excess_mb = excess_mb.saturating_sub(candidate.memory_mb.into());
        candidates.extend(evict(pool).map(|next| Reverse((next, pool))));
    }
}
