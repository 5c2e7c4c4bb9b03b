//! The checkpoints of the networks.

use std::fmt;

use preheat_core::Duration;
use preheat_storage::{Result, StoredModel};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Insight, table};

/// The newest first.
#[derive(Serialize, ToSchema)]
pub struct Checkpoints(pub Vec<Checkpoint>);

/// One of them.
#[derive(Serialize, ToSchema)]
pub struct Checkpoint {
    /// Its number.
    pub id: i64,
    saved: String,
    bytes: u64,
    pinned: bool,
    /// Whether the scaler goes on from it.
    pub in_use: bool,
    /// Why it is never offered again.
    pub set_aside: Option<String>,
}

impl Insight {
    /// The checkpoints that are kept.
    pub async fn models(&self) -> Result<Checkpoints> {
        let chosen = self.store.chosen_model().await?.map(|(id, _)| id);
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
        for one in &self.0 {
            let state = match &one.set_aside {
                Some(cause) => format!("set aside: {cause}"),
                None if one.pinned => "in use, pinned".into(),
                None => if one.in_use { "in use" } else { "" }.into(),
            };
            all.add_row([one.id.to_string(), one.saved.clone(), state]);
        }
        let has_one = self.0.iter().any(|one| one.in_use);
        write!(f, "{all}{}", if has_one { "" } else { "\n\nThe starting weights are in use." })
    }
}
