//! Connections beyond the limit. They are refused, except that a health check gets its answer: a gateway that is
//! full would otherwise be taken for dead, and restarted with all its calls.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustix::net::RecvFlags;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::error::CallError;
use crate::router::Router;

/// At most this many connections wait for their request at once. The oldest makes way for a new one.
const MAX_WAITING: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_millis(250);

const RESPONSE_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Overflow {
    waiting: VecDeque<(CancellationToken, JoinHandle<()>)>,
}

impl Overflow {
    pub(super) async fn take(&mut self, stream: TcpStream, router: &Arc<Router>) {
        self.waiting.retain(|(_, task)| !task.is_finished());
        if self.waiting.len() == MAX_WAITING
            && let Some((hurry, oldest)) = self.waiting.pop_front()
        {
            hurry.cancel();
            let _ = oldest.await;
        }
        let hurry = CancellationToken::new();
        self.waiting.push_back((hurry.clone(), tokio::spawn(answer(stream, router.clone(), hurry))));
    }
}

async fn answer(stream: TcpStream, router: Arc<Router>, hurry: CancellationToken) {
    // `readable` may return before anything has come, and `peek` does not.
    hurry.run_until_cancelled(timeout(REQUEST_TIMEOUT, stream.peek(&mut [0]))).await;
    // This asks the kernel, since the runtime may not have heard yet that a request has arrived.
    if !matches!(rustix::net::recv(&stream, &mut [0], RecvFlags::DONTWAIT | RecvFlags::PEEK), Ok((1, _))) {
        return;
    }
    let refusal = || CallError::TooManyConnections.response(false);
    let service = service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(router.endpoints.health(&request).unwrap_or_else(refusal)))
    });
    let serving = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    let _ = timeout(RESPONSE_TIMEOUT, serving).await;
}
