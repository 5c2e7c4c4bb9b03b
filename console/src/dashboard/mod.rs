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
use preheat_scaler::RuntimeSettings;
use ring::digest::{Digest, SHA256, digest};
use tokio::runtime::Builder;

use crate::state_folder::StateFolder;
use crate::{Console, Inspector};

const TOKEN_FILE: &str = "console-token";
const ADDRESS_FILE: &str = "console-address";
const MIN_TOKEN: usize = 16;
const DEFAULT_PORT: u16 = 8079;

/// The inputs for starting a dashboard.
pub struct DashboardSetup {
    /// The address to listen on. `None` means 127.0.0.1:8079, or any free port if that one is taken.
    pub listen: Option<SocketAddr>,
    /// The folder that holds the dashboard's token.
    pub state_folder: PathBuf,
    /// The source of the data that the dashboard shows.
    pub inspector: Inspector,
    /// The source of logs. `None` if there is no gateway.
    pub console: Option<Console>,
    /// The placer's cluster and scheduler name. `None` if there is no placer.
    pub placer: Option<(Access, String)>,
}

/// A handle to a dashboard that is being served.
#[derive(Clone)]
pub struct Dashboard(Arc<Shared>);

struct Shared {
    inspector: Mutex<Inspector>,
    console: Option<Console>,
    placer: Option<(Access, String)>,
    token: Digest,
    latest: api::LatestStatus,
}

impl Dashboard {
    /// Serves the dashboard on its own thread, so that reading 10,000 functions does not delay calls.
    pub fn start(setup: DashboardSetup) -> Result<Self> {
        let DashboardSetup { listen, state_folder, inspector, console, placer } = setup;
        let folder = StateFolder::new(state_folder);
        let token = folder.read_or_write(TOKEN_FILE, || format!("{:032x}", rand::random::<u128>()))?;
        let token_path = folder.path(TOKEN_FILE);
        ensure!(token.len() >= MIN_TOKEN, "{} must hold at least {MIN_TOKEN} characters", token_path.display());
        let listener = match listen {
            Some(address) => {
                TcpListener::bind(address).with_context(|| format!("cannot listen on {address} (`admin_listen`)"))?
            }
            None => TcpListener::bind(("127.0.0.1", DEFAULT_PORT)).or_else(|_| TcpListener::bind(("127.0.0.1", 0)))?,
        };
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        // A mounted Secret is read-only, but in that case the port is already known.
        let _ = folder.write(ADDRESS_FILE, &address.to_string());
        tracing::info!("the dashboard is on {address}; `preheat dashboard` prints its address with the token");

        let inspector = Mutex::new(Inspector { store: inspector.store.with_own_connections()?, ..inspector });
        let token = digest(&SHA256, token.as_bytes());
        let dashboard = Self(Arc::new(Shared { inspector, console, placer, token, latest: Default::default() }));
        let guard = middleware::from_fn_with_state(dashboard.clone(), authenticate);
        let (routes, openapi) = api::routes().split_for_parts();
        let openapi = crate::openapi::document(openapi, crate::api::routes().into_openapi());
        let routes = routes.layer(guard).with_state(dashboard.clone()).merge(assets::routes());
        let routes = routes.route("/openapi.json", get(Json(serde_json::to_value(openapi)?)));
        let routes = routes.layer(middleware::map_response(assets::add_security_headers));
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let serve = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await };
        std::thread::Builder::new().name("console".into()).spawn(move || runtime.block_on(serve))?;
        Ok(dashboard)
    }

    /// Returns the URL of the dashboard that uses this state folder, including its token.
    pub fn url(listen: Option<SocketAddr>, state_folder: PathBuf) -> Result<String> {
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

    /// Applies the mode and budget of a reloaded config.
    pub fn reconfigure(&self, controls: RuntimeSettings) {
        self.0.inspector.lock().controls = controls;
    }

    fn inspector(&self) -> Inspector {
        self.0.inspector.lock().clone()
    }
}

/// Checks the token. It is sent in a header, not a cookie, so that other pages cannot use a browser's login.
async fn authenticate(State(dashboard): State<Dashboard>, request: Request, next: Next) -> Response {
    let sent = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let is_right = |(scheme, token): (&str, &str)| {
        scheme.eq_ignore_ascii_case("bearer")
            && digest(&SHA256, token.trim().as_bytes()).as_ref() == dashboard.0.token.as_ref()
    };
    if sent.is_some_and(is_right) {
        return next.run(request).await;
    }
    (StatusCode::UNAUTHORIZED, "send the dashboard's token, which `preheat dashboard` prints\n").into_response()
}
