//! The calls on instances, by when they end.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};

use crate::{Lease, Time};

/// Calls of one duration end in the order that they began, which is far cheaper to keep than a heap.
#[derive(Default)]
pub(super) struct Running {
    in_order: VecDeque<Call>,
    overtaking: BinaryHeap<Call>,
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
            self.overtaking.push(Call { ends, lease });
        }
    }

    pub(super) fn next_end(&self) -> Time {
        let ends = |call: Option<&Call>| call.map_or(Time::NEVER, |call| call.ends);
        ends(self.in_order.front()).min(ends(self.overtaking.peek()))
    }

    pub(super) fn last_end(&self) -> Option<Time> {
        self.in_order.back().map(|call| call.ends)
    }

    /// Takes the call that ends next, which it does at this time.
    pub(super) fn pop(&mut self, ends: Time) -> Option<Lease> {
        self.in_order.pop_front_if(|call| call.ends == ends).or_else(|| self.overtaking.pop()).map(|call| call.lease)
    }
}

impl Ord for Call {
    /// Reversed, so that the heap's top ends first.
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
