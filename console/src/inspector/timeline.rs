//! A function's demand, forecast and pool, slot by slot.

use std::collections::{BTreeMap, HashMap};

use preheat_core::Time;
use preheat_planner::Decision;
use preheat_storage::Result;
use serde::Serialize;
use utoipa::ToSchema;

use super::Inspector;

#[derive(Serialize, ToSchema)]
pub(crate) struct Timeline {
    slot_seconds: f64,
    slots: Vec<Slot>,
}

#[derive(Serialize, ToSchema)]
struct Slot {
    start: String,
    /// False if the demand of this slot is unknown.
    watched: bool,
    calls: u32,
    warm: u32,
    parked: u32,
    late_calls: u32,
    /// The number of cold starts. A sidecar does not know this.
    cold_starts: Option<u32>,
    plan: Option<SlotPlan>,
}

#[derive(Serialize, ToSchema)]
struct SlotPlan {
    warm: u32,
    parked: u32,
    verdict: &'static str,
    /// The chance of any call. `low`, `median` and `high` are quantiles of the number of calls, given at least one.
    chance: f32,
    low: f32,
    median: f32,
    high: f32,
}

impl Inspector {
    /// Returns `count` slots, ending with the slot that contains `until`.
    pub(crate) async fn timeline(&self, name: &str, until: Time, count: u32) -> Result<Timeline> {
        let last = until.index(self.slots.length);
        let first = (last + 1).saturating_sub(count.into());
        let from = self.slots.start(first);
        let watched = self.store.demand_of(name, self.slots, from, count).await?.into_iter();
        let watched = HashMap::<_, _>::from_iter(watched.filter_map(|mut slot| {
            let demand = slot.functions.pop().unwrap_or_default().1;
            (!demand.is_gap(slot.covered)).then_some((slot.start, demand))
        }));
        let mut decisions = BTreeMap::<Time, Decision>::new();
        for stored in
            self.store.decision_at(name, from).await?.into_iter().chain(self.store.decisions(name, from, until).await?)
        {
            decisions.insert(stored.slot_start, serde_json::from_str(&stored.detail)?);
        }
        let slot = |index: u64| {
            let start = self.slots.start(index);
            let (is_watched, demand) = (watched.contains_key(&start), watched.get(&start).copied().unwrap_or_default());
            // Repeated decisions of zero instances are not stored.
            let latest = decisions
                .range(..=start)
                .next_back()
                .filter(|(at, one)| **at == start || (one.instances() == 0 && is_watched));
            let plan = latest.map(|(_, Decision { warm, parked, verdict, forecast, .. })| {
                let [low, median, high, _] = forecast.calls;
                SlotPlan {
                    warm: *warm,
                    parked: *parked,
                    verdict: verdict.name(),
                    chance: forecast.chance,
                    low,
                    median,
                    high,
                }
            });
            Slot {
                start: start.to_string(),
                watched: is_watched,
                calls: demand.arrivals,
                warm: demand.warm,
                parked: demand.parked,
                late_calls: demand.late,
                cold_starts: (!self.is_sidecar).then_some(demand.cold_starts),
                plan,
            }
        };
        Ok(Timeline { slot_seconds: self.slots.length.as_secs_f64(), slots: (first..=last).map(slot).collect() })
    }
}
