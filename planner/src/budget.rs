//! Shares the warm budget among the functions' plans.

use std::cmp::Reverse;

use preheat_core::{Duration, Mode, Settings, Time};

/// A function's request for warm instances in one slot.
#[derive(Default)]
pub(crate) struct Bid {
    /// The mode and then the priority, so a plan in shadow mode takes nothing from a plan that is followed.
    rank: (Mode, i32),
    memory_mb: u64,
    /// The function's [`floor`], or the instances that its calls will keep busy. The budget never cuts these.
    min: u32,
    /// Each step is a number of extra instances and the dollars that each saves. The savings fall from step to step.
    steps: Vec<(u32, f64)>,
}

impl Bid {
    /// `costs` holds the cost of each instance count, from zero up to the wanted count.
    pub(crate) fn new(settings: &Settings, memory_mb: u32, min: u32, costs: &[f64]) -> Self {
        let mut steps: Vec<(u32, f64)> = Vec::new();
        for pair in costs.windows(2).skip(min as usize) {
            let (mut count, mut gain) = (1, pair[0] - pair[1]);
            // Under load, the first instances save little on their own, so they are merged with later ones that save
            // more.
            while let Some((more, less)) = steps.pop_if(|before| before.1 < gain) {
                gain = (gain * f64::from(count) + less * f64::from(more)) / f64::from(count + more);
                count += more;
            }
            steps.push((count, gain));
        }
        let rank = (settings.mode.unwrap_or_default(), settings.priority);
        Self { rank, memory_mb: memory_mb.max(1).into(), min, steps }
    }
}

/// The instances that the user's `min` and schedule keep warm at this time. On another platform, the schedule applies
/// only in mode `on`, because Preheat has to set it there.
pub(crate) fn floor(settings: &Settings, time: Time) -> u32 {
    let is_kept = settings.policy.platform_timing().is_none() || settings.mode.unwrap_or_default() == Mode::On;
    let scheduled = settings.schedule.iter().filter(|_| is_kept).map(|schedule| schedule.floor(time, Duration::ZERO).0);
    scheduled.fold(settings.min, u32::max)
}

/// Returns the count that each bid gets from the megabytes `left` after the floors. Bids are served by priority, and
/// then by the saving per megabyte.
pub(crate) fn share(mut left: u64, bids: &[&Bid]) -> Vec<u32> {
    let mut counts = Vec::from_iter(bids.iter().map(|bid| bid.min));
    let mut steps = Vec::new();
    for (index, bid) in bids.iter().enumerate() {
        steps.extend(
            bid.steps.iter().map(|(count, gain)| (Reverse(bid.rank), gain / bid.memory_mb as f64, index, *count)),
        );
    }
    steps.sort_by(|one, other| one.0.cmp(&other.0).then(other.1.total_cmp(&one.1)));
    for (.., index, count) in steps {
        let granted = u64::from(count).min(left / bids[index].memory_mb);
        left -= granted * bids[index].memory_mb;
        counts[index] += granted as u32;
    }
    counts
}

#[test]
fn floors_come_first_then_priority_and_then_the_saving_for_each_megabyte() {
    let bid = |priority, memory_mb, min, costs: &[f64]| {
        Bid::new(&Settings { priority, ..Settings::default() }, memory_mb, min, costs)
    };
    let floored = bid(-1, 100, 1, &[9.0, 9.0, 0.0]);
    let urgent = bid(1, 100, 0, &[1.0, 0.9]);
    let large = bid(0, 400, 0, &[8.0, 0.0]);
    let loaded = bid(0, 100, 0, &[6.0, 6.0, 0.0]);
    for (budget, expected) in [(0, [1, 0, 0, 0]), (100, [1, 1, 0, 0]), (500, [2, 1, 0, 2]), (700, [1, 1, 1, 2])] {
        assert_eq!(share(budget, &[&floored, &urgent, &large, &loaded]), expected, "{budget}");
    }
}
