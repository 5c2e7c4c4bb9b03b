//! One caller's connection: its TLS handshake, its timeouts, and how it ends. hyper speaks HTTP/1.1 or HTTP/2 on it.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, EXPECT, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode, Version};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::descriptors::Descriptors;
use super::slow_reader::with_read_timeout;
use super::socket::{CallerSocket, CloseOptions};
use crate::client::Client;
use crate::config::Limits;
use crate::error::{CallError, ERROR_HEADER};
use crate::headers;
use crate::router::Router;
use crate::upload::Upload;

const MAX_HTTP2_STREAMS: u32 = 128;
/// How much of one upload or download is buffered.
const BUFFER_SIZE: u32 = 128 << 10;
/// How long a connection that has sent no request yet may hold up a drain.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    router: Arc<Router>,
    descriptors: Arc<Descriptors>,
    client: Client,
    limits: Limits,
    requests: AtomicU64,
    is_http1: AtomicBool,
    /// Each running HTTP/2 call holds a clone, so the reference count tells how many there are.
    http2_calls: Arc<()>,
    close_options: Arc<CloseOptions>,
}

impl Connection {
    /// The connection counts as open from now on, and not only once its task runs.
    pub(super) fn new(router: Arc<Router>, descriptors: Arc<Descriptors>, client: Client, limits: Limits) -> Arc<Self> {
        let (close_options, http2_calls) = (CloseOptions::new(router.state.clone()), Arc::new(()));
        let (requests, is_http1) = Default::default();
        Arc::new(Self { router, descriptors, client, limits, requests, is_http1, http2_calls, close_options })
    }

    pub(super) async fn serve(self: Arc<Self>, stream: TcpStream, tls: Option<TlsAcceptor>) -> Option<()> {
        let client_timeout = Duration::from(self.limits.client_timeout);
        stream.set_nodelay(true).ok()?;
        // A caller that has vanished, or reads nothing for this long, must not hold an instance.
        rustix::net::sockopt::set_tcp_user_timeout(&stream, client_timeout.as_millis().try_into().ok()?).ok()?;
        // The token is polled for every request, so each connection has its own to avoid a shared lock.
        let draining = self.router.state.context.draining.child_token();
        let mut until_draining = pin!(async {
            draining.cancelled().await;
            if self.requests.load(Relaxed) == 0 {
                sleep(FIRST_REQUEST_GRACE).await;
            }
        });
        let stream = match tls {
            None => Either::Left(stream),
            Some(tls) => tokio::select! {
                accepted = Box::pin(timeout(client_timeout, tls.accept(stream))) => Either::Right(accepted.ok()?.ok()?.into()),
                () = &mut until_draining => return None,
            },
        };

        let builder = self.builder();
        let socket = TokioIo::new(CallerSocket::new(stream, self.close_options.clone()));
        let service = service_fn(|request| self.clone().handle(request));
        let mut connection = pin!(builder.serve_connection_with_upgrades(socket, service));
        tokio::select! {
            // A request that has arrived is read before the connection is taken for an idle one.
            biased;
            _ = &mut connection => return None,
            () = until_draining => {}
            () = self.until_unused(client_timeout) => {}
        }
        connection.as_mut().graceful_shutdown();
        // Running calls go on. But an HTTP/2 client that ignores the shutdown would keep the connection for ever.
        let mut wait = if self.requests.load(Relaxed) == 0 { FIRST_REQUEST_GRACE } else { client_timeout };
        loop {
            let had_calls = self.has_calls();
            if timeout(wait, &mut connection).await.is_ok() || !(had_calls || self.has_calls()) {
                return None;
            }
            wait = client_timeout;
        }
    }

    fn builder(&self) -> Builder<TokioExecutor> {
        let (timeout, header_bytes) = (Duration::from(self.limits.client_timeout), self.limits.header_kb * 1024);
        let mut builder = Builder::new(TokioExecutor::new());
        (builder.http1().timer(TokioTimer::new()).header_read_timeout(timeout).preserve_header_case(true))
            .max_buf_size((BUFFER_SIZE + header_bytes) as usize);
        (builder.http2().timer(TokioTimer::new()).keep_alive_interval(timeout).keep_alive_timeout(timeout))
            .max_concurrent_streams(MAX_HTTP2_STREAMS)
            .max_header_list_size(header_bytes)
            .max_send_buf_size(BUFFER_SIZE as usize)
            // Waiting calls whose windows are full must leave room for the calls that are running.
            .initial_stream_window_size(BUFFER_SIZE)
            .initial_connection_window_size(BUFFER_SIZE * MAX_HTTP2_STREAMS);
        builder
    }

    /// Completes after a whole period without a new request. For HTTP/1.1, hyper has a timeout of its own.
    async fn until_unused(&self, period: Duration) {
        let mut before = u64::MAX;
        while std::mem::replace(&mut before, self.requests.load(Relaxed)) != before {
            sleep(period).await;
            if self.is_http1.load(Relaxed) {
                return std::future::pending().await;
            }
        }
    }

    /// After a graceful shutdown, an HTTP/1.1 connection stays open only for its call.
    fn has_calls(&self) -> bool {
        self.is_http1.load(Relaxed) || Arc::strong_count(&self.http2_calls) > 1
    }

    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Infallible> {
        self.requests.fetch_add(1, Relaxed);
        let awaits_continue = request.headers().contains_key(EXPECT);
        let request = request.map(|body| Upload::streamed(body, awaits_continue, self.limits.client_timeout));
        if request.version() == Version::HTTP_2 {
            return Ok(Box::pin(self.handle_http2(request)).await);
        }
        self.is_http1.store(true, Relaxed);
        self.close_options.is_http10.store(request.version() == Version::HTTP_10, Relaxed);
        // hyper refuses only a head that overflows its buffer, which is larger than the limit.
        let mut response = if head_size(&request) > self.limits.header_kb as usize * 1024 {
            CallError::HeadTooLarge { kilobytes: self.limits.header_kb }.response(false)
        } else {
            self.router.handle(&self.client, request).await
        };
        // A caller that was refused while it awaited `100 Continue` may or may not send its body.
        let is_body_in_doubt = awaits_continue && !response.status().is_success();
        // The gateway may not agree with a proxy before it about where an invalid request ends.
        let is_invalid = response.status() == StatusCode::BAD_REQUEST && response.headers().contains_key(ERROR_HEADER);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.close_options.is_upgraded.store(true, Relaxed);
        } else if is_body_in_doubt || is_invalid || self.router.state.is_leaving.load(Relaxed) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    async fn handle_http2(&self, request: Request<Upload>) -> Response {
        let (running, is_head) = (self.http2_calls.clone(), request.method() == Method::HEAD);
        // The connection's own share of file descriptors covers one call at a time.
        let descriptor = (Arc::strong_count(&running) > 2).then(|| self.descriptors.take_for_extra_call());
        if let Some(None) = descriptor {
            return CallError::TooManyConnections.response(headers::is_grpc(request.headers()));
        }
        self.router.handle(&self.client, request).await.map(|body| match is_head {
            // In HTTP/2, hyper would send the body of a response to HEAD.
            true => Body::empty(),
            false => with_read_timeout(body, self.limits.client_timeout.into(), (running, descriptor)),
        })
    }
}

/// Returns the size in bytes of a request's target and header lines.
fn head_size(request: &Request<Upload>) -> usize {
    let lines = request.headers().iter().map(|(name, value)| name.as_str().len() + ": \r\n".len() + value.len());
    request.uri().path_and_query().map_or(0, |target| target.as_str().len()) + lines.sum::<usize>()
}
