//! Shows a browser a page while its function wakes. The page loads itself again until the function answers instead.

mod page;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration as StdDuration;

use axum::response::Response;
use hyper::header::UPGRADE;
use hyper::http::request::Parts;
use preheat_core::{CallSource, Duration, Refusal, WakeState};
use preheat_storage::Outcome;
use tokio::time::{sleep, timeout};

use super::record::CallRecord;
use crate::config::HttpConfig;
use crate::error::CallError;
use crate::function::Function;
use crate::headers;

/// A function that wakes within this time is worth waiting for without a page.
const PATIENCE: StdDuration = StdDuration::from_secs(1);
const CHECK_INTERVAL: StdDuration = StdDuration::from_millis(20);
/// How long the instance is kept for a visitor's page to load itself again, however short the function's `idle` is.
const RETURN_TIME: Duration = Duration::from_secs(5);
const STATUS: u16 = 503;

pub(super) fn is_wanted(http: &HttpConfig, head: &Parts) -> bool {
    // A script that fetches a piece of HTML could not show the page, or follow it.
    let is_navigation = || head.headers.get("sec-fetch-mode").is_none_or(|mode| mode == "navigate");
    http.waiting_page.is_some()
        && headers::wants_page(&head.method, &head.headers)
        && !head.headers.contains_key(UPGRADE)
        && is_navigation()
}

/// Marks a function as having a visitor's call in its queue, until it is dropped.
struct WaitingVisitor(Arc<Function>);

impl Drop for WaitingVisitor {
    fn drop(&mut self) {
        self.0.has_waiting_visitor.store(false, SeqCst);
    }
}

/// Returns the page, unless the function is awake or soon will be.
///
/// The first visitor's call stays in the queue after its page has been sent. So the start goes on, and the scaler sees
/// one call that waited for all of it. Requests for the page during that time are not demand.
pub(super) async fn admit(record: &mut CallRecord, source: CallSource) -> Option<Response> {
    let route = record.route.clone();
    let function = route.function.clone();
    if function.wake_state() == WakeState::Awake {
        return None;
    }
    if function.has_waiting_visitor.swap(true, SeqCst) {
        let until_awake = async {
            while function.wake_state() != WakeState::Awake {
                sleep(CHECK_INTERVAL).await;
            }
        };
        timeout(PATIENCE, until_awake).await.err()?;
        (record.is_demand, record.status) = (false, STATUS);
        return Some(page::respond(&route));
    }

    let visitor = WaitingVisitor(function);
    let mut admitting = Box::pin(async move {
        let visitor = visitor;
        visitor.0.admit(None, || source).await
    });
    let response = match timeout(PATIENCE, &mut admitting).await {
        Ok(Ok(permit)) => {
            record.permit = Some(permit);
            return None;
        }
        Ok(Err(Refusal::Closed)) => return None,
        Ok(Err(refusal @ Refusal::CannotStart { .. })) => {
            route.function.count_error(CallError::Refused(refusal).status().1);
            page::respond(&route)
        }
        Ok(Err(refusal)) => route.error_response(&CallError::Refused(refusal), false),
        Err(_) => {
            let mut record = record.detach();
            tokio::spawn(async move {
                (record.status, record.outcome) = (STATUS, Outcome::Deferred);
                record.permit = admitting.await.ok();
                record.route.function.expect_return(RETURN_TIME);
                drop(record);
            });
            return Some(page::respond(&route));
        }
    };
    (record.status, record.outcome) = (response.status().as_u16(), Outcome::Refused);
    Some(response)
}
