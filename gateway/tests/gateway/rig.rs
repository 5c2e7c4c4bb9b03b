use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration as StdDuration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::serve::ListenerExt;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper::{HeaderMap, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use preheat_backends::{Backend, Observer, Resize};
use preheat_core::{Duration, Exit, InstanceId, Plan, Settings, Slots, Step, Time, WakeState};
use preheat_gateway::{Control, Definition, Gateway, GatewayConfig, HttpConfig, Setup};
use preheat_storage::{Database, RecordingConfig, Store};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

pub(crate) const SLOTS: Slots = Slots { length: Duration::SECOND };

/// What every instance does.
#[derive(Clone, Default)]
pub(crate) struct Script {
    pub(crate) app: Router,
    pub(crate) start_time: StdDuration,
    /// The instance is announced as ready, but refuses connections for this long.
    pub(crate) refuses_for: StdDuration,
}

#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) calls: AtomicU32,
    pub(crate) calls_after_stop: AtomicU32,
    pub(crate) instances: AtomicU32,
}

struct Scripted {
    script: Script,
    version: u64,
    seen: Arc<Seen>,
    stops: Mutex<HashMap<InstanceId, CancellationToken>>,
}

impl Backend for Scripted {
    fn resize(&self, resize: Resize, observer: Arc<dyn Observer>) {
        let mut stops = self.stops.lock();
        for id in resize.start {
            self.seen.instances.fetch_add(1, SeqCst);
            let stop = stops.entry(id).or_default().clone();
            tokio::spawn(instance(id, self.script.clone(), self.seen.clone(), stop, observer.clone()));
        }
        resize.victims.iter().for_each(|id| stops.remove(id).unwrap().cancel());
    }

    fn version(&self) -> u64 {
        self.version
    }
}

async fn instance(
    id: InstanceId,
    script: Script,
    seen: Arc<Seen>,
    stop: CancellationToken,
    observer: Arc<dyn Observer>,
) {
    let (counts, stopped) = (seen.clone(), stop.clone());
    let app = script.app.layer(middleware::from_fn(move |request: Request, next: Next| {
        counts.calls.fetch_add(1, SeqCst);
        counts.calls_after_stop.fetch_add(stopped.is_cancelled().into(), SeqCst);
        next.run(request).map(move |response| ([("x-instance", id.to_string())], response))
    }));
    let serving = async {
        sleep(script.start_time).await;
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let address = socket.local_addr().unwrap();
        if !script.refuses_for.is_zero() {
            observer.clone().ready(id, address);
            sleep(script.refuses_for).await;
        }
        let listener = socket.listen(1024).unwrap();
        if script.refuses_for.is_zero() {
            observer.clone().ready(id, address);
        }
        axum::serve(listener.tap_io(|stream| stream.set_nodelay(true).unwrap()), app).await
    };
    // The instance keeps listening for a moment, so that a call sent too late is counted rather than retried.
    tokio::select! {
        _ = serving => {}
        () = async { stop.cancelled().await; sleep(StdDuration::from_millis(20)).await } => {}
    }
    seen.instances.fetch_sub(1, SeqCst);
    observer.gone(id, Exit::Code(0));
}

pub(crate) struct Rig {
    pub(crate) address: SocketAddr,
    pub(crate) tls_address: SocketAddr,
    pub(crate) control: Control,
    pub(crate) seen: Arc<Seen>,
    pub(crate) store: Store,
    pub(crate) stop: CancellationToken,
    pub(crate) serving: JoinHandle<()>,
    pub(crate) folder: tempfile::TempDir,
}

impl Rig {
    /// Serves the functions `f0`, `f1` and so on.
    pub(crate) async fn new(functions: usize, settings: Settings, script: Script) -> Self {
        let rig = Self::empty().await;
        let definitions = (0..functions)
            .map(|index| Definition { settings: settings.clone(), ..rig.define(index, script.clone(), 0) });
        rig.control.apply(definitions.collect(), GatewayConfig::default(), true);
        rig
    }

    /// Serves `f0`.
    pub(crate) async fn with(app: Router, settings: Settings, http: HttpConfig, config: GatewayConfig) -> Self {
        let rig = Self::empty().await;
        let plain = rig.define(0, Script { app, start_time: StdDuration::from_millis(50), ..Script::default() }, 0);
        rig.control.apply(vec![Definition { settings, http: http.into(), ..plain }], config, true);
        rig
    }

