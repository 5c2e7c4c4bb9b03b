//! The backend of a service that runs outside Preheat. Starting its one instance only looks up its address.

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

/// A remote service's address, as `host:port`.
pub(crate) struct Remote(pub(crate) String);

impl Runner for Remote {
    async fn run(&self, instance: &InstanceContext) -> Result<Exit> {
        if let Some(announced) = instance.stop.run_until_cancelled(Box::pin(self.announce(instance))).await {
            announced?;
            instance.stop.cancelled().await;
        }
        Ok(Exit::Code(0))
    }
}

impl Remote {
    async fn announce(&self, instance: &InstanceContext) -> Result<()> {
        let found = lookup_host(&self.0).await.with_context(|| format!("cannot look up {}", self.0))?;
        let address = match &Vec::from_iter(found)[..] {
            [only] => *only,
            several => TcpStream::connect(several).await.context("cannot connect to it")?.peer_addr()?,
        };
        instance.observer.clone().ready(instance.id, address);
        Ok(())
    }
}
