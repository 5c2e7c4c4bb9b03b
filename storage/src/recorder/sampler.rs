//! Holds calls until they are written: all of them up to a rate, and a fair sample beyond it.

use std::collections::HashMap;
use std::sync::Arc;

use preheat_core::Duration;

use crate::Call;

pub(super) struct Sampler {
    per_second: usize,
    capacity: usize,
    calls: Vec<Call>,
    /// The second that is being sampled, where its calls begin, and how many have been offered in it.
    second: u64,
    second_begins: usize,
    offered: usize,
    unrecorded: HashMap<Arc<str>, u64>,
    pub(super) sampled_out: u64,
    pub(super) overflowed: u64,
}

/// Calls on their way to the database, and counts of those that will get no row.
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
            second_begins: 0,
            offered: 0,
            unrecorded: HashMap::new(),
            sampled_out: 0,
            overflowed: 0,
        }
    }

    /// Reservoir sampling within each second, so that its last calls count as much as its first.
    pub(super) fn offer(&mut self, mut call: Call) {
        self.enter((call.arrived + call.wait + call.duration).index(Duration::SECOND));
        self.offered += 1;
        if self.offered > self.per_second {
            if let Some(kept) = self.calls.get_mut(self.second_begins + rand::random_range(0..self.offered)) {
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

    /// The calls of the seconds before this one.
    pub(super) fn take(&mut self, second: u64) -> Batch {
        self.enter(second);
        let unfinished = self.calls.split_off(std::mem::take(&mut self.second_begins));
        Batch { calls: std::mem::replace(&mut self.calls, unfinished), unrecorded: self.unrecorded.drain().collect() }
    }

    /// Whether a [`take`](Self::take) of this second has anything that should not wait for the next round.
    pub(super) fn has_rows_before(&mut self, second: u64) -> bool {
        self.enter(second);
        self.second_begins > 0 || (self.offered == 0 && !self.unrecorded.is_empty())
    }

    fn enter(&mut self, second: u64) {
        if second > self.second {
            (self.second, self.second_begins, self.offered) = (second, self.calls.len(), 0);
        }
    }
}