    pub(crate) async fn empty() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(Database::Sqlite(folder.path().join("test.db"))).unwrap();
        let store = store.with_cipher(preheat_storage::Cipher::new([[7; 32]]));
        store.open().await.unwrap();
        let (listen, recording) = ("127.0.0.1:0".parse().unwrap(), RecordingConfig::default());
        let setup = Setup { listen, tls_listen: Some(listen), store: store.clone(), recording, slots: SLOTS };
        let gateway = Gateway::bind(setup).await.unwrap();
        let ((address, tls), control, stop) =
            (gateway.addresses().unwrap(), gateway.control(), CancellationToken::new());
        let serving = tokio::spawn(gateway.serve(Router::new(), stop.clone().cancelled_owned()));
        Self { address, tls_address: tls.unwrap(), control, seen: Arc::default(), store, stop, serving, folder }
    }

    pub(crate) fn define(&self, index: usize, script: Script, version: u64) -> Definition {
        let backend = Arc::new(Scripted { script, version, seen: self.seen.clone(), stops: Mutex::default() });
        Definition { name: format!("f{index}").into(), settings: Settings::default(), http: Arc::default(), backend }
    }

    /// Pauses tokio's clock, so that minutes of timeouts pass at once. The database does not keep up with that, so this
    /// is only for tests that do not depend on it.
    ///
    /// A paused clock jumps to the next timer whenever no task can run, even if bytes are waiting in a socket. So a
    /// task keeps a timer always near.
    pub(crate) fn on_paused_clock(self) -> Self {
        tokio::time::pause();
        tokio::spawn(async {
            loop {
                sleep(StdDuration::from_millis(1)).await;
            }
        });
        self
    }

    /// Stores a plan for `f0` as a scaler would.
    pub(crate) async fn publish_plan(&self, warm: u32) {
        let now = Time::from(std::time::SystemTime::now());
        let steps = vec![Step { from: now, warm, ..Step::default() }];
        self.store
            .publish(now, &[("f0".into(), Plan { steps, expires: now + Duration::DAY, outlook: None })], &[])
            .await
            .unwrap();
    }

    pub(crate) async fn until_running(&self, calls: u32) {
        eventually("the running calls", async || self.control.status("f0").unwrap().pool.running == calls).await;
    }

    pub(crate) fn state(&self, function: &str) -> WakeState {
        self.control.status(function).unwrap().pool.wakefulness.unwrap().state
    }

    pub(crate) async fn until_state(&self, function: &str, state: WakeState) {
        eventually(&format!("{function} {state}"), async || self.state(function) == state).await;
    }

    /// Waits until the function has this many wakes stored, and returns the cause of the last.
    pub(crate) async fn woken_by(&self, function: &str, wakes: usize) -> String {
        let stored = async || self.store.wakes(function, Time::NEVER, 100).await.unwrap();
        eventually("a stored wake", async || stored().await.len() == wakes).await;
        stored().await[0].cause.to_string()
    }

    pub(crate) async fn metric(&self, series: &str) -> f64 {
        let text = get(self.address, "/metrics").await.body;
        text.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).unwrap_or(0.0)
    }
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

/// Without `TCP_NODELAY`, a small write could wait 40 ms of real time, which is long on a paused clock.
pub(crate) async fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

pub(crate) async fn send(address: SocketAddr, mut request: Request) -> Response<Incoming> {
    request.headers_mut().entry("host").or_insert(parsed("localhost"));
    let stream = TokioIo::new(connect(address).await);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender.send_request(request).await.unwrap()
}

pub(crate) async fn exchange(address: SocketAddr, request: Request) -> Reply {
    read(send(address, request).await).await
}

pub(crate) async fn read(response: Response<Incoming>) -> Reply {
    let (head, body) = response.into_parts();
    let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    Reply { status: head.status.as_u16(), headers: head.headers, body }
}

pub(crate) async fn get(address: SocketAddr, path: impl AsRef<str>) -> Reply {
    exchange(address, Request::get(path.as_ref()).body(Body::empty()).unwrap()).await
}

pub(crate) async fn http2_over(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> http2::SendRequest<Body> {
    let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    sender
}

/// Sends raw bytes, and returns all that comes back until the gateway closes the connection.
pub(crate) async fn raw(address: SocketAddr, request: &str) -> String {
    let (mut caller, mut reply) = (TcpStream::connect(address).await.unwrap(), Vec::new());
    let _ = caller.write_all(request.as_bytes()).await;
    let _ = tokio::time::timeout(StdDuration::from_secs(30), caller.read_to_end(&mut reply)).await.unwrap();
    String::from_utf8(reply).unwrap()
}

/// Parses a value of a type that a config file gives as text.
pub(crate) fn parsed<T: TryFrom<String, Error: std::fmt::Debug>>(text: &str) -> T {
    text.to_owned().try_into().unwrap()
}

/// Builds a function's HTTP settings from their keys.
pub(crate) fn http(keys: serde_json::Value) -> Arc<HttpConfig> {
    let mut http = HttpConfig::default();
    keys.as_object().unwrap().iter().for_each(|(key, value)| http.set(key, value.clone()).unwrap().unwrap());
    http.into()
}

pub(crate) async fn get_with(address: SocketAddr, path: &str, headers: &[(&str, &str)]) -> Reply {
    let request =
        headers.iter().fold(Request::get(path), |request, (name, value)| request.header(*name, value.as_bytes()));
    exchange(address, request.body(Body::empty()).unwrap()).await
}

/// Answers with the request's version, target and headers.
pub(crate) fn echo_head() -> Router {
    Router::new()
        .fallback(async |request: Request| format!("{:?} {} {:?}", request.version(), request.uri(), request.headers()))
}

/// Sends a call and reads nothing. Drop the returned connection to make the caller leave.
pub(crate) async fn call_without_reading(address: SocketAddr) -> TcpStream {
    let mut caller = TcpStream::connect(address).await.unwrap();
    caller.write_all(b"GET /function/f0 HTTP/1.1\r\nHost: x\r\n\r\n").await.unwrap();
    caller
}

/// Answers with the request's body, after a pause.
pub(crate) fn echo_after(millis: u64) -> Router {
    Router::new().fallback(move |body: String| async move {
        sleep(StdDuration::from_millis(millis)).await;
        body
    })
}

pub(crate) async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + StdDuration::from_secs(30);
    while !holds().await {
        assert!(Instant::now() < deadline, "never happened: {what}");
        sleep(StdDuration::from_millis(10)).await;
    }
}

/// Settings with which a call that finds every instance busy has to wait.
pub(crate) fn one_at_a_time() -> Settings {
    Settings { concurrency: 1, ..Settings::default() }
}
