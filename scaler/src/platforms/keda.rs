//! KEDA's external scaler. The metric is the floor itself, against a target of one.
//!
//! KEDA counts any error as a failure of the trigger, and then wakes a sleeping service to its `fallback`. So only a
//! mistake in the trigger itself is answered with one.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::response::Response;
use axum::routing::post;
use futures_util::{Stream, stream};
use parking_lot::Mutex;
use preheat_core::{Span, Time};
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;
use tower::service_fn;

use self::messages::{Active, Asked, Metric, Metrics, ScaledObject};
use crate::board::{Board, Platform, Service};
use crate::wall_clock;

const METRIC: &str = "preheat-floor";
/// A count above one waits for the HPA's next look.
const HPA_SYNC: Span = Span::from_secs(15);
/// KEDA does not say when a ScaledObject has gone.
const FORGOTTEN_AFTER: Span = Span::from_secs(3600);
const MAX_SERVICES: usize = 10_000;
const LONGEST_PAUSE: Span = Span::from_secs(30);

/// The field numbers are KEDA's. Its specs and its values have the same shape.
mod messages {
    #[derive(Clone, PartialEq, prost::Message)]
    pub(super) struct ScaledObject {
        #[prost(string, tag = 1)]
        pub(super) name: String,
        #[prost(string, tag = 2)]
        pub(super) namespace: String,
        #[prost(btree_map = "string, string", tag = 3)]
        pub(super) metadata: super::BTreeMap<String, String>,
    }

    #[derive(Clone, PartialEq, prost::Message)]
    pub(super) struct Asked {
        #[prost(message, optional, tag = 1)]
        pub(super) object: Option<ScaledObject>,
    }

    #[derive(Clone, PartialEq, prost::Message)]
    pub(super) struct Active {
        #[prost(bool, tag = 1)]
        pub(super) result: bool,
    }

    #[derive(Clone, PartialEq, prost::Message)]
    pub(super) struct Metrics {
        #[prost(message, repeated, tag = 1)]
        pub(super) metrics: Vec<Metric>,
    }

    /// Releases before 2.17 read only the whole number.
    #[derive(Clone, PartialEq, prost::Message)]
    pub(super) struct Metric {
        #[prost(string, tag = 1)]
        pub(super) name: String,
        #[prost(int64, tag = 2)]
        pub(super) whole: i64,
        #[prost(double, tag = 3)]
        pub(super) exact: f64,
    }
}

struct Keda {
    board: Arc<Board>,
    /// With when each was last asked for.
    services: Mutex<BTreeMap<Arc<str>, (Service, Time)>>,
}

pub(crate) fn routes(board: Arc<Board>) -> Router {
    let keda = Arc::new(Keda { board, services: Mutex::default() });
    Router::new().route("/externalscaler.ExternalScaler/{method}", post(answer)).with_state(keda)
}

async fn answer(State(keda): State<Arc<Keda>>, Path(method): Path<String>, request: Request) -> Response {
    fn metric(value: u32) -> Metrics {
        Metrics { metrics: vec![Metric { name: METRIC.into(), whole: value.into(), exact: value.into() }] }
    }
    let floor = |object: &ScaledObject| keda.floor(object).map(|(floor, _)| floor);
    match method.as_str() {
        "IsActive" => unary(request, |object| Ok(Active { result: floor(&object)? > 0 })).await,
        "GetMetricSpec" => unary(request, |object| floor(&object).map(|_| metric(1))).await,
        "GetMetrics" => unary(request, |asked: Asked| Ok(metric(floor(&asked.object.unwrap_or_default())?))).await,
        "StreamIsActive" => {
            let push = |asked: tonic::Request<ScaledObject>| {
                let object = asked.into_inner();
                std::future::ready(floor(&object).map(|_| tonic::Response::new(keda.clone().push(object))))
            };
            Grpc::new(ProstCodec::default()).server_streaming(service_fn(push), request).await.map(Body::new)
        }
        _ => Status::unimplemented("").into_http(),
    }
}

