//! The gateway's own errors. This is the one place where they get a status and a message.

use axum::Json;
use axum::response::{IntoResponse, Response};
use hyper::StatusCode;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use preheat_core::{Duration, Refusal, Settings, quoted};
use preheat_storage::Outcome;
use serde_json::json;

use crate::headers::MAX_HOPS;

/// The header that distinguishes the gateway's own errors from those of a function.
pub(crate) const ERROR_HEADER: HeaderName = HeaderName::from_static("x-preheat-error");

/// How an error is written.
#[derive(Clone, Copy)]
pub(crate) enum Format {
    Text,
    Grpc,
    OpenAi,
}

pub(crate) enum CallError {
    BadRequest(&'static str),
    HeadTooLarge { kilobytes: u32 },
    UnknownPath,
    UnknownFunction,
    NotHttp,
    NotMounted,
    NotLoaded,
    BadPath,
    OutsideUrl,
    Loop,
    TooManyConnections,
    Unauthorized,
    BadSignature,
    NoOwner,
    RateLimited(Duration),
    Refused(Refusal),
    ResponseDeadline(Duration),
    Broken(String),
    SlowCaller,
    BadUpload,
    OnlyPost,
    BadCallback(&'static str),
    TooLarge { kilobytes: u32 },
    BacklogFull,
    NotStored,
    ReservedPath,
    NoModel(String),
    UnknownModel(String),
    NotRoutable,
    ModelBodyTooLarge { megabytes: u32 },
    TooManyBodies,
}

impl CallError {
    /// Returns the HTTP status, and a name from a small fixed set for the error header and for metrics.
    pub(crate) fn status(&self) -> (StatusCode, &'static str) {
        let (code, name) = match self {
            Self::BadRequest(_) => (400, "bad-request"),
            Self::BadPath | Self::OutsideUrl => (400, "bad-path"),
            Self::BadUpload => (400, "bad-upload"),
            Self::BadCallback(_) => (400, "bad-callback"),
            Self::Unauthorized | Self::BadSignature => (401, "unauthorized"),
            Self::NoModel(_) => (400, "no-model"),
            Self::ReservedPath => (403, "reserved-path"),
            Self::UnknownModel(_) => (404, "unknown-model"),
            Self::UnknownPath | Self::NotMounted => (404, "unknown-path"),
            Self::NotHttp => (404, "not-http"),
            Self::UnknownFunction => (404, "unknown-function"),
            Self::OnlyPost | Self::NotRoutable => (405, "bad-method"),
            Self::SlowCaller => (408, "slow-caller"),
            Self::TooLarge { .. } | Self::ModelBodyTooLarge { .. } => (413, "too-large"),
            Self::RateLimited(_) => (429, "rate-limited"),
            Self::HeadTooLarge { .. } => (431, "head-too-large"),
            Self::Broken(_) => (502, "instance-failed"),
            Self::Refused(Refusal::QueueDeadline) => (504, "queue-deadline"),
            Self::Refused(Refusal::CannotStart { failure, .. }) if failure.is_timeout() => (504, "start-deadline"),
            Self::ResponseDeadline(_) => (504, "response-deadline"),
            Self::Refused(Refusal::QueueFull) => (503, "queue-full"),
            Self::Refused(Refusal::CannotStart { .. }) => (503, "start-failed"),
            Self::Refused(Refusal::Closed) => (503, "shutting-down"),
            Self::Refused(Refusal::NoMemory) => (503, "no-memory"),
            Self::TooManyBodies => (503, "too-many-bodies"),
            Self::Loop => (508, "loop"),
            Self::TooManyConnections => (503, "too-many-connections"),
            Self::NoOwner => (503, "no-owner"),
            Self::NotLoaded => (503, "not-loaded"),
            Self::BacklogFull => (503, "backlog-full"),
            Self::NotStored => (503, "not-stored"),
        };
        (StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), name)
    }

    pub(crate) fn outcome(&self) -> Outcome {
        match self {
            Self::Broken(_) | Self::ResponseDeadline(_) => Outcome::Failed,
            Self::SlowCaller | Self::BadUpload => Outcome::Abandoned,
            _ => Outcome::Refused,
        }
    }

    fn cause(&self, settings: Option<&Settings>) -> String {
        let (queue, queue_timeout) =
            settings.map(|settings| (settings.queue, settings.queue_timeout)).unwrap_or_default();
        match self {
            Self::BadRequest(cause) => format!("the request cannot be read: {cause}"),
            Self::HeadTooLarge { kilobytes } => {
                format!("the request's headers are too large (header_kb = {kilobytes})")
            }
            Self::UnknownPath => "no function has this host, and other calls go to /function/NAME/".into(),
            Self::UnknownFunction => "there is no function of that name".into(),
            Self::NotHttp => "it takes no calls, because it only serves other functions".into(),
            Self::NotMounted => "this host has no function under that path".into(),
            Self::NotLoaded => "the functions are not known until the database, or Kubernetes, answers".into(),
            Self::BadPath => "the path is not valid".into(),
            Self::OutsideUrl => "the path has a `..` in it, or belongs to another function".into(),
            Self::Loop => format!("the call has passed through the gateway {MAX_HOPS} times, so it seems to be a loop"),
            Self::TooManyConnections => "too many connections".into(),
            Self::Unauthorized => "it needs its token, as `Authorization: Bearer TOKEN`".into(),
            Self::BadSignature => "X-Preheat-Peer is only for gateways with the same peer-key and clock".into(),
            Self::NoOwner => "the gateways do not agree on which of them owns it".into(),
            Self::RateLimited(_) => "its rate limit is used up".into(),
            Self::Refused(Refusal::QueueFull) => format!("its queue is full (queue = {queue})"),
            Self::Refused(Refusal::QueueDeadline) => {
                format!("no instance came free by the queue deadline (queue_timeout = {queue_timeout})")
            }
            Self::Refused(Refusal::CannotStart { failure, .. }) => without_paths(&failure.to_string()),
            Self::Refused(Refusal::NoMemory) => "no room came free under the memory limit in time".into(),
            Self::Refused(Refusal::Closed) => "it has been removed, or the gateway is shutting down".into(),
            Self::ResponseDeadline(limit) => format!("no answer by the response deadline (response_timeout = {limit})"),
            Self::Broken(cause) => format!("its instance gave no answer: {cause}"),
            Self::SlowCaller => "the request's body did not arrive in time".into(),
            Self::BadUpload => "the request's body was interrupted".into(),
            Self::OnlyPost => "an asynchronous call must be a POST".into(),
            Self::BadCallback(cause) => format!("X-Callback-Url {cause}"),
            Self::TooLarge { kilobytes } => format!("the body is too large (async.body_kb = {kilobytes})"),
            Self::BacklogFull => "too many asynchronous calls are waiting".into(),
            Self::NotStored => "the call could not be stored, as the database is not taking writes".into(),
            Self::ReservedPath => "only the gateway may put it to sleep or wake it".into(),
            Self::NoModel(cause) => format!("the request cannot be routed: {cause}"),
            Self::UnknownModel(model) => {
                format!("there is no model {} for this key; GET /v1/models lists them", quoted(model))
            }
            Self::NotRoutable => "only a POST names its model; send other requests to /function/NAME/v1/".into(),
            Self::ModelBodyTooLarge { megabytes } => {
                format!("the body is too large (limits.model_body_mb = {megabytes})")
            }
            Self::TooManyBodies => "too many large requests are waiting for their models".into(),
        }
    }

    /// The response to a request that has no function yet.
    pub(crate) fn response(&self, is_grpc: bool) -> Response {
        self.response_as(None, if is_grpc { Format::Grpc } else { Format::Text })
    }

    /// `function` is the name and the settings of the function that the request was for, if that is known.
    pub(crate) fn response_as(&self, function: Option<(&str, &Settings)>, format: Format) -> Response {
        let (status, name) = self.status();
        let about = function.map(|(name, _)| format!("function {name}: ")).unwrap_or_default();
        let message = about + &self.cause(function.map(|(_, settings)| settings));
        let mut response = match format {
            Format::Text => (status, message + "\n").into_response(),
            Format::Grpc => grpc(status, &message),
            Format::OpenAi => open_ai(status, name, &message),
        };
        let retry_after = |wait: Duration| (RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into());
        let advice = match (self, status.as_u16()) {
            (Self::RateLimited(wait), _) | (Self::Refused(Refusal::CannotStart { retry_in: wait, .. }), 503) => {
                Some(retry_after(*wait))
            }
            (_, 503) => Some(retry_after(Duration::SECOND)),
            (Self::Unauthorized, _) => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            (Self::OnlyPost | Self::NotRoutable, _) => Some((ALLOW, HeaderValue::from_static("POST"))),
            _ => None,
        };
        response.headers_mut().extend(advice.into_iter().chain([(ERROR_HEADER, HeaderValue::from_static(name))]));
        response
    }
}

/// Hides paths and image names from callers. Operators can still see them in the log and in `status`. A path may
/// contain spaces, so an absolute path hides the rest of its clause too.
fn without_paths(cause: &str) -> String {
    let hide = |clause: &str| {
        let mut words = Vec::new();
        for word in clause.split(' ') {
            words.push(if word.contains('/') { "[path]" } else { word });
            if word.trim_start_matches(['"', '\'', '\\', '(', '.', '~']).starts_with('/') {
                break;
            }
        }
        words.join(" ")
    };
    Vec::from_iter(cause.split(": ").map(hide)).join(": ")
}

/// Builds an error in the shape of OpenAI's API, with its codes where clients look for them.
fn open_ai(status: StatusCode, name: &str, message: &str) -> Response {
    let (kind, code) = match status.as_u16() {
        401 => ("invalid_request_error", "invalid_api_key".into()),
        404 if name == "unknown-model" => ("invalid_request_error", "model_not_found".into()),
        429 => ("rate_limit_error", "rate_limit_exceeded".into()),
        ..500 => ("invalid_request_error", name.replace('-', "_")),
        500.. => ("server_error", name.replace('-', "_")),
    };
    (status, Json(json!({ "error": { "message": message, "type": kind, "param": null, "code": code } })))
        .into_response()
}

/// Builds a gRPC error. gRPC clients show no HTTP body, so the cause goes in the `grpc-message` header.
fn grpc(status: StatusCode, message: &str) -> Response {
    let code: u16 = match status.as_u16() {
        408 | 504 => 4,
        429 => 8,
        404 => 12,
        502 | 503 => 14,
        401 => 16,
        _ => 13,
    };
    const ESCAPED: &percent_encoding::AsciiSet = &CONTROLS.add(b'%');
    let details =
        [("grpc-status", code.to_string()), ("grpc-message", utf8_percent_encode(message, ESCAPED).to_string())];
    ([(CONTENT_TYPE, "application/grpc")], details).into_response()
}
