//! The functions' listeners: taking connections, refusing too many, and draining.

mod connection;
mod descriptors;
mod http1;
mod inbound;
mod overflow;
mod relay;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use self::overflow::Overflow;
use self::tls::Certificates;
use crate::proxy::Peer;
use crate::router::Router;

pub(crate) use self::connection::Counted;
pub(crate) use self::descriptors::Descriptors;
pub(crate) use self::inbound::Inbound;
pub use self::tls::CertificateFiles;
pub(crate) use self::tls::provider;

const BACKLOG: u32 = 4096;

pub(crate) struct Listeners {
    plain: TcpListener,
    tls: Option<TcpListener>,
}

impl Listeners {
    pub(crate) fn bind(plain: SocketAddr, tls: Option<SocketAddr>) -> Result<Self> {
        let bind = |address: SocketAddr| listen(address).with_context(|| format!("cannot listen on {address}"));
        Ok(Self { plain: bind(plain)?, tls: tls.map(bind).transpose()? })
    }

    pub(crate) fn addresses(&self) -> io::Result<(SocketAddr, Option<SocketAddr>)> {
        Ok((self.plain.local_addr()?, self.tls.as_ref().map(TcpListener::local_addr).transpose()?))
    }

    /// Returns once the gateway is draining and every connection has ended, or been cut.
    pub(crate) async fn serve(self, router: Arc<Router>) {
        let secure = async {
            let Some(listener) = self.tls else { return };
            let certificates = Arc::new(Certificates::default());
            tokio::select! {
                biased;
                () = certificates.follow(&router.shared) => {}
                () = accept(listener, Some(certificates.clone().acceptor()), &router) => {}
            }
        };
        tokio::join!(accept(self.plain, None, &router), secure);
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, router: &Arc<Router>) {
    let (shared, port) = (&router.shared, listener.local_addr().map_or(0, |address| address.port()));
    let (mut connections, mut overflow, mut has_warned) = (JoinSet::new(), Overflow::default(), false);
    let mut take = async |connections: &mut JoinSet<()>, (stream, caller): (TcpStream, SocketAddr)| {
        let limits = shared.routes().rules.limits;
        let max = shared.descriptors.max_connections(limits);
        if shared.open_connections.load(Relaxed) < max {
            let peer = Peer::new(caller.ip(), port, tls.is_some());
            connections.spawn(connection::serve(stream, peer, tls.clone(), limits, router.clone()));
            return;
        }
        shared.refused_connections.fetch_add(1, Relaxed);
        if max < limits.connections.into() && !std::mem::replace(&mut has_warned, true) {
            tracing::warn!("refusing connections beyond {max}: the limit on open files (`ulimit -Hn`) allows no more");
        }
        if tls.is_none() {
            overflow.take(stream, router).await;
        }
    };
    loop {
        let accepted = tokio::select! {
            () = shared.draining.cancelled() => break,
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        match accepted {
            Ok(accepted) => take(&mut connections, accepted).await,
            // Most likely out of file descriptors, which ending calls will free.
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }

    // These callers think that they are connected.
    while let Some(Ok(accepted)) = tokio::task::unconstrained(listener.accept()).now_or_never() {
        take(&mut connections, accepted).await;
    }
    drop(listener);
    shared.cut_calls.run_until_cancelled(async { while connections.join_next().await.is_some() {} }).await;
    connections.shutdown().await;
}
