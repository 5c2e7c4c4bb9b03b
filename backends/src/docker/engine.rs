//! The Docker state that all functions share: the connection, image pulls, and which containers are claimed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bollard::auth::DockerCredentials;
use bollard::errors::Error;
use bollard::models::{ContainerInspectResponse, ImageInspect};
use bollard::query_parameters::{CreateImageOptions, ListContainersOptions, RemoveContainerOptions};
use bollard::{BollardRequest, Docker};
use futures_util::future::{BoxFuture, OptionFuture, Shared};
use futures_util::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::listed::{ListedContainer, OWNER_LABEL};
use super::podman::accept_podman_states;
use crate::{ImageName, Secret};

pub(super) const LIST_TIMEOUT: Duration = Duration::from_secs(5);
const PULL_TIMEOUT: Duration = Duration::from_secs(3600);

/// The options of the Docker backend.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DockerOptions {
    /// The engine's address, as `unix://PATH` or `tcp://HOST:PORT`. The default is `DOCKER_HOST`, or else Docker's
    /// standard socket.
    pub host: Option<String>,
    /// The network for containers whose function does not name one.
    pub network: Option<String>,
    /// Whether to reach containers through loopback ports, even where their own addresses seem reachable.
    pub publish_ports: bool,
    /// Whether to leave containers running when the gateway stops, so that its next run can adopt them.
    pub keep_on_exit: bool,
    /// Registry credentials, keyed by the registry's host name.
    pub logins: BTreeMap<String, Login>,
}

/// Credentials for a registry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    /// The user's name.
    pub username: String,
    /// The password or token.
    pub password: Secret,
}

type Pull = Shared<BoxFuture<'static, Result<(), String>>>;

pub(crate) struct Engine {
    pub(super) owner: String,
    state: Mutex<State>,
    released: Notify,
}

#[derive(Default)]
struct State {
    options: Arc<DockerOptions>,
    client: Option<Docker>,
    has_private_networks: Option<bool>,
    has_scan_failed: bool,
    pulls: HashMap<ImageName, (u64, Pull)>,
    /// All containers at the last scan that succeeded.
    listed: Vec<ListedContainer>,
    /// The containers that were running or paused, and unclaimed, at the last scan.
    found: Vec<ListedContainer>,
    claimed: HashSet<String>,
}

/// Exclusive use of a container. The sweep does not remove a claimed container, and no other instance can use it.
pub(super) struct Claim<'a> {
    pub(super) engine: &'a Engine,
    pub(super) name: String,
}

impl Engine {
    pub(crate) fn new(owner: String, options: DockerOptions) -> Self {
        Self {
            owner,
            state: Mutex::new(State { options: options.into(), ..State::default() }),
            released: Notify::new(),
        }
    }

    pub(crate) fn configure(&self, options: DockerOptions) {
        let mut state = self.state.lock();
        if state.options.host != options.host {
            (state.client, state.has_private_networks) = (None, None);
        }
        state.options = options.into();
    }

    pub(super) fn options(&self) -> Arc<DockerOptions> {
        self.state.lock().options.clone()
    }

    pub(super) fn client(&self) -> Result<Docker> {
        let mut state = self.state.lock();
        if let Some(client) = &state.client {
            return Ok(client.clone());
        }
        let client =
            state.options.host.as_deref().map_or_else(Docker::connect_with_defaults, Docker::connect_with_host);
        Ok(state
            .client
            .insert(client.context("cannot reach Docker")?.with_request_modifier(with_url_safe_credentials))
            .clone())
    }

    /// Whether the engine's networks are hidden from this machine, as with a rootless engine or Docker Desktop.
    pub(super) async fn has_private_networks(&self) -> Result<bool> {
        if let Some(known) = self.state.lock().has_private_networks {
            return Ok(known);
        }
        let info = self.client()?.info().await.map_err(readable_error)?;
        let is_rootless = info.security_options.iter().flatten().any(|option| option.contains("name=rootless"));
        let is_desktop = info.operating_system.is_some_and(|system| system.starts_with("Docker Desktop"));
        Ok(*self.state.lock().has_private_networks.insert(is_rootless || is_desktop))
    }

