//! Routes the requests under `/v1/` by the `model` in their body, as OpenAI's API has it, and lists the models.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, StreamExt, stream};
use hyper::body::{Body, Bytes};
use hyper::header::CONTENT_TYPE;
use hyper::{Method, Request};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::timeout;

use crate::admission::is_authorized;
use crate::config::Limits;
use crate::error::CallError;
use crate::routes::{Route, Routes};
use crate::upload::{HoldError, Upload};

pub(crate) const PREFIX: &str = "/v1/";
/// A larger body is parsed on another thread or in pieces, so that it does not hold up other calls.
const MAX_SMALL_BYTES: usize = 256 << 10;
const SMALL_BODIES_MB: u32 = 128;
/// A whole body may take this many times `client_timeout` to arrive. A trickle could otherwise hold its room for ever.
const UPLOAD_TIMEOUT_FACTOR: u64 = 4;

pub(crate) struct ModelRouter {
    /// The room for the bodies that are held until their model is ready, in bytes.
    room: Arc<Semaphore>,
    /// Small bodies have room of their own, so that large uploads cannot keep ordinary calls out.
    small_room: Arc<Semaphore>,
}

pub(crate) enum Routed {
    /// The request now holds its whole body.
    To(Arc<Route>),
    Answered(Box<Response>),
}

impl ModelRouter {
    pub(crate) fn new() -> Self {
        let room = |megabytes: u32| Arc::new(Semaphore::new((megabytes as usize) << 20));
        Self { room: room(Limits::ALL_MODEL_BODIES_MB), small_room: room(SMALL_BODIES_MB) }
    }

    pub(crate) async fn route(&self, routes: &Routes, request: &mut Request<Upload>) -> Result<Routed, CallError> {
        if let Some(listing) = answer_without_body(routes, request)? {
            return Ok(Routed::Answered(Json(listing).into_response().into()));
        }
        let model = self.read_model(routes.config.limits, request).await?;
        let route = routes.by_model.get(&model).filter(|route| is_authorized(route.http.token, request.headers()));
        route.cloned().map(Routed::To).ok_or(CallError::UnknownModel(model))
    }

    async fn read_model(&self, limits: Limits, request: &mut Request<Upload>) -> Result<String, CallError> {
        let is_small = request.body().size_hint().exact().is_some_and(|bytes| bytes <= MAX_SMALL_BYTES as u64);
        let (max_bytes, room) =
            (u64::from(limits.model_body_mb) << 20, if is_small { &self.small_room } else { &self.room });
        let holding = request.body_mut().hold(max_bytes, limits.client_timeout.into(), room);
        let held = timeout((limits.client_timeout * UPLOAD_TIMEOUT_FACTOR).into(), holding).await;
        let body = Bytes::from_owner(held.unwrap_or(Err(HoldError::SlowCaller)).map_err(|error| match error {
            HoldError::TooLarge => CallError::ModelBodyTooLarge { megabytes: limits.model_body_mb },
            HoldError::NoRoom => CallError::TooManyBodies,
            HoldError::SlowCaller => CallError::SlowCaller,
            HoldError::Interrupted => CallError::BadUpload,
        })?);
        *request.body_mut() = Upload::buffered(body.clone());

        let content_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let model = match content_type.and_then(|value| multer::parse_boundary(value).ok()) {
            Some(boundary) => model_in_form(body, boundary)
                .await
                .map_err(|error| format!("its form cannot be read: {:.200}", error.to_string())),
            None if body.len() <= MAX_SMALL_BYTES => model_in_json(&body),
            None => spawn_blocking(move || model_in_json(&body)).await.map_err(|error| error.to_string()).flatten(),
        };
        model.and_then(|model| model.ok_or("it must name a `model`".into())).map_err(CallError::NoModel)
    }
}

/// Lists the models that the caller may use, or refuses the request. Returns `None` if its body has to be read.
fn answer_without_body(routes: &Routes, request: &Request<Upload>) -> Result<Option<Value>, CallError> {
    let callable = routes.by_model.iter().filter(|(_, route)| is_authorized(route.http.token, request.headers()));
    let mut models = callable.map(|(model, _)| model).peekable();
    // A caller without any valid token must not make the gateway hold a body, or learn which models there are.
    models.peek().ok_or(CallError::Unauthorized)?;

    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    match request.uri().path()[PREFIX.len()..].trim_end_matches('/') {
        "models" if is_read => Ok(Some(json!({ "object": "list", "data": Vec::from_iter(models.map(describe)) }))),
        path if is_read && let Some(model) = path.strip_prefix("models/") => {
            let model = percent_decode_str(model).decode_utf8_lossy();
            models.find(|known| **known == model).map(describe).map(Some).ok_or(CallError::UnknownModel(model.into()))
        }
        _ if request.method() == Method::POST => Ok(None),
        _ => Err(CallError::NotRoutable),
    }
}

fn describe(model: &String) -> Value {
    json!({ "id": model, "object": "model", "created": 0, "owned_by": "preheat" })
}

/// Any body that is not a form is taken for JSON, because curl labels JSON as a URL-encoded form by default.
fn model_in_json(body: &[u8]) -> Result<Option<String>, String> {
    #[derive(Deserialize)]
    struct Named {
        model: Option<String>,
    }
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err("its body must be a JSON object or a multipart form".into());
    }
    let parsed = serde_json::from_slice(body).map(|Named { model }| model);
    parsed.map_err(|error| format!("its JSON cannot be read: {:.200}", error.to_string()))
}

async fn model_in_form(body: Bytes, boundary: String) -> multer::Result<Option<String>> {
    // The parser copies whatever is ready, so it gets one piece at a time.
    let pieces = stream::iter(Vec::from_iter(body.chunks(MAX_SMALL_BYTES).map(|piece| body.slice_ref(piece))));
    let mut form =
        multer::Multipart::new(pieces.then(|piece| yield_now().map(|()| Ok::<_, Infallible>(piece))), boundary);
    while let Some(field) = form.next_field().await? {
        if field.name() == Some("model") {
            return field.text().await.map(Some);
        }
    }
    Ok(None)
}
