//! Connections beyond the limit. They are refused, except that a health check gets its answer: a gateway that is
//! full would otherwise be taken for dead, and restarted with all its calls.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hyper::{Method, Version};
use rustix::net::RecvFlags;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;
use crate::http1::{Asked, Message, parse_request};
use crate::router::Router;

/// So many wait for their request at once. The oldest makes way for a further one.
const MAX_WAITING: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_REQUEST: usize = 4 << 10;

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

async fn answer(mut stream: TcpStream, router: Arc<Router>, hurry: CancellationToken) {
    // `readable` may return before anything has come, and `peek` does not.
    hurry.run_until_cancelled(timeout(REQUEST_TIMEOUT, stream.peek(&mut [0]))).await;
    // Straight from the socket, since the runtime may not have heard yet that the request is there.
    let mut bytes = vec![0; MAX_REQUEST];
    let (length, _) = rustix::net::recv(&stream, &mut bytes[..], RecvFlags::DONTWAIT).unwrap_or_default();
    let request = parse_request(&bytes[..length]).ok().flatten().map(|(_, request)| request);
    let health = request.as_ref().and_then(|request| router.check_health(request));
    let mut response = health.unwrap_or_else(|| Failure::TooManyConnections.response(None, false));

    let is_head = request.is_some_and(|request| request.method == Method::HEAD);
    let (message, _) =
        Message::response(&mut response, Asked { is_head, version: Version::HTTP_11, keeps_alive: false });
    let _ = timeout(REQUEST_TIMEOUT, message.write(response.body, &mut stream)).await;
}
