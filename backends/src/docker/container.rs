//! A container that the user already has. It is started and stopped, and never changed or removed.

use std::sync::Arc;

use anyhow::{Result, ensure};
use preheat_core::Exit;

use super::engine::{Claim, Engine, plain};
use super::watch;
use crate::Survivor;
use crate::output::Mask;
use crate::tasks::{InstanceContext, Runner};

/// A container of the user's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Container {
    /// Its name.
    pub name: String,
    /// The port inside it. By default the one that it exposes, or else 8080.
    pub port: Option<u16>,
}

pub(crate) struct ContainerRunner {
    pub(crate) engine: Arc<Engine>,
    pub(crate) container: Container,
}

impl Runner for ContainerRunner {
    async fn run(&self, life: &InstanceContext) -> Result<Exit> {
        let name = self.container.name.clone();
        let claim = match life.survivor {
            Some(_) => Some(Claim { engine: &self.engine, name }),
            None => life.stop.run_until_cancelled(self.engine.claim(name)).await,
        };
        let Some(claim) = claim else { return Ok(Exit::Code(0)) };
        let container = claim.inspect().await.map_err(plain)?;
        let is_fleeting = container.host_config.as_ref().and_then(|config| config.auto_remove) == Some(true);
        ensure!(!is_fleeting, "{} was run with --rm, so stopping it would remove it", claim.name);
        if life.survivor.is_none() && watch::is_paused(&container) {
            self.engine.client()?.unpause_container(&claim.name).await.map_err(plain)?;
        }
        watch::run(&claim, self.container.port, Mask::new([]), life).await
    }

    fn survivors(&self) -> Vec<Survivor> {
        let found = self.engine.claim_found(|listed| listed.name == self.container.name);
        found.into_iter().map(|listed| Survivor { name: listed.name, is_current: true }).collect()
    }

    fn outlives_gateway(&self) -> bool {
        self.engine.options().keep_on_exit
    }
}
