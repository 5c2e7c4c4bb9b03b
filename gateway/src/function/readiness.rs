//! What an instance with an address must still do before it gets calls. The start deadline ends any wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::{Method, StatusCode};
use preheat_backends::until_accepting;
use preheat_core::InstanceId;
use tokio::time::{sleep, timeout};

use super::{Function, Role, Sender, Upstream};
use crate::message::{Headers, Request};
use crate::proxy::Upload;
use crate::proxy::headers::NO_HOST;
use crate::{HostName, RequestPath, WarmUp};

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const WARM_UP_PAUSE: Duration = Duration::from_millis(250);

/// For a new instance.
pub(super) fn announce(function: Arc<Function>, id: InstanceId, upstream: Arc<Upstream>) {
    let (name, address) = (function.name.clone(), upstream.address);
    let handover = if let Role::Own(handover) = &function.role { Some(handover.clone()) } else { None };
    let handover = handover.filter(|handover| !handover.is_over());
    let report = move |function: &Arc<Function>| {
        tracing::info!("{}#{id} is ready on {address}", function.name);
        function.update(|state, now| state.pool.instance_ready(now, id));
    };
    if handover.is_none() && upstream.front.ready_path.is_none() && upstream.front.warm_up.is_none() {
        return report(&function);
    }
    tokio::spawn(upstream.retired.clone().run_until_cancelled_owned(async move {
        if let Some(handover) = handover {
            handover.until_free(name.clone(), address).await;
        }
        until_ready(&function, &upstream).await;
        if let Some(warm_up) = &upstream.front.warm_up
            && let status = warm(&function, &upstream, warm_up).await
            && status.is_client_error()
        {
            tracing::warn!("{name}#{id} answered its warm-up request with {status}");
        }
        report(&function);
    }));
}

/// For one that refused a connection.
pub(super) async fn recover(function: Arc<Function>, id: InstanceId, upstream: Arc<Upstream>) {
    let recovered = async {
        until_accepting(upstream.address).await;
        until_ready(&function, &upstream).await;
    };
    if upstream.retired.run_until_cancelled(recovered).await.is_some() {
        function.update(|state, now| state.pool.instance_ready(now, id));
    }
}

async fn until_ready(function: &Function, upstream: &Upstream) {
    let Some(path) = &upstream.front.ready_path else { return };
    let began = Instant::now();
    loop {
        match timeout(PROBE_TIMEOUT, ask(upstream, path, None)).await.ok().flatten() {
            Some(status) if status.as_u16() < 400 => return,
            Some(status) if upstream.front.ready_path_is_optional && status.is_client_error() => return,
            status => note_failure(function, status),
        }
        sleep((began.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

/// Repeated while the instance fails it, as a model server does until it has loaded.
async fn warm(function: &Function, upstream: &Upstream, warm_up: &WarmUp) -> StatusCode {
    let content_type = warm_up.content_type.as_deref().unwrap_or("application/json");
    loop {
        match ask(upstream, &warm_up.path, warm_up.body.as_deref().map(|body| (content_type, body))).await {
            Some(status) if !status.is_server_error() => return status,
            status => note_failure(function, status),
        }
        sleep(WARM_UP_PAUSE).await;
    }
}

fn note_failure(function: &Function, status: Option<StatusCode>) {
    status.into_iter().for_each(|status| function.state.lock().pool.probe_failed(status.as_u16()));
}

/// Many apps refuse every `Host` but their own, so the function's hosts are tried in turn until one is not refused.
async fn ask(upstream: &Upstream, path: &RequestPath, body: Option<(&str, &str)>) -> Option<StatusCode> {
    let mut first_refusal = None;
    for host in upstream.front.hosts.iter().map(HostName::example).chain([NO_HOST.to_owned()]) {
        match ask_as(&host, upstream, path, body).await? {
            status if status.is_client_error() => first_refusal = first_refusal.or(Some(status)),
            status => return Some(status),
        }
    }
    first_refusal
}

async fn ask_as(host: &str, upstream: &Upstream, path: &RequestPath, body: Option<(&str, &str)>) -> Option<StatusCode> {
    let mut request = Request::new(Method::GET, path.0.to_string(), Headers::default(), Upload::default());
    request.headers.add("host", host);
    request.headers.add("user-agent", "preheat-probe");
    if let Some((kind, text)) = body {
        request.headers.add("content-type", kind);
        (request.method, request.body) = (Method::POST, Upload::whole(text.to_owned().into()));
    }
    request.version = upstream.version_for(false, false);
    let mut response = upstream.send(Box::new(request), &mut Sender::default()).await.ok()?;
    while response.body.frame().await.transpose().ok()?.is_some() {}
    Some(response.status)
}
