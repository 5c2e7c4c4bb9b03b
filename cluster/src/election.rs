//! Elects one leader among several programs, through a Lease.
//!
//! kube has no election, and kube-lease-manager compares the Lease's `renewTime` with the local clock, so two nodes
//! whose clocks differ can both lead. Like client-go, this module only measures how long the Lease has been unchanged.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Cluster, Error, Key, Object};

const LEASE_DURATION: Duration = Duration::from_secs(15);
/// A leader that cannot renew the Lease for this long steps down, before another candidate can take over.
const RENEWAL_DEADLINE: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(2);

/// One candidate in an election.
pub struct Election {
    cluster: Cluster,
    lease: Key,
    identity: String,
    /// The Lease's last version, and when that version was first seen.
    seen: Option<(u64, Instant)>,
    renewed: Instant,
}

impl Election {
    /// Creates a candidate for the Lease of this name in the program's own namespace.
    pub fn new(cluster: Cluster, lease: &str) -> Self {
        let identity = format!("{}_{:08x}", crate::own_name(), rand::random::<u32>());
        Self { lease: Key::new(cluster.own_namespace(), lease), cluster, identity, seen: None, renewed: Instant::now() }
    }

    /// Returns once this candidate is the leader.
    pub async fn win(&mut self) {
        let mut last_logged = None;
        loop {
            let state = match self.claim().await {
                Ok(true) => return,
                Ok(false) => "another replica is the leader".to_owned(),
                Err(error) => format!("cannot use the Lease {}: {error}", self.lease),
            };
            if last_logged.replace(state.clone()).as_ref() != Some(&state) {
                tracing::info!("{state}; standing by");
            }
            sleep(INTERVAL).await;
        }
    }

    /// Keeps renewing the Lease, and returns once this candidate may no longer act as the leader.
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

    /// Releases the Lease, so that another candidate can lead at once.
    pub async fn resign(self) {
        let resigning = async {
            let lease = self.cluster.get::<Lease>(&self.lease).await.ok()??;
            lease.spec?.holder_identity.filter(|holder| *holder == self.identity)?;
            let patch = json!({
                "metadata": { "resourceVersion": lease.metadata.resource_version },
                "spec": { "holderIdentity": null }
            });
            self.cluster.merge::<Lease>(&self.lease, patch).await.ok()
        };
        let _ = timeout(INTERVAL, resigning).await;
    }

    /// Tries to acquire or renew the Lease. Returns whether this candidate now holds it.
    async fn claim(&mut self) -> Result<bool, Error> {
        let (began, now) = (Instant::now(), MicroTime(Timestamp::now()));
        let mut metadata = ObjectMeta { name: Some(self.lease.name.clone()), ..Default::default() };
        if let Some(lease) = self.cluster.get::<Lease>(&self.lease).await? {
            let since = self.seen.filter(|seen| seen.0 == lease.revision()).map_or_else(Instant::now, |seen| seen.1);
            self.seen = Some((lease.revision(), since));
            let holder = lease.spec.and_then(|spec| spec.holder_identity).unwrap_or_default();
            if !holder.is_empty() && holder != self.identity && since.elapsed() < LEASE_DURATION {
                return Ok(false);
            }
            metadata.resource_version = lease.metadata.resource_version;
        }
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
            renew_time: Some(now),
            ..Default::default()
        };
        self.cluster.put(&self.lease.namespace, &Lease { metadata, spec: Some(spec) }).await?;
        self.renewed = began;
        Ok(true)
    }
}
