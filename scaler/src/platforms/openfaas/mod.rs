//! Raises replicas through the scale route of an OpenFaaS gateway or provider.
//!
//! That route sets a replica count, not a floor. So the scaler lowers a count only if it is still the one that the
//! scaler set, and leaves scaling to zero to the platform. Each increase is stored before it is requested, so that it
//! can be undone even after a crash.

mod api;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration as StdDuration;

use anyhow::{Context, Result, anyhow};
use preheat_core::{Duration, Floor, PolicySpec, Slots, Time};
use preheat_storage::{RaisedReplicas, Store};
use tokio::time::{sleep, timeout};

use self::api::{EDITION_LIMIT_HINT, FunctionStatus, TIMEOUT};
use super::{OPT_IN_LABEL, preheat_settings};
use crate::registry::{Platform, Service, ServiceRegistry};
use crate::{OpenFaasOptions, wall_clock};

const MIN_PAUSE: StdDuration = StdDuration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// After this many requests in a row without effect, the count is treated as refused, and is requested less often.
const MAX_IGNORED_REQUESTS: u32 = 3;
const REFUSED_PAUSE: Duration = Duration::MINUTE;

pub(crate) struct Provider {
    options: OpenFaasOptions,
    /// The replica counts that have been raised, by function name and namespace.
    raised: BTreeMap<(String, String), ScaleUp>,
    store: Store,
    /// The database's copy of `raised`. `None` until it has been read.
    stored: Option<Vec<RaisedReplicas>>,
    known: BTreeMap<Arc<str>, Service>,
}

#[derive(Clone, Default)]
struct ScaleUp {
    from: u32,
    to: u32,
    asked_at: Time,
    ignored_requests: u32,
    refusal: Option<String>,
}

impl Provider {
    pub(crate) fn new(options: OpenFaasOptions, store: Store) -> Self {
        Self { options, raised: BTreeMap::new(), store, stored: None, known: BTreeMap::new() }
    }

    /// Keeps the replica counts in OpenFaaS up to date. Never returns.
    pub(crate) async fn run(&mut self, registry: &ServiceRegistry, slots: Slots) {
        let mut plans = registry.subscribe();
        // Another scaler may have led since this one did.
        self.stored = None;
        loop {
            let (next, problem) = match self.pass(registry).await {
                Ok(passed) => passed,
                Err(error) => (Time::NEVER, Some(format!("{error:#}"))),
            };
            registry.set_services(Platform::OpenFaas, self.known.clone(), problem);
            sleep(MIN_PAUSE).await;
            let _ = timeout((next - wall_clock()).min(MAX_PAUSE).min(slots.length).into(), plans.changed()).await;
        }
    }

    /// Lowers the raised counts at shutdown, since there may be no later scaler to lower them.
    pub(crate) async fn restore(&mut self) {
        let _ = timeout(TIMEOUT, self.release()).await;
    }

    /// Lowers the counts that this or an earlier scaler has raised. Returns a message or an error for each function.
    pub(crate) async fn release(&mut self) -> Vec<Result<String>> {
        let listing = async {
            self.load().await?;
            if self.raised.is_empty() { Ok((Vec::new(), None)) } else { self.options.list().await }
        };
        let (listed, failure) = listing.await.unwrap_or_else(|error| (Vec::new(), Some(error)));
        let mut outcomes = Vec::from_iter(failure.map(Err));
        for function in listed {
            if self.raised.contains_key(&function.key()) {
                self.apply_floor(&function, 0, wall_clock()).await;
                outcomes.push(match self.raised.contains_key(&function.key()) {
                    true => Err(anyhow!("cannot lower the replicas of {} in OpenFaaS", function.name)),
                    false => Ok(format!("restored the original replica count of {}", function.name)),
                });
            }
        }
        outcomes.extend(self.save().await.err().map(Err));
        outcomes
    }

    /// Reads the counts that earlier scalers have raised, unless they have been read already.
    async fn load(&mut self) -> Result<()> {
        if self.stored.is_none() {
            let stored = self.store.raised_replicas().await.context("cannot read which replicas have been raised")?;
            let raised = |one: &RaisedReplicas| {
                (
                    (one.function.clone(), one.namespace.clone()),
                    ScaleUp { from: one.from, to: one.to, ..ScaleUp::default() },
                )
            };
            (self.raised, self.stored) = (stored.iter().map(raised).collect(), Some(stored));
        }
        Ok(())
    }

    async fn save(&mut self) -> Result<()> {
        let row = |((function, namespace), raised): (&(String, String), &ScaleUp)| RaisedReplicas {
            function: function.clone(),
            namespace: namespace.clone(),
            from: raised.from,
            to: raised.to,
        };
        let rows = Vec::from_iter(self.raised.iter().map(row));
        if self.stored.as_ref().is_some_and(|stored| *stored != rows) {
            self.store.put_raised_replicas(&rows).await.context("cannot store which replicas have been raised")?;
            self.stored = Some(rows);
        }
        Ok(())
    }

