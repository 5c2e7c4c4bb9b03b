//! The console's own listener: the dashboard, and the read-only API behind it.

mod api;
mod assets;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use parking_lot::Mutex;
use preheat_cluster::Access;
use preheat_scaler::Controls;
use ring::digest::{Digest, SHA256, digest};
use tokio::runtime::Builder;

use crate::state_folder::StateFolder;
use crate::{Console, Insight};

const TOKEN_FILE: &str = "console-token";
const ADDRESS_FILE: &str = "console-address";
const MIN_TOKEN: usize = 16;
const DEFAULT_PORT: u16 = 8079;

/// What a dashboard is made from.
pub struct DashboardSetup {
    /// By default loopback's usual port, or any if that is taken.
    pub listen: Option<SocketAddr>,
    /// Holds its token.
    pub state_folder: PathBuf,
    /// What it shows.
    pub insight: Insight,
    /// Where logs come from, if there is a gateway.
    pub console: Option<Console>,
    /// The placer's cluster and the name of its scheduler, if there is one.
    pub placer: Option<(Access, String)>,
}

/// A handle to a dashboard that is being served.
#[derive(Clone)]
pub struct Dashboard(Arc<Shared>);

struct Shared {
    insight: Mutex<Insight>,
    console: Option<Console>,
    placer: Option<(Access, String)>,
    token: Digest,
    latest: api::LatestStatus,
}

impl Dashboard {
    /// Serves on a thread of its own, so that reading 10,000 functions delays no call.
    pub fn start(setup: DashboardSetup) -> Result<Self> {
        let DashboardSetup { listen, state_folder, insight, console, placer } = setup;
        let folder = StateFolder::new(state_folder);
        let token = folder.read_or_write(TOKEN_FILE, || format!("{:032x}", rand::random::<u128>()))?;
        let place = folder.path(TOKEN_FILE);
        ensure!(token.len() >= MIN_TOKEN, "{} must hold at least {MIN_TOKEN} characters", place.display());
        let listener = match listen {
            Some(address) => {
                TcpListener::bind(address).with_context(|| format!("cannot listen on {address} (`admin_listen`)"))?
            }
            None => TcpListener::bind(("127.0.0.1", DEFAULT_PORT)).or_else(|_| TcpListener::bind(("127.0.0.1", 0)))?,
        };
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        // A mounted Secret cannot be written to. There the port is known.
        let _ = folder.write(ADDRESS_FILE, &address.to_string());
        tracing::info!("the dashboard is on {address}; `preheat dashboard` prints its address with the token");

        let insight = Mutex::new(Insight { store: insight.store.apart()?, ..insight });
        let token = digest(&SHA256, token.as_bytes());
        let dashboard = Self(Arc::new(Shared { insight, console, placer, token, latest: Default::default() }));
        let guard = middleware::from_fn_with_state(dashboard.clone(), admit);
        let (routes, openapi) = api::routes().split_for_parts();
        let openapi = crate::openapi::document(openapi, crate::api::routes().into_openapi());
        let routes = routes.layer(guard).with_state(dashboard.clone()).merge(assets::routes());
        let routes = routes.route("/openapi.json", get(Json(serde_json::to_value(openapi)?)));
        let routes = routes.layer(middleware::map_response(assets::lock_down));
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let serve = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await };
        std::thread::Builder::new().name("console".into()).spawn(move || runtime.block_on(serve))?;
        Ok(dashboard)
    }

    /// Where a browser finds the dashboard of this state folder, with its token.
    pub fn address(listen: Option<SocketAddr>, state_folder: PathBuf) -> Result<String> {
        let folder = StateFolder::new(state_folder);
        let never_ran =
            || format!("{} does not exist: nothing has run with this config yet", folder.path(TOKEN_FILE).display());
        let token = folder.read(TOKEN_FILE)?.with_context(never_ran)?;
        let address = folder.read(ADDRESS_FILE)?.and_then(|text| text.parse().ok()).or(listen);
        let address = crate::reachable(address.unwrap_or(([127, 0, 0, 1], DEFAULT_PORT).into()));
        Ok(format!(
            "http://{address}/#token={}",
            url::form_urlencoded::byte_serialize(token.as_bytes()).collect::<String>()
        ))
    }

    /// Takes what a reload has changed.
    pub fn reconfigure(&self, controls: Controls) {
        self.0.insight.lock().controls = controls;
    }

    fn insight(&self) -> Insight {
        self.0.insight.lock().clone()
    }
}

/// A header and no cookie, so that no other page can borrow a browser's login.
async fn admit(State(dashboard): State<Dashboard>, request: Request, next: Next) -> Response {
    let sent = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let is_right = |(scheme, token): (&str, &str)| {
        scheme.eq_ignore_ascii_case("bearer")
            && digest(&SHA256, token.trim().as_bytes()).as_ref() == dashboard.0.token.as_ref()
    };
    if sent.is_some_and(is_right) {
        return next.run(request).await;
    }
    (StatusCode::UNAUTHORIZED, "this needs the console's token, which `preheat dashboard` prints\n").into_response()
}
