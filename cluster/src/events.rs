//! Events about one object, at a rate that cannot flood the API server.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::{Cluster, Kind, Subject};

/// After a burst of so many, one for each interval. Warnings have an allowance of their own.
const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_secs(30);
const LONGEST_NOTE: usize = 1024;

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
        let (Subject { kind, key, uid }, now) = (&self.subject, Instant::now());
        let paid_off = &mut self.paid_off[severity as usize];
        if *paid_off >= now + INTERVAL * BURST {
            return;
        }
        *paid_off = now.max(*paid_off) + INTERVAL;
        match severity {
            Severity::Normal => tracing::info!("{key}: {note}"),
            Severity::Warning => tracing::warn!("{key}: {note}"),
        }
        let event = json!({
            "metadata": { "name": format!("{:.63}x{:016x}", key.name, rand::random::<u64>()) },
            "eventTime": format!("{:.6}", jiff::Timestamp::now()),
            "type": format!("{severity:?}"),
            "action": "Scale",
            "reason": reason,
            "note": &note[..note.floor_char_boundary(LONGEST_NOTE)],
            "reportingController": "preheat",
            "reportingInstance": crate::own_name(),
            "regarding": {
                "apiVersion": kind.resource().api_version,
                "kind": kind.name,
                "namespace": key.namespace,
                "name": key.name,
                "uid": uid,
            },
        });
        let (cluster, namespace) = (self.cluster.clone(), key.namespace.clone());
        tokio::spawn(async move { cluster.put(Kind::EVENT, &namespace, event).await.is_ok() });
    }
}
