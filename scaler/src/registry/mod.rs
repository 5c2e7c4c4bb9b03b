//! The state that the planner and the platforms share: which services exist, and what floor each should have.

mod floors;
mod gaps;
mod service;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use preheat_core::{Duration, Floor, Mode, Plan, PlansAhead, PolicySpec, Settings, SlotDemand, Slots, Time};
use tokio::sync::watch;

use self::floors::Quotas;
use self::gaps::Gaps;
pub(crate) use self::service::Service;
use crate::{PlatformsConfig, RuntimeSettings};

/// How long floors are held while demand is unknown. After that, the platforms scale without floors.
const MAX_HOLD: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Platform {
    Knative,
    Keda,
    OpenFaas,
}

pub(crate) struct ServiceRegistry {
    slots: Slots,
    options: PlatformsConfig,
    /// The longest time until a call shows in Prometheus. `None` if a Preheat gateway sees the calls, in which case
    /// only that gateway's functions are planned for.
    lag: Option<Duration>,
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

#[derive(Clone, Default)]
pub(crate) struct State {
    pub(crate) services: BTreeMap<Arc<str>, Service>,
    pub(crate) source_problem: Option<String>,
    pub(crate) gaps: Gaps,
    /// How far the demand that comes in is behind the clock.
    source_delay: Duration,
    pub(crate) platform_problems: BTreeMap<Platform, String>,
    pub(crate) is_leading: bool,
    pub(crate) is_flowing: bool,
    /// A counter that rises when a service is added or removed, or when its settings change.
    revision: u64,
    /// When `is_flowing` last changed, or the scaler last gained or lost the lead.
    since: Time,
    fronted: HashMap<Floor, (Arc<str>, Settings)>,
    plans: HashMap<Arc<str>, Plan>,
    plans_ahead: Arc<PlansAhead>,
    controls: RuntimeSettings,
    quotas: Quotas,
}

impl State {
    pub(crate) fn mode_of(&self, service: &Service) -> Mode {
        self.controls.mode.resolve(service.settings.mode)
    }
}

impl ServiceRegistry {
    pub(crate) fn new(slots: Slots, options: PlatformsConfig, lag: Option<Duration>, now: Time) -> Self {
        Self {
            slots,
            options,
            lag,
            state: Mutex::new(State { since: now, ..State::default() }),
            changed: watch::Sender::new(()),
        }
    }

    pub(crate) fn is_sidecar(&self) -> bool {
        self.lag.is_some()
    }

    pub(crate) fn state(&self) -> State {
        self.state.lock().clone()
    }

    /// Returns a receiver that is notified when floors may have changed, such as after new plans.
    pub(crate) fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Returns the name that a service's demand is stored under and the service's initial state, or `None` if the
    /// scaler does not manage the service. `label` is the value of its opt-in label, and `policy` models how its
    /// platform scales it.
    pub(crate) fn admit(
        &self,
        platform: Platform,
        name: &str,
        label: Option<&str>,
        policy: PolicySpec,
    ) -> Option<(Arc<str>, Service)> {
        let (function, settings) = if self.is_sidecar() {
            let namespace = name.rsplit_once('.').map_or("", |(_, namespace)| namespace);
            let by_namespace = self.options.namespaces.iter().any(|listed| listed == namespace);
            label
                .map_or(by_namespace, |label| label.eq_ignore_ascii_case("true"))
                .then(|| (name.into(), self.options.defaults.clone()))?
        } else {
            let floor = if platform == Platform::Knative { Floor::Knative } else { Floor::OpenFaas };
            let (function, own) = self.state.lock().fronted.get(&floor(name.into()))?.clone();
            let Settings { slo, warm_target, late_cost, start_cost, mode, schedule, priority, .. } = own;
            (
                function,
                Settings {
                    slo,
                    warm_target,
                    late_cost,
                    start_cost,
                    mode,
                    schedule,
                    priority,
                    ..self.options.defaults.clone()
                },
            )
        };
        let settings = Settings { policy: policy.with_lag(self.lag.unwrap_or_default()), min: 0, ..settings };
        let start_time = self.options.start_time;
        Some((function, Service { platform, settings, start_time, floor: 0, ready: 0, notice: String::new() }))
    }

    /// Returns the services that the gateway's functions forward their calls to.
    pub(crate) fn fronted(&self) -> Vec<Floor> {
        self.state.lock().fronted.keys().cloned().collect()
    }

    /// Replaces the services of one platform. If another platform already has a service of the same name, it keeps that
    /// name.
    pub(crate) fn set_services(
        &self,
        platform: Platform,
        mut found: BTreeMap<Arc<str>, Service>,
        problem: Option<String>,
    ) {
        let State { services, revision, platform_problems, quotas, .. } = &mut *self.state.lock();
        *quotas = Quotas::default();
        found.retain(|name, _| services.get(name).is_none_or(|known| known.platform == platform));
        let known = services.iter().filter(|(_, known)| known.platform == platform);
        *revision += u64::from(
            !known
                .map(|(name, known)| (name, &known.settings))
                .eq(found.iter().map(|(name, new)| (name, &new.settings))),
        );
        services.retain(|_, known| known.platform != platform);
        services.append(&mut found);
        if let Some(problem) = problem.as_ref().filter(|problem| platform_problems.get(&platform) != Some(problem)) {
            tracing::warn!("{problem}");
        }
        platform_problems.remove(&platform);
        platform_problems.extend(problem.map(|problem| (platform, problem)));
    }

