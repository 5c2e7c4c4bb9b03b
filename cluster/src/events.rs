//! Events about one object, at a rate that cannot flood the API server.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;

use crate::{Cluster, Subject};

/// After a burst of so many, one for each interval. Warnings have an allowance of their own.
const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_secs(30);
const MAX_NOTE: usize = 1024;

/// An Event's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// A decision.
    Normal,
    /// Something that needs a person.
    Warning,
}

/// Reports on one object.
pub struct Events {
    cluster: Cluster,
    subject: Subject,
    /// When each severity's allowance will be whole again.
    paid_off: [Instant; 2],
}

impl Events {
    /// With its whole allowance.
    pub fn new(cluster: Cluster, subject: Subject) -> Self {
        Self { cluster, subject, paid_off: [Instant::now(); 2] }
    }

    /// Logs it, and sends it in the background. One that cannot be sent is not tried again.
    pub fn report(&mut self, severity: Severity, reason: &str, note: &str) {
        let (Subject { api_version, kind, key, uid }, now) = (&self.subject, Instant::now());
        let paid_off = &mut self.paid_off[severity as usize];
        if *paid_off >= now + INTERVAL * BURST {
            return;
        }
        *paid_off = now.max(*paid_off) + INTERVAL;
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
