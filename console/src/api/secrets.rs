//! Routes for secrets. Values can be written, but only names can be read.

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use preheat_backends::Secret;
use preheat_gateway::NAMESPACE;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{change, parse};
use crate::Console;
use crate::deployment::{WriteMode, check_namespace};
use crate::error::{Error, Result};

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct SecretBody {
    name: String,
    namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    /// The value in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    raw_value: Option<String>,
}

impl SecretBody {
    fn parse(body: &[u8]) -> Result<Self> {
        let sent: Self = parse(body, "a secret with a name")?;
        check_namespace(sent.namespace.as_deref().unwrap_or_default())?;
        Secret::check_name(&sent.name).map_err(|expected| Error::Invalid(format!("`name`: {expected}")))?;
        Ok(sent)
    }
}

/// List the names of the secrets.
#[utoipa::path(get, path = "/system/secrets", operation_id = "secrets", responses((status = OK, body = [SecretBody])))]
pub(super) async fn list(State(console): State<Console>) -> Result<Json<Vec<SecretBody>>> {
    let names = console.catalog.secret_names().await?;
    let named = |name| SecretBody { name, namespace: Some(NAMESPACE.into()), ..SecretBody::default() };
    Ok(Json(names.into_iter().map(named).collect()))
}

/// Store a new secret.
#[utoipa::path(post, path = "/system/secrets", operation_id = "createSecret", request_body = SecretBody, responses((status = ACCEPTED)))]
pub(super) async fn create(State(console): State<Console>, body: Bytes) -> Result<StatusCode> {
    put(console, WriteMode::Create, body).await
}

/// Replace a secret.
#[utoipa::path(put, path = "/system/secrets", operation_id = "updateSecret", request_body = SecretBody, responses((status = ACCEPTED)))]
pub(super) async fn update(State(console): State<Console>, body: Bytes) -> Result<StatusCode> {
    put(console, WriteMode::Update, body).await
}

async fn put(console: Console, mode: WriteMode, body: Bytes) -> Result<StatusCode> {
    let SecretBody { name, value, raw_value, .. } = SecretBody::parse(&body)?;
    let bytes = match raw_value.filter(|raw| !raw.is_empty()) {
        Some(raw) => BASE64_STANDARD.decode(raw).map_err(|_| Error::Invalid("`rawValue`: expected base64".into()))?,
        None => value.unwrap_or_default().into_bytes(),
    };
    if !(1..=Secret::MAX_BYTES).contains(&bytes.len()) {
        return Err(Error::Invalid(format!("expected a value of 1 byte to {} KiB", Secret::MAX_BYTES >> 10)));
    }
    change(console.catalog.put_secret(name, Secret::new(&bytes), mode)).await
}

/// Remove a secret.
#[utoipa::path(delete, path = "/system/secrets", operation_id = "removeSecret", request_body = SecretBody, responses((status = ACCEPTED)))]
pub(super) async fn remove(State(console): State<Console>, body: Bytes) -> Result<StatusCode> {
    change(console.catalog.remove_secret(SecretBody::parse(&body)?.name)).await
}
