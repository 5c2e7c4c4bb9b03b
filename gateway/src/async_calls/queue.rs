//! Accepts an asynchronous call, and answers 202 only once the database has committed it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::response::{IntoResponse, Response};
use hyper::{Method, Request, StatusCode};
use preheat_storage::AsyncCall;
use tokio::sync::{Mutex, Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::callback;
use super::head::Head;
use crate::error::CallError;
use crate::headers::CallId;
use crate::routes::Route;
use crate::state::State;
use crate::upload::{HeldBody, HoldError, Upload};

const MAX_UNSTORED_CALLS: usize = 1024;
const MAX_UNSTORED_BYTES: usize = 64 << 20;
/// Calls that arrive during one commit share the next commit.
const CALLS_PER_COMMIT: usize = 256;

pub(crate) struct AsyncQueue {
    pub(super) state: Arc<State>,
    sender: mpsc::Sender<PendingInsert>,
    receiver: Mutex<mpsc::Receiver<PendingInsert>>,
    room: Arc<Semaphore>,
    pub(super) stored: Notify,
}

struct PendingInsert {
    call: AsyncCall,
    answer: oneshot::Sender<Result<(), CallError>>,
    _room: Option<OwnedSemaphorePermit>,
}

impl AsyncQueue {
    pub(crate) fn new(state: Arc<State>) -> Self {
        let (sender, receiver) = mpsc::channel(MAX_UNSTORED_CALLS);
        Self {
            state,
            sender,
            receiver: receiver.into(),
            room: Arc::new(Semaphore::new(MAX_UNSTORED_BYTES)),
            stored: Notify::new(),
        }
    }

    pub(crate) async fn accept(&self, route: &Route, mut request: Request<Upload>) -> Response {
        let id = CallId::assign(request.headers_mut());
        let mut response = match self.store(route, request, &id).await {
            Ok(()) => StatusCode::ACCEPTED.into_response(),
            Err(error) => route.error_response(&error, false),
        };
        id.add_to(response.headers_mut());
        response
    }

    async fn store(&self, route: &Route, mut request: Request<Upload>, id: &CallId) -> Result<(), CallError> {
        let routes = self.state.routes();
        let config = &routes.config.asynchronous;
        if request.method() != Method::POST {
            return Err(CallError::OnlyPost);
        }
        let callback = request.headers().get("x-callback-url").filter(|url| !url.is_empty());
        let callback =
            callback.map(|url| callback::allowed(str::from_utf8(url.as_bytes()).unwrap_or_default(), config));
        let callback = callback.transpose().map_err(CallError::BadCallback)?.map(String::from);
        let client_timeout = routes.config.limits.client_timeout.into();
        let holding = request.body_mut().hold(u64::from(config.body_kb) << 10, client_timeout, &self.room);
        let HeldBody { bytes: body, room } = holding.await.map_err(|error| match error {
            HoldError::TooLarge => CallError::TooLarge { kilobytes: config.body_kb },
            HoldError::NoRoom => CallError::BacklogFull,
            HoldError::SlowCaller => CallError::SlowCaller,
            HoldError::Interrupted => CallError::BadUpload,
        })?;

        let call = AsyncCall {
            id: 0,
            function: route.name.to_string(),
            call_id: String::from_utf8_lossy(id.id.as_bytes()).into_owned(),
            accepted: self.state.context.clock.now(),
            attempts: 0,
            failure: None,
            callback,
            request: Head::message(request.uri().to_string(), request.headers(), body),
            reply: None,
        };
        let (answer, answered) = oneshot::channel();
        self.sender.try_send(PendingInsert { call, answer, _room: room }).map_err(|_| CallError::BacklogFull)?;
        answered.await.unwrap_or(Err(CallError::NotStored))
    }

    /// Writes accepted calls to the database. It never returns.
    pub(crate) async fn store_accepted(self: Arc<Self>) {
        let (state, mut waiting) = (&self.state, Vec::new());
        let mut receiver = self.receiver.lock().await;
        // The low 10 bits of an id are random for each gateway, so that the ids of two gateways are unlikely to
        // collide.
        let (mut last_micros, gateway_bits) = (0, rand::random_range(0..1024));
        while receiver.recv_many(&mut waiting, CALLS_PER_COMMIT).await > 0 {
            let (mut calls, callers): (Vec<_>, Vec<_>) =
                waiting.drain(..).map(|PendingInsert { call, answer, _room }| (call, (answer, _room))).unzip();
            for call in &mut calls {
                last_micros = call.accepted.as_micros().cast_signed().max(last_micros + 1);
                call.id = last_micros << 10 | gateway_bits;
            }
            let stored = state.store.add_async_calls(&calls, state.routes().config.asynchronous.backlog).await;
            for (index, (answer, _room)) in callers.into_iter().enumerate() {
                let result = match &stored {
                    Ok(stored) if stored[index] => Ok(()),
                    Ok(_) => Err(CallError::BacklogFull),
                    Err(_) => Err(CallError::NotStored),
                };
                state.counters.async_accepted.fetch_add(result.is_ok().into(), Relaxed);
                let _ = answer.send(result);
            }
            self.stored.notify_one();
        }
    }
}
