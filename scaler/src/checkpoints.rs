//! Keeps the networks and the `models` table in sync: saves what the networks learn, and applies pins and rollbacks.

use anyhow::Result;
use preheat_planner::Models;
use preheat_storage::{Error, Store, Topic};

use crate::wall_clock;

pub(crate) struct Checkpoints {
    /// The starting weights, which are needed for a rollback past every checkpoint.
    starting: Vec<u8>,
    /// The weights as they were when last restored or saved.
    saved: Vec<u8>,
    /// The id of the checkpoint in use, and whether it is pinned.
    in_use: Option<(i64, bool)>,
    /// Whether the starting weights stand in for that checkpoint, because they are a later release's.
    is_superseded: bool,
}

impl Checkpoints {
    pub(crate) fn new(models: &dyn Models) -> Result<Self> {
        let starting = models.checkpoint()?;
        Ok(Self { saved: starting.clone(), starting, in_use: None, is_superseded: false })
    }

    pub(crate) fn id(&self) -> Option<i64> {
        self.in_use.map(|(id, _)| id).filter(|_| !self.is_superseded)
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.in_use.is_some_and(|(_, is_pinned)| is_pinned)
    }

    /// Restores the checkpoint that the database selects, unless it is already in use.
    pub(crate) async fn follow(&mut self, store: &Store, models: &mut dyn Models) -> Result<()> {
        loop {
            let chosen = store.chosen_model().await?;
            match chosen {
                _ if chosen == self.in_use => return Ok(()),
                None => {
                    models.restore(&self.starting)?;
                    tracing::info!("restored the starting weights");
                }
                Some((id, is_pinned)) => {
                    let checkpoint = store.model(id).await?;
                    self.is_superseded = !is_pinned && models.supersedes(&checkpoint);
                    if self.is_superseded {
                        store.put_notice(Topic::SupersededCheckpoint, &id.to_string()).await?;
                        models.restore(&self.starting)?;
                        tracing::info!("model checkpoint {id} is from an earlier release, so the new weights are used");
                    } else if let Err(cause) = models.restore(&checkpoint) {
                        let damage = format!("model checkpoint {id} cannot be used, and has been set aside: {cause:#}");
                        store.report(&Error::Damaged(damage));
                        store.set_model_aside(id, &format!("{cause:#}")).await?;
                        continue;
                    } else {
                        let pinned = if is_pinned { ", which is pinned" } else { "" };
                        tracing::info!("restored model checkpoint {id}{pinned}");
                    }
                }
            }
            (self.saved, self.in_use) = (models.checkpoint()?, chosen);
        }
    }

    /// Saves the networks if they have learnt anything.
    pub(crate) async fn save(&mut self, store: &Store, models: &mut dyn Models) -> Result<()> {
        self.follow(store, models).await?;
        let checkpoint = models.checkpoint()?;
        if checkpoint != self.saved {
            self.in_use = Some((store.save_model(wall_clock(), &checkpoint).await?, false));
            (self.saved, self.is_superseded) = (checkpoint, false);
        }
        Ok(())
    }
}
