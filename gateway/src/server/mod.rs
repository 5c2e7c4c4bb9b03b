//! The gateway's listeners, which accept connections, refuse those over the limit, and drain at shutdown.

mod connection;
mod descriptors;
mod overflow;
mod slow_reader;
mod socket;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use self::connection::Connection;
use self::descriptors::Descriptors;
use self::overflow::Overflow;
use self::tls::Certificates;
use crate::client::Client;
use crate::router::Router;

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

    /// Serves callers in a new task.
    ///
    /// An `async fn` is compiled in the crate that polls it. This function is neither async nor inlined, so that all
    /// of the request path is compiled here, with this crate's optimisation settings.
    #[inline(never)]
    pub(crate) fn spawn(self, router: Arc<Router>) -> JoinHandle<()> {
        tokio::spawn(self.serve(router))
    }

    /// Returns once the gateway is draining and every connection has ended, or been cut.
    async fn serve(self, router: Arc<Router>) {
        let descriptors = Arc::new(Descriptors::of_this_process(router.state.clone()));
        let secure = async {
            let Some(listener) = self.tls else { return };
            let certificates = Arc::new(Certificates::default());
            tokio::select! {
                biased;
                () = certificates.follow(&router.state) => {}
                () = accept(listener, Some(certificates.clone().acceptor()), &router, &descriptors) => {}
            }
        };
        tokio::join!(accept(self.plain, None, &router, &descriptors), secure);
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, router: &Arc<Router>, descriptors: &Arc<Descriptors>) {
    let (state, port) = (&router.state, listener.local_addr().map_or(0, |address| address.port()));
    let (mut connections, mut overflow, mut has_warned) = (JoinSet::new(), Overflow::default(), false);
    let mut take = async |connections: &mut JoinSet<Option<()>>, (stream, caller): (TcpStream, SocketAddr)| {
        let limits = state.routes().config.limits;
        let max = descriptors.max_connections(limits);
        if state.counters.open_connections.load(Relaxed) < max {
            let client = Client::new(caller.ip(), port, tls.is_some());
            connections
                .spawn(Connection::new(router.clone(), descriptors.clone(), client, limits).serve(stream, tls.clone()));
            return;
        }
        state.counters.refused_connections.fetch_add(1, Relaxed);
        if max < limits.connections.into() && !std::mem::replace(&mut has_warned, true) {
            tracing::warn!("refusing connections beyond {max}: the limit on open files (`ulimit -Hn`) allows no more");
        }
        if tls.is_none() {
            overflow.take(stream, router).await;
        }
    };
    loop {
        let accepted = tokio::select! {
            () = state.context.draining.cancelled() => break,
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        match accepted {
            Ok(accepted) => take(&mut connections, accepted).await,
            // The process is most likely out of file descriptors, which calls will free as they end.
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }

    // Serve the connections in the accept queue too, since their callers believe that they are connected.
    while let Some(Ok(accepted)) = tokio::task::unconstrained(listener.accept()).now_or_never() {
        take(&mut connections, accepted).await;
    }
    drop(listener);
    state.context.cut_calls.run_until_cancelled(async { while connections.join_next().await.is_some() {} }).await;
    connections.shutdown().await;
}
