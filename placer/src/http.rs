//! Listeners, with or without TLS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::get;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use super::rpc::{Credentials, Peer};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HANDSHAKES: usize = 512;
const PING_INTERVAL: Duration = Duration::from_secs(60);
const MAX_STREAMS: u32 = 64;

pub(super) async fn bind(address: SocketAddr, purpose: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("listening on {} for {purpose}", listener.local_addr()?);
    Ok(listener)
}

/// Serves probes and metrics in the background. `set_gauges` is called at each scrape.
pub(super) async fn serve_health(
    address: Option<SocketAddr>,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
    set_gauges: impl Fn() + Clone + Send + Sync + 'static,
) -> Result<()> {
    let Some(address) = address else { return Ok(()) };
    let exporter = PrometheusBuilder::new().install_recorder()?;
    let scrape = move || {
        set_gauges();
        exporter.render()
    };
    let readiness = move || if is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let routes = Router::new()
        .route("/healthz", get("OK"))
        .route("/readyz", get(move || std::future::ready(readiness())))
        .route("/metrics", get(move || std::future::ready(scrape())));
    tokio::spawn(axum::serve(bind(address, "probes and metrics").await?, routes).into_future());
    Ok(())
}

/// Serves `routes` over TLS, and never returns. With `is_mutual`, a client must present a certificate, which each
/// request then carries as its [`Peer`].
pub(super) async fn serve_tls(listener: TcpListener, credentials: &Credentials, is_mutual: bool, routes: Router) {
    let (handshakes, mut error_log, mut config) =
        (Arc::new(Semaphore::new(MAX_HANDSHAKES)), super::ErrorLog::default(), None);
    loop {
        let (Ok(permit), Ok((stream, _))) = (handshakes.clone().acquire_owned().await, listener.accept().await) else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // The files are read for each connection, so that a renewed certificate takes effect. If they are unusable, as
        // in the middle of a renewal, the previous certificate stays in use.
        config = error_log.record("cannot use the certificate", credentials.server(is_mutual)).map(Arc::new).or(config);
        let Some(acceptor) = config.clone().map(TlsAcceptor::from) else { continue };
        let routes = routes.clone();
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await.ok()?.ok()?;
            drop(permit);
            serve_connection(stream, routes).await.ok()
        });
    }
}

async fn serve_connection(stream: tokio_rustls::server::TlsStream<TcpStream>, routes: Router) -> hyper::Result<()> {
    let session = stream.get_ref().1;
    let (peer, is_h2) = (Peer::new(session.peer_certificates()), session.alpn_protocol() == Some(b"h2"));
    let service = hyper::service::service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(peer.clone());
        routes.clone().oneshot(request)
    });
    if is_h2 {
        let mut server = http2::Builder::new(TokioExecutor::new());
        server.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).max_concurrent_streams(MAX_STREAMS);
        server.serve_connection(TokioIo::new(stream), service).await
    } else {
        http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await
    }
}
