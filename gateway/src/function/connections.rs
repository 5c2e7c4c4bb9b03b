//! The open connections to one address, and who may use each of them next.
//!
//! A handler may leave a request's body unread, and its server then takes the body for the next request. We cannot
//! see that happen. So a connection that has carried a body serves only the same caller afterwards.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hyper::client::conn::http2;
use parking_lot::Mutex;

use crate::http1::Connection;
use crate::proxy::{CallerId, Upload};

/// Shorter than any common server's keep-alive. A POST that is sent just as the server closes cannot be repeated.
const MAX_IDLE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Connections {
    /// The most recently used last.
    idle: Mutex<Vec<Idle>>,
    pub(super) multiplexed: tokio::sync::Mutex<Option<http2::SendRequest<Upload>>>,
    /// Set when a call got no answer, until the server has shown that it is not dying.
    pub(super) is_in_doubt: AtomicBool,
}

/// Who may use a connection once its call has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reuse {
    Anyone,
    Only(CallerId),
    Nobody,
}

struct Idle {
    connection: Connection,
    reuse: Reuse,
    since: Instant,
}

/// Functions that are paths or hosts of one remote service use the same connections.
#[derive(Default)]
pub(crate) struct SharedConnections(Mutex<HashMap<SocketAddr, Weak<Connections>>>);

impl Connections {
    /// An idle connection that this caller may use and that passes the check.
    pub(super) fn take(
        &self,
        caller: Option<CallerId>,
        is_sound: impl Fn(&Connection) -> bool,
    ) -> Option<(Connection, Reuse)> {
        let mut idle = self.idle.lock();
        let is_allowed = |idle: &Idle| idle.reuse == Reuse::Anyone || Some(idle.reuse) == caller.map(Reuse::Only);
        while let Some(position) = idle.iter().rposition(is_allowed) {
            let Idle { connection, reuse, since } = idle.remove(position);
            if since.elapsed() <= MAX_IDLE && is_sound(&connection) {
                return Some((connection, reuse));
            }
        }
        // The new connection takes the place of one that is reserved, since a server may have few workers.
        if !idle.is_empty() {
            idle.remove(0).connection.close();
        }
        None
    }

    /// Takes back a connection whose response has been read to its end.
    pub(super) fn put(&self, connection: Connection, reuse: Reuse) {
        match reuse {
            Reuse::Nobody => connection.close(),
            _ => self.idle.lock().push(Idle { connection, reuse, since: Instant::now() }),
        }
    }

    /// A server with a worker per connection may have other calls waiting behind one that is idle.
    pub(super) fn close_stale(&self) {
        let mut idle = self.idle.lock();
        let stale = idle.iter().take_while(|idle| idle.since.elapsed() > MAX_IDLE).count();
        idle.drain(..stale);
    }

    pub(super) fn close_idle(&self) {
        self.idle.lock().clear();
    }
}

impl SharedConnections {
    pub(super) fn to(&self, address: SocketAddr) -> Arc<Connections> {
        let mut all = self.0.lock();
        all.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let connections = Arc::default();
            all.retain(|_, connections| connections.strong_count() > 0);
            all.insert(address, Arc::downgrade(&connections));
            connections
        })
    }
}
