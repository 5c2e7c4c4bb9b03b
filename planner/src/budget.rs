//! Shares the warm budget among the functions' plans.

use std::cmp::Reverse;

use preheat_core::{Duration, Mode, Settings, Time};

/// What a function would like to have in a slot.
#[derive(Default)]
pub(crate) struct Bid {
    /// A plan in shadow takes nothing from one that is followed.
    rank: (Mode, i32),
    memory_mb: u64,
    /// Its [`floor`], or the instances that its calls will keep busy. These are not the budget's to share.
    least: u32,
    /// So many more instances, and the dollars that each saves. Those fall.
    steps: Vec<(u32, f64)>,
}

impl Bid {
    /// `costs` are those of each count up to the one that is wanted.
    pub(crate) fn new(settings: &Settings, least: u32, costs: &[f64]) -> Self {
        let mut steps: Vec<(u32, f64)> = Vec::new();
        for pair in costs.windows(2).skip(least as usize) {
            let (mut count, mut gain) = (1, pair[0] - pair[1]);
            // Under load the first instances prevent little by themselves, so they go with those that do.
            while let Some((more, less)) = steps.pop_if(|before| before.1 < gain) {
                gain = (gain * f64::from(count) + less * f64::from(more)) / f64::from(count + more);
                count += more;
            }
            steps.push((count, gain));
        }
        let rank = (settings.mode.unwrap_or_default(), settings.priority);
        Self { rank, memory_mb: settings.memory_mb.max(1).into(), least, steps }
    }
}

/// The instances that the user's own settings keep at this time. On another platform those are ours to set.
pub(crate) fn floor(settings: &Settings, time: Time) -> u32 {
    let is_kept = settings.policy.platform_timing().is_none() || settings.mode.unwrap_or_default() == Mode::On;
    let scheduled = settings.schedule.iter().filter(|_| is_kept).map(|schedule| schedule.floor(time, Duration::ZERO).0);
    scheduled.fold(settings.min, u32::max)
}

/// The count that each bid gets, from what the floors have `left`: by priority, and then by the saving for each megabyte.
pub(crate) fn share(mut left: u64, bids: &[&Bid]) -> Vec<u32> {
    let mut counts = Vec::from_iter(bids.iter().map(|bid| bid.least));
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
    let bid = |priority, memory_mb, least, costs: &[f64]| {
        Bid::new(&Settings { priority, memory_mb, ..Settings::default() }, least, costs)
    };
    let floored = bid(-1, 100, 1, &[9.0, 9.0, 0.0]);
    let urgent = bid(1, 100, 0, &[1.0, 0.9]);
    let large = bid(0, 400, 0, &[8.0, 0.0]);
    let loaded = bid(0, 100, 0, &[6.0, 6.0, 0.0]);
    for (budget, expected) in [(0, [1, 0, 0, 0]), (100, [1, 1, 0, 0]), (500, [2, 1, 0, 2]), (700, [1, 1, 1, 2])] {
        assert_eq!(share(budget, &[&floored, &urgent, &large, &loaded]), expected, "{budget}");
    }
}
