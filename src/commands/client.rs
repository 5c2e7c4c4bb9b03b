//! How commands reach a running gateway and its management API.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use preheat_common::http::{self, Login};
use preheat_console::{password_file, reachable};
use serde_json::Value;
use ureq::Body;
use ureq::http::{Request, Response};
use url::Url;

use super::ReportArgs;
use crate::config::Config;

pub(super) const MANAGEMENT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Args)]
pub(crate) struct GatewayArgs {
    /// The gateway's URL [default: the config's `listen` address]
    #[arg(long, value_name = "URL", env = "PREHEAT_GATEWAY_URL", value_parser = parse_http_url, global = true)]
    gateway: Option<Url>,
    /// A file that contains the admin password [default: the one in the config's `state_folder`]
    #[arg(long, value_name = "FILE", env = "PREHEAT_PASSWORD_FILE", global = true)]
    password_file: Option<PathBuf>,
    #[command(flatten)]
    pub(super) report: ReportArgs,
}

#[derive(Args, derive_more::Deref)]
pub(crate) struct Target {
    /// The function's name
    #[arg(value_parser = |name: &str| preheat_core::check_name(name).map(|()| name.to_owned()))]
    pub(super) name: String,
    #[command(flatten)]
    #[deref]
    args: GatewayArgs,
}

fn parse_http_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected an address such as http://127.0.0.1:8080")
}

impl GatewayArgs {
    fn config(&self) -> Result<Config> {
        Config::read_whereabouts(&self.report.file.config)
    }

    pub(super) fn url(&self, path: &str) -> Result<Url> {
        let base = match &self.gateway {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None => {
                let listen = self.config()?.listen;
                ensure!(listen.port() != 0, "the config's `listen` has no fixed port; pass --gateway URL");
                format!("http://{}", reachable(listen))
            }
        };
        Ok(format!("{base}{path}").parse()?)
    }

    pub(super) fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(String, String)],
        body: &[u8],
        timeout: Option<Duration>,
    ) -> Result<Response<Body>> {
        let url = self.url(path)?;
        let request = Request::builder().method(method).uri(url.as_str());
        let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value.trim()));
        let agent = http::agent(&url);
        let request = agent.configure_request(request.body(body)?).timeout_global(timeout).max_redirects(0).build();
        agent.run(request).with_context(|| {
            format!("cannot reach the gateway at {}, which may not be running", url.origin().ascii_serialization())
        })
    }

    pub(super) fn manage(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
        timeout: Option<Duration>,
    ) -> Result<Response<Body>> {
        let file = self
            .password_file
            .clone()
            .map_or_else(|| self.config().map(|config| password_file(&crate::state::find_folder(&config))), Ok)?;
        let login = Login::Basic("admin".into(), file.clone()).header();
        let login = login.with_context(|| format!("cannot log in with {}", file.display()))?;
        self.send(method, path, login.as_slice(), body.map(Value::to_string).unwrap_or_default().as_bytes(), timeout)
    }

    /// Sends a management request that must succeed within the usual time.
    pub(super) fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Response<Body>> {
        ensure_success(self.manage(method, path, body, Some(MANAGEMENT_TIMEOUT))?)
    }

    /// Replaces an object, or creates it if there is none. Returns whether it is new.
    pub(super) fn put(&self, path: &str, body: &Value) -> Result<bool> {
        let send = |method: &str| self.manage(method, path, Some(body), Some(MANAGEMENT_TIMEOUT));
        let updated = send("PUT")?;
        let is_new = updated.status() == 404;
        ensure_success(if is_new { send("POST")? } else { updated }).map(|_| is_new)
    }
}

pub(super) fn ensure_success(mut response: Response<Body>) -> Result<Response<Body>> {
    let status = response.status();
    ensure!(status.is_success(), "{} ({status})", response.body_mut().read_to_string().unwrap_or_default().trim());
    Ok(response)
}

pub(super) fn read_json(response: Response<Body>) -> Result<Value> {
    Ok(serde_json::from_reader(response.into_body().into_reader())?)
}
