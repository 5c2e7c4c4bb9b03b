//! One attempt at a stored call's next step, and what follows from it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use http_body_util::BodyExt;
use hyper::header::{HeaderMap, HeaderValue};
use hyper::{Method, StatusCode};
use preheat_core::Span;
use preheat_storage::AsyncCall;

use super::head::Head;
use super::{AsyncRules, Retry, callback};
use crate::failure::ERROR_HEADER;
use crate::message::{Request, Response};
use crate::proxy::Call;
use crate::routes::Routes;

/// Marks a failure of the callback alone.
const CALLBACK: &str = "callback: ";

pub(super) enum Next {
    Done,
    After(Span),
    Dead,
}

struct Answered {
    status: StatusCode,
    headers: HeaderMap,
    /// Nothing if it was too large to keep.
    body: Option<Vec<u8>>,
}

pub(super) async fn attempt(call: &mut AsyncCall, routes: Arc<Routes>) -> Next {
    let rules = &routes.rules.asynchronous;
    call.attempts += 1;
    if call.reply.is_some() { call_back(call, rules).await } else { call_function(call, &routes).await }
}

async fn call_function(call: &mut AsyncCall, routes: &Routes) -> Next {
    let (rules, began) = (&routes.rules.asynchronous, Instant::now());
    let Answered { status, mut headers, body } = ask(call, routes).await.unwrap_or_else(|error| {
        let headers =
            HeaderMap::from_iter(ERROR_HEADER.parse().map(|name| (name, HeaderValue::from_static("undelivered"))));
        Answered { status: StatusCode::BAD_GATEWAY, headers, body: Some(format!("{error:#}\n").into()) }
    });
    // A function's own words stay out of the list of dead letters: they may be anything.
    let ours = body.as_deref().filter(|_| headers.contains_key(ERROR_HEADER)).unwrap_or_default();
    let usual = Retry::default();
    let retry = routes.named(&call.function).map_or(&usual, |route| &route.front.retry);
    // A function's list of statuses is about its own answers.
    let is_failure = if headers.contains_key(ERROR_HEADER) { &usual } else { retry }.repeats(status);
    call.failure = is_failure.then(|| {
        let cause: String = String::from_utf8_lossy(ours).chars().filter(|c| !c.is_control()).take(300).collect();
        if cause.is_empty() { format!("it was answered with {status}") } else { cause }
    });
    if let Some(pause) = retry.pause(call.attempts, rules).filter(|_| is_failure) {
        return Next::After(pause);
    }
    if call.callback.is_none() {
        return if call.failure.is_some() { Next::Dead } else { Next::Done };
    }
    let Some(body) = body else {
        call.failure = Some(format!("it ran, but its reply is too large to send (async.body_kb = {})", rules.body_kb));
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
    // Stored before it is sent, so that a callback that fails does not run the function again.
    (call.reply, call.attempts) = (Some(Head::message(String::new(), &headers, body)), 0);
    Next::After(Span::ZERO)
}

async fn ask(call: &AsyncCall, routes: &Routes) -> Result<Answered> {
    let route = routes.named(&call.function).context("there is no function of that name")?;
    let (target, headers) = Head::read(&call.request)?;
    let mut request = Request::new(Method::POST, target, (&headers).into(), call.request.body.clone().into());
    request.headers.set("content-length", call.request.body.len().to_string());

    let Response { status, headers, body: mut reply, .. } = Call::stored(route.clone(), request).make().await;
    let (largest, mut body) = (routes.rules.asynchronous.body_kb as usize * 1024, Some(Vec::new()));
    // Nobody is there to hang up on a reply without end.
    let (began, limit) = (Instant::now(), Duration::from(route.settings.response_timeout));
    while let Some(frame) = reply.frame().await {
        ensure!(began.elapsed() < limit, "its reply did not end within its response_timeout");
        let data = frame.map_err(|error| anyhow!("its reply broke off: {error}"))?.into_data().unwrap_or_default();
        body = body.filter(|body| body.len() + data.len() <= largest);
        body.iter_mut().for_each(|body| body.extend_from_slice(&data));
    }
    Ok(Answered { status, headers: headers.to_map(), body })
}

async fn call_back(call: &mut AsyncCall, rules: &AsyncRules) -> Next {
    let (Some(url), Some(reply)) = (&call.callback, &call.reply) else { return Next::Done };
    let retry = Retry::default();
    let (failure, may_pass) = match callback::send(url, reply, rules).await {
        Ok(status) if status.is_success() => (None, false),
        Ok(status) => (Some(format!("{CALLBACK}it was answered with {status}")), retry.repeats(status)),
        Err(error) => (Some(format!("{CALLBACK}{error:#}")), true),
    };
    let function_failed = call.failure.as_ref().is_some_and(|failure| !failure.starts_with(CALLBACK));
    if !function_failed {
        call.failure = failure;
    }
    if let Some(pause) = retry.pause(call.attempts, rules).filter(|_| may_pass) {
        return Next::After(pause);
    }
    // A dead letter that is revived begins at the step that failed.
    call.reply.take_if(|_| function_failed);
    if call.failure.is_some() { Next::Dead } else { Next::Done }
}
