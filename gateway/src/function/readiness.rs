//! The checks that an instance with an address must pass before it gets calls. The start deadline ends any wait.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, USER_AGENT};
use hyper::http::uri::PathAndQuery;
use hyper::{Method, Request, StatusCode};
use preheat_backends::until_accepting;
use preheat_core::InstanceId;
use tokio::time::{Instant, sleep, timeout};

use super::{Function, Role};
use crate::config::{HostName, Protocol, RequestPath, WarmUp};
use crate::headers::DEFAULT_HOST;
use crate::instance::{Caller, Instance};
use crate::upload::Upload;

const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const WARM_UP_PAUSE: Duration = Duration::from_millis(250);
/// A model server may listen while it still loads. It then answers one of these with a 503.
const MODEL_READY_PATHS: [&str; 2] = ["/health", "/v1/models"];

/// Tells the pool that a new instance is ready, after any handover, readiness probe and warm-up request.
pub(super) fn announce(function: Arc<Function>, id: InstanceId, instance: Arc<Instance>) {
    let (name, address) = (function.name.clone(), instance.address);
    let handover = if let Role::Own(handover) = &function.role { Some(handover.clone()) } else { None };
    let handover = handover.filter(|handover| !handover.is_terminated());
    let (is_limited, may_be_asleep) = {
        let pool = &function.state.lock().pool;
        (pool.settings().memory_limit_mb.is_some(), pool.is_adopted(id) && pool.settings().park.requests().is_some())
    };
    let report = move |function: &Arc<Function>| {
        // A dependency that takes no calls may have no address.
        let place = if address.port() == 0 { String::new() } else { format!(" on {address}") };
        tracing::info!("{}#{id} is ready{place}", function.name);
        function.update(|state, now| state.pool.instance_ready(now, id));
    };
    let http = &instance.http;
    let has_probes = http.ready_path.is_some() || http.warm_up.is_some() || !http.models.is_empty();
    let has_probes = has_probes && http.protocol != Protocol::Tcp;
    if handover.is_none() && !has_probes && !is_limited && !may_be_asleep {
        return report(&function);
    }
    tokio::spawn(instance.retired.clone().run_until_cancelled_owned(async move {
        if let Some(handover) = handover {
            handover.until_free(name.clone(), address).await;
        }
        until_ready(&function, &instance).await;
        if may_be_asleep {
            // A sleeping server passes its probes. Waking it could pass the memory limit, so it is put to sleep.
            return function.park(&function.state.lock(), id);
        }
        if let Some(warm_up) = instance.http.warm_up.as_ref().filter(|_| has_probes)
            && let status = send_warm_up(&function, &instance, warm_up).await
            && status.is_client_error()
        {
            tracing::warn!("{name}#{id} answered its warm-up request with {status}");
        }
        if is_limited {
            // It may hold more than it declares, and the next start must know that.
            function.measure_instance(id).await;
        }
        report(&function);
    }));
}

/// Tells the pool that an instance which refused a connection is ready again, once it accepts and passes its probe.
pub(super) async fn recover(function: Arc<Function>, id: InstanceId, instance: Arc<Instance>) {
    let recovered = async {
        until_accepting(instance.address).await;
        until_ready(&function, &instance).await;
    };
    if instance.retired.run_until_cancelled(recovered).await.is_some() {
        function.update(|state, now| state.pool.instance_ready(now, id));
    }
}

pub(super) async fn until_ready(function: &Function, instance: &Instance) {
    let http = &instance.http;
    if http.protocol == Protocol::Tcp {
        return;
    }
    if let Some(path) = &http.ready_path {
        until_passing(function, instance, path, http.ready_path_is_optional).await;
    } else if !http.models.is_empty() {
        for path in MODEL_READY_PATHS {
            until_passing(function, instance, &RequestPath(PathAndQuery::from_static(path)), true).await;
        }
    }
}

/// Probes a path until it answers with success. If the path `is_optional`, the server may also not have it.
async fn until_passing(function: &Function, instance: &Instance, path: &RequestPath, is_optional: bool) {
    let began = Instant::now();
    loop {
        match timeout(PROBE_TIMEOUT, probe(instance, path, None)).await.ok().flatten() {
            Some(status) if status.as_u16() < 400 => return,
            Some(status) if is_optional && (status.is_client_error() || status == StatusCode::NOT_IMPLEMENTED) => {
                return;
            }
            status => record_failure(function, status),
        }
        sleep((began.elapsed() / 20).clamp(MIN_PAUSE, MAX_PAUSE)).await;
    }
}

/// Sends the warm-up request, and repeats it while it fails. A model server fails it until the model has loaded.
async fn send_warm_up(function: &Function, instance: &Instance, warm_up: &WarmUp) -> StatusCode {
    let content_type = warm_up.content_type.as_deref().unwrap_or("application/json");
    loop {
        match probe(instance, &warm_up.path, warm_up.body.as_deref().map(|body| (content_type, body))).await {
            Some(status) if !status.is_server_error() => return status,
            status => record_failure(function, status),
        }
        sleep(WARM_UP_PAUSE).await;
    }
}

fn record_failure(function: &Function, status: Option<StatusCode>) {
    status.into_iter().for_each(|status| function.state.lock().pool.probe_failed(status.as_u16()));
}

/// Many apps refuse every `Host` but their own, so the function's hosts are tried in turn until one is not refused.
pub(super) async fn probe(instance: &Instance, path: &RequestPath, body: Option<(&str, &str)>) -> Option<StatusCode> {
    let mut first_refusal = None;
    for host in instance.http.hosts.iter().map(HostName::example).chain([DEFAULT_HOST.to_owned()]) {
        match probe_with_host(&host, instance, path, body).await? {
            status if status.is_client_error() => first_refusal = first_refusal.or(Some(status)),
            status => return Some(status),
        }
    }
    first_refusal
}

async fn probe_with_host(
    host: &str,
    instance: &Instance,
    path: &RequestPath,
    body: Option<(&str, &str)>,
) -> Option<StatusCode> {
    let request = Request::get(path.0.clone()).version(instance.version_for(false, false));
    let request = request.header(HOST, host).header(USER_AGENT, "preheat-probe");
    let request = match body {
        Some((kind, text)) => request
            .method(Method::POST)
            .header(CONTENT_TYPE, kind)
            .header(CONTENT_LENGTH, text.len())
            .body(Upload::buffered(text.to_owned())),
        None => request.body(Upload::EMPTY),
    };
    let (head, body) = request.ok()?.into_parts();
    let mut caller = Caller { id: None, has_left: &false.into(), has_retried: false };
    let (mut response, _connection) = instance.send(&head, body, &mut caller).await.ok()?;
    while response.frame().await.transpose().ok()?.is_some() {}
    Some(response.status())
}
