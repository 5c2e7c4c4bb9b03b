//! The gateway's own errors. This is the one place where they get a status and a message.

use axum::response::{IntoResponse, Response};
use hyper::StatusCode;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use preheat_core::{Duration, Refusal, Settings};
use preheat_storage::Outcome;

use crate::headers::MAX_HOPS;

/// The header that distinguishes the gateway's own errors from those of a function.
pub(crate) const ERROR_HEADER: HeaderName = HeaderName::from_static("x-preheat-error");

pub(crate) enum CallError {
    BadRequest(&'static str),
    HeadTooLarge { kilobytes: u32 },
    UnknownPath,
    UnknownFunction,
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
            Self::UnknownPath => (404, "unknown-path"),
            Self::UnknownFunction => (404, "unknown-function"),
            Self::OnlyPost => (405, "bad-method"),
            Self::SlowCaller => (408, "slow-caller"),
            Self::TooLarge { .. } => (413, "too-large"),
            Self::RateLimited(_) => (429, "rate-limited"),
            Self::HeadTooLarge { .. } => (431, "head-too-large"),
            Self::Broken(_) => (502, "instance-failed"),
            Self::Refused(Refusal::QueueDeadline) => (504, "queue-deadline"),
            Self::Refused(Refusal::CannotStart { failure, .. }) if failure.is_timeout() => (504, "start-deadline"),
            Self::ResponseDeadline(_) => (504, "response-deadline"),
            Self::Refused(Refusal::QueueFull) => (503, "queue-full"),
            Self::Refused(Refusal::CannotStart { .. }) => (503, "start-failed"),
            Self::Refused(Refusal::Closed) => (503, "shutting-down"),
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
            Self::UnknownPath => "calls go to /function/NAME/".into(),
            Self::UnknownFunction => "there is no function of that name".into(),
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
        }
    }

    /// `function` is the name and the settings of the function that the request was for, if that is known.
    pub(crate) fn response(&self, function: Option<(&str, &Settings)>, is_grpc: bool) -> Response {
        let (status, name) = self.status();
        let about = function.map(|(name, _)| format!("function {name}: ")).unwrap_or_default();
        let message = about + &self.cause(function.map(|(_, settings)| settings));
        let mut response = if is_grpc { grpc(status, &message) } else { (status, message + "\n").into_response() };
        let retry_after = |wait: Duration| (RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into());
        let advice = match (self, status.as_u16()) {
            (Self::RateLimited(wait), _) | (Self::Refused(Refusal::CannotStart { retry_in: wait, .. }), 503) => {
                Some(retry_after(*wait))
            }
            (_, 503) => Some(retry_after(Duration::SECOND)),
            (Self::Unauthorized, _) => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            (Self::OnlyPost, _) => Some((ALLOW, HeaderValue::from_static("POST"))),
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
