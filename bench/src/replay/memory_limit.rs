//! Runs a replay's pools under one memory limit. They then depend on each other, so their events are run in order.

use preheat_core::{LimitedPools, MemoryOrder, MemoryUse, Time, share_memory};

use super::Run;
use super::function::FunctionReplay;

/// The pools at one moment.
struct Pools<'a, 'b> {
    replays: &'a mut [FunctionReplay<'b>],
    /// The time of each function's next event.
    due: Vec<Time>,
    now: Time,
}

impl LimitedPools for Pools<'_, '_> {
    fn memory_uses(&mut self) -> Vec<MemoryUse> {
        self.replays.iter_mut().map(|replay| replay.simulator.pool().memory_use(self.now)).collect()
    }

    fn order(&mut self, pool: usize, order: MemoryOrder) -> bool {
        let replay = &mut self.replays[pool];
        let is_done = replay.change_pool(self.now, |pool| pool.obey(self.now, order));
        self.due[pool] = replay.next_event();
        is_done
    }
}

impl Run<'_> {
    /// If there is a limit, runs every event before `until`. With [`Time::NEVER`], it runs until no call is waiting.
    pub(super) fn share_memory(&mut self, until: Time) {
        let Some(limit_mb) = self.replay.model.memory_limit_mb else { return };
        let due = self.replays.iter().map(FunctionReplay::next_event).collect();
        let mut pools = Pools { replays: &mut self.replays, due, now: self.now };
        let mut check_at = share_memory(limit_mb, &mut pools);
        while let next = pools.due.iter().copied().chain(check_at).min().unwrap_or(Time::NEVER)
            && next < until
            && (until < Time::NEVER || pools.replays.iter_mut().any(|replay| replay.simulator.pool().waiting() > 0))
        {
            pools.now = pools.now.max(next);
            let mut is_wanted = check_at.is_some();
            for (replay, due) in pools.replays.iter_mut().zip(&mut pools.due).filter(|(_, due)| **due <= next) {
                replay.run_through(pools.now);
                *due = replay.next_event();
                is_wanted |= replay.simulator.pool().wants_memory();
            }
            check_at = if is_wanted { share_memory(limit_mb, &mut pools) } else { None };
        }
    }
}
