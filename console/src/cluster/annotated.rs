//! Builds a function from a Deployment's annotations.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use preheat_backends::{Runtime, Secret, Target, Workload};
use preheat_cluster::{Events, PREFIX, Severity, is_dns_label};
use preheat_core::{Duration, Park, Settings, Time, quoted};
use preheat_gateway::{HostName, HttpConfig};

use super::manifest::{self, SPEC_KEY};
use super::{DEPENDS_ON_NOT_IN_CLUSTER, InCluster};
use crate::deployment::{self, DeployedFunction, Deployment};
use crate::{Claims, FunctionSpec, ServingConfig};

/// Knative's default target, used for pods that have no concurrency limit.
const DEFAULT_CONCURRENCY_TARGET: f64 = 70.0;

pub(crate) struct Found {
    pub(crate) declared: FunctionSpec,
    pub(crate) workload: Workload,
    /// The deployment request, if the function was deployed over the API.
    pub(crate) deployed: Option<DeployedFunction>,
}

impl InCluster {
    /// Finds the functions in the cluster. A contested name or host goes to the config file first, then to the
    /// Deployment of that name, and then to the oldest Deployment. An invalid annotation leaves a function unchanged,
    /// and is reported in an Event.
    pub(crate) fn find(&self, configured: &ServingConfig, earlier: BTreeMap<String, Found>) -> BTreeMap<String, Found> {
        let mut earlier: HashMap<_, _> =
            earlier.into_values().map(|found| (found.workload.subject.uid.clone(), found)).collect();
        let mut claims = Claims::default();
        configured.functions.iter().for_each(|function| _ = claims.take(function, "the config file", ""));
        let (mut found, mut reported_errors) = (BTreeMap::new(), HashMap::new());
        let mut workloads = self.kubernetes.workloads();
        workloads.sort_by_key(|workload| (name_of(workload) != workload.subject.key.name, workload.created));
        for workload in workloads {
            let subject = workload.subject.clone();
            // A host can be divided only within a namespace, or one team could take visitors from another.
            let mut claim = |function: Found| {
                let taken = claims.take(&function.declared, &subject.key.to_string(), &subject.key.namespace);
                taken.map(|()| function).map_err(|conflict| conflict.cause)
            };
            let function = read(workload.clone(), configured)
                .and_then(|function| self.check_hosts(function))
                .and_then(&mut claim)
                .map_err(|cause| {
                    if self.reported_errors.lock().get(&subject.uid) != Some(&cause) {
                        let mut events = Events::new(self.kubernetes.cluster().clone(), subject.clone());
                        events.report(Severity::Warning, "BadAnnotation", &cause);
                    }
                    reported_errors.insert(subject.uid.clone(), cause);
                });
            let function = function.ok().or_else(|| claim(earlier.remove(&subject.uid)?).ok()).or_else(|| {
                let function = read(without_invalid_tuning(workload, configured), configured);
                function.and_then(|function| self.check_hosts(function)).and_then(&mut claim).ok()
            });
            if let Some(function) = function {
                found.insert(function.declared.name.to_string(), function);
            }
        }
        *self.reported_errors.lock() = reported_errors;
        found
    }

    /// Rejects hosts outside `domains`. A host receives every path, so a function that claimed the gateway's own host
    /// would capture its probes and the admin's password.
    fn check_hosts(&self, function: Found) -> Result<Found, String> {
        let is_allowed = |host: &&HostName| {
            self.domains.iter().any(|domain| format!(".{}", host.name()).ends_with(&format!(".{domain}")))
        };
        match function.declared.http.hosts.iter().find(|host| !is_allowed(host)) {
            Some(host) => {
                Err(format!("the annotation {PREFIX}hosts: {host} is in none of the gateway's `kubernetes.domains`"))
            }
            None => Ok(function),
        }
    }
}

