//! Serves KEDA's external scaler API. The metric is the floor itself, and its target value is one.
//!
//! KEDA counts any error as a failure of the trigger, and then scales a sleeping service up to its `fallback`. So an
//! error is returned only if the trigger itself is misconfigured.

mod scaled_object;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use preheat_cluster::{Cache, Cluster, Key};
use preheat_core::{Duration, Time};
use tonic::{Request, Response, Status};

use self::proto::external_scaler_server::{ExternalScaler, ExternalScalerServer};
use self::proto::{Activity, Metric, Metrics, MetricsRequest, ScaledObject};
use self::scaled_object::Scaling;
use crate::registry::{Platform, Service, ServiceRegistry};
use crate::wall_clock;

const METRIC: &str = "preheat-floor";
/// A count above one takes effect only at the HPA's next sync.
const HPA_SYNC: Duration = Duration::from_secs(15);
/// A service is dropped after this long without a request, because KEDA does not report deleted ScaledObjects.
const SERVICE_EXPIRY: Duration = Duration::from_secs(3600);
const MAX_SERVICES: usize = 10_000;
const MAX_PAUSE: Duration = Duration::from_secs(30);

#[allow(unreachable_pub)]
mod proto {
    tonic::include_proto!("externalscaler");
}

struct Keda {
    registry: Arc<ServiceRegistry>,
    /// KEDA's defaults are assumed for a ScaledObject that is not here.
    objects: Cache<scaled_object::ScaledObject, Scaling>,
    /// Each service, and when KEDA last asked for it.
    services: Mutex<BTreeMap<Arc<str>, (Service, Time)>>,
}

/// Returns the API's routes. If there is a cluster, this also starts to watch its ScaledObjects.
pub(crate) fn routes(registry: Arc<ServiceRegistry>, cluster: Option<Cluster>) -> Router {
    let keda = Arc::new(Keda { registry, objects: Cache::new(Scaling::read), services: Mutex::default() });
    if let Some(cluster) = cluster {
        let keda = keda.clone();
        tokio::spawn(async move { keda.objects.run(&cluster, "", |_, _, _| {}).await });
    }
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
    /// Returns a service's floor and when it may next change. A service opts in when KEDA first asks for it. While
    /// demand is unknown, the result is the last floor, or 0 if there is none.
    fn floor(&self, object: &ScaledObject) -> Result<(u32, Time), Status> {
        let given = |key: &str, default: &String| object.metadata.get(key).unwrap_or(default).trim().to_owned();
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
        let scaling = self.objects.get(&Key::new(&object.namespace, &object.name)).unwrap_or_default();
        let address = object.metadata.get("scalerAddress");
        let admitted = self.registry.admit(Platform::Keda, &name, Some("true"), scaling.policy(address));
        let (function, mut service) = admitted.ok_or_else(|| {
            Status::failed_precondition("the scaler needs a [prometheus] table in its config to serve KEDA")
        })?;
        service.apply_settings(object.metadata.iter().map(|(name, text)| (name.as_str(), text)));
        if !service.notice.is_empty() {
            return Err(Status::invalid_argument(service.notice));
        }
        (service.settings.platform_min, service.settings.min_awake) = (Some(scaling.min), scaling.min_awake);
        scaling
            .notices(self.registry.is_planned(&function, wall_clock()))
            .for_each(|notice| service.add_notice(notice));
        service.start_time += scaling.activation_delay(address);
        if service.settings.concurrency > 0 {
            service.start_time += HPA_SYNC;
        }

        let (now, mut services) = (wall_clock(), self.services.lock());
        let (earlier, count) = (services.get(&function).map(|(earlier, _)| earlier.clone()), services.len());
        services.retain(|_, (_, asked)| now - *asked < SERVICE_EXPIRY);
        if earlier.is_none() && services.len() >= MAX_SERVICES {
            let problem =
                format!("KEDA asks for more than {MAX_SERVICES} services; those over that limit get no floor");
            self.update_registry(&services, Some(problem));
            return Ok((0, Time::NEVER));
        }
        let (floor, changes) = self.registry.floor(&function, &service, now);
        let floor = floor.or(earlier.as_ref().map(|earlier| earlier.floor)).unwrap_or(0);
        service.floor = floor;
        services.insert(function, (service.clone(), now));
        if earlier != Some(service) || services.len() != count {
            self.update_registry(&services, None);
        }
        Ok((floor, changes))
    }

    fn update_registry(&self, services: &BTreeMap<Arc<str>, (Service, Time)>, problem: Option<String>) {
        let all = services.iter().map(|(name, (service, _))| (name.clone(), service.clone())).collect();
        self.registry.set_services(Platform::Keda, all, problem);
    }

    /// Sends `true` each time that the floor rises from zero. It never sends `false`, because KEDA up to 2.17 takes
    /// that as an order to scale to zero, whatever its other triggers say. KEDA learns of a lower floor when it polls.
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
