//! Keeps the memory that pools hold warm without a call within one cap, by evicting idle instances.
//!
//! What calls use is left out. Were it counted, each cold start would evict an instance and so cause the next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::Time;

/// An idle instance that its pool could give up. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EvictionCandidate {
    pub(crate) priority: i32,
    /// Whether its pool's target counts on it.
    pub is_wanted: bool,
    pub(crate) last_used: Time,
    pub(crate) memory_mb: u32,
}

/// Frees `excess_mb`, or as much of it as is spare. `candidates` has one for each pool that has any, with the pool's
/// index. `evict` takes that instance, and returns the pool's next.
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
        && let Some(Reverse((spare, pool))) = candidates.pop()
    {
        excess_mb = excess_mb.saturating_sub(spare.memory_mb.into());
        candidates.extend(evict(pool).map(|next| Reverse((next, pool))));
    }
}
