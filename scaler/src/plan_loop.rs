//! The live planning loop, which reads demand from the database and writes plans, decisions and savings back.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration as StdDuration;

use anyhow::{Result, ensure};
use preheat_core::{
    CLOCK_SKEW, Duration, Plan, PlansAhead, Prices, Savings, Settings, SlotDemand, Slots, Time, TimeZone,
};
use preheat_planner::{Advice, Clock, Decision, Estimator, Limit, MissingHistory, Models, Planner, Verdict};
use preheat_storage::{Store, StoredDecision};

use crate::checkpoints::Checkpoints;
use crate::registry::ServiceRegistry;
use crate::sources::database::{oldest_counted, read};
use crate::summaries::{self, Saver};
use crate::wall_clock;

const SLOTS_PER_CHECKPOINT: u64 = 10;
const RETRY_INTERVAL: StdDuration = StdDuration::from_secs(1);
const LAST_CHECKPOINT_TIMEOUT: StdDuration = StdDuration::from_secs(3);

pub(crate) struct PlanLoop {
    store: Store,
    slots: Slots,
    planner: Planner,
    registry: Arc<ServiceRegistry>,
    checkpoints: Checkpoints,
    summaries: Saver,
    estimator: Estimator,
    /// The total savings of each function. `None` until the stored totals have been read.
    savings: Option<HashMap<Arc<str>, Savings>>,
    unwritten_savings: HashSet<Arc<str>>,
    /// When the gateways registered their functions, and the registry's revision, as of the last read.
    registered: Option<(Option<Time>, u64)>,
    /// The start of the latest slot that has been read. That slot may have gained demand since.
    read_from: Time,
    /// The start of the slot for which the placers' plans were made.
    shared_for: Time,
    /// The planner's clock. It never goes back, and is never behind the gateway's reports.
    now: Time,
    checkpoint_at: Time,
    last_stored: HashMap<Arc<str>, DecisionKey>,
    /// The plans and decisions that are not stored yet, kept so that a failed write can be retried. They cannot grow
    /// for long, because planning stops when no demand comes in.
    unpublished: (HashMap<Arc<str>, Plan>, Vec<StoredDecision>),
    stall_reason: Option<StallReason>,
}

/// The parts of a decision that are compared with the last stored one. A decision for zero instances is stored only if
/// one of them has changed. The flag is `true` in shadow mode.
type DecisionKey = (Verdict, u32, MissingHistory, Option<Limit>, bool);

#[derive(Clone, Copy, PartialEq, Eq)]
enum StallReason {
    Database,
    NoDemand,
}

impl PlanLoop {
    pub(crate) fn new(
        store: Store,
        slots: Slots,
        prices: Prices,
        time_zone: TimeZone,
        models: Box<dyn Models>,
        registry: Arc<ServiceRegistry>,
    ) -> Result<Self> {
        let (checkpoints, mut planner) = (Checkpoints::new(&*models)?, Planner::new(slots, prices, models));
        planner.set_clock(Clock { first_minute: 0, time_zone });
        Ok(Self {
            store,
            slots,
            checkpoints,
            planner,
            summaries: Saver::default(),
            registry,
            estimator: Estimator::new(slots, prices),
            savings: None,
            unwritten_savings: HashSet::new(),
            registered: None,
            read_from: oldest_counted(slots),
            shared_for: Time::ZERO,
            now: Time::ZERO,
            checkpoint_at: wall_clock() + slots.length * SLOTS_PER_CHECKPOINT,
            last_stored: HashMap::new(),
            unpublished: Default::default(),
            stall_reason: None,
        })
    }

    pub(crate) async fn finish(&mut self) {
        let saving = self.checkpoints.save(&self.store, self.planner.models());
        if !matches!(tokio::time::timeout(LAST_CHECKPOINT_TIMEOUT, saving).await, Ok(Ok(()))) {
            tracing::warn!("stopping without a final checkpoint, because the database is not accepting writes");
        }
    }

