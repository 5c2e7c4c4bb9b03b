//! Turns warm counts per slot into a plan over absolute times.

use std::collections::VecDeque;

use preheat_core::{Duration, Plan, Slots, Step, Time};

/// A plan stays valid for one slot after its last slot, and at least this long, so that a slow pass leaves no gap.
const MIN_GRACE: Duration = Duration::from_secs(3);

/// The count chosen for one slot.
#[derive(Clone, Copy)]
pub(crate) struct SlotPlan {
    pub(crate) slot: u64,
    /// The first slot that the count was not chosen for. It is the next slot, unless the function sleeps.
    pub(crate) until: u64,
    pub(crate) warm: u32,
    /// Further instances that should be parked.
    pub(crate) parked: u32,
    /// The number of calls after which the instances may stop. It is set only if that number is almost certain.
    pub(crate) until_calls: Option<u32>,
    /// A call after this time keeps one instance, even if the count is zero.
    pub(crate) if_called_since: Option<Time>,
}

impl SlotPlan {
    /// A plain count for one slot.
    pub(crate) fn new(slot: u64, warm: u32) -> Self {
        Self { slot, until: slot + 1, warm, parked: 0, until_calls: None, if_called_since: None }
    }

    /// The warm and parked instances together.
    pub(crate) fn instances(&self) -> u32 {
        self.warm + self.parked
    }
}

/// The counts chosen for the current slot and the coming slots.
#[derive(Default)]
pub(crate) struct Timetable {
    entries: VecDeque<SlotPlan>,
}

impl Timetable {
    pub(crate) fn last(&self) -> Option<SlotPlan> {
        self.entries.back().copied()
    }

    pub(crate) fn add_plan(&mut self, entry: SlotPlan) {
        self.entries.push_back(entry);
    }

    pub(crate) fn forget_before(&mut self, slot: u64) {
        while self.entries.get(1).is_some_and(|next| next.slot <= slot) {
            self.entries.pop_front();
        }
        self.entries.pop_front_if(|entry| entry.until <= slot);
    }

    /// Builds the plan. Each count holds from one `lead` before its slot until the next slot begins. Where counts
    /// overlap the largest wins, so an instance is not stopped when its successor would already have to start.
    pub(crate) fn plan(&self, slots: Slots, lead: Duration) -> Plan {
        let begins = |entry: &SlotPlan| slots.start(entry.slot);
        let expires = slots.start(self.last().map_or(1, |entry| entry.until)) + slots.length.max(MIN_GRACE);
        let mut edges: Vec<Time> = Vec::with_capacity(3 * self.entries.len());
        for entry in &self.entries {
            edges.extend([begins(entry) - lead, begins(entry), begins(entry) + slots.length]);
        }
        edges.sort_unstable();

        let step = |from: Time| {
            let present = self.entries.partition_point(|entry| begins(entry) <= from).saturating_sub(1);
            let mut in_force = self.entries.range(present..).take_while(|entry| begins(entry) - lead <= from);
            let first = in_force.next()?;
            let (mut warm, mut instances, mut if_called_since) = (first.warm, first.instances(), first.if_called_since);
            let mut is_alone = from.index(slots.length) == first.slot;
            for coming in in_force {
                (warm, instances) = (warm.max(coming.warm), instances.max(coming.instances()));
                if_called_since = if_called_since.into_iter().chain(coming.if_called_since).min();
                is_alone &= coming.instances() == 0;
            }
            let (until_calls, if_called_since) =
                (first.until_calls.filter(|_| is_alone), if_called_since.filter(|_| instances == 0));
            Some(Step { from, warm, parked: instances - warm, until_calls, if_called_since })
        };
        let mut steps: Vec<Step> = edges.into_iter().filter_map(step).collect();
        steps.dedup_by_key(|step| Step { from: Time::ZERO, ..*step });
        Plan { steps, expires, outlook: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(counts: &[u32], lead: u64, until_calls: Option<u32>) -> Vec<(u64, u32, Option<u32>)> {
        let mut timetable = Timetable::default();
        for (slot, &warm) in (10..).zip(counts) {
            timetable.add_plan(SlotPlan { until_calls: until_calls.filter(|_| warm > 0), ..SlotPlan::new(slot, warm) });
        }
        let plan = timetable.plan(Slots { length: Duration::MINUTE }, Duration::from_secs(lead));
        plan.steps.iter().map(|step| (step.from.index(Duration::SECOND), step.warm, step.until_calls)).collect()
    }

    #[test]
    fn a_count_rises_one_lead_early_and_falls_when_its_slot_ends() {
        assert_eq!(steps(&[0, 2, 1], 15, None), [(585, 0, None), (645, 2, None), (720, 1, None)]);
    }

    #[test]
    fn a_dip_shorter_than_the_lead_is_bridged() {
        assert_eq!(steps(&[1, 0, 1], 120, None), [(480, 1, None)]);
    }

    #[test]
    fn calls_release_an_instance_only_in_their_own_slot_and_never_one_that_the_next_needs() {
        let expected = [(585, 1, None), (600, 1, Some(3)), (645, 1, None), (660, 1, Some(3)), (720, 1, None)];
        assert_eq!(steps(&[1, 1], 15, Some(3)), expected);
    }
}
