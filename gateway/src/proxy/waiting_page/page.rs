//! Fills in the waiting page.

use axum::response::{Html, IntoResponse, Response};
use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HeaderValue, REFRESH, RETRY_AFTER};
use maud::Render;
use preheat_core::{Duration, WakeState, plural};

use crate::config::WaitingPage;
use crate::error::ERROR_HEADER;
use crate::routes::Route;

const STANDARD_PAGE: &str = include_str!("page.html");
const STANDARD_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";
/// A browser takes a refresh of an address with a fragment for a jump within the page, so a script reloads it instead.
const RELOAD_SCRIPT: &str =
    "<script>if (location.href.includes('#')) setTimeout(() => location.reload(), {{refresh}} * 1000)</script>\n";
const REFRESH_SECONDS: u32 = 1;
const REFRESH_SECONDS_AFTER_FAILURE: u32 = 10;
/// The bar is never full, since a start may take longer than usual.
const MAX_PERCENT: f64 = 95.0;
/// Before a start has been measured, the bar moves as if it took about this long.
const ASSUMED_START_TIME: Duration = Duration::from_secs(15);

pub(super) fn respond(route: &Route) -> Response {
    let function = &route.function;
    let ((elapsed, usual), has_failed) = (function.waking_progress(), function.is_failing_to_start());
    let is_retrying = function.wake_state() == WakeState::Waking;
    let left = usual.map(|usual| (usual - elapsed).as_secs_f64().ceil());
    let message = match left {
        _ if has_failed && is_retrying => "It could not be started. Another attempt is under way.".into(),
        _ if has_failed => {
            "It could not be started. This page will try again. If that keeps failing, tell its owner.".into()
        }
        None => "It was asleep, and is starting now.".into(),
        Some(0.0) => "This is taking longer than usual.".into(),
        Some(seconds @ ..90.0) => format!("It was asleep, and should be ready in about {}.", plural(seconds, "second")),
        Some(seconds) => format!("It was asleep, and should be ready in about {:.0} minutes.", seconds / 60.0),
    };
    let share =
        usual.map_or(elapsed.ratio(elapsed + ASSUMED_START_TIME), |usual| elapsed.ratio(usual.max(Duration::SECOND)));
    let refresh = if has_failed && !is_retrying { REFRESH_SECONDS_AFTER_FAILURE } else { REFRESH_SECONDS };
    let own = if let Some(WaitingPage::Template(own)) = &route.http.waiting_page { Some(&**own) } else { None };
    let values = [
        ("name", route.name.to_string()),
        ("state", if has_failed { "failed" } else { "waking" }.into()),
        ("message", message),
        ("percent", format!("{:.0}", (100.0 * share).min(MAX_PERCENT))),
        ("seconds_left", left.map(|seconds| seconds.to_string()).unwrap_or_default()),
        ("refresh", refresh.to_string()),
    ];
    let page = values.iter().fold([own.unwrap_or(STANDARD_PAGE), RELOAD_SCRIPT].concat(), |page, (key, value)| {
        page.replace(&format!("{{{{{key}}}}}"), &value.render().0)
    });

    let mut response = (StatusCode::SERVICE_UNAVAILABLE, Html(page)).into_response();
    response.headers_mut().extend([
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (REFRESH, refresh.into()),
        (RETRY_AFTER, refresh.into()),
        (ERROR_HEADER, HeaderValue::from_static(if has_failed { "start-failed" } else { "waking" })),
    ]);
    if own.is_none() {
        response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(STANDARD_POLICY));
    }
    response
}
