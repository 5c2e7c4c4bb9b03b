//! Reports Events about one object, with a rate limit so that they cannot flood the API server.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;

use crate::{Cluster, Subject};

/// After a burst of this many Events, one is allowed per `INTERVAL`. Warnings have a separate allowance.
const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_secs(30);
const MAX_NOTE: usize = 1024;

/// An Event's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// A routine decision.
    Normal,
    /// A problem that needs a person's attention.
    Warning,
}

/// A rate-limited reporter of Events about one object.
pub struct Events {
    cluster: Cluster,
    subject: Subject,
    /// When each severity's allowance will be full again.
    refilled_at: [Instant; 2],
}

impl Events {
    /// Creates a reporter with a full allowance.
    pub fn new(cluster: Cluster, subject: Subject) -> Self {
        Self { cluster, subject, refilled_at: [Instant::now(); 2] }
    }

    /// Logs an Event and sends it in the background, unless it exceeds the rate limit. A failed send is not retried.
    pub fn report(&mut self, severity: Severity, reason: &str, note: &str) {
        let (Subject { api_version, kind, key, uid }, now) = (&self.subject, Instant::now());
        let refilled_at = &mut self.refilled_at[severity as usize];
        if *refilled_at >= now + INTERVAL * BURST {
            return;
        }
        *refilled_at = now.max(*refilled_at) + INTERVAL;
        match severity {
            Severity::Normal => tracing::info!("{key}: {note}"),
            Severity::Warning => tracing::warn!("{key}: {note}"),
        }
        let name = format!("{:.63}x{:016x}", key.name, rand::random::<u64>());
        let event = Event {
            metadata: ObjectMeta { name: Some(name), ..Default::default() },
            event_time: Some(MicroTime(Timestamp::now())),
            type_: Some(format!("{severity:?}")),
            action: Some("Scale".into()),
            reason: Some(reason.into()),
            note: Some(note[..note.floor_char_boundary(MAX_NOTE)].into()),
            reporting_controller: Some("preheat".into()),
            reporting_instance: Some(crate::own_name()),
            regarding: Some(ObjectReference {
                api_version: Some(api_version.clone()),
                kind: Some(kind.clone()),
                namespace: Some(key.namespace.clone()),
                name: Some(key.name.clone()),
                uid: Some(uid.clone()),
                ..Default::default()
            }),
            ..Default::default()
        };
        let (cluster, namespace) = (self.cluster.clone(), key.namespace.clone());
        tokio::spawn(async move { cluster.put(&namespace, &event).await.is_ok() });
    }
}