    /// Plans in a loop, and returns only on an error that retrying cannot fix.
    pub(crate) async fn run(&mut self) -> anyhow::Error {
        // Another scaler may have led since this one did.
        (self.savings, self.unwritten_savings, self.unpublished) = Default::default();
        (self.registered, self.read_from, self.summaries) = (None, oldest_counted(self.slots), Saver::default());
        self.planner.forget();
        self.estimator.forget();
        loop {
            let round = self.round().await;
            self.registry.set_flowing(round.is_ok() && self.stall_reason.is_none(), wall_clock());
            let pause = match round {
                Ok(()) => self.until_next_round(),
                Err(error) if !error.is::<preheat_storage::Error>() => return error,
                Err(error) if error.downcast_ref().is_some_and(preheat_storage::Error::is_permanent) => {
                    return error.context(format!("cannot use {}", self.store.database()));
                }
                Err(error) => {
                    if self.stall_reason.replace(StallReason::Database) != Some(StallReason::Database) {
                        tracing::warn!("cannot use {}: {error}; trying again", self.store.database());
                    }
                    RETRY_INTERVAL
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    fn until_next_round(&self) -> StdDuration {
        let now = self.now.max(wall_clock());
        // New functions and new start times are discovered only by reading the demand, so it is polled.
        let next_poll = now + self.slots.delivery();
        let due = Some(self.planner.next_due()).filter(|due| *due > self.now).unwrap_or(next_poll);
        (due.min(next_poll) - now).into()
    }

    async fn round(&mut self) -> Result<()> {
        // If the clock was set back, the planner's history lies in the future. A restarted scaler reads the right
        // history from the database.
        ensure!(self.now <= wall_clock() + CLOCK_SKEW, "the clock was set back, so the scaler must be restarted");
        self.checkpoints.follow(&self.store, self.planner.models()).await?;
        if self.savings.is_none() {
            self.savings = Some(self.store.savings().await?);
        }
        self.read_demand().await?;
        self.now = (self.now + Duration::from_micros(1)).max(wall_clock());

        self.planner.set_delay(self.registry.source_delay());
        self.registry.record_gaps(self.planner.functions_with_gaps(), self.now);
        let stall_reason = self.planner.is_stale(self.now).then_some(StallReason::NoDemand);
        match (std::mem::replace(&mut self.stall_reason, stall_reason), stall_reason) {
            (None | Some(StallReason::Database), Some(_)) => tracing::info!("waiting for demand"),
            (Some(_), None) => tracing::info!("demand is coming in"),
            _ => {}
        }
        self.planner.set_budget(self.registry.controls().budget_mb);
        let advice = self.planner.plan(self.now);
        advice.iter().for_each(|one| self.estimator.advise(&self.planner, one, self.now + self.slots.delivery() / 4));
        self.publish(advice).await?;
        self.share_plans_ahead();
        self.write_savings().await?;
        if self.checkpoints.is_pinned() {
            self.planner.discard_samples();
        }
        self.planner.learn();

        if self.now >= self.checkpoint_at {
            self.checkpoint_at = self.now + self.slots.length * SLOTS_PER_CHECKPOINT;
            self.checkpoints.save(&self.store, self.planner.models()).await?;
        }
        if stall_reason.is_none() {
            self.summaries.save(&self.store, &self.planner, self.slots, self.now).await?;
        }
        Ok(())
    }

    /// Updates the plans for the placers, once in each slot.
    fn share_plans_ahead(&mut self) {
        if std::mem::replace(&mut self.shared_for, self.read_from) != self.read_from {
            let functions = self.planner.instances_ahead().map(|(name, counts)| (name.clone(), counts)).collect();
            self.registry.set_plans_ahead(PlansAhead { slot: self.slots.length, functions });
        }
    }

    async fn write_savings(&mut self) -> Result<()> {
        let total = |name: &Arc<str>| Some((name.clone(), *self.savings.as_ref()?.get(name)?));
        let changed = Vec::from_iter(self.unwritten_savings.iter().filter_map(total));
        if !changed.is_empty() {
            self.store.put_savings(&changed).await?;
            self.unwritten_savings.clear();
        }
        Ok(())
    }

    async fn read_demand(&mut self) -> Result<()> {
        let registered = (self.store.functions_registered().await?, self.registry.revision());
        if Some(registered) != self.registered {
            let stored = self.store.functions().await?.into_iter().map(|function| (function.name, function.settings));
            let functions = self.registry.with_services(stored.collect());
            self.add_functions(functions).await?;
            self.registered = Some(registered);
        }
        if registered.0.is_some() || self.registry.is_sidecar() {
            let Self { store, slots, registry, planner, estimator, savings, unwritten_savings, read_from, now, .. } =
                self;
            let starts = *read_from..=wall_clock() + CLOCK_SKEW;
            let observe = |slot: &SlotDemand| {
                planner.observe(slot);
                for (name, saved) in estimator.observe(planner, slot) {
                    *savings.get_or_insert_default().entry(name.clone()).or_default() += saved;
                    unwritten_savings.insert(name);
                }
                (*read_from, *now) =
                    (slot.start, (*now).max((slot.start + slot.covered).min(wall_clock() + CLOCK_SKEW / 2)));
            };
            read(store, *slots, registry, starts, None, observe).await?;
        }
        Ok(())
    }

    /// Gives the planner the current functions, each with whatever is stored of its past.
    async fn add_functions(&mut self, functions: HashMap<Arc<str>, Settings>) -> Result<()> {
        let is_new =
            |(name, settings): &(&Arc<str>, &Settings)| settings.policy.needs_scaler() && !self.planner.knows(name);
        let new_functions = functions.iter().filter(is_new).map(|(name, settings)| (name.clone(), settings.clone()));
        let (new_functions, is_start) = (Vec::from_iter(new_functions), !self.planner.has_observed());
        let (mut trackers, needed_from) = summaries::restore(&self.store, self.slots, &new_functions, is_start).await?;
        if is_start {
            self.read_from = self.read_from.min(needed_from.unwrap_or(Time::NEVER));
        } else if let Some(from) = needed_from {
            // Plans may expire while weeks of demand are read, and the floors must not fall because of that.
            self.registry.set_flowing(false, wall_clock());
            let only = if let [(name, _)] = &new_functions[..] { Some(&**name) } else { None };
            let starts = from.min(self.read_from)..=self.read_from;
            read(&self.store, self.slots, &self.registry, starts, only, |slot| trackers.observe(slot)).await?;
        }
        self.planner.set_functions(functions);
        self.planner.adopt(trackers);
        Ok(())
    }

    async fn publish(&mut self, advice: Vec<Advice>) -> Result<()> {
        let (plans, decisions) = &mut self.unpublished;
        for Advice { function, slot_start, decision, plan, .. } in advice {
            let decision = Decision { model: self.checkpoints.id(), ..decision };
            // A function that stays at zero instances needs no row for every slot.
            let key = (decision.verdict, decision.instances(), decision.missing, decision.limit, decision.shadow);
            if self.last_stored.insert(function.clone(), key) != Some(key) || decision.instances() > 0 {
                let (reason, detail) = (decision.verdict.name().to_owned(), serde_json::to_string(&decision)?);
                decisions.push(StoredDecision {
                    function: function.clone(),
                    slot_start,
                    warm: decision.warm,
                    reason,
                    detail,
                });
            }
            plans.extend(plan.filter(|_| !decision.shadow).map(|plan| (function, plan)));
        }
        if !plans.is_empty() || !decisions.is_empty() {
            let latest: Vec<_> = plans.iter().map(|(function, plan)| (function.clone(), plan.clone())).collect();
            self.store.publish(self.now, &latest, decisions).await?;
            self.registry.set_plans(plans.iter());
            self.unpublished = Default::default();
        }
        Ok(())
    }
}
