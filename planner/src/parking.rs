//! Splits the choice between warm, parked and stopped into two choices of one count each.
//!
//! Every instance that exists pays the parked price, and turns a start into a resume. One that is also warm pays the
//! rest of the idle price, and saves the resume as well. So both counts come from the same queueing model, with the
//! prices divided between them.

use preheat_core::Duration;

use crate::Forecast;
use crate::queueing::QueueingModel;

/// Even a parked instance that holds nothing takes a process, a port and a place under `max`.
const MIN_PARKED_SHARE: f64 = 0.001;

/// What parking costs, compared with the alternatives.
#[derive(Clone, Copy)]
pub(crate) struct ParkingPrices {
    /// The cost of a parked instance, as a share of an idle one's.
    idle_share: f64,
    /// The cost of waiting for a resume, as a share of waiting for a start.
    wait_share: f64,
}

impl ParkingPrices {
    /// Returns `None` if a parked instance is never better than both a warm one and none.
    pub(crate) fn new(model: &QueueingModel, parked_share: f64, resume_time: Duration) -> Option<Self> {
        // Callers barely notice a wait far below the objective, so its cost grows with the square.
        let severity = (resume_time.as_secs_f64() / model.slo).powi(2);
        // A resume that makes a call late anyway is still better than a start, by the time that it saves.
        let wait_share = (severity / model.severity()).min((resume_time.as_secs_f64() / model.start_time).sqrt());
        let prices = Self { idle_share: parked_share.max(MIN_PARKED_SHARE), wait_share };
        (prices.idle_share + prices.wait_share < 1.0).then_some(prices)
    }

    /// The model for the number of instances that exist, warm or parked.
    pub(crate) fn for_existing(self, model: QueueingModel) -> QueueingModel {
        QueueingModel {
            idle_price: model.idle_price * self.idle_share,
            late_price: model.late_price * (1.0 - self.wait_share),
            start_price: model.start_price + model.start_time * model.idle_price * (1.0 - self.idle_share),
            ..model
        }
    }

    /// The number of the `existing` instances that are worth keeping warm, from `min` up.
    pub(crate) fn warm_count(self, model: QueueingModel, forecast: &Forecast, min: u32, existing: u32) -> u32 {
        let model = QueueingModel {
            idle_price: model.idle_price * (1.0 - self.idle_share),
            late_price: model.late_price * self.wait_share,
            start_price: 0.0,
            ..model
        };
        let outcomes = model.expected(forecast, existing);
        let cost = |count: &u32| model.price(outcomes[*count as usize]);
        (min..=existing).min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(existing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queueing::tests::MODEL;

    #[test]
    fn parking_is_used_only_if_it_saves_memory_and_time() {
        for (share, millis, pays) in [(0.1, 200, true), (0.9, 50, true), (1.0, 50, false), (0.1, 15_000, false)] {
            assert_eq!(
                ParkingPrices::new(&MODEL, share, Duration::from_millis(millis)).is_some(),
                pays,
                "{share} {millis}"
            );
        }
    }

    #[test]
    fn a_likely_call_gets_a_warm_instance_and_an_unlikely_one_a_parked_one() {
        let prices = ParkingPrices::new(&MODEL, 0.1, Duration::from_millis(500)).unwrap();
        for (chance, expected) in [(0.9, (1, 1)), (0.03, (1, 0)), (0.001, (0, 0))] {
            let (forecast, model) = (Forecast { chance, ..Forecast::certain(1) }, prices.for_existing(MODEL));
            let [none, one] = model.expected(&forecast, 1)[..] else { panic!() };
            let existing = u32::from(model.price(one) < model.price(none));
            assert_eq!((existing, prices.warm_count(MODEL, &forecast, 0, existing)), expected, "{chance}");
        }
    }
}
