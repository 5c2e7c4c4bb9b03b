//! Holds a replay's pools to the warm budget, as often as a gateway does.

use preheat_core::{Span, Time, evict_excess};

use super::driver::Driver;

/// Runs every function up to the last look at the budget that is not after `until`.
pub(super) fn run_within(budget_mb: u64, drivers: &mut [Driver<'_>], from: Time, until: Time, interval: Span) {
    // Most functions have nothing to do in most seconds.
    let mut due = Vec::from_iter(drivers.iter().map(Driver::next_event));
    let mut warm_mb: u64 = drivers.iter().map(Driver::warm_mb).sum();
    let mut now = from.floor(interval) + interval;
    while now <= until {
        for (driver, due) in drivers.iter_mut().zip(&mut due).filter(|(_, due)| **due < now) {
            warm_mb -= driver.warm_mb();
            driver.run_until(now);
            (warm_mb, *due) = (warm_mb + driver.warm_mb(), driver.next_event());
        }
        if warm_mb > budget_mb {
            let spares = Vec::from_iter(drivers.iter_mut().zip(0..).filter_map(|(one, at)| Some((one.spare()?, at))));
            evict_excess(warm_mb - budget_mb, spares.into_iter(), |index| {
                let driver = &mut drivers[index];
                warm_mb -= driver.warm_mb();
                let next = driver.evict(now);
                (warm_mb, due[index]) = (warm_mb + driver.warm_mb(), driver.next_event());
                next
            });
        }
        now = now + interval;
    }
}