async fn unary<Q, A>(request: Request, answer: impl Fn(Q) -> Result<A, Status> + Send) -> Response
where
    Q: prost::Message + Default + 'static,
    A: prost::Message + 'static,
{
    let answer =
        move |asked: tonic::Request<Q>| std::future::ready(answer(asked.into_inner()).map(tonic::Response::new));
    Grpc::new(ProstCodec::default()).unary(service_fn(answer), request).await.map(Body::new)
}

impl Keda {
    /// Asking is how a service opts in. While demand is unknown, the answer is the last floor, or 0.
    fn floor(&self, object: &ScaledObject) -> Result<(u32, Time), Status> {
        let given = |key: &str, usual: &String| object.metadata.get(key).unwrap_or(usual).trim().to_owned();
        let (service, namespace) = (given("service", &object.name), given("namespace", &object.namespace));
        let name = if namespace.is_empty() { service.clone() } else { format!("{service}.{namespace}") };
        if service.is_empty()
            || name.len() > 317
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        {
            return Err(Status::invalid_argument(
                "expected a `service` and a `namespace` of letters, digits, `-`, `_` or `.`",
            ));
        }
        let admitted = self.board.admit(Platform::Keda, &name, Some("true"), Span::ZERO);
        let (function, mut service) =
            admitted.ok_or_else(|| Status::failed_precondition("the scaler has no [prometheus]"))?;
        service.adjust(object.metadata.iter().map(|(name, text)| (name.as_str(), text)));
        if !service.notice.is_empty() {
            return Err(Status::invalid_argument(service.notice));
        }
        if service.settings.concurrency > 0 {
            service.start_time += HPA_SYNC;
        }

        let (now, mut services) = (wall_clock(), self.services.lock());
        let (earlier, count) = (services.get(&function).map(|(earlier, _)| earlier.clone()), services.len());
        services.retain(|_, (_, asked)| now - *asked < FORGOTTEN_AFTER);
        if earlier.is_none() && services.len() >= MAX_SERVICES {
            let trouble = format!("KEDA asks for over {MAX_SERVICES} services, and the rest get no floor");
            self.describe(&services, Some(trouble));
            return Ok((0, Time::NEVER));
        }
        let (floor, changes) = self.board.floor(&function, &service, now);
        let floor = floor.or(earlier.as_ref().map(|earlier| earlier.floor)).unwrap_or(0);
        service.floor = floor;
        services.insert(function, (service.clone(), now));
        if earlier != Some(service) || services.len() != count {
            self.describe(&services, None);
        }
        Ok((floor, changes))
    }

    fn describe(&self, services: &BTreeMap<Arc<str>, (Service, Time)>, trouble: Option<String>) {
        let all = services.iter().map(|(name, (service, _))| (name.clone(), service.clone())).collect();
        self.board.describe(Platform::Keda, all, trouble);
    }

    /// Sends `true` each time that the floor leaves zero. It never sends `false`: up to 2.17, KEDA takes that as an
    /// order to scale to zero, whatever its other triggers say. It learns of a fall when it polls.
    fn push(self: Arc<Self>, object: ScaledObject) -> impl Stream<Item = Result<Active, Status>> + Send + 'static {
        stream::unfold((self.board.subscribe(), false), move |(mut plans, mut was_active)| {
            let (keda, object) = (self.clone(), object.clone());
            async move {
                loop {
                    let (floor, changes) = keda.floor(&object).ok()?;
                    if floor > 0 && !was_active {
                        return Some((Ok(Active { result: true }), (plans, true)));
                    }
                    was_active = floor > 0;
                    let _ =
                        tokio::time::timeout((changes - wall_clock()).min(LONGEST_PAUSE).into(), plans.changed()).await;
                }
            }
        })
    }
}
