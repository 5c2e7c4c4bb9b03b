//! Asynchronous calls that have been given up on.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use preheat_storage::DeadLetter;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Console;
use crate::error::{Error, Result};

const PAGE: u32 = 1000;

#[derive(Deserialize)]
pub(super) struct Page {
    #[serde(default)]
    after: i64,
}

/// Ids are text, as they have more digits than a number in JavaScript keeps.
pub(super) async fn list(State(console): State<Console>, Query(page): Query<Page>) -> Result<Json<Vec<Value>>> {
    let describe = |DeadLetter { id, function, call_id, accepted, failure }: DeadLetter| {
        let (id, accepted) = (id.to_string(), accepted.to_string());
        json!({ "id": id, "function": function, "callId": call_id, "acceptedAt": accepted, "failure": failure })
    };
    Ok(Json(console.store.dead_letters(page.after, PAGE).await?.into_iter().map(describe).collect()))
}

pub(super) async fn retry(State(console): State<Console>, Path(id): Path<i64>) -> Result<StatusCode> {
    accepted_if(console.store.revive_dead_letter(id).await?)
}

pub(super) async fn remove(State(console): State<Console>, Path(id): Path<i64>) -> Result<StatusCode> {
    accepted_if(console.store.remove_dead_letter(id).await?)
}

fn accepted_if(was_found: bool) -> Result<StatusCode> {
    was_found.then_some(StatusCode::ACCEPTED).ok_or_else(|| Error::Missing("there is no such dead letter".into()))
}
