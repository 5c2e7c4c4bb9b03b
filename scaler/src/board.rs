//! Where the planner and the platforms meet: which services there are, and what floor each should have.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use preheat_core::{Floor, Plan, PolicySpec, Settings, SlotDemand, Slots, Span, Time};
use tokio::sync::watch;

use crate::Floors;

/// While demand is unknown, floors stay as they are for this long. Then the platforms carry on alone.
const LONGEST_HOLD: Span = Span::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Platform {
    Knative,
    Keda,
    OpenFaas,
}

/// A service, as its platform last described it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Service {
    pub(crate) platform: Platform,
    pub(crate) settings: Settings,
    pub(crate) start_time: Span,
    /// The floor that it has from us.
    pub(crate) floor: u32,
    pub(crate) ready: u32,
    pub(crate) notice: String,
}

pub(crate) struct Board {
    slots: Slots,
    options: Floors,
    /// Nothing where our gateway sees the calls, and only its functions are planned for.
    lag: Option<Span>,
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

#[derive(Clone, Default)]
pub(crate) struct State {
    pub(crate) services: BTreeMap<Arc<str>, Service>,
    pub(crate) source_trouble: Option<String>,
    pub(crate) platform_troubles: BTreeMap<Platform, String>,
    pub(crate) is_leading: bool,
    pub(crate) is_flowing: bool,
    /// Rises when a service comes or goes, or its settings change.
    revision: u64,
    /// Since when demand has been coming in, or has not.
    since: Time,
    fronted: HashMap<Floor, (Arc<str>, Settings)>,
    plans: HashMap<Arc<str>, Plan>,
}

impl Board {
    pub(crate) fn new(slots: Slots, options: Floors, lag: Option<Span>, now: Time) -> Self {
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
        delay: Span,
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
            let Settings { slo, late_cost, start_cost, .. } = own;
            (function, Settings { slo, late_cost, start_cost, ..self.options.defaults.clone() })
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
        let State { services, revision, platform_troubles, .. } = &mut *self.state.lock();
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

    /// The floor that a service should have, or nothing if it should stay as it is; and when that may next change.
    pub(crate) fn floor(&self, function: &str, now: Time) -> (Option<u32>, Time) {
        let state = self.state.lock();
        let (step, changes) = state.plans.get(function).map_or((None, Time::NEVER), |plan| plan.at(now));
        // Every function is decided within a slot of demand coming in. Until then, having no plan says nothing.
        let holds_until =
            state.since + if state.is_flowing { self.slots.length + self.slots.delivery() * 2 } else { LONGEST_HOLD };
        match step {
            _ if !self.options.is_on => (Some(0), Time::NEVER),
            // A plan may still raise it, but was made without knowing what has come since.
            Some(step)
                if state.source_trouble.is_some()
                    && state.services.get(function).is_some_and(|service| step.warm <= service.floor) =>
            {
                (None, changes)
            }
            Some(step) => (Some(step.warm), changes),
            None if state.is_flowing && state.source_trouble.is_some() => (None, changes),
            None if now < holds_until => (None, changes.min(holds_until)),
            None => (Some(0), changes),
        }
    }

    pub(crate) fn is_planned(&self, function: &str, now: Time) -> bool {
        self.options.is_on && self.state.lock().plans.get(function).is_some_and(|plan| now < plan.expires)
    }

    pub(crate) fn has(&self, function: &str) -> bool {
        self.state.lock().services.contains_key(function)
    }

    pub(crate) fn revision(&self) -> u64 {
        self.state.lock().revision
    }

    /// Puts the platforms' services in place of the functions that stand for them.
    pub(crate) fn with_services(&self, mut functions: HashMap<Arc<str>, Settings>) -> HashMap<Arc<str>, Settings> {
        let State { services, fronted, plans, .. } = &mut *self.state.lock();
        let floor = |(name, settings): (&Arc<str>, &Settings)| {
            Some((settings.floor.clone()?, (name.clone(), settings.clone())))
        };
        *fronted = functions.iter().filter_map(floor).collect();
        functions.retain(|_, settings| settings.floor.is_none() && !self.is_sidecar());
        functions.extend(services.iter().map(|(name, service)| (name.clone(), service.settings.clone())));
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
        let State { services, plans, .. } = &mut *self.state.lock();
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

impl Service {
    /// Takes the settings that its owner gives it, by their names. A mistake is passed over, and noted.
    pub(crate) fn adjust<'a>(&mut self, given: impl Iterator<Item = (&'a str, &'a String)>) {
        for (name, text) in given {
            let (before, text) = ((self.settings.clone(), self.start_time), text.trim());
            let count = || text.parse::<u32>().map_err(|_| "expected a whole number".to_owned());
            let dollars = || text.parse::<f64>().map_err(|_| "expected dollars".to_owned());
            let hour =
                |span: Span| Some(span).filter(|span| *span <= LONGEST_HOLD).ok_or("expected at most 1h".to_owned());
            let settings = &mut self.settings;
            let set = match name {
                "concurrency" => count().map(|count| settings.concurrency = count),
                "max" => count().map(|count| settings.max = count),
                "memory_mb" => count().map(|count| settings.memory_mb = count),
                "late_cost" => dollars().map(|dollars| settings.late_cost = Some(dollars)),
                "start_cost" => dollars().map(|dollars| settings.start_cost = dollars),
                "slo" => text.parse().map(|span| settings.slo = span),
                "start_time" => text.parse().and_then(hour).map(|span| self.start_time = span),
                _ => Ok(()),
            };
            let check = |()| {
                Settings { policy: PolicySpec::Forecast, ..self.settings.clone() }
                    .check()
                    .map_err(|(_, expected)| expected)
            };
            if let Err(expected) = set.and_then(check) {
                (self.settings, self.start_time) = before;
                self.note(&format!("Its `{name}` is passed over: {expected}."));
            }
        }
    }

    pub(crate) fn note(&mut self, sentence: &str) {
        self.notice = format!("{} {sentence}", self.notice).trim().to_owned();
    }
}
