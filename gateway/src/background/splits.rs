//! Makes pre-warming follow the weights of functions that share a host.
//!
//! Each function's plan comes from its own calls. So a function that is new to a split, or whose weight has just been
//! raised, also gets its share of what the plans expect for the host as a whole.

use std::collections::HashMap;
use std::sync::Arc;

use preheat_core::{Mode, Plan, Time};

use crate::routes::Routes;

/// The latest plans of the functions that have a `weight`.
#[derive(Default)]
pub(super) struct SplitPlans(HashMap<Arc<str>, Plan>);

impl SplitPlans {
    pub(super) fn note(&mut self, routes: &Routes, name: &str, plan: &Plan) {
        if let Some(route) = routes.named(name).filter(|route| route.http.weight.is_some()) {
            self.0.insert(route.name.clone(), plan.clone());
        }
    }

    pub(super) fn apply(&mut self, routes: &Routes, now: Time) {
        self.0.retain(|_, plan| now < plan.expires);
        let mut floors = HashMap::<&str, u32>::new();
        for split in routes.hosts.splits() {
            let planned = split.shares().filter_map(|(route, _)| Some(self.0.get(&route.name)?.at(now).0?.warm));
            // Each side needs a first instance however little it is called, so those count as one.
            let total = planned.filter(|warm| *warm > 0).reduce(|total, warm| total + warm - 1).unwrap_or(0);
            for (route, share) in split.shares() {
                let floor = floors.entry(&route.name).or_default();
                *floor = (f64::from(total) * share).ceil().max((*floor).into()) as u32;
            }
        }
        for route in routes.all.iter().filter(|route| route.http.weight.is_some() && !route.function.is_link()) {
            let follows_plans =
                route.settings.policy.needs_scaler() && route.settings.mode.is_none_or(|mode| mode == Mode::On);
            route.function.set_split_floor(floors.get(&*route.name).copied().filter(|_| follows_plans).unwrap_or(0));
        }
    }
}