/// Drops invalid tuning annotations, so that a newly started gateway can serve a function that the previous gateway
/// kept serving despite the error. Only pool settings fall back to their defaults: any other key may protect the
/// function, or be a misspelling of a key that does.
fn without_invalid_tuning(mut workload: Workload, configured: &ServingConfig) -> Workload {
    let mut settings = configured.default_settings.clone();
    workload.annotations.retain(|key, text| {
        if key == "concurrency" || !Settings::has_key(key) {
            return true;
        }
        let mut tried = settings.clone();
        let is_valid = deployment::set(key, text, &mut tried, &mut HttpConfig::default()).is_ok()
            && tried.check().is_ok()
            && !tried.park.is_on();
        if is_valid {
            settings = tried;
        }
        is_valid
    });
    workload
}

fn name_of(workload: &Workload) -> &str {
    let given = workload.annotations.get("function").map(|name| name.trim());
    given.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("true")).unwrap_or(&workload.subject.key.name)
}

fn read(workload: Workload, configured: &ServingConfig) -> Result<Found, String> {
    let (deployment, uid) = (workload.subject.key.clone(), workload.subject.uid.clone());
    let mut target = Target { service: deployment.name.clone(), deployment, uid, port: None };
    let Some(spec) = workload.annotations.get(SPEC_KEY) else {
        return Ok(Found { declared: annotated(&workload, configured, target)?, workload, deployed: None });
    };
    let deployment: Deployment =
        serde_json::from_str(spec).map_err(|error| format!("{PREFIX}{SPEC_KEY} is damaged: {error}"))?;
    check_name(&deployment.service)?;
    // The kubelet gives pods their secrets, so only the names matter here.
    let secrets = deployment.secrets.iter().map(|name| (name.clone(), Some(Secret::new(b"")))).collect();
    let declared = deployment.to_spec(configured, &secrets, Time::ZERO).map_err(|error| error.to_string())?;
    target.service = manifest::service_name(&target.uid);
    let created = Time::ZERO + Duration::from_secs(workload.created.max(0).unsigned_abs());
    let deployed = Some(DeployedFunction { deployment, created, deployed: created, previous: None });
    Ok(Found { declared: FunctionSpec { runtime: Runtime::Pods(target), ..declared }, workload, deployed })
}

fn annotated(workload: &Workload, configured: &ServingConfig, mut target: Target) -> Result<FunctionSpec, String> {
    let (mut settings, mut http) = (configured.default_settings.clone(), configured.default_http.clone());
    settings.memory_mb = workload.memory_mb.or(settings.memory_mb);
    let name = name_of(workload);
    for (key, text) in &workload.annotations {
        let text = text.trim();
        let set = match key.as_str() {
            "function" => check_name(name),
            "service" => check_label(text, "a Service").map(|()| text.clone_into(&mut target.service)),
            "port" => check_label(text, "a port, or its number").map(|()| target.port = Some(text.to_owned())),
            "depends_on" => Err(DEPENDS_ON_NOT_IN_CLUSTER.into()),
            _ => deployment::set_with_routes(key, text, &mut settings, &mut http),
        };
        set.map_err(|cause| format!("the annotation {PREFIX}{key}: {cause}"))?;
    }
    if settings.park.is_on() {
        return Err(format!("the annotation {PREFIX}park: {}", Park::NOT_IN_CLUSTER));
    }
    if !http.models.is_empty() && !workload.annotations.contains_key("max") {
        settings.max = settings.max_for_model();
    }
    if settings.concurrency == 0 && settings.target_rps.is_none() && settings.policy.name() != "kpa" {
        settings.target_concurrency.get_or_insert(DEFAULT_CONCURRENCY_TARGET);
    }
    settings.check().map_err(|(key, expected)| format!("the annotation {PREFIX}{key}: {expected}"))?;
    let runtime = Runtime::Pods(target);
    Ok(FunctionSpec { name: name.into(), settings, http: Arc::new(http), runtime, release: String::new() })
}

fn check_name(name: &str) -> Result<(), String> {
    preheat_core::check_name(name).map_err(|expected| format!("{expected}, found {}", quoted(name)))
}

fn check_label(name: &str, of: &str) -> Result<(), String> {
    if is_dns_label(name) { Ok(()) } else { Err(format!("expected the name of {of}, found {}", quoted(name))) }
}