    pub(crate) fn controls(&self) -> RuntimeSettings {
        self.state.lock().controls
    }

    pub(crate) fn set_controls(&self, controls: RuntimeSettings) {
        let mut state = self.state.lock();
        (state.controls, state.quotas, state.revision) = (controls, Quotas::default(), state.revision + 1);
        self.changed.send_replace(());
    }

    /// Returns the number of ready instances of each service that has any.
    pub(crate) fn ready(&self) -> Vec<(Arc<str>, u32)> {
        let services = &self.state.lock().services;
        services.iter().filter(|(_, one)| one.ready > 0).map(|(name, one)| (name.clone(), one.ready)).collect()
    }

    pub(crate) fn source_delay(&self) -> Duration {
        self.state.lock().source_delay
    }

    pub(crate) fn set_source_delay(&self, delay: Duration) {
        self.state.lock().source_delay = delay;
    }

    pub(crate) fn revision(&self) -> u64 {
        self.state.lock().revision
    }

    /// Replaces the functions that forward to another platform with that platform's services, and resolves each mode.
    pub(crate) fn with_services(&self, mut functions: HashMap<Arc<str>, Settings>) -> HashMap<Arc<str>, Settings> {
        let State { services, fronted, plans, controls, .. } = &mut *self.state.lock();
        let floor = |(name, settings): (&Arc<str>, &Settings)| {
            Some((settings.floor.clone()?, (name.clone(), settings.clone())))
        };
        *fronted = functions.iter().filter_map(floor).collect();
        functions.retain(|_, settings| settings.floor.is_none() && !self.is_sidecar());
        functions.extend(services.iter().map(|(name, service)| (name.clone(), service.settings.clone())));
        functions.values_mut().for_each(|settings| settings.mode = Some(controls.mode.resolve(settings.mode)));
        plans.retain(|name, _| services.contains_key(name));
        self.changed.send_replace(());
        functions
    }

    /// Adds what only the platforms know to a slot: each service's start time and floor. The latest slot also gets an
    /// entry for every service that has a floor but no demand.
    pub(crate) fn add_platform_data(&self, slot: &mut SlotDemand, is_latest: bool) {
        let services = &self.state.lock().services;
        let mut unlisted: HashMap<_, _> =
            services.iter().filter(|(_, service)| is_latest && service.floor > 0).collect();
        for (name, _) in &slot.functions {
            unlisted.remove(name);
        }
        slot.functions.extend(unlisted.into_keys().map(|name| (name.clone(), Default::default())));
        for (name, demand) in &mut slot.functions {
            if let Some(service) = services.get(name) {
                (demand.start_time, demand.warm) = (service.start_time, service.floor);
            }
        }
    }

    pub(crate) fn set_plans<'a>(&self, published: impl Iterator<Item = (&'a Arc<str>, &'a Plan)>) {
        let State { services, plans, quotas, .. } = &mut *self.state.lock();
        *quotas = Quotas::default();
        plans.extend(
            published.filter(|(name, _)| services.contains_key(*name)).map(|(name, plan)| (name.clone(), plan.clone())),
        );
        self.changed.send_replace(());
    }

    pub(crate) fn set_plans_ahead(&self, plans: PlansAhead) {
        self.state.lock().plans_ahead = plans.into();
    }

    /// Returns what the placers should expect, or `None` unless this scaler is making plans.
    pub(crate) fn plans_ahead(&self) -> Option<Arc<PlansAhead>> {
        let state = self.state.lock();
        state.is_flowing.then(|| state.plans_ahead.clone())
    }

    pub(crate) fn set_flowing(&self, is_flowing: bool, now: Time) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.is_flowing, is_flowing) != is_flowing {
            state.since = now;
            self.changed.send_replace(());
        }
    }

    /// Records whether this scaler leads. Its plans are dropped, because another scaler may lead in the meantime.
    pub(crate) fn set_leading(&self, is_leading: bool, now: Time) {
        let mut state = self.state.lock();
        (state.is_leading, state.is_flowing, state.since) = (is_leading, false, now);
        state.plans.clear();
    }

    pub(crate) fn set_source_problem(&self, problem: Option<String>) {
        match (std::mem::replace(&mut self.state.lock().source_problem, problem.clone()), problem) {
            (before, Some(problem)) if before.as_ref() != Some(&problem) => {
                tracing::warn!("{problem}; floors are held")
            }
            _ => {}
        }
    }
}
