//! Runs a container that the user already has. It is started and stopped, but never changed or removed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use preheat_core::Exit;
use tokio::time::sleep;

use super::engine::{Claim, Engine, readable_error};
use super::handle::{is_paused, started_at};
use super::watch;
use crate::Survivor;
use crate::output::Mask;
use crate::tasks::{InstanceContext, Runner};

const USE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// An existing container that the user manages.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Container {
    /// The container's name.
    pub name: String,
    /// The port inside the container. The default is the port that it exposes, or else 8080.
    pub port: Option<u16>,
    /// Whether only another container's label has named it. It is then stopped only if the gateway has started it.
    pub is_implied: bool,
}

pub(crate) struct ContainerRunner {
    pub(crate) engine: Arc<Engine>,
    pub(crate) container: Container,
    /// When the container was started, if the gateway has wanted to stop it but others were using it.
    pub(crate) left_running: Mutex<Option<String>>,
}

impl ContainerRunner {
    /// Tells the pool whenever there is a new reason not to stop the container, or none any more. Never returns.
    async fn report_use(&self, instance: &InstanceContext, is_not_ours: bool) -> Result<Exit> {
        let mut reported = None;
        loop {
            let user = || self.engine.user_of(&self.container.name);
            let because = if is_not_ours {
                Some("Preheat did not start this container, and it has no `com.preheat` label".into())
            } else {
                let user = instance.observer.purpose().serves_others().then(user).flatten();
                user.map(|user| format!("the container {user} depends on it"))
            };
            if because != reported {
                reported.clone_from(&because);
                instance.observer.clone().kept(because);
            }
            sleep(USE_CHECK_INTERVAL).await;
        }
    }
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
        let was_running = container.state.as_ref().is_some_and(|state| state.running == Some(true));
        // A container that the gateway started and then left running for others is still the gateway's to stop.
        let is_left_by_us = self.left_running.lock().take().is_some_and(|at| Some(at) == started_at(&container));
        let is_not_ours = self.container.is_implied && was_running && !is_left_by_us;
        let may_stop = async || {
            // The last scan may be too old to show a container that has just been started.
            let is_used = async || !matches!(self.engine.current_user_of(&claim.name).await, Ok(None));
            if !is_not_ours && instance.observer.purpose().serves_others() && is_used().await {
                let current = claim.inspect().await;
                *self.left_running.lock() = current.ok().as_ref().and_then(started_at);
                return false;
            }
            !is_not_ours
        };
        tokio::select! {
            exit = watch::run(&claim, self.container.port, Mask::new([]), instance, may_stop) => exit,
            never = self.report_use(instance, is_not_ours) => never,
        }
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
