//! One leader among several, through a Lease. No clock is compared with another's.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Cluster, Error, Key, Kind};

const LEASE: Duration = Duration::from_secs(15);
/// A leader that could not renew for this long stops, before another may begin.
const RENEWAL_DEADLINE: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(2);

/// One candidate.
pub struct Election {
    cluster: Cluster,
    lease: Key,
    identity: String,
    /// The Lease's version, and since when it has stood.
    seen: Option<(u64, Instant)>,
    renewed: Instant,
}

impl Election {
    /// For the Lease of this name in our own namespace.
    pub fn new(cluster: Cluster, lease: &str) -> Self {
        let identity = format!("{}_{:08x}", crate::own_name(), rand::random::<u32>());
        Self { lease: Key::new(cluster.own_namespace(), lease), cluster, identity, seen: None, renewed: Instant::now() }
    }

    /// Returns once we lead.
    pub async fn win(&mut self) {
        let mut said = None;
        loop {
            let state = match self.claim().await {
                Ok(true) => return,
                Ok(false) => "another replica leads".to_owned(),
                Err(error) => format!("cannot use the Lease {}: {error}", self.lease),
            };
            if said.replace(state.clone()).as_ref() != Some(&state) {
                tracing::info!("{state}; standing by");
            }
            sleep(INTERVAL).await;
        }
    }

    /// Returns once we may no longer act.
    pub async fn keep(&mut self) {
        loop {
            let deadline = self.renewed + RENEWAL_DEADLINE;
            let renewing = async {
                sleep(INTERVAL).await;
                self.claim().await
            };
            if matches!(timeout_at(deadline, renewing).await, Err(_) | Ok(Ok(false))) {
                return;
            }
        }
    }

    /// Lets another lead at once.
    pub async fn resign(self) {
        let resigning = async {
            let lease = self.cluster.get(Kind::LEASE, &self.lease).await.ok()??;
            lease.text("/spec/holderIdentity").filter(|holder| *holder == self.identity)?;
            let patch = json!({ "metadata": { "resourceVersion": lease.version.to_string() }, "spec": { "holderIdentity": null } });
            self.cluster.merge(Kind::LEASE, &self.lease, patch).await.ok()
        };
        let _ = timeout(INTERVAL, resigning).await;
    }

    /// Returns whether the Lease is ours now.
    async fn claim(&mut self) -> Result<bool, Error> {
        let (began, now) = (Instant::now(), format!("{:.6}", jiff::Timestamp::now()));
        let mut manifest = json!({
            "metadata": { "name": self.lease.name },
            "spec": { "holderIdentity": self.identity, "leaseDurationSeconds": LEASE.as_secs(), "renewTime": now },
        });
        if let Some(lease) = self.cluster.get(Kind::LEASE, &self.lease).await? {
            let since = self.seen.filter(|seen| seen.0 == lease.version).map_or_else(Instant::now, |seen| seen.1);
            self.seen = Some((lease.version, since));
            let holder = lease.text("/spec/holderIdentity").unwrap_or_default();
            if !holder.is_empty() && holder != self.identity && since.elapsed() < LEASE {
                return Ok(false);
            }
            manifest["metadata"]["resourceVersion"] = lease.version.to_string().into();
        }
        self.cluster.put(Kind::LEASE, &self.lease.namespace, manifest).await?;
        self.renewed = began;
        Ok(true)
    }
}
