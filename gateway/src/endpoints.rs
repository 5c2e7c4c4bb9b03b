//! The paths that the gateway answers itself: health checks, metrics and the management API.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::response::{IntoResponse, Response};
use hyper::{Request, StatusCode};
use tower::ServiceExt;

use crate::error::CallError;
use crate::state::State;
use crate::upload::Upload;
use crate::{headers, metrics};

pub(crate) struct Endpoints {
    state: Arc<State>,
    system: axum::Router,
}

impl Endpoints {
    pub(crate) fn new(state: Arc<State>, system: axum::Router) -> Self {
        Self { state, system }
    }

    pub(crate) async fn handle(&self, request: Request<Upload>) -> Response {
        match request.uri().path() {
            _ if let Some(health) = self.health(&request) => health,
            "/metrics" => metrics::scrape(&self.state).await,
            path if path.starts_with("/system/") => self.system.clone().oneshot(request).await.into_response(),
            _ => CallError::UnknownPath.response(headers::is_grpc(request.headers())),
        }
    }

    /// Answers a check of the gateway's own health, or returns `None` if the request is something else.
    pub(crate) fn health<B>(&self, request: &Request<B>) -> Option<Response> {
        let routes = self.state.routes();
        Some(match request.uri().path() {
            _ if routes.hosts.mounts(request.headers()).is_some() => return None,
            "/readyz" if self.state.is_leaving.load(Relaxed) => {
                (StatusCode::SERVICE_UNAVAILABLE, "stopping\n").into_response()
            }
            "/readyz" if !routes.is_complete => CallError::NotLoaded.response(false),
            "/healthz" | "/readyz" => "ok\n".into_response(),
            _ => return None,
        })
    }
}
