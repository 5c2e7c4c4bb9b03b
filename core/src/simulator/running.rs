//! The running calls, ordered by the time at which they end.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};

use crate::{Lease, Time};

/// Calls of equal duration end in the order in which they began, so they fit in a queue, which is far cheaper than a
/// heap. Only calls that end out of order go into the heap.
#[derive(Default)]
pub(super) struct Running {
    in_order: VecDeque<Call>,
    out_of_order: BinaryHeap<Call>,
}

struct Call {
    ends: Time,
    lease: Lease,
}

impl Running {
    pub(super) fn push(&mut self, ends: Time, lease: Lease) {
        if self.in_order.back().is_none_or(|last| last.ends <= ends) {
            self.in_order.push_back(Call { ends, lease });
        } else {
            self.out_of_order.push(Call { ends, lease });
        }
    }

    pub(super) fn next_end(&self) -> Time {
        let ends = |call: Option<&Call>| call.map_or(Time::NEVER, |call| call.ends);
        ends(self.in_order.front()).min(ends(self.out_of_order.peek()))
    }

    pub(super) fn last_end(&self) -> Option<Time> {
        self.in_order.back().map(|call| call.ends)
    }

    /// Removes the call that ends next. `ends` must be that call's end time.
    pub(super) fn pop(&mut self, ends: Time) -> Option<Lease> {
        self.in_order.pop_front_if(|call| call.ends == ends).or_else(|| self.out_of_order.pop()).map(|call| call.lease)
    }
}

impl Ord for Call {
    /// The order is reversed, so that the top of the heap is the call that ends first.
    fn cmp(&self, other: &Self) -> Ordering {
        other.ends.cmp(&self.ends)
    }
}

impl PartialOrd for Call {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        self.ends == other.ends
    }
}

impl Eq for Call {}
