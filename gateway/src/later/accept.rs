//! Takes an asynchronous call, and answers 202 only once it is on the database's disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Body;
use hyper::{Method, StatusCode};
use preheat_storage::AsyncCall;
use tokio::sync::{Mutex, Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::timeout;

use super::head::Head;
use super::{AsyncRules, callback};
use crate::Shared;
use crate::failure::{Failure, text};
use crate::message::{Request, Response};
use crate::proxy::Reply;
use crate::proxy::headers::CallId;
use crate::routes::Route;
use crate::server::Inbound;

const MOST_UNSTORED_CALLS: usize = 1024;
const MOST_UNSTORED_BYTES: usize = 64 << 20;
/// Calls that come while one commit is under way share the next.
const CALLS_PER_COMMIT: usize = 256;

pub(crate) struct Inbox {
    sender: mpsc::Sender<Unstored>,
    receiver: Mutex<mpsc::Receiver<Unstored>>,
    room: Arc<Semaphore>,
    pub(super) stored: Notify,
    accepted: AtomicU64,
    pub(super) done: AtomicU64,
    pub(super) dead: AtomicU64,
}

struct Unstored {
    call: AsyncCall,
    answer: oneshot::Sender<Result<(), Failure>>,
    _room: Option<OwnedSemaphorePermit>,
}

impl Inbox {
    pub(crate) fn new() -> Self {
        let (sender, receiver) = mpsc::channel(MOST_UNSTORED_CALLS);
        Self {
            sender,
            receiver: receiver.into(),
            room: Arc::new(Semaphore::new(MOST_UNSTORED_BYTES)),
            stored: Notify::new(),
            accepted: 0.into(),
            done: 0.into(),
            dead: 0.into(),
        }
    }

    /// Accepted, done, and given up on.
    pub(crate) fn counts(&self) -> [u64; 3] {
        [&self.accepted, &self.done, &self.dead].map(|count| count.load(Relaxed))
    }
}

pub(crate) async fn accept(route: Arc<Route>, mut request: Request<Inbound>) -> Response<Reply> {
    let id = CallId::add_to(&mut request.headers);
    let mut response = match store(&route, &mut request, &id).await {
        Ok(()) => text(StatusCode::ACCEPTED, ""),
        Err(failure) => failure.response(Some(&route), false),
    };
    request.body.discard();
    id.mark(&mut response.headers);
    response
}

async fn store(route: &Route, request: &mut Request<Inbound>, id: &CallId) -> Result<(), Failure> {
    let shared = &route.function.shared;
    let routes = shared.routes();
    let rules = &routes.rules.asynchronous;
    if request.method != Method::POST {
        return Err(Failure::OnlyPost);
    }
    let callback = request.headers.get("x-callback-url").filter(|url| !url.is_empty());
    let callback = callback.map(|url| callback::allowed(str::from_utf8(url).unwrap_or_default(), rules));
    let callback = callback.transpose().map_err(Failure::BadCallback)?.map(String::from);
    let patience = routes.rules.limits.client_timeout.into();
    let (body, room) = read_body(&mut request.body, rules, patience, &shared.inbox.room).await?;

    let call = AsyncCall {
        id: 0,
        function: route.name.to_string(),
        call_id: String::from_utf8_lossy(&id.id).into_owned(),
        accepted: shared.clock.now(),
        attempts: 0,
        failure: None,
        callback,
        request: Head::message(request.target.clone(), &request.headers.to_map(), body),
        reply: None,
    };
    let (answer, answered) = oneshot::channel();
    shared.inbox.sender.try_send(Unstored { call, answer, _room: room }).map_err(|_| Failure::BacklogFull)?;
    answered.await.unwrap_or(Err(Failure::NotStored))
}

/// Room is taken as the bytes come, so that a caller cannot hold it with a promise.
async fn read_body(
    body: &mut Inbound,
    rules: &AsyncRules,
    patience: Duration,
    room: &Arc<Semaphore>,
) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), Failure> {
    let (mut bytes, mut taken) = (Vec::new(), None::<OwnedSemaphorePermit>);
    loop {
        if (bytes.len() as u64).saturating_add(body.size_hint().lower()) > u64::from(rules.body_kb) * 1024 {
            return Err(Failure::TooLarge { kilobytes: rules.body_kb });
        }
        let frame = timeout(patience, body.frame()).await.map_err(|_| Failure::SlowCaller)?;
        let Some(frame) = frame else { return Ok((bytes, taken)) };
        let data = frame.map_err(|_| Failure::BadUpload)?.into_data().unwrap_or_default();
        let mut more = room.clone().try_acquire_many_owned(data.len() as u32).map_err(|_| Failure::BacklogFull)?;
        taken.take().into_iter().for_each(|earlier| more.merge(earlier));
        taken = Some(more);
        bytes.extend_from_slice(&data);
    }
}

pub(crate) async fn store_accepted(shared: Arc<Shared>) {
    let (inbox, mut waiting) = (&shared.inbox, Vec::new());
    let mut receiver = inbox.receiver.lock().await;
    // The last bits keep two gateways apart.
    let (mut last_micros, mark) = (0, rand::random_range(0..1024));
    while receiver.recv_many(&mut waiting, CALLS_PER_COMMIT).await > 0 {
        let (mut calls, callers): (Vec<_>, Vec<_>) =
            waiting.drain(..).map(|Unstored { call, answer, _room }| (call, (answer, _room))).unzip();
        for call in &mut calls {
            last_micros = call.accepted.as_micros().cast_signed().max(last_micros + 1);
            call.id = last_micros << 10 | mark;
        }
        let stored = shared.store.add_async_calls(&calls, shared.routes().rules.asynchronous.backlog).await;
        for (index, (answer, _room)) in callers.into_iter().enumerate() {
            let result = match &stored {
                Ok(stored) if stored[index] => Ok(()),
                Ok(_) => Err(Failure::BacklogFull),
                Err(_) => Err(Failure::NotStored),
            };
            inbox.accepted.fetch_add(result.is_ok().into(), Relaxed);
            let _ = answer.send(result);
        }
        inbox.stored.notify_one();
    }
}
