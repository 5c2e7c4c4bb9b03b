//! Routes for dead letters, which are asynchronous calls that have failed for good.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Console;
use crate::error::{Error, Result};

const PAGE_SIZE: u32 = 1000;

#[derive(Deserialize, IntoParams)]
pub(super) struct Page {
    /// The last id of the previous page.
    after: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct DeadLetter {
    /// The id is a string, because it has more digits than a JavaScript number can hold.
    id: String,
    function: String,
    call_id: String,
    accepted_at: String,
    failure: String,
}

/// List up to 1000 asynchronous calls that have failed for good.
#[utoipa::path(get, path = "/system/dead-letters", operation_id = "deadLetters", params(Page), responses((status = OK, body = [DeadLetter])))]
pub(super) async fn list(State(console): State<Console>, Query(page): Query<Page>) -> Result<Json<Vec<DeadLetter>>> {
    let describe = |preheat_storage::DeadLetter { id, function, call_id, accepted, failure }| DeadLetter {
        id: id.to_string(),
        function,
        call_id,
        accepted_at: accepted.to_string(),
        failure,
    };
    Ok(Json(console.store.dead_letters(page.after.unwrap_or(0), PAGE_SIZE).await?.into_iter().map(describe).collect()))
}

/// Try a dead letter again.
#[utoipa::path(post, path = "/system/dead-letters/{id}/retry", operation_id = "retryDeadLetter", responses((status = ACCEPTED)))]
pub(super) async fn retry(State(console): State<Console>, Path(id): Path<i64>) -> Result<StatusCode> {
    accepted_if(console.store.revive_dead_letter(id).await?)
}

/// Delete a dead letter.
#[utoipa::path(delete, path = "/system/dead-letters/{id}", operation_id = "removeDeadLetter", responses((status = ACCEPTED)))]
pub(super) async fn remove(State(console): State<Console>, Path(id): Path<i64>) -> Result<StatusCode> {
    accepted_if(console.store.remove_dead_letter(id).await?)
}

fn accepted_if(was_found: bool) -> Result<StatusCode> {
    was_found.then_some(StatusCode::ACCEPTED).ok_or_else(|| Error::Missing("there is no such dead letter".into()))
}
