//! How many functions were called in each slot. It shows that the office has opened, or that today is a holiday.

use super::{Activity, REMEMBERED_SLOTS, Totals, Watched};

/// The activity of all functions together.
#[derive(Clone, Debug)]
pub struct Fleet {
    watched: Watched,
    /// The total of active functions over all earlier slots, for each recorded slot and the one after the last.
    totals: Vec<u32>,
}

impl Fleet {
    /// Adds up the functions' records. The gaps are those of the longest record.
    pub fn of(functions: &[&Activity]) -> Option<Self> {
        let age = |activity: &&&Activity| (-activity.watched().slots.end, activity.watched().slots.start);
        let watched = functions.iter().min_by_key(age)?.watched().clone();
        let mut totals = vec![0_u32; (watched.slots.end - watched.slots.start) as usize + 1];
        for slot in functions.iter().flat_map(|activity| activity.active_slots()) {
            if watched.slots.contains(&slot) {
                totals[(slot - watched.slots.start) as usize + 1] += 1;
            }
        }
        for index in 1..totals.len() {
            totals[index] = totals[index].wrapping_add(totals[index - 1]);
        }
        Some(Self { watched, totals })
    }

    /// Records the number of active functions in the next slot, or `None` if it is a gap. Returns false, and records
    /// nothing, if the slot is not the next one.
    pub(crate) fn push(&mut self, slot: i64, active: Option<u32>) -> bool {
        const SLACK: usize = 1024;
        if slot != self.watched.slots.end {
            return false;
        }
        self.totals.push(self.before(slot).wrapping_add(active.unwrap_or(0)));
        self.watched.push(slot, active.is_some());
        if self.totals.len() > REMEMBERED_SLOTS as usize + 2 * SLACK {
            self.totals.drain(..SLACK);
            self.watched.forget_before(self.watched.slots.start + SLACK as i64);
        }
        true
    }
}

impl Totals for Fleet {
    const MAX: u32 = u32::MAX;

    #[inline]
    fn before(&self, slot: i64) -> u32 {
        self.totals[(slot - self.watched.slots.start) as usize]
    }

    fn watched(&self) -> &Watched {
        &self.watched
    }
}