    /// Makes sure that the image is present. The pull runs whether or not the result is awaited. If a pull of the image
    /// is in progress, it is shared, or with `refresh` a new pull starts after it.
    pub(crate) fn pull(self: &Arc<Self>, image: &ImageName, refresh: bool) -> Pull {
        let pulls = &mut self.state.lock().pulls;
        let in_progress = pulls.get(image).map(|(_, pull)| pull.clone());
        if let Some(pull) = in_progress.clone().filter(|_| !refresh) {
            return pull;
        }
        let (engine, name, id) = (self.clone(), image.clone(), rand::random());
        let task = tokio::spawn(async move {
            OptionFuture::from(in_progress).await;
            let pulled = timeout(PULL_TIMEOUT, engine.fetch(&name, refresh)).await.context("timed out after an hour");
            engine.state.lock().pulls.retain(|_, (other, _)| *other != id);
            let pulled = pulled.flatten().map_err(|error| format!("cannot pull {name}: {error:#}"));
            pulled.inspect_err(|cause| tracing::warn!("{cause}"))
        });
        let pull = task.map(|joined| joined.map_err(|error| error.to_string()).flatten()).boxed().shared();
        pulls.insert(image.clone(), (id, pull.clone()));
        pull
    }

    async fn fetch(&self, image: &ImageName, refresh: bool) -> Result<()> {
        let docker = self.client()?;
        let is_present = match docker.inspect_image(image.as_str()).await {
            Ok(present) if !refresh || may_be_built_here(image, &present) => return Ok(()),
            Ok(_) => true,
            Err(error) if is_missing(&error) => false,
            Err(error) => return Err(readable_error(error)),
        };
        let credentials = self.options().logins.get(image.registry()).map(|login| DockerCredentials {
            username: Some(login.username.clone()),
            password: Some(login.password.expose_text()),
            serveraddress: Some(image.registry().to_owned()),
            ..DockerCredentials::default()
        });
        tracing::info!("pulling {image}");
        let options = CreateImageOptions { from_image: Some(image.tagged()), ..CreateImageOptions::default() };
        match docker.create_image(Some(options), None, credentials).try_for_each(async |_| Ok(())).await {
            Ok(()) => tracing::info!("pulled {image}"),
            Err(error) if is_present => {
                tracing::warn!("using the local copy of {image}, as the pull failed: {:#}", readable_error(error))
            }
            Err(error) => return Err(readable_error(error)),
        }
        Ok(())
    }

    pub(crate) async fn scan(&self) {
        // A container that is released during the listing has been stopped by its own instance.
        let claimed_before = self.state.lock().claimed.clone();
        let listed = self.list().await;
        let mut state = self.state.lock();
        if let (false, Err(error)) = (std::mem::replace(&mut state.has_scan_failed, listed.is_err()), &listed) {
            tracing::warn!("cannot list containers: {error:#}");
        }
        let is_free = |listed: &ListedContainer| {
            (listed.is_running || listed.is_paused) && !claimed_before.contains(&listed.name)
        };
        state.found = listed.iter().flatten().filter(|listed| is_free(listed)).cloned().collect();
        if let Ok(listed) = listed {
            state.listed = listed;
        }
    }

    /// The user's own containers at the last scan, oldest first. The result does not change as they start and stop.
    pub(crate) fn lasting_containers(&self) -> Vec<ListedContainer> {
        let without_state =
            |listed: &ListedContainer| ListedContainer { is_running: false, is_paused: false, ..listed.clone() };
        let mut all =
            Vec::from_iter(self.state.lock().listed.iter().filter(|listed| !listed.is_temporary()).map(without_state));
        all.sort_by(|one, other| (one.created, &one.name).cmp(&(other.created, &other.name)));
        all
    }

    /// A container that was up at the last scan, and whose Compose label names this one.
    pub(super) fn user_of(&self, name: &str) -> Option<String> {
        find_user(&self.state.lock().listed, name)
    }

    /// Like [`user_of`](Self::user_of), but asks the engine.
    pub(super) async fn current_user_of(&self, name: &str) -> Result<Option<String>> {
        Ok(find_user(&self.list().await?, name))
    }

    /// Claims the running, unclaimed containers that match. The caller must wrap each in a [`Claim`] to release it.
    pub(super) fn claim_found(&self, is_wanted: impl Fn(&ListedContainer) -> bool) -> Vec<ListedContainer> {
        let State { found, claimed, .. } = &mut *self.state.lock();
        found.extract_if(.., |listed| is_wanted(listed) && claimed.insert(listed.name.clone())).collect()
    }

