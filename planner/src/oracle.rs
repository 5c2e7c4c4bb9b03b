//! The plan of a scaler that knows every slot's calls in advance. It shows how much a better forecast could gain.

use preheat_core::{Duration, Plan, Prices, Settings, Slots, Time};

use crate::queueing::{MAX_INSTANCES, QueueingModel, idle_price};
use crate::timetable::{SlotPlan, Timetable};

/// Plans for `demand`, which yields (slot, calls, call duration) in order of time. The oracle knows how many calls a
/// slot has, but not when they arrive within it.
pub fn oracle_plan(
    settings: &Settings,
    slots: Slots,
    prices: Prices,
    start_time: Duration,
    demand: impl Iterator<Item = (u64, u32, Duration)>,
) -> Plan {
    let idle_price = idle_price(prices, settings.nominal_memory_mb());
    let mut timetable = Timetable::default();
    let (mut previous, mut calls_before, mut running) = (0, 0.0, Vec::<(f64, f64)>::new());
    let mut demand = demand.peekable();
    while let Some((slot, calls, duration)) = demand.next() {
        let (count, slots_per_call) = (f64::from(calls), duration.ratio(slots.length));
        // A call that outlasts its slot keeps its instance busy in the following slots.
        running.retain(|&(ends, _)| ends > slot as f64);
        let carried_over = running.iter().map(|&(ends, calls)| calls * (ends - slot as f64).min(1.0)).sum();
        running.push((slot as f64 + slots_per_call, count));

        let unloaded = QueueingModel::new(settings, slots, idle_price, start_time, duration.as_secs_f64(), count);
        let model = QueueingModel { carried_over, calls_before, ..unloaded };
        let outcomes = model.realised(count, model.max_useful_count(count).min(MAX_INSTANCES));
        let total = |warm: &u32| model.price(outcomes[*warm as usize]) + model.start_cost(previous, *warm);
        let warm = (0..outcomes.len() as u32).min_by(|a, b| total(a).total_cmp(&total(b))).unwrap_or(0);

        let is_last_of_run = demand.peek().is_none_or(|next| next.0 > slot + 1);
        timetable.add_plan(SlotPlan { until_calls: is_last_of_run.then_some(calls), ..SlotPlan::new(slot, warm) });
        (previous, calls_before) = if is_last_of_run { (0, 0.0) } else { (warm, count) };
        if is_last_of_run {
            timetable.add_plan(SlotPlan::new(slot + 1, 0));
        }
    }
    Plan { expires: Time::NEVER, ..timetable.plan(slots, start_time) }
}
