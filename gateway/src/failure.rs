//! The one place where a call that got no answer from its function gets a status and a message.

use axum::response::{IntoResponse, Response};
use hyper::StatusCode;
use hyper::header::{HeaderValue, RETRY_AFTER};
use preheat_core::{Refusal, Settings, StartFailure};
use preheat_storage::Outcome;

/// Tells the gateway's own errors from a function's.
const ERROR_HEADER: &str = "x-preheat-error";

pub(crate) enum Failure {
    Refused(Refusal),
    ResponseDeadline,
    Broken(String),
}

impl Failure {
    /// A name from a small set, for the header and for metrics.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Refused(Refusal::QueueFull) => "queue-full",
            Self::Refused(Refusal::QueueDeadline) => "queue-deadline",
            Self::Refused(Refusal::CannotStart { failure: StartFailure::Deadline(_), .. }) => "start-deadline",
            Self::Refused(Refusal::CannotStart { .. }) => "start-failed",
            Self::Refused(Refusal::Closed) => "shutting-down",
            Self::ResponseDeadline => "response-deadline",
            Self::Broken(_) => "instance-failed",
        }
    }

    pub(crate) fn outcome(&self) -> Outcome {
        if matches!(self, Self::Refused(_)) { Outcome::Refused } else { Outcome::Failed }
    }

    pub(crate) fn response(&self, function: &str, settings: &Settings) -> Response {
        let (status, cause) = match self {
            Self::Refused(Refusal::QueueFull) => {
                (StatusCode::SERVICE_UNAVAILABLE, format!("its queue is full (queue = {})", settings.queue))
            }
            Self::Refused(Refusal::QueueDeadline) => (
                StatusCode::GATEWAY_TIMEOUT,
                format!("no instance came free by the queue deadline (queue_timeout = {})", settings.queue_timeout),
            ),
            Self::Refused(Refusal::CannotStart { failure: failure @ StartFailure::Deadline(_), .. }) => {
                (StatusCode::GATEWAY_TIMEOUT, failure.to_string())
            }
            Self::Refused(Refusal::CannotStart { failure, .. }) => {
                (StatusCode::SERVICE_UNAVAILABLE, failure.to_string())
            }
            Self::Refused(Refusal::Closed) => (StatusCode::SERVICE_UNAVAILABLE, "the gateway is shutting down".into()),
            Self::ResponseDeadline => (
                StatusCode::GATEWAY_TIMEOUT,
                format!("no answer by the response deadline (response_timeout = {})", settings.response_timeout),
            ),
            Self::Broken(cause) => (StatusCode::BAD_GATEWAY, format!("its instance gave no answer: {cause}")),
        };
        let mut response = error_response(status, self.name(), format!("function {function}: {cause}\n"));
        if status == StatusCode::SERVICE_UNAVAILABLE {
            let seconds = match self {
                Self::Refused(Refusal::CannotStart { retry_in, .. }) => retry_in.as_secs_f64().ceil() as u64,
                _ => 1,
            };
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(seconds.max(1)));
        }
        response
    }
}

pub(crate) fn error_response(status: StatusCode, name: &'static str, message: String) -> Response {
    (status, [(ERROR_HEADER, name)], message).into_response()
}