    /// Claims a container, waiting until no other instance holds it.
    pub(super) async fn claim(&self, name: String) -> Claim<'_> {
        loop {
            let released = self.released.notified();
            if self.state.lock().claimed.insert(name.clone()) {
                return Claim { engine: self, name };
            }
            released.await;
        }
    }

    pub(crate) async fn sweep(&self) {
        if self.state.lock().client.is_none() {
            return;
        }
        // A container that is released during the listing has been removed by its own instance.
        let claimed_before = self.state.lock().claimed.clone();
        for ListedContainer { name, labels, .. } in self.list().await.into_iter().flatten() {
            let is_ours = labels.get(OWNER_LABEL) == Some(&self.owner);
            if is_ours && !claimed_before.contains(&name) && self.state.lock().claimed.insert(name.clone()) {
                tracing::info!("removing the leftover container {name}");
                Claim { engine: self, name }.remove().await;
            }
        }
    }

    async fn list(&self) -> Result<Vec<ListedContainer>> {
        let (docker, options) = (self.client()?, ListContainersOptions { all: true, ..Default::default() });
        let listing = timeout(LIST_TIMEOUT, docker.list_containers(Some(options)).map(accept_podman_states));
        let containers = listing.await.context("Docker did not answer in time")?.map_err(readable_error)?;
        Ok(containers.into_iter().filter_map(ListedContainer::of).collect())
    }
}

fn find_user(containers: &[ListedContainer], name: &str) -> Option<String> {
    let used = containers.iter().find(|listed| listed.name == name)?;
    containers
        .iter()
        .find(|listed| (listed.is_running || listed.is_paused) && listed.names(used))
        .map(|listed| listed.name.clone())
}

impl Claim<'_> {
    pub(super) async fn inspect(&self) -> Result<ContainerInspectResponse, Error> {
        let docker = self.engine.client().map_err(std::io::Error::other)?;
        accept_podman_states(docker.inspect_container(&self.name, None).await)
    }

    /// Removes the container and the volume that holds its secrets. If that fails, a later sweep tries again.
    pub(super) async fn remove(self) {
        let options = RemoveContainerOptions { v: true, force: true, link: false };
        if let Ok(docker) = self.engine.client()
            && let Err(error) = docker.remove_container(&self.name, Some(options)).await
            && !is_missing(&error)
        {
            tracing::warn!("cannot remove the container {}: {:#}", self.name, readable_error(error));
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut state = self.engine.state.lock();
        state.claimed.remove(&self.name);
        state.found.retain(|listed| listed.name != self.name);
        self.engine.released.notify_waiters();
    }
}

/// Whether the image may have been built locally. If so, a registry's image of the same name could be a stranger's, and
/// must not replace it.
///
/// Docker 29 records where an image came from. Before that, only a pull or a push gave an image a digest, except in
/// containerd's store, which gives every image a digest and a descriptor.
fn may_be_built_here(name: &ImageName, image: &ImageInspect) -> bool {
    if let Some(identity) = &image.identity {
        let has_build = identity.build.as_ref().is_some_and(|builds| !builds.is_empty());
        return has_build || identity.pull.as_ref().is_none_or(Vec::is_empty);
    }
    let is_bare = !name.as_str().contains('/');
    image.repo_digests.as_ref().is_none_or(Vec::is_empty) || (image.descriptor.is_some() && is_bare)
}

/// Re-encodes registry credentials: the client writes standard base64, but the engine reads URL-safe base64.
fn with_url_safe_credentials(mut request: BollardRequest) -> BollardRequest {
    if let Some(value) = request.headers_mut().get_mut("x-registry-auth")
        && let Ok(url_safe) = value.to_str().unwrap_or_default().replace('+', "-").replace('/', "_").parse()
    {
        *value = url_safe;
    }
    request
}

pub(super) fn is_missing(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}

/// Whether the engine was reached and refused the request.
pub(super) fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { .. })
}

/// Reduces a client error to the engine's own message, or to the reason why the engine cannot be reached.
pub(super) fn readable_error(error: Error) -> anyhow::Error {
    match error {
        Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
            anyhow!(message)
        }
        other => anyhow!("cannot reach Docker: {}", anyhow!(other).root_cause()),
    }
}
