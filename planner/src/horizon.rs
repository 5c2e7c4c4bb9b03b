//! The two decisions that look beyond the next slot. Both follow from the forecast of the next call and the prices.

use crate::Forecast;
use crate::features::HORIZONS;
use crate::queueing::QueueingModel;

/// Whether keeping an idle instance through this slot is expected to cost less than stopping it and starting it again.
///
/// This is an optimal stopping problem. It is solved backwards from the end of the horizon, where an instance is worth
/// nothing. Before that, it is worth the start that it may save, less the idle time until then.
pub(crate) fn pays_to_keep(forecast: &Forecast, model: &QueueingModel) -> bool {
    let Some(later) = forecast.later else { return false };
    let (start, unit) = (model.start_cost(0, 1), model.unit());
    let worth = HORIZONS.iter().zip(later).rev().fold(0.0, |worth_after: f64, (ahead, chance)| {
        let (slots, chance) = ((ahead.end - ahead.start) as f64, f64::from(chance));
        (chance * (start - (slots - 1.0) / 2.0 * unit) + (1.0 - chance) * (worth_after - slots * unit)).max(0.0)
    });
    f64::from(1.0 - forecast.chance) * worth > unit
}

/// Returns the next slot that needs a forecast, for a function that gets no instance in `slot`.
///
/// The chance of a call in a range of slots bounds the chance in each of them. While even that bound would not pay for
/// an instance, a forecast could not change the plan.
pub(crate) fn sleep_until(slot: u64, forecast: &Forecast, model: &QueueingModel) -> u64 {
    let without_instance = model.price(model.realised(forecast.calls_if_active(), 0)[0]);
    let is_quiet = |chance: f32| f64::from(chance) * without_instance < model.unit() + model.start_cost(0, 1);
    let quiet = HORIZONS.iter().zip(forecast.later.into_iter().flatten()).take_while(|(_, chance)| is_quiet(*chance));
    let slots = quiet.last().map_or(1, |(ahead, _)| ahead.end.unsigned_abs());
    // Sleeps end on multiples of their length, so that sleeping functions share their batches.
    (slot + 1).next_multiple_of(slots)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queueing::tests::MODEL;

    fn quiet_then(later: [f32; 5]) -> Forecast {
        Forecast { chance: 0.0, calls: [1.0; 4], later: Some(later) }
    }

    #[test]
    fn a_dip_is_bridged_only_if_that_is_cheaper_than_a_start() {
        let (soon, late) = (quiet_then([0.0, 1.0, 0.0, 0.0, 0.0]), quiet_then([0.0, 0.0, 0.0, 0.0, 1.0]));
        for (forecast, start_slots, is_kept) in [(soon, 2.5, true), (soon, 2.0, false), (late, 9.0, false)] {
            let model = QueueingModel { start_price: start_slots * MODEL.unit(), ..MODEL };
            assert_eq!(pays_to_keep(&forecast, &model), is_kept, "{forecast:?} at {start_slots}");
        }
    }

    #[test]
    fn a_function_sleeps_until_a_call_becomes_likely_enough_to_pay_for_an_instance() {
        let forecast = quiet_then([0.001, 0.002, 0.004, 0.008, 0.9]);
        for (late_price, slot, wakes) in [(1e-3, 64, 80), (1e-3, 70, 80), (0.02, 64, 68), (1.0, 64, 65)] {
            assert_eq!(sleep_until(slot, &forecast, &QueueingModel { late_price, ..MODEL }), wakes);
        }
        assert_eq!(sleep_until(64, &Forecast { later: None, ..forecast }, &MODEL), 65);
    }
}
