//! Computes the floor that each service should have from its plan, its schedule, the mode and the budget.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use preheat_core::{Mode, Time};

use super::{MAX_HOLD, Service, ServiceRegistry, State};

/// The highest floor that the budget allows each service. The quotas are valid until a plan or a service changes.
#[derive(Clone, Default)]
pub(super) struct Quotas {
    counts: HashMap<Arc<str>, u32>,
    until: Time,
}

impl ServiceRegistry {
    /// Returns the floor that a service should have, and when that may next change. `None` means keep the current
    /// floor.
    pub(crate) fn floor(&self, function: &str, service: &Service, now: Time) -> (Option<u32>, Time) {
        let mut state = self.state.lock();
        if state.mode_of(service) != Mode::On {
            return (Some(0), Time::NEVER);
        }
        let (mut floor, mut changes) = self.planned(&state, function, now);
        if let Some(budget_mb) = state.controls.budget_mb {
            if now >= state.quotas.until {
                state.quotas = self.allocate_quotas(&state, budget_mb, now);
            }
            floor = floor.map(|floor| floor.min(state.quotas.counts.get(function).copied().unwrap_or(0)));
            changes = changes.min(state.quotas.until);
        }
        let (scheduled, schedule_changes) = service.scheduled(now);
        let held = state.services.get(function).map_or(0, |known| known.floor);
        let floor = if scheduled > floor.unwrap_or(held) { Some(scheduled) } else { floor };
        (floor, changes.min(schedule_changes))
    }

    fn planned(&self, state: &State, function: &str, now: Time) -> (Option<u32>, Time) {
        let (step, changes) = state.plans.get(function).map_or((None, Time::NEVER), |plan| plan.at(now));
        // Every function gets a decision within a slot of demand coming in. Until then, a missing plan does not lower
        // the floor.
        let holds_until = state.since + if state.is_flowing { self.recovery() } else { MAX_HOLD };
        let holds_until = holds_until.max(state.gaps.hold_until(function, self.recovery()));
        let is_demand_unknown = state.source_problem.is_some() || state.gaps.causes.contains_key(function);
        match step {
            // While demand is unknown, a plan may raise the floor but not lower it, because calls may have come since
            // the plan was made.
            Some(step)
                if is_demand_unknown && state.services.get(function).is_some_and(|known| step.warm <= known.floor) =>
            {
                (None, changes)
            }
            Some(step) => (Some(step.warm), changes),
            None if state.is_flowing && state.source_problem.is_some() => (None, changes),
            None if now < holds_until => (None, changes.min(holds_until)),
            None => (Some(0), changes),
        }
    }

    /// Divides the budget among the services: schedules come first, then priority, then floors that are already set.
    /// The planner shares the budget slot by slot, but that is not enough, because one floor rises ahead of its slot
    /// while others have yet to fall.
    fn allocate_quotas(&self, state: &State, mut left_mb: u64, now: Time) -> Quotas {
        let services = state.services.iter().filter(|(_, one)| state.mode_of(one) == Mode::On);
        let mut quotas = Quotas { counts: HashMap::new(), until: Time::NEVER };
        let mut requests = Vec::new();
        for (name, service) in services {
            let ((planned, plan_changes), (minimum, changes)) =
                (self.planned(state, name, now), service.scheduled(now));
            let memory_mb = u64::from(service.settings.nominal_memory_mb().max(1));
            left_mb = left_mb.saturating_sub(u64::from(minimum) * memory_mb);
            quotas.until = quotas.until.min(plan_changes).min(changes);
            let wanted = planned.unwrap_or(service.floor).max(minimum);
            let kept = service.floor.clamp(minimum, wanted);
            quotas.counts.insert(name.clone(), minimum);
            for (is_rise, count) in [(false, kept - minimum), (true, wanted - kept)] {
                requests.push((Reverse(service.settings.priority), is_rise, name, count, memory_mb));
            }
        }
        requests.sort_unstable();
        for (.., name, count, memory_mb) in requests {
            let granted = u64::from(count).min(left_mb / memory_mb);
            left_mb -= granted * memory_mb;
            quotas.counts.entry(name.clone()).and_modify(|count| *count += granted as u32);
        }
        quotas
    }

    pub(crate) fn is_planned(&self, function: &str, now: Time) -> bool {
        let state = self.state.lock();
        state.services.get(function).is_some_and(|service| state.mode_of(service) == Mode::On)
            && state.plans.get(function).is_some_and(|plan| now < plan.expires)
    }
}

#[test]
fn floors_respect_the_mode_the_schedule_and_the_budget() {
    use preheat_core::{Duration, Plan, PolicySpec, Settings, Slots, Step};

    use super::Platform;
    use crate::{PlatformsConfig, RuntimeSettings};

    let (defaults, start_time) = (Settings::default(), Duration::SECOND);
    let options =
        PlatformsConfig { namespaces: Vec::new(), defaults, start_time, knative: None, keda: None, openfaas: None };
    let registry =
        ServiceRegistry::new(Slots { length: Duration::MINUTE }, options, Some(Duration::SECOND), Time::ZERO);
    let settings = [("a", "priority", "1"), ("b", "mode", "on"), ("c", "schedule", "00:00-24:00 UTC min=1")];
    let services = std::collections::BTreeMap::from(settings.map(|(name, key, text)| {
        let (name, mut service) =
            registry.admit(Platform::Keda, name, Some("true"), PolicySpec::keda(Default::default())).unwrap();
        service.apply_settings([(key, &text.to_owned())].into_iter());
        (name, service)
    }));
    registry.set_services(Platform::Keda, services.clone(), None);
    let plan = |warm| Plan {
        steps: vec![Step { from: Time::ZERO, warm, ..Step::default() }],
        expires: Time::NEVER,
        outlook: None,
    };
    registry.set_plans(services.keys().zip(&[plan(2), plan(2), plan(0)]));
    for (mode, budget_mb, expected) in [
        (Mode::On, None, [2, 2, 1]),
        (Mode::On, Some(1024), [2, 1, 1]),
        (Mode::On, Some(1), [0, 0, 1]),
        (Mode::Shadow, None, [0, 2, 0]),
        (Mode::Off, None, [0, 0, 0]),
    ] {
        registry.set_controls(RuntimeSettings { mode, budget_mb });
        let floors =
            services.iter().map(|(name, service)| registry.floor(name, service, Time::ZERO + Duration::DAY).0.unwrap());
        assert_eq!(Vec::from_iter(floors), expected, "{mode} {budget_mb:?}");
    }
}
