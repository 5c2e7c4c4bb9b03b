//! Enforces the warm budget on a replay's pools, as often as a gateway does.

use preheat_core::{Time, evict_excess};

use super::Run;
use super::function::FunctionReplay;

impl Run<'_> {
    /// If there is a budget, runs every function up to the last budget check at or before `until`.
    pub(super) fn enforce_budget(&mut self, until: Time) {
        let Some(budget_mb) = self.replay.model.warm_budget_mb else { return };
        let (replays, interval) = (&mut self.replays, self.replay.model.slots().report_interval());
        // Most functions have nothing to do in most seconds, so only those with an event due are run.
        let mut due = Vec::from_iter(replays.iter().map(FunctionReplay::next_event));
        let mut warm_mb: u64 = replays.iter_mut().map(FunctionReplay::warm_mb).sum();
        let mut now = self.now.floor(interval) + interval;
        while now <= until {
            for (replay, due) in replays.iter_mut().zip(&mut due).filter(|(_, due)| **due < now) {
                warm_mb -= replay.warm_mb();
                replay.run_until(now);
                (warm_mb, *due) = (warm_mb + replay.warm_mb(), replay.next_event());
            }
            if warm_mb > budget_mb {
                let candidates = Vec::from_iter(
                    replays
                        .iter_mut()
                        .zip(0..)
                        .filter_map(|(one, at)| Some((one.simulator.pool().eviction_candidate()?, at))),
                );
                evict_excess(warm_mb - budget_mb, candidates.into_iter(), |index| {
                    let replay = &mut replays[index];
                    warm_mb -= replay.warm_mb();
                    let next = replay.change_pool(now, |pool| pool.evict(now));
                    (warm_mb, due[index]) = (warm_mb + replay.warm_mb(), replay.next_event());
                    next
                });
            }
            now = now + interval;
        }
    }
}
