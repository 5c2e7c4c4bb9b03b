//! Lists the model checkpoints.

use std::fmt;

use preheat_core::Duration;
use preheat_storage::{Result, StoredModel, Topic};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Inspector, table};

/// The model checkpoints, newest first.
#[derive(Serialize, ToSchema)]
pub struct Checkpoints(pub Vec<Checkpoint>);

/// A model checkpoint.
#[derive(Serialize, ToSchema)]
pub struct Checkpoint {
    /// The checkpoint's number.
    pub id: i64,
    saved: String,
    bytes: u64,
    pinned: bool,
    /// Whether the scaler uses this checkpoint.
    pub in_use: bool,
    /// Why the checkpoint was set aside, if it was. Such a checkpoint is never used again.
    pub set_aside: Option<String>,
}

impl Inspector {
    /// Returns the stored checkpoints.
    pub async fn models(&self) -> Result<Checkpoints> {
        let superseded = self.store.notice(Topic::SupersededCheckpoint).await?.parse::<i64>().ok();
        let chosen = self.store.chosen_model().await?;
        let chosen = chosen.filter(|&(id, is_pinned)| is_pinned || superseded != Some(id)).map(|(id, _)| id);
        let describe = |StoredModel { id, saved, bytes, is_pinned, set_aside }: StoredModel| {
            let saved = saved.floor(Duration::SECOND).to_string();
            Checkpoint { id, saved, bytes, pinned: is_pinned, in_use: chosen == Some(id), set_aside }
        };
        Ok(Checkpoints(self.store.models().await?.into_iter().map(describe).collect()))
    }
}

impl fmt::Display for Checkpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut all = table(["Checkpoint", "Saved", "State"]);
        for checkpoint in &self.0 {
            let state = match &checkpoint.set_aside {
                Some(cause) => format!("set aside: {cause}"),
                None if checkpoint.pinned => "in use, pinned".into(),
                None => if checkpoint.in_use { "in use" } else { "" }.into(),
            };
            all.add_row([checkpoint.id.to_string(), checkpoint.saved.clone(), state]);
        }
        let is_any_in_use = self.0.iter().any(|checkpoint| checkpoint.in_use);
        write!(f, "{all}{}", if is_any_in_use { "" } else { "\n\nThe starting weights are in use." })
    }
}
