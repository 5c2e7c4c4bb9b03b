//! Asks an engine what it has, and changes nothing.

use anyhow::{Context, Result};
use bollard::Docker;
use bollard::errors::Error;
use futures_util::FutureExt;
use tokio::time::timeout;

use super::engine::{DockerOptions, Engine, LIST_TIMEOUT, is_missing, plain};
use super::podman::accept_its_states;
use crate::{Container, ImageName};

/// A Docker engine that has answered.
pub struct Inventory {
    docker: Docker,
    /// The engine's.
    pub version: String,
}

impl Inventory {
    /// Of the engine at this host, or at the usual one.
    pub async fn open(host: Option<String>) -> Result<Self> {
        let docker = Engine::new(String::new(), DockerOptions { host, ..DockerOptions::default() }).client()?;
        let found = answer(docker.version()).await?.context("what answers there is not Docker")?;
        Ok(Self { docker, version: found.version.unwrap_or_default() })
    }

    /// Whether it can run without a pull.
    pub async fn has_image(&self, image: &ImageName) -> Result<bool> {
        Ok(answer(self.docker.inspect_image(image.as_str())).await?.is_some())
    }

    /// Running or not.
    pub async fn has_container(&self, container: &Container) -> Result<bool> {
        Ok(answer(self.docker.inspect_container(&container.name, None).map(accept_its_states)).await?.is_some())
    }
}

async fn answer<T>(question: impl Future<Output = Result<T, Error>>) -> Result<Option<T>> {
    match timeout(LIST_TIMEOUT, question).await.context("Docker does not answer")? {
        Err(error) if is_missing(&error) => Ok(None),
        answered => answered.map(Some).map_err(plain),
    }
}
