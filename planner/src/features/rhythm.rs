//! Features for timers of any period, read from the runs of active slots.

use super::{Row, View, squash};

const MAX_RUNS: usize = 25;

/// Consecutive active slots, as lags from the forecast slot.
#[derive(Clone, Copy)]
struct Run {
    began: usize,
    ended: usize,
}

impl Run {
    fn length(self) -> usize {
        self.began - self.ended + 1
    }
}

/// Writes the features, and returns the period that fits best.
pub(super) fn describe(view: &View<'_>, row: &mut Row<'_>) -> Option<usize> {
    let runs = latest_runs(view);
    let horizon = view.past.horizon;
    let latest = runs.first().copied().unwrap_or(Run { began: view.reach() + 1, ended: view.reach() + 1 });
    let pairs = || runs.windows(2).map(|pair| (pair[0], pair[1]));

    row.put([squash(runs.len()), squash(latest.ended - horizon), squash(latest.length())]);
    let mut intervals = pairs().map(|(later, earlier)| squash(earlier.began - later.began));
    row.put([(); 2].map(|()| intervals.next().unwrap_or(0.0)));
    row.put(due(pairs().map(|(later, earlier)| earlier.began - later.began), latest.began, horizon));
    row.put(due(pairs().map(|(later, earlier)| earlier.ended - later.began), latest.ended, horizon));

    let earlier_lengths = || runs.iter().skip(1).map(|run| run.length());
    let lasted = |slots: usize| earlier_lengths().filter(|&length| length >= slots).count() as f32;
    row.put([(lasted(latest.began + 1) + 0.25) / (lasted(latest.length()) + 0.5)]);

    let best = best_period(view, &runs);
    match best {
        Some((period, fit)) => {
            row.put([fit, squash(period), view.phase(period, -1)[0], view.phase(period, 1)[0]]);
            row.put(view.phase(period, 0));
            row.put([view.describe(view.at(period))[0]]);
        }
        None => row.put([0.0; 7]),
    }
    best.map(|(period, _)| period)
}

/// The most recent runs of active slots, latest first.
fn latest_runs(view: &View<'_>) -> Vec<Run> {
    let active = view.open.is_active().then_some(0).into_iter().chain(view.past.active().map(|(back, _)| back));
    let mut runs: Vec<Run> = Vec::with_capacity(MAX_RUNS);
    for lag in active.map(|back| view.past.horizon + back) {
        let is_full = runs.len() == MAX_RUNS;
        match runs.last_mut() {
            Some(run) if run.began + 1 == lag => run.began = lag,
            _ if is_full => break,
            _ => runs.push(Run { began: lag, ended: lag }),
        }
    }
    runs
}

/// Compares the current wait with the earlier waits that lasted at least as long. Returns the shares that ended at the
/// forecast slot, next to it, near it and just before it, then their number, and whether the last wait ended exactly
/// there.
fn due(waits: impl Iterator<Item = usize>, elapsed: usize, horizon: usize) -> [f32; 6] {
    let nearby = (elapsed / 10).max(2);
    let (mut at_risk, mut exact, mut adjacent, mut near, mut just_before, mut last) = (0, 0.0, 0.0, 0.0, 0.0, 0.0);
    for (age, wait) in waits.enumerate().filter(|(_, wait)| wait + horizon >= elapsed) {
        let distance = wait.abs_diff(elapsed);
        at_risk += 1;
        exact += f32::from(distance == 0);
        adjacent += f32::from(distance == 1);
        near += f32::from(distance <= nearby);
        just_before += f32::from(wait < elapsed);
        last += f32::from(age == 0 && distance == 0);
    }
    let share = |count: f32| count / (at_risk as f32 + 0.5);
    [share(exact), share(adjacent), share(near), share(just_before), squash(at_risk), last]
}

/// Finds the period at which the most recent runs repeat best, and the share of runs that repeat at it.
fn best_period(view: &View<'_>, runs: &[Run]) -> Option<(usize, f32)> {
    let candidates =
        (0..2).flat_map(|from| runs.iter().skip(from + 1).take(6).map(move |run| run.began - runs[from].began));
    let fit = |period: usize| {
        let earlier = runs.iter().map(|run| view.at(run.began + period)).filter(|level| level.is_known());
        let (known, repeated) =
            earlier.fold((0.0, 0.0), |(known, repeated), level| (known + 1.0, repeated + f32::from(level.is_active())));
        repeated / (known + 1.0)
    };
    // Multiples of a period fit as well as the period itself, so a longer period must fit clearly better.
    candidates.map(|period| (period, fit(period))).reduce(|best, next| if next.1 > best.1 + 0.05 { next } else { best })
}
