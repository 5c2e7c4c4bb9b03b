//! A service that something else runs. Starting its one instance only looks up its address.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use preheat_core::Exit;
use tokio::net::{TcpStream, lookup_host};

use crate::Backend;
use crate::tasks::{InstanceContext, Runner, Tasks};

/// The backend of a service whose address is known.
pub fn remote(address: SocketAddr) -> Arc<dyn Backend> {
    Tasks::backend(Remote(address.to_string()), 0)
}

/// `host:port`.
pub(crate) struct Remote(pub(crate) String);

impl Runner for Remote {
    async fn run(&self, life: &InstanceContext) -> Result<Exit> {
        if let Some(announced) = life.stop.run_until_cancelled(Box::pin(self.announce(life))).await {
            announced?;
            life.stop.cancelled().await;
        }
        Ok(Exit::Code(0))
    }
}

impl Remote {
    async fn announce(&self, life: &InstanceContext) -> Result<()> {
        let found = lookup_host(&self.0).await.with_context(|| format!("cannot look up {}", self.0))?;
        let address = match &Vec::from_iter(found)[..] {
            [only] => *only,
            several => TcpStream::connect(several).await.context("cannot connect to it")?.peer_addr()?,
        };
        life.observer.clone().ready(life.id, address);
        Ok(())
    }
}
