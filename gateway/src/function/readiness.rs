//! What an instance with an address must still do before it gets calls. The start deadline ends any wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::{Method, StatusCode};
use preheat_backends::until_accepting;
use preheat_core::InstanceId;
use tokio::time::{sleep, timeout};

use super::{Function, Role, Upstream};
use crate::message::{Headers, Request};
use crate::proxy::Upload;
use crate::proxy::headers::NO_HOST;
use crate::{RequestPath, WarmUp};

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const WARM_UP_PAUSE: Duration = Duration::from_millis(250);

/// For a new instance.
pub(super) fn announce(function: Arc<Function>, id: InstanceId, upstream: Arc<Upstream>) {
    let (name, address) = (function.name.clone(), upstream.address);
    let handover = if let Role::Own(handover) = &function.role { Some(handover.clone()) } else { None };
    let handover = handover.filter(|handover| !handover.is_over());
    let report = move || {
        tracing::info!("{}#{id} is ready on {address}", function.name);
        function.update(|state, now| state.pool.instance_ready(now, id));
    };
    if handover.is_none() && upstream.front.ready_path.is_none() && upstream.front.warm_up.is_none() {
        return report();
    }
    tokio::spawn(upstream.retired.clone().run_until_cancelled_owned(async move {
        if let Some(handover) = handover {
            handover.until_free(name.clone(), address).await;
        }
        until_ready(&upstream).await;
        if let Some(warm_up) = &upstream.front.warm_up
            && let status = warm(&upstream, warm_up).await
            && status.is_client_error()
        {
            tracing::warn!("{name}#{id} answered its warm-up request with {status}");
        }
        report();
    }));
}

/// For one that refused a connection.
pub(super) async fn recover(function: Arc<Function>, id: InstanceId, upstream: Arc<Upstream>) {
    let recovered = async {
        until_accepting(upstream.address).await;
        until_ready(&upstream).await;
    };
    if upstream.retired.run_until_cancelled(recovered).await.is_some() {
        function.update(|state, now| state.pool.instance_ready(now, id));
    }
}

async fn until_ready(upstream: &Upstream) {
    let Some(path) = &upstream.front.ready_path else { return };
    let began = Instant::now();
    loop {
        match timeout(PROBE_TIMEOUT, ask(upstream, path, None)).await.ok().flatten() {
            Some(status) if status.as_u16() < 400 => return,
            Some(status) if upstream.front.ready_path_is_optional && status.is_client_error() => return,
            _ => sleep((began.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await,
        }
    }
}

/// Repeated while the instance fails it, as a model server does until it has loaded.
async fn warm(upstream: &Upstream, warm_up: &WarmUp) -> StatusCode {
    let content_type = warm_up.content_type.as_deref().unwrap_or("application/json");
    loop {
        match ask(upstream, &warm_up.path, warm_up.body.as_deref().map(|body| (content_type, body))).await {
            Some(status) if !status.is_server_error() => return status,
            _ => sleep(WARM_UP_PAUSE).await,
        }
    }
}

async fn ask(upstream: &Upstream, path: &RequestPath, body: Option<(&str, &str)>) -> Option<StatusCode> {
    let mut request = Request::new(Method::GET, path.0.to_string(), Headers::default(), Upload::Whole(None));
    request.headers.add("host", NO_HOST);
    request.headers.add("user-agent", "preheat-probe");
    if let Some((kind, text)) = body {
        request.headers.add("content-type", kind);
        (request.method, request.body) = (Method::POST, Upload::whole(text.to_owned().into()));
    }
    request.version = upstream.version_for(false, false);
    let mut response = upstream.send(Box::new(request)).await.ok()?;
    while response.body.frame().await.transpose().ok()?.is_some() {}
    Some(response.status)
}
