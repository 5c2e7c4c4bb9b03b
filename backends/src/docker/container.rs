//! Runs a container that the user already has. It is started and stopped, but never changed or removed.

use std::sync::Arc;

use anyhow::{Result, ensure};
use preheat_core::Exit;

use super::engine::{Claim, Engine, readable_error};
use super::handle::is_paused;
use super::watch;
use crate::Survivor;
use crate::output::Mask;
use crate::tasks::{InstanceContext, Runner};

/// An existing container that the user manages.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Container {
    /// The container's name.
    pub name: String,
    /// The port inside the container. The default is the port that it exposes, or else 8080.
    pub port: Option<u16>,
}

pub(crate) struct ContainerRunner {
    pub(crate) engine: Arc<Engine>,
    pub(crate) container: Container,
}

impl Runner for ContainerRunner {
    async fn run(&self, instance: &InstanceContext) -> Result<Exit> {
        let name = self.container.name.clone();
        let claim = match instance.survivor {
            Some(_) => Some(Claim { engine: &self.engine, name }),
            None => instance.stop.run_until_cancelled(self.engine.claim(name)).await,
        };
        let Some(claim) = claim else { return Ok(Exit::Code(0)) };
        let container = claim.inspect().await.map_err(readable_error)?;
        let is_auto_removed = container.host_config.as_ref().and_then(|config| config.auto_remove) == Some(true);
        ensure!(!is_auto_removed, "{} was run with --rm, so stopping it would remove it", claim.name);
        if instance.survivor.is_none() && is_paused(&container) {
            self.engine.client()?.unpause_container(&claim.name).await.map_err(readable_error)?;
        }
        watch::run(&claim, self.container.port, Mask::new([]), instance).await
    }

    fn survivors(&self, with_frozen: bool) -> Vec<Survivor> {
        let found =
            self.engine.claim_found(|listed| listed.name == self.container.name && (with_frozen || !listed.is_paused));
        found.into_iter().map(|listed| Survivor { name: listed.name, is_current: true }).collect()
    }

    fn outlives_gateway(&self) -> bool {
        self.engine.options().keep_on_exit
    }
}
