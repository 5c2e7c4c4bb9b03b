//! Read-only queries about the images and containers that an engine has.

use anyhow::{Context, Result};
use bollard::Docker;
use bollard::errors::Error;
use futures_util::FutureExt;
use tokio::time::timeout;

use super::engine::{DockerOptions, Engine, LIST_TIMEOUT, is_missing, readable_error};
use super::podman::accept_podman_states;
use crate::{Container, ImageName};

/// A Docker engine that has answered.
pub struct Inventory {
    docker: Docker,
    /// The engine's version.
    pub version: String,
}

impl Inventory {
    /// Connects to the engine at this host, or at the default host.
    pub async fn open(host: Option<String>) -> Result<Self> {
        let docker = Engine::new(String::new(), DockerOptions { host, ..DockerOptions::default() }).client()?;
        let found = query(docker.version()).await?.context("the server at that address is not a Docker engine")?;
        Ok(Self { docker, version: found.version.unwrap_or_default() })
    }

    /// Whether the engine has the image, so that it can run without a pull.
    pub async fn has_image(&self, image: &ImageName) -> Result<bool> {
        Ok(query(self.docker.inspect_image(image.as_str())).await?.is_some())
    }

    /// Whether the container exists, running or not.
    pub async fn has_container(&self, container: &Container) -> Result<bool> {
        Ok(query(self.docker.inspect_container(&container.name, None).map(accept_podman_states)).await?.is_some())
    }
}

async fn query<T>(request: impl Future<Output = Result<T, Error>>) -> Result<Option<T>> {
    match timeout(LIST_TIMEOUT, request).await.context("Docker does not answer")? {
        Err(error) if is_missing(&error) => Ok(None),
        reply => reply.map(Some).map_err(readable_error),
    }
}
