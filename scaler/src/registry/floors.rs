//! The floor that each service should have: from its plan, its schedule, the mode and the budget.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use preheat_core::{Mode, Schedule, Time};

use super::{MAX_HOLD, Service, ServiceRegistry, State};

/// The most that each service may have, until a plan or a service changes.
#[derive(Clone, Default)]
pub(super) struct Quotas {
    counts: HashMap<Arc<str>, u32>,
    until: Time,
}

impl ServiceRegistry {
    /// The floor that a service should have, or nothing if it should stay as it is; and when that may next change.
    pub(crate) fn floor(&self, function: &str, service: &Service, now: Time) -> (Option<u32>, Time) {
        let mut state = self.state.lock();
        if state.mode_of(service) != Mode::On {
            return (Some(0), Time::NEVER);
        }
        let (mut floor, mut changes) = self.planned(&state, function, now);
        if let Some(budget_mb) = state.controls.budget_mb {
            if now >= state.rations.until {
                state.rations = self.ration(&state, budget_mb, now);
            }
            floor = floor.map(|floor| floor.min(state.rations.counts.get(function).copied().unwrap_or(0)));
            changes = changes.min(state.rations.until);
        }
        let (scheduled, schedule_changes) = scheduled(service, now);
        let held = state.services.get(function).map_or(0, |known| known.floor);
        let floor = if scheduled > floor.unwrap_or(held) { Some(scheduled) } else { floor };
        (floor, changes.min(schedule_changes))
    }

    fn planned(&self, state: &State, function: &str, now: Time) -> (Option<u32>, Time) {
        let (step, changes) = state.plans.get(function).map_or((None, Time::NEVER), |plan| plan.at(now));
        // Every function is decided within a slot of demand coming in. Until then, having no plan says nothing.
        let holds_until = state.since + if state.is_flowing { self.recovery() } else { MAX_HOLD };
        let holds_until = holds_until.max(state.gaps.hold_until(function, self.recovery()));
        let is_blind = state.source_trouble.is_some() || state.gaps.causes.contains_key(function);
        match step {
            // A plan may still raise it, but was made without knowing what has come since.
            Some(step) if is_blind && state.services.get(function).is_some_and(|known| step.warm <= known.floor) => {
                (None, changes)
            }
            Some(step) => (Some(step.warm), changes),
            None if state.is_flowing && state.source_trouble.is_some() => (None, changes),
            None if now < holds_until => (None, changes.min(holds_until)),
            None => (Some(0), changes),
        }
    }

    /// The plans share the budget slot by slot, but a floor rises before its slot, while others have yet to fall.
    /// So here schedules come first, then priority, and then the floors that are set already.
    fn ration(&self, state: &State, mut left_mb: u64, now: Time) -> Quotas {
        let services = state.services.iter().filter(|(_, one)| state.mode_of(one) == Mode::On);
        let mut rations = Quotas { counts: HashMap::new(), until: Time::NEVER };
        let mut wishes = Vec::new();
        for (name, service) in services {
            let ((planned, plan_changes), (least, changes)) = (self.planned(state, name, now), scheduled(service, now));
            let memory_mb = u64::from(service.settings.memory_mb.max(1));
            left_mb = left_mb.saturating_sub(u64::from(least) * memory_mb);
            rations.until = rations.until.min(plan_changes).min(changes);
            let wish = planned.unwrap_or(service.floor).max(least);
            let kept = service.floor.clamp(least, wish);
            rations.counts.insert(name.clone(), least);
            for (is_rise, count) in [(false, kept - least), (true, wish - kept)] {
                wishes.push((Reverse(service.settings.priority), is_rise, name, count, memory_mb));
            }
        }
        wishes.sort_unstable();
        for (.., name, count, memory_mb) in wishes {
            let granted = u64::from(count).min(left_mb / memory_mb);
            left_mb -= granted * memory_mb;
            rations.counts.entry(name.clone()).and_modify(|count| *count += granted as u32);
        }
        rations
    }

    pub(crate) fn is_planned(&self, function: &str, now: Time) -> bool {
        let state = self.state.lock();
        state.services.get(function).is_some_and(|service| state.mode_of(service) == Mode::On)
            && state.plans.get(function).is_some_and(|plan| now < plan.expires)
    }
}

fn scheduled(service: &Service, now: Time) -> (u32, Time) {
    let floor = |schedule: &Schedule| schedule.floor(now, Schedule::lead(service.start_time));
    let (count, changes) = service.settings.schedule.as_ref().map_or((0, Time::NEVER), floor);
    (count.min(service.settings.max), changes)
}

#[test]
fn floors_keep_to_the_mode_the_schedule_and_the_budget() {
    use preheat_core::{Duration, Plan, Settings, Slots, Step};

    use super::Platform;
    use crate::{Controls, Floors};

    let (defaults, start_time) = (Settings::default(), Duration::SECOND);
    let options = Floors { namespaces: Vec::new(), defaults, start_time, knative: None, keda: None, openfaas: None };
    let registry =
        ServiceRegistry::new(Slots { length: Duration::MINUTE }, options, Some(Duration::SECOND), Time::ZERO);
    let settings = [("a", "priority", "1"), ("b", "mode", "on"), ("c", "schedule", "00:00-24:00 UTC min=1")];
    let services = std::collections::BTreeMap::from(settings.map(|(name, key, text)| {
        let (name, mut service) = registry.admit(Platform::Keda, name, Some("true"), Duration::ZERO).unwrap();
        service.adjust([(key, &text.to_owned())].into_iter());
        (name, service)
    }));
    registry.describe(Platform::Keda, services.clone(), None);
    let plan = |warm| Plan { steps: vec![Step { from: Time::ZERO, warm, until_calls: None }], expires: Time::NEVER };
    registry.follow(services.keys().zip(&[plan(2), plan(2), plan(0)]));
    for (mode, budget_mb, expected) in [
        (Mode::On, None, [2, 2, 1]),
        (Mode::On, Some(1024), [2, 1, 1]),
        (Mode::On, Some(1), [0, 0, 1]),
        (Mode::Shadow, None, [0, 2, 0]),
        (Mode::Off, None, [0, 0, 0]),
    ] {
        registry.set_controls(Controls { mode, budget_mb });
        let floors =
            services.iter().map(|(name, service)| registry.floor(name, service, Time::ZERO + Duration::DAY).0.unwrap());
        assert_eq!(Vec::from_iter(floors), expected, "{mode} {budget_mb:?}");
    }
}
