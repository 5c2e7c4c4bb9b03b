//! Listeners, with or without TLS.

use std::fmt::Write;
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
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use super::rpc::{Credentials, Peer};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_HANDSHAKES: usize = 512;
const PING_INTERVAL: Duration = Duration::from_secs(60);
const MOST_STREAMS: u32 = 64;

pub(super) async fn bind(address: SocketAddr, purpose: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("listening on {} for {purpose}", listener.local_addr()?);
    Ok(listener)
}

/// Serves probes and metrics in the background. A metric is its series and its value.
pub(super) async fn serve_health(
    address: Option<SocketAddr>,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
    metrics: impl Fn() -> Vec<(String, u64)> + Clone + Send + Sync + 'static,
) -> Result<()> {
    let Some(address) = address else { return Ok(()) };
    let readiness = move || if is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let routes = Router::new()
        .route("/healthz", get("OK"))
        .route("/readyz", get(move || std::future::ready(readiness())))
        .route("/metrics", get(move || std::future::ready(exposition(&metrics()))));
    tokio::spawn(axum::serve(bind(address, "probes and metrics").await?, routes).into_future());
    Ok(())
}

fn exposition(metrics: &[(String, u64)]) -> String {
    let (mut text, mut last) = (String::new(), "");
    for (series, value) in metrics {
        let family = series.split('{').next().unwrap_or_default();
        if std::mem::replace(&mut last, family) != family {
            let _ = writeln!(
                text,
                "# TYPE preheat_{family} {}",
                if family.ends_with("_total") { "counter" } else { "gauge" }
            );
        }
        let _ = writeln!(text, "preheat_{series} {value}");
    }
    text
}

/// Never returns. With `is_mutual`, a client needs a certificate, which each request carries as its [`Peer`].
pub(super) async fn serve_tls(listener: TcpListener, credentials: &Credentials, is_mutual: bool, routes: Router) {
    let (handshakes, mut trouble, mut config) =
        (Arc::new(Semaphore::new(MOST_HANDSHAKES)), super::Trouble::default(), None);
    loop {
        let (Ok(permit), Ok((stream, _))) = (handshakes.clone().acquire_owned().await, listener.accept().await) else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // Read for each connection, so that a renewed certificate is taken. One in mid-renewal leaves the last in force.
        config = trouble.note("cannot use the certificate", credentials.server(is_mutual)).map(Arc::new).or(config);
        let Some(acceptor) = config.clone().map(TlsAcceptor::from) else { continue };
        let routes = routes.clone();
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await.ok()?.ok()?;
            drop(permit);
            converse(stream, routes).await.ok()
        });
    }
}

async fn converse(stream: tokio_rustls::server::TlsStream<TcpStream>, routes: Router) -> hyper::Result<()> {
    let session = stream.get_ref().1;
    let (peer, is_h2) = (Peer::new(session.peer_certificates()), session.alpn_protocol() == Some(b"h2"));
    let service = hyper::service::service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(peer.clone());
        routes.clone().oneshot(request)
    });
    if is_h2 {
        let mut server = http2::Builder::new(TokioExecutor::new());
        server.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).max_concurrent_streams(MOST_STREAMS);
        server.serve_connection(TokioIo::new(stream), service).await
    } else {
        http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await
    }
}
