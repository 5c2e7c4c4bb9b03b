//! Saves the functions' summaries every few hours, and restores them with the demand that has come since.

use std::sync::Arc;

use anyhow::Result;
use preheat_core::{CLOCK_SKEW, Settings, Slots, Time};
use preheat_planner::{Planner, Summary, Trackers};
use preheat_storage::Store;

use crate::sources::database::{oldest_counted, oldest_remembered};
use crate::wall_clock;

/// It must be far below [`preheat_planner::KEPT_SLOTS`], since a restart reads only that much demand again.
const SLOTS_PER_SAVE: u64 = 360;
/// This many summaries are written in one round, so that a large fleet does not delay the plans.
const SUMMARIES_PER_ROUND: usize = 100;

/// The functions whose summaries are due to be saved.
#[derive(Default)]
pub(crate) struct Saver {
    due: Vec<Arc<str>>,
    next_at: Time,
}

impl Saver {
    /// Saves some of the summaries that are due. Call this only while the planner has read all demand.
    pub(crate) async fn save(&mut self, store: &Store, planner: &Planner, slots: Slots, now: Time) -> Result<()> {
        if self.due.is_empty() && now >= self.next_at {
            self.due.extend(planner.tracked_functions().cloned());
            self.next_at = now + slots.length * SLOTS_PER_SAVE;
        }
        let rest = self.due.len().saturating_sub(SUMMARIES_PER_ROUND);
        let summaries = self.due[rest..].iter().filter_map(|name| Some((name.clone(), planner.summary(name)?)));
        let summaries = Vec::from_iter(summaries);
        if !summaries.is_empty() {
            store.put_summaries(now, &summaries).await?;
        }
        self.due.truncate(rest);
        Ok(())
    }
}

/// Creates trackers for these functions from their stored summaries. Also returns the time from which they need stored
/// demand, if they need any. `is_start` says that the planner has observed nothing yet.
pub(crate) async fn restore(
    store: &Store,
    slots: Slots,
    functions: &[(Arc<str>, Settings)],
    is_start: bool,
) -> Result<(Trackers, Option<Time>)> {
    let (mut trackers, mut latest, mut needs_all) = (Trackers::new(slots), None, false);
    trackers.set_functions(functions.iter().cloned());
    for (name, settings) in functions {
        let summary = store.summary::<Summary>(name).await?;
        let until = summary.and_then(|summary| trackers.restore(name, summary, wall_clock() + CLOCK_SKEW));
        latest = latest.max(until);
        // Another platform's service may have had calls before it opted in.
        needs_all |= until.is_none() && settings.policy.platform_timing().is_some();
    }
    needs_all |= is_start && latest.is_none() && !functions.is_empty();
    // The other summaries were saved up to one interval before the latest. A summary records only which slots had
    // calls, so the counts of the last two days are read again in any case.
    let needed = |latest: Time| (latest - slots.length * (2 * SLOTS_PER_SAVE)).min(oldest_counted(slots));
    let from = if needs_all { Some(Time::ZERO) } else { latest.map(needed) };
    Ok((trackers, from.map(|from| from.max(oldest_remembered(slots)))))
}