    /// Reconciles every function once. Returns when a floor next changes, and any problem to report.
    async fn pass(&mut self, registry: &ServiceRegistry) -> Result<(Time, Option<String>)> {
        self.load().await?;
        let ((listed, failure), now, mut next) = (self.options.list().await?, wall_clock(), Time::NEVER);
        self.raised.retain(|(name, namespace), _| {
            failure.is_some() || listed.iter().any(|found| (&found.name, &found.namespace) == (name, namespace))
        });
        let (mut known, mut unmatched) = (BTreeMap::new(), registry.fronted());
        for function in listed {
            let (none, whole_name) = (BTreeMap::new(), format!("{}.{}", function.name, function.namespace));
            let [labels, annotations, variables] = [&function.labels, &function.annotations, &function.env_vars]
                .map(|given| given.as_ref().unwrap_or(&none));
            let names =
                [Some(whole_name.trim_end_matches('.')), Some(&*function.name).filter(|_| !registry.is_sidecar())];
            unmatched.retain(|floor| matches!(floor, Floor::OpenFaas(name) if !names.contains(&Some(name))));
            let policy = PolicySpec::openfaas(function.zero_duration());
            let admit = |name: &str| {
                registry.admit(Platform::OpenFaas, name, labels.get(OPT_IN_LABEL).map(String::as_str), policy)
            };
            let Some((name, mut service)) = names.into_iter().flatten().find_map(admit) else {
                self.apply_floor(&function, 0, now).await;
                continue;
            };
            let own = [("concurrency", variables.get("max_inflight")), ("max", labels.get("com.openfaas.scale.max"))];
            service.apply_settings(own.into_iter().filter_map(|(name, text)| Some((name, text?))));
            if let Some((target, percent)) = function.capacity() {
                let is_limited = variables.contains_key("max_inflight") && service.settings.concurrency > 0;
                service.settings.concurrency =
                    if is_limited { service.settings.concurrency.min(target) } else { target };
                service.settings.policy = service.settings.policy.tuned(Some(percent), None);
            }
            service.apply_settings(preheat_settings(annotations));
            match function.zero_duration() {
                Some(_) => service.settings.min_awake = function.min(),
                None => service.settings.platform_min = Some(function.min()),
            }
            let (floor, changes) = registry.floor(&name, &service, now);
            let key = function.key();
            let held =
                self.known.get(&name).map(|earlier| earlier.floor).or(self.raised.get(&key).map(|raised| raised.to));
            service.floor = floor.or(held).unwrap_or(0);
            self.apply_floor(&function, service.floor, now).await;
            service.ready = function.available_replicas;
            self.raised
                .get(&key)
                .and_then(|raised| raised.refusal.as_ref())
                .into_iter()
                .for_each(|refusal| service.add_notice(refusal));
            if let min @ 2.. = function.min()
                && registry.is_planned(&name, now)
            {
                service.add_notice(&format!(
                    "This function is now pre-warmed. To get the saving, remove com.openfaas.scale.min={min}."
                ));
            }
            next = next.min(changes);
            known.insert(name, service);
        }
        self.known = known;
        self.save().await?;
        let missing =
            unmatched.into_iter().filter_map(|floor| if let Floor::OpenFaas(name) = floor { Some(name) } else { None });
        let missing = missing.min().map(|name| format!("OpenFaaS has no function {name}"));
        Ok((next, failure.map(|error| format!("{error:#}")).or(missing)))
    }

    async fn apply_floor(&mut self, function: &FunctionStatus, floor: u32, now: Time) {
        let (key, replicas) = (function.key(), function.replicas);
        let earlier = self.raised.get(&key).cloned();
        if floor > replicas {
            let mut raised = earlier.unwrap_or(ScaleUp { from: replicas, ..ScaleUp::default() });
            let pause = if raised.refusal.is_some() { REFUSED_PAUSE } else { Duration::SECOND };
            if now >= raised.asked_at + pause {
                (raised.to, raised.asked_at, raised.ignored_requests) = (floor, now, raised.ignored_requests + 1);
                // Record the count first. The scaler may stop or crash before the answer, and must still undo it.
                self.raised.insert(key.clone(), raised.clone());
                let message =
                    format!("OpenFaaS keeps the count at {replicas} when asked for {floor}. {EDITION_LIMIT_HINT}");
                let asking = async {
                    self.save().await?;
                    self.options.scale(&key, floor).await
                };
                let refusal = asking.await.err().map(|error| format!("{error:#}"));
                raised.refusal = refusal.or((raised.ignored_requests > MAX_IGNORED_REQUESTS).then_some(message));
                raised.refusal.iter().for_each(|refusal| tracing::warn!("{}: {refusal}", function.name));
            }
            self.raised.insert(key, raised);
        } else if let Some(ScaleUp { from, to, .. }) =
            earlier.filter(|raised| replicas == raised.to || raised.refusal.is_some())
        {
            let lowered = floor.max(from).max(function.min());
            let has_failed = lowered < replicas && self.options.scale(&key, lowered).await.is_err();
            if floor > from || has_failed {
                self.raised
                    .insert(key, ScaleUp { from, to: if has_failed { to } else { lowered }, ..ScaleUp::default() });
            } else {
                self.raised.remove(&key);
            }
        } else {
            self.raised.remove(&key);
        }
    }
}
