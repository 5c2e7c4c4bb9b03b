//! Requests from monitors and other robots, which never wake a function or keep it awake.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use hyper::header::{CACHE_CONTROL, HeaderValue, USER_AGENT};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use preheat_core::{Refusal, WakeState};
use tokio::time::{Instant, sleep};

use super::record::CallRecord;
use crate::config::HttpConfig;
use crate::error::CallError;
use crate::upload::deadline;

/// An ignored request is in no queue, since a queue makes the pool grow. It looks for room this often instead.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub(super) fn is_ignored(http: &HttpConfig, head: &Parts) -> bool {
    let has_part = |agent: &[u8], part: &String| {
        agent.windows(part.len().max(1)).any(|window| window.eq_ignore_ascii_case(part.as_bytes()))
    };
    !http.ignore_user_agents.is_empty()
        && matches!(head.method, Method::GET | Method::HEAD)
        && (head.headers.get(USER_AGENT))
            .is_some_and(|agent| http.ignore_user_agents.iter().any(|part| has_part(agent.as_bytes(), part)))
}

/// Gets the request a place on an instance that is up. Otherwise returns the gateway's own answer.
pub(super) async fn admit(record: &mut CallRecord) -> Option<Response> {
    let route = record.route.clone();
    record.is_demand = false;
    route.function.count_ignored_call();
    let give_up_at = deadline(Instant::now(), route.settings.queue_timeout);
    let mut response = loop {
        record.permit = route.function.admit_ignored();
        let state = route.function.wake_state();
        if record.permit.is_some() {
            return None;
        } else if state != WakeState::Awake {
            let (status, text) = match route.function.is_failing_to_start() {
                true => (StatusCode::SERVICE_UNAVAILABLE, "failing to start".to_owned()),
                false => (StatusCode::OK, state.to_string()),
            };
            break (status, [("x-preheat-state", state.to_string())], text + "\n").into_response();
        } else if Instant::now() >= give_up_at {
            break route.error_response(&CallError::Refused(Refusal::QueueDeadline), false);
        }
        sleep(RETRY_INTERVAL).await;
    };
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    record.status = response.status().as_u16();
    Some(response)
}
