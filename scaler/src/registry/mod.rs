//! Where the planner and the platforms meet: which services there are, and what floor each should have.

mod floors;
mod gaps;
mod service;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use preheat_core::{Duration, Floor, Mode, Plan, PolicySpec, Settings, SlotDemand, Slots, Time};
use tokio::sync::watch;

use self::floors::Quotas;
use self::gaps::Gaps;
pub(crate) use self::service::Service;
use crate::{Controls, Floors};

/// While demand is unknown, floors stay as they are for this long. Then the platforms carry on alone.
const MAX_HOLD: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Platform {
    Knative,
    Keda,
    OpenFaas,
}

pub(crate) struct ServiceRegistry {
    slots: Slots,
    options: Floors,
    /// Nothing where our gateway sees the calls, and only its functions are planned for.
    lag: Option<Duration>,
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

#[derive(Clone, Default)]
pub(crate) struct State {
    pub(crate) services: BTreeMap<Arc<str>, Service>,
    pub(crate) source_trouble: Option<String>,
    pub(crate) gaps: Gaps,
    /// How far the demand that comes in is behind the clock.
    source_delay: Duration,
    pub(crate) platform_troubles: BTreeMap<Platform, String>,
    pub(crate) is_leading: bool,
    pub(crate) is_flowing: bool,
    /// Rises when a service comes or goes, or its settings change.
    revision: u64,
    /// Since when demand has been coming in, or has not.
    since: Time,
    fronted: HashMap<Floor, (Arc<str>, Settings)>,
    plans: HashMap<Arc<str>, Plan>,
    controls: Controls,
    rations: Quotas,
}

impl State {
    pub(crate) fn mode_of(&self, service: &Service) -> Mode {
        self.controls.mode.for_one(service.settings.mode)
    }
}

impl ServiceRegistry {
    pub(crate) fn new(slots: Slots, options: Floors, lag: Option<Duration>, now: Time) -> Self {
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

    /// Tells of new plans.
    pub(crate) fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// The name that a service's demand has and how it is planned for, if it is ours to act on. `label` is its own
    /// word on that, and `delay` how long beyond a minute its platform keeps an unused instance.
    pub(crate) fn admit(
        &self,
        platform: Platform,
        name: &str,
        label: Option<&str>,
        delay: Duration,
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
            let Settings { slo, late_cost, start_cost, mode, schedule, priority, .. } = own;
            (
                function,
                Settings { slo, late_cost, start_cost, mode, schedule, priority, ..self.options.defaults.clone() },
            )
        };
        let settings = Settings { policy: PolicySpec::floor(delay, self.lag.unwrap_or_default()), min: 0, ..settings };
        let start_time = self.options.start_time;
        Some((function, Service { platform, settings, start_time, floor: 0, ready: 0, notice: String::new() }))
    }

    /// The services that our gateway's functions stand for.
    pub(crate) fn fronted(&self) -> Vec<Floor> {
        self.state.lock().fronted.keys().cloned().collect()
    }

    /// Replaces what is known of one platform. A name that another has stays with that.
    pub(crate) fn describe(&self, platform: Platform, mut found: BTreeMap<Arc<str>, Service>, trouble: Option<String>) {
        let State { services, revision, platform_troubles, rations, .. } = &mut *self.state.lock();
        *rations = Quotas::default();
        found.retain(|name, _| services.get(name).is_none_or(|known| known.platform == platform));
        let known = services.iter().filter(|(_, known)| known.platform == platform);
        *revision += u64::from(
            !known
                .map(|(name, known)| (name, &known.settings))
                .eq(found.iter().map(|(name, new)| (name, &new.settings))),
        );
        services.retain(|_, known| known.platform != platform);
        services.append(&mut found);
        if let Some(trouble) = trouble.as_ref().filter(|trouble| platform_troubles.get(&platform) != Some(trouble)) {
            tracing::warn!("{trouble}");
        }
        platform_troubles.remove(&platform);
        platform_troubles.extend(trouble.map(|trouble| (platform, trouble)));
    }

    pub(crate) fn controls(&self) -> Controls {
        self.state.lock().controls
    }

    pub(crate) fn set_controls(&self, controls: Controls) {
        let mut state = self.state.lock();
        (state.controls, state.rations, state.revision) = (controls, Quotas::default(), state.revision + 1);
        self.changed.send_replace(());
    }

    /// The ready instances of the services that have any.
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

    /// Puts the platforms' services in place of the functions that stand for them, and settles the mode of each.
    pub(crate) fn with_services(&self, mut functions: HashMap<Arc<str>, Settings>) -> HashMap<Arc<str>, Settings> {
        let State { services, fronted, plans, controls, .. } = &mut *self.state.lock();
        let floor = |(name, settings): (&Arc<str>, &Settings)| {
            Some((settings.floor.clone()?, (name.clone(), settings.clone())))
        };
        *fronted = functions.iter().filter_map(floor).collect();
        functions.retain(|_, settings| settings.floor.is_none() && !self.is_sidecar());
        functions.extend(services.iter().map(|(name, service)| (name.clone(), service.settings.clone())));
        functions.values_mut().for_each(|settings| settings.mode = Some(controls.mode.for_one(settings.mode)));
        plans.retain(|name, _| services.contains_key(name));
        self.changed.send_replace(());
        functions
    }

    /// Adds what only the platforms know: how long starts take, and for the latest slot the floors.
    pub(crate) fn complete(&self, slot: &mut SlotDemand, is_latest: bool) {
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

    pub(crate) fn follow<'a>(&self, published: impl Iterator<Item = (&'a Arc<str>, &'a Plan)>) {
        let State { services, plans, rations, .. } = &mut *self.state.lock();
        *rations = Quotas::default();
        plans.extend(
            published.filter(|(name, _)| services.contains_key(*name)).map(|(name, plan)| (name.clone(), plan.clone())),
        );
        self.changed.send_replace(());
    }

    pub(crate) fn set_flowing(&self, is_flowing: bool, now: Time) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.is_flowing, is_flowing) != is_flowing {
            state.since = now;
            self.changed.send_replace(());
        }
    }

    /// What a leader knew before another led is out of date.
    pub(crate) fn set_leading(&self, is_leading: bool, now: Time) {
        let mut state = self.state.lock();
        (state.is_leading, state.is_flowing, state.since) = (is_leading, false, now);
        state.plans.clear();
    }

    pub(crate) fn set_source_trouble(&self, trouble: Option<String>) {
        match (std::mem::replace(&mut self.state.lock().source_trouble, trouble.clone()), trouble) {
            (before, Some(trouble)) if before.as_ref() != Some(&trouble) => {
                tracing::warn!("{trouble}; floors are held")
            }
            _ => {}
        }
    }
}
