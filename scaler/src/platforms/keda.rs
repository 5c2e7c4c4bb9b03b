//! KEDA's external scaler. The metric is the floor itself, against a target of one.
//!
//! KEDA counts any error as a failure of the trigger, and then wakes a sleeping service to its `fallback`. So only a
//! mistake in the trigger itself is answered with one.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use preheat_core::{Duration, Time};
use tonic::{Request, Response, Status};

use self::proto::external_scaler_server::{ExternalScaler, ExternalScalerServer};
use self::proto::{Activity, Metric, Metrics, MetricsRequest, ScaledObject};
use crate::registry::{Platform, Service, ServiceRegistry};
use crate::wall_clock;

const METRIC: &str = "preheat-floor";
/// A count above one waits for the HPA's next look.
const HPA_SYNC: Duration = Duration::from_secs(15);
/// KEDA does not say when a ScaledObject has gone.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);
const MAX_SERVICES: usize = 10_000;
const MAX_PAUSE: Duration = Duration::from_secs(30);

#[allow(unreachable_pub)]
mod proto {
    tonic::include_proto!("externalscaler");
}

struct Keda {
    registry: Arc<ServiceRegistry>,
    /// With when each was last asked for.
    services: Mutex<BTreeMap<Arc<str>, (Service, Time)>>,
}

pub(crate) fn routes(registry: Arc<ServiceRegistry>) -> Router {
    let keda = Arc::new(Keda { registry, services: Mutex::default() });
    Router::new().fallback_service(ExternalScalerServer::new(keda))
}

#[tonic::async_trait]
impl ExternalScaler for Arc<Keda> {
    type StreamIsActiveStream = BoxStream<'static, Result<Activity, Status>>;

    async fn is_active(&self, request: Request<ScaledObject>) -> Result<Response<Activity>, Status> {
        Ok(Activity { is_active: self.floor(request.get_ref())?.0 > 0 }.into())
    }

    async fn stream_is_active(
        &self,
        request: Request<ScaledObject>,
    ) -> Result<Response<Self::StreamIsActiveStream>, Status> {
        self.floor(request.get_ref())?;
        Ok(self.clone().push(request.into_inner()).boxed().into())
    }

    async fn get_metric_spec(&self, request: Request<ScaledObject>) -> Result<Response<Metrics>, Status> {
        self.floor(request.get_ref()).map(|_| metric(1))
    }

    async fn get_metrics(&self, request: Request<MetricsRequest>) -> Result<Response<Metrics>, Status> {
        self.floor(&request.into_inner().object.unwrap_or_default()).map(|(floor, _)| metric(floor))
    }
}

fn metric(value: u32) -> Response<Metrics> {
    Metrics { metrics: vec![Metric { name: METRIC.into(), integer: value.into(), exact: value.into() }] }.into()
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
        let admitted = self.registry.admit(Platform::Keda, &name, Some("true"), Duration::ZERO);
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
        let (floor, changes) = self.registry.floor(&function, &service, now);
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
        self.registry.describe(Platform::Keda, all, trouble);
    }

    /// Sends `true` each time that the floor leaves zero. It never sends `false`: up to 2.17, KEDA takes that as an
    /// order to scale to zero, whatever its other triggers say. It learns of a fall when it polls.
    fn push(self: Arc<Self>, object: ScaledObject) -> impl Stream<Item = Result<Activity, Status>> + Send + 'static {
        stream::unfold((self.registry.subscribe(), false), move |(mut plans, mut was_active)| {
            let (keda, object) = (self.clone(), object.clone());
            async move {
                loop {
                    let (floor, changes) = keda.floor(&object).ok()?;
                    if floor > 0 && !was_active {
                        return Some((Ok(Activity { is_active: true }), (plans, true)));
                    }
                    was_active = floor > 0;
                    let _ = tokio::time::timeout((changes - wall_clock()).min(MAX_PAUSE).into(), plans.changed()).await;
                }
            }
        })
    }
}
