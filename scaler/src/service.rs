//! The live scaler: reads demand from the database, and writes plans, decisions and checkpoints to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use preheat_core::{CLOCK_SKEW, Plan, Prices, Slots, Span, Time};
use preheat_storage::{Store, StoredDecision};

use crate::history::KEPT_SLOTS;
use crate::{Advice, Missing, Models, Planner, Verdict};

const SLOTS_PER_READ: u32 = 32;
const SLOTS_PER_CHECKPOINT: u64 = 10;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const LAST_CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(3);

/// Plans until `stop` completes, then saves a checkpoint. It waits out a database that is away.
pub async fn serve(
    store: Store,
    slots: Slots,
    prices: Prices,
    models: Box<dyn Models>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let mut service = Service {
        planner: Planner::new(slots, prices, models),
        store,
        slots,
        restored: false,
        registered: None,
        read_from: wall_clock() - slots.length * KEPT_SLOTS as u64,
        now: Time::ZERO,
        checkpoint_at: wall_clock() + slots.length * SLOTS_PER_CHECKPOINT,
        saved: Vec::new(),
        last_stored: HashMap::new(),
        unpublished: Default::default(),
        trouble: None,
    };
    tokio::select! {
        error = service.run() => return Err(error),
        () = stop => {}
    }
    if !matches!(tokio::time::timeout(LAST_CHECKPOINT_TIMEOUT, service.checkpoint()).await, Ok(Ok(()))) {
        tracing::warn!("stopping without a last checkpoint, as the database is not taking writes");
    }
    Ok(())
}

struct Service {
    store: Store,
    slots: Slots,
    planner: Planner,
    restored: bool,
    registered: Option<Time>,
    /// The start of the latest slot that has been read, which may have grown since.
    read_from: Time,
    /// Never goes back, and is never behind the gateway's reports.
    now: Time,
    checkpoint_at: Time,
    saved: Vec<u8>,
    last_stored: HashMap<Arc<str>, (Verdict, u32, Missing)>,
    /// Kept through a failed write. It cannot grow for long, as planning stops when no demand comes.
    unpublished: (HashMap<Arc<str>, Plan>, Vec<StoredDecision>),
    trouble: Option<Trouble>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trouble {
    Database,
    NoDemand,
}

impl Service {
    /// Returns only an error that waiting will not mend.
    async fn run(&mut self) -> anyhow::Error {
        loop {
            let pause = match self.round().await {
                Ok(()) => self.until_next_round(),
                Err(error) if !error.is::<preheat_storage::Error>() => return error,
                Err(error) if error.downcast_ref().is_some_and(preheat_storage::Error::is_permanent) => {
                    return error.context(format!("cannot use {}", self.store.database()));
                }
                Err(error) => {
                    if self.trouble.replace(Trouble::Database) != Some(Trouble::Database) {
                        tracing::warn!("cannot use {}: {error}; trying again", self.store.database());
                    }
                    RETRY_INTERVAL
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    fn until_next_round(&self) -> Duration {
        let now = self.now.max(wall_clock());
        // New functions, and new start times, appear only in the demand.
        let next_look = now + self.slots.delivery();
        let due = Some(self.planner.next_due()).filter(|due| *due > self.now).unwrap_or(next_look);
        (due.min(next_look) - now).into()
    }

    async fn round(&mut self) -> Result<()> {
        // Its history would then lie in the future. A new scaler reads the right one from the database.
        ensure!(self.now <= wall_clock() + CLOCK_SKEW, "the clock was set back, so the scaler must be started again");
        if !self.restored {
            self.restore().await?;
        }
        self.read_demand().await?;
        self.now = (self.now + Span::from_micros(1)).max(wall_clock());

        let trouble = self.planner.is_stale(self.now).then_some(Trouble::NoDemand);
        match (std::mem::replace(&mut self.trouble, trouble), trouble) {
            (None | Some(Trouble::Database), Some(_)) => tracing::info!("waiting for a gateway to report demand"),
            (Some(_), None) => tracing::info!("demand is coming in"),
            _ => {}
        }
        let advice = self.planner.plan(self.now);
        self.publish(advice).await?;
        self.planner.learn();

        if self.now >= self.checkpoint_at {
            self.checkpoint_at = self.now + self.slots.length * SLOTS_PER_CHECKPOINT;
            self.checkpoint().await?;
        }
        Ok(())
    }

    async fn restore(&mut self) -> Result<()> {
        while let Some((id, checkpoint)) = self.store.latest_model().await? {
            match self.planner.models().restore(&checkpoint) {
                Ok(()) => {
                    tracing::info!("restored model checkpoint {id}");
                    break;
                }
                Err(cause) => {
                    tracing::warn!("model checkpoint {id} cannot be used, and has been set aside: {cause:#}");
                    self.store.set_model_aside(id, &format!("{cause:#}")).await?;
                }
            }
        }
        self.saved = self.planner.models().checkpoint()?;
        self.restored = true;
        Ok(())
    }

    /// Saves the networks if they have learnt anything.
    async fn checkpoint(&mut self) -> Result<()> {
        let checkpoint = self.planner.models().checkpoint()?;
        if self.restored && checkpoint != self.saved {
            self.store.save_model(wall_clock(), &checkpoint).await?;
            self.saved = checkpoint;
        }
        Ok(())
    }

    async fn read_demand(&mut self) -> Result<()> {
        let registered = self.store.functions_registered().await?;
        if registered != self.registered {
            let functions = self.store.functions().await?;
            self.planner.set_functions(functions.into_iter().map(|function| (function.name, function.settings)));
            self.registered = registered;
        }
        while self.registered.is_some() {
            let mut slots = self.store.demand(self.slots, self.read_from, SLOTS_PER_READ).await?;
            slots.retain(|slot| slot.start <= wall_clock() + CLOCK_SKEW);
            for slot in &slots {
                self.planner.observe(slot);
                self.read_from = slot.start;
                self.now = self.now.max((slot.start + slot.covered).min(wall_clock() + CLOCK_SKEW / 2));
            }
            if slots.len() < SLOTS_PER_READ as usize {
                break;
            }
        }
        Ok(())
    }

    async fn publish(&mut self, advice: Vec<Advice>) -> Result<()> {
        let (plans, decisions) = &mut self.unpublished;
        for Advice { function, slot_start, decision, plan } in advice {
            // A function that goes on sleeping needs no row for every slot.
            let outcome = (decision.verdict, decision.warm, decision.missing);
            if self.last_stored.insert(function.clone(), outcome) != Some(outcome) || decision.warm > 0 {
                let (reason, detail) = (decision.verdict.name().to_owned(), serde_json::to_string(&decision)?);
                decisions.push(StoredDecision {
                    function: function.clone(),
                    slot_start,
                    warm: decision.warm,
                    reason,
                    detail,
                });
            }
            plans.extend(plan.map(|plan| (function, plan)));
        }
        if !plans.is_empty() || !decisions.is_empty() {
            let latest: Vec<_> = plans.iter().map(|(function, plan)| (function.clone(), plan.clone())).collect();
            self.store.publish(self.now, &latest, decisions).await?;
            self.unpublished = Default::default();
        }
        Ok(())
    }
}

fn wall_clock() -> Time {
    SystemTime::now().into()
}
