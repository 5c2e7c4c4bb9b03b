//! Secrets go in, and only their names come out.

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{Method, StatusCode};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use preheat_backends::Secret;
use preheat_gateway::NAMESPACE;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{change, parse};
use crate::Console;
use crate::catalog::Existing;
use crate::deployment::check_namespace;
use crate::error::{Error, Result};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sent {
    name: String,
    namespace: Option<String>,
    value: Option<String>,
    raw_value: Option<String>,
}

impl Sent {
    fn parse(body: &[u8]) -> Result<Self> {
        let sent: Self = parse(body, "a secret with a name")?;
        check_namespace(sent.namespace.as_deref().unwrap_or_default())?;
        Secret::check_name(&sent.name).map_err(|expected| Error::Invalid(format!("`name`: {expected}")))?;
        Ok(sent)
    }
}

pub(super) async fn list(State(console): State<Console>) -> Result<Json<Vec<Value>>> {
    let names = console.catalog.secret_names().await?;
    Ok(Json(names.iter().map(|name| json!({ "name": name, "namespace": NAMESPACE })).collect()))
}

pub(super) async fn put(State(console): State<Console>, method: Method, body: Bytes) -> Result<StatusCode> {
    let Sent { name, value, raw_value, .. } = Sent::parse(&body)?;
    let bytes = match raw_value.filter(|raw| !raw.is_empty()) {
        Some(raw) => BASE64_STANDARD.decode(raw).map_err(|_| Error::Invalid("`rawValue`: expected base64".into()))?,
        None => value.unwrap_or_default().into_bytes(),
    };
    if !(1..=Secret::LARGEST).contains(&bytes.len()) {
        return Err(Error::Invalid(format!("expected a value of 1 byte to {} KiB", Secret::LARGEST >> 10)));
    }
    change(console.catalog.put_secret(name, Secret::new(&bytes), Existing::for_method(&method))).await
}

pub(super) async fn remove(State(console): State<Console>, body: Bytes) -> Result<StatusCode> {
    change(console.catalog.remove_secret(Sent::parse(&body)?.name)).await
}
