//! Makes one attempt at a stored call's next step (the function or the callback), and decides what happens next.

use std::sync::Arc;
use std::time::{Duration as StdDuration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use http_body_util::BodyExt;
use hyper::header::{CONTENT_LENGTH, HeaderMap, HeaderValue};
use hyper::{Request, StatusCode};
use preheat_core::Duration;
use preheat_storage::AsyncCall;

use super::callback;
use super::head::Head;
use crate::config::{AsyncConfig, Retry};
use crate::error::ERROR_HEADER;
use crate::proxy::{self, ProxyOptions};
use crate::routes::Routes;
use crate::state::State;
use crate::upload::Upload;

/// The prefix of a failure message when only the callback has failed.
const CALLBACK_PREFIX: &str = "callback: ";

pub(super) enum Next {
    Done,
    After(Duration),
    Dead,
}

struct BufferedResponse {
    status: StatusCode,
    headers: HeaderMap,
    /// `None` if the body was too large to keep.
    body: Option<Vec<u8>>,
}

pub(super) async fn attempt(call: &mut AsyncCall, state: &Arc<State>, routes: &Routes) -> Next {
    let config = &routes.config.asynchronous;
    call.attempts += 1;
    if call.reply.is_some() { call_back(call, config).await } else { call_function(call, state, routes).await }
}

async fn call_function(call: &mut AsyncCall, state: &Arc<State>, routes: &Routes) -> Next {
    let (config, began) = (&routes.config.asynchronous, Instant::now());
    let BufferedResponse { status, mut headers, body } = send_call(call, state, routes).await.unwrap_or_else(|error| {
        let headers = HeaderMap::from_iter([(ERROR_HEADER, HeaderValue::from_static("undelivered"))]);
        BufferedResponse { status: StatusCode::BAD_GATEWAY, headers, body: Some(format!("{error:#}\n").into()) }
    });
    // Only the gateway's own error messages go into a dead letter, because a function's response may contain anything.
    let gateway_error = body.as_deref().filter(|_| headers.contains_key(ERROR_HEADER)).unwrap_or_default();
    let default_retry = Retry::default();
    let retry = routes.named(&call.function).map_or(&default_retry, |route| &route.http.retry);
    // A function's own list of retryable statuses does not apply to the gateway's errors.
    let is_failure = if headers.contains_key(ERROR_HEADER) { &default_retry } else { retry }.is_retryable(status);
    call.failure = is_failure.then(|| {
        let cause: String =
            String::from_utf8_lossy(gateway_error).chars().filter(|c| !c.is_control()).take(300).collect();
        if cause.is_empty() { format!("the response status was {status}") } else { cause }
    });
    if let Some(pause) = retry.pause(call.attempts, config).filter(|_| is_failure) {
        return Next::After(pause);
    }
    if call.callback.is_none() {
        return if call.failure.is_some() { Next::Dead } else { Next::Done };
    }
    let Some(body) = body else {
        call.failure =
            Some(format!("the function ran, but its reply is too large to send (async.body_kb = {})", config.body_kb));
        return Next::Dead;
    };
    for (name, value) in [
        ("x-call-id", call.call_id.clone()),
        ("x-function-name", call.function.clone()),
        ("x-function-status", status.as_u16().to_string()),
        ("x-duration-seconds", format!("{:.6}", began.elapsed().as_secs_f64())),
    ] {
        if let Ok(value) = value.try_into() {
            headers.insert(name, value);
        }
    }
    // The reply is stored before it is sent, so that a failed callback does not run the function again.
    (call.reply, call.attempts) = (Some(Head::message(String::new(), &headers, body)), 0);
    Next::After(Duration::ZERO)
}

async fn send_call(call: &AsyncCall, state: &Arc<State>, routes: &Routes) -> Result<BufferedResponse> {
    let route = routes.named(&call.function).context("there is no function of that name")?;
    let (target, headers) = Head::read(&call.request)?;
    let mut request = Request::post(target).body(Upload::buffered(call.request.body.clone()))?;
    *request.headers_mut() = headers;
    request.headers_mut().insert(CONTENT_LENGTH, call.request.body.len().into());

    let options = ProxyOptions { caller: None, address: None, client_timeout: Duration::FOREVER, forwarding: None };
    let (head, mut reply) = proxy::call(state, route.clone(), request, options).await.into_parts();
    let (max_bytes, mut body) = (routes.config.asynchronous.body_kb as usize * 1024, Some(Vec::new()));
    // An endless reply needs a deadline here, because there is no caller who could hang up.
    let (began, limit) = (Instant::now(), StdDuration::from(route.settings.response_timeout));
    while let Some(frame) = reply.frame().await {
        ensure!(began.elapsed() < limit, "its reply did not end within its response_timeout");
        let data = frame
            .map_err(|error| anyhow!("the response body was interrupted: {error}"))?
            .into_data()
            .unwrap_or_default();
        body = body.filter(|body| body.len() + data.len() <= max_bytes);
        body.iter_mut().for_each(|body| body.extend_from_slice(&data));
    }
    Ok(BufferedResponse { status: head.status, headers: head.headers, body })
}

async fn call_back(call: &mut AsyncCall, config: &AsyncConfig) -> Next {
    let (Some(url), Some(reply)) = (&call.callback, &call.reply) else { return Next::Done };
    let retry = Retry::default();
    let (failure, is_retryable) = match callback::send(url, reply, config).await {
        Ok(status) if status.is_success() => (None, false),
        Ok(status) => (Some(format!("{CALLBACK_PREFIX}the response status was {status}")), retry.is_retryable(status)),
        Err(error) => (Some(format!("{CALLBACK_PREFIX}{error:#}")), true),
    };
    let function_failed = call.failure.as_ref().is_some_and(|failure| !failure.starts_with(CALLBACK_PREFIX));
    if !function_failed {
        call.failure = failure;
    }
    if let Some(pause) = retry.pause(call.attempts, config).filter(|_| is_retryable) {
        return Next::After(pause);
    }
    // When a dead letter is retried, it resumes at the step that failed.
    call.reply.take_if(|_| function_failed);
    if call.failure.is_some() { Next::Dead } else { Next::Done }
}
