//! The functions' listener: its routes, its connections, and how it drains.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::routing::get;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use crate::{Functions, Shared, proxy, until_all};

/// Also how long an unused connection is kept: longer than a load balancer's usual minute, so that it closes first.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
/// A caller that reads nothing for this long, or has vanished, must not hold an instance.
const STALL_TIMEOUT_MS: u32 = 60_000;
const BACKLOG: u32 = 4096;

pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    // Accepted connections inherit it.
    rustix::net::sockopt::set_tcp_user_timeout(&socket, STALL_TIMEOUT_MS)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves until `stop` completes, then gives the calls under way `drain` to end.
pub(crate) async fn serve(
    listener: TcpListener,
    shared: Arc<Shared>,
    functions: Arc<Functions>,
    stop: impl Future<Output = ()>,
    drain: Duration,
) {
    let router = router(shared.clone(), functions.clone());
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let graceful = GracefulShutdown::new();
    let mut connections = JoinSet::new();
    let mut stop = std::pin::pin!(stop);
    loop {
        let accepted = tokio::select! {
            () = &mut stop => break,
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        match accepted {
            Ok((stream, caller)) => {
                let _ = stream.set_nodelay(true);
                let service = router.clone().map_request(move |mut request: Request<Incoming>| {
                    request.extensions_mut().insert(ConnectInfo(caller));
                    request
                });
                connections.spawn(
                    graceful.watch(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))),
                );
            }
            // Most likely out of file descriptors, which ending calls will free.
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }

    drop(listener);
    let drained = async {
        graceful.shutdown().await;
        until_all(&functions, |status| status.running == 0).await;
    };
    if timeout(drain, drained).await.is_err() {
        tracing::warn!("cutting the calls that have not ended by the drain deadline");
    }
    shared.cut_calls.cancel();
    connections.shutdown().await;
}

fn router(shared: Arc<Shared>, functions: Arc<Functions>) -> Router {
    let served = functions.clone();
    let metrics = async move || {
        // Rendering thousands of functions would hold up the calls on this thread.
        let text = tokio::task::spawn_blocking(move || shared.metrics.render(&shared, &functions)).await;
        ([(CONTENT_TYPE, "text/plain; version=0.0.4")], text.unwrap_or_default())
    };
    let call = async move |ConnectInfo(caller): ConnectInfo<SocketAddr>, request: Request| {
        proxy::call(&served, caller.ip(), request).await
    };
    Router::new().route("/healthz", get("ok\n")).route("/metrics", get(metrics)).fallback(call).with_state(())
}
