//! The open connections to one address, and who may use each of them next.
//!
//! A handler may leave a request's body unread, and its server then takes the body for the next request. We cannot
//! see that happen. So a connection that has carried a body serves only the same caller afterwards. A server may also
//! close a connection because of an earlier call, so a call that cannot be retried never takes another caller's.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper::client::conn::http2;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use crate::client::CallerId;
use crate::upload::Upload;

/// This is shorter than any common server's keep-alive, because a POST that is sent just as the server closes the
/// connection cannot be retried.
const MAX_IDLE: Duration = Duration::from_secs(1);
/// How long a call waits for a new connection's first reply before an older connection is closed for it.
const MIN_TURN: Duration = Duration::from_millis(20);
const MAX_TURN: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct ConnectionPool {
    /// The idle connections, with the most recently used one last.
    idle: Mutex<Vec<Idle>>,
    pub(super) http2: tokio::sync::Mutex<Option<http2::SendRequest<Upload>>>,
    /// Set when a call got no answer, until the server has shown that it is not dying.
    pub(super) needs_probe: AtomicBool,
    /// Set once the server has kept two connections open that it had answered on.
    is_concurrent: AtomicBool,
    /// Set when the next connection that is returned must be closed.
    must_close_next: AtomicBool,
}

/// Who may use a connection once its call has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reuse {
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
pub(crate) struct RemotePools(Mutex<HashMap<SocketAddr, Weak<ConnectionPool>>>);

impl ConnectionPool {
    /// Takes an idle connection that this caller may use, and that the server has not closed.
    pub(super) fn take(&self, caller: Option<CallerId>, may_retry: bool) -> Option<(Connection, Reuse)> {
        let mut idle = self.idle.lock();
        let is_usable = if may_retry { Connection::is_ready } else { Connection::is_surely_ready };
        let is_allowed =
            |idle: &Idle| (may_retry && idle.reuse == Reuse::Anyone) || Some(idle.reuse) == caller.map(Reuse::Only);
        while let Some(position) = idle.iter().rposition(is_allowed) {
            let Idle { connection, reuse, since } = idle.remove(position);
            if since.elapsed() <= MAX_IDLE && is_usable(&connection) {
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
        if reuse == Reuse::Nobody {
            return connection.close();
        }
        let mut idle = self.idle.lock();
        if !self.is_concurrent.load(Relaxed) {
            if idle.last().is_some_and(|other| other.connection.is_surely_ready()) {
                self.is_concurrent.store(true, Relaxed);
            } else if self.must_close_next.swap(false, Relaxed) {
                return connection.close();
            }
        }
        idle.push(Idle { connection, reuse, since: Instant::now() });
    }

    /// Runs while a new connection awaits its first reply. A single-threaded server accepts no connection until the
    /// one before is closed, so a connection that is kept alive would starve all others.
    pub(super) async fn make_way<T>(&self) -> T {
        let began = Instant::now();
        while !self.is_concurrent.load(Relaxed) {
            sleep((began.elapsed() / 8).clamp(MIN_TURN, MAX_TURN)).await;
            let mut idle = self.idle.lock();
            match idle.pop_if(|_| !self.is_concurrent.load(Relaxed)) {
                Some(Idle { connection, .. }) => connection.close(),
                None => self.must_close_next.store(true, Relaxed),
            }
        }
        std::future::pending().await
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

impl RemotePools {
    pub(super) fn to(&self, address: SocketAddr) -> Arc<ConnectionPool> {
        let mut all = self.0.lock();
        all.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let connections = Arc::default();
            all.retain(|_, connections| connections.strong_count() > 0);
            all.insert(address, Arc::downgrade(&connections));
            connections
        })
    }
}
