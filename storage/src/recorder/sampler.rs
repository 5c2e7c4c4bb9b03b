//! Holds calls until they are written: all of them up to a rate, and a fair sample beyond it.

use std::collections::HashMap;
use std::sync::Arc;

use preheat_core::Duration;

use crate::Call;

pub(super) struct Sampler {
    per_second: usize,
    capacity: usize,
    calls: Vec<Call>,
    /// The second that is being sampled. The next two fields are the index of its first call and its number of calls.
    second: u64,
    second_start_index: usize,
    offered: usize,
    unrecorded: HashMap<Arc<str>, u64>,
    pub(super) sampled_out: u64,
    pub(super) overflowed: u64,
}

/// Calls that are about to be written, and the counts of calls that get no row.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) calls: Vec<Call>,
    pub(super) unrecorded: Vec<(Arc<str>, u64)>,
}

impl Batch {
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.unrecorded.is_empty()
    }
}

impl Sampler {
    pub(super) fn new(per_second: usize, capacity: usize) -> Self {
        Self {
            per_second,
            capacity,
            calls: Vec::new(),
            second: 0,
            second_start_index: 0,
            offered: 0,
            unrecorded: HashMap::new(),
            sampled_out: 0,
            overflowed: 0,
        }
    }

    /// Adds a call by reservoir sampling within each second, so that every call of a second is equally likely to be
    /// kept.
    pub(super) fn offer(&mut self, mut call: Call) {
        self.advance_to((call.arrived + call.wait + call.duration).index(Duration::SECOND));
        self.offered += 1;
        if self.offered > self.per_second {
            if let Some(kept) = self.calls.get_mut(self.second_start_index + rand::random_range(0..self.offered)) {
                std::mem::swap(kept, &mut call);
            }
            self.sampled_out += 1;
        } else if self.calls.len() < self.capacity {
            return self.calls.push(call);
        } else {
            self.overflowed += 1;
        }
        *self.unrecorded.entry(call.function).or_default() += 1;
    }

    /// Removes and returns the calls that ended before `second`.
    pub(super) fn take(&mut self, second: u64) -> Batch {
        self.advance_to(second);
        let unfinished = self.calls.split_off(std::mem::take(&mut self.second_start_index));
        Batch { calls: std::mem::replace(&mut self.calls, unfinished), unrecorded: self.unrecorded.drain().collect() }
    }

    /// Returns whether [`take`](Self::take) would return anything that should not wait for the next round.
    pub(super) fn has_rows_before(&mut self, second: u64) -> bool {
        self.advance_to(second);
        self.second_start_index > 0 || (self.offered == 0 && !self.unrecorded.is_empty())
    }

    fn advance_to(&mut self, second: u64) {
        if second > self.second {
            (self.second, self.second_start_index, self.offered) = (second, self.calls.len(), 0);
        }
    }
}
