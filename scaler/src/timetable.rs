//! Turns warm counts per slot into a plan over absolute times.

use std::collections::VecDeque;

use preheat_core::{Plan, Slots, Span, Step, Time};

/// A plan outlasts its last slot by one slot, and at least by this, so that a slow pass leaves no hole.
const LEAST_GRACE: Span = Span::from_secs(3);

/// The counts chosen for the present slot and those to come.
#[derive(Default)]
pub(crate) struct Timetable {
    counts: VecDeque<(u64, u32)>,
}

impl Timetable {
    /// The last slot that has a count, and that count.
    pub(crate) fn last(&self) -> Option<(u64, u32)> {
        self.counts.back().copied()
    }

    pub(crate) fn set(&mut self, slot: u64, warm: u32, present_slot: u64) {
        self.counts.retain(|&(earlier, _)| earlier >= present_slot);
        self.counts.push_back((slot, warm));
    }

    /// Each count holds from one `lead` before its slot until the next slot begins. Where they overlap
    /// the largest wins, so an instance is not stopped when its successor would already have to start.
    pub(crate) fn plan(&self, slots: Slots, lead: Span) -> Plan {
        let last_slot = self.last().map_or(0, |(slot, _)| slot);
        let expires = slots.start(last_slot + 1) + slots.length.max(LEAST_GRACE);
        let ends = self.counts.iter().skip(1).map(|&(slot, _)| slots.start(slot)).chain([expires]);
        let spans: Vec<(Time, Time, u32)> =
            self.counts.iter().zip(ends).map(|(&(slot, warm), end)| (slots.start(slot) - lead, end, warm)).collect();

        let mut edges: Vec<Time> = spans.iter().flat_map(|&(from, until, _)| [from, until]).collect();
        edges.sort_unstable();
        let step = |from: Time| {
            let warm = spans.iter().filter(|span| (span.0..span.1).contains(&from)).map(|span| span.2).max()?;
            Some(Step { from, warm })
        };
        let mut steps: Vec<Step> = edges.into_iter().filter_map(step).collect();
        steps.dedup_by_key(|step| step.warm);
        Plan { steps, expires }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(counts: &[u32], lead: u64) -> Vec<(u64, u32)> {
        let mut timetable = Timetable::default();
        (10..).zip(counts).for_each(|(slot, &warm)| timetable.set(slot, warm, 10));
        let plan = timetable.plan(Slots { length: Span::MINUTE }, Span::from_secs(lead));
        plan.steps.iter().map(|step| (step.from.index(Span::SECOND), step.warm)).collect()
    }

    #[test]
    fn a_count_rises_one_lead_early_and_falls_when_its_slot_ends() {
        assert_eq!(steps(&[0, 2, 1], 15), [(585, 0), (645, 2), (720, 1)]);
    }

    #[test]
    fn a_dip_shorter_than_the_lead_is_bridged() {
        assert_eq!(steps(&[1, 0, 1], 120), [(480, 1)]);
    }
}
