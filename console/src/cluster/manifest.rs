//! Builds the Kubernetes objects for an OpenFaaS deployment.
//!
//! The deployment's labels and annotations are not copied to the pods, because they could add the pods to another
//! Service or request privileges.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1::*;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::Resource;
use preheat_backends::Image;
use preheat_cluster::{FUNCTION_ANNOTATION, PREFIX, ResourceExt};
use preheat_core::{Duration, Settings, quoted};

use crate::deployment::Deployment;
use crate::error::{Error, Result};

/// The annotation that holds the deployment request, without our prefix.
pub(super) const SPEC_KEY: &str = "openfaas";
const POD_LABEL: &str = "com.preheat.deployed";
const MAX_GRACE: Duration = Duration::DAY;
/// The user that faas-netes runs functions as when root is not allowed.
const NON_ROOT_USER: i64 = 12000;

/// Names a function's Service by uid, because one of the user's Services may already have the function's name.
pub(super) fn service_name(uid: &str) -> String {
    format!("fn-{uid}")
}

pub(super) fn deployment(
    sent: &Deployment,
    image: &Image,
    settings: &Settings,
    release: &str,
) -> Result<apps::Deployment> {
    let annotations = [
        (FUNCTION_ANNOTATION.into(), sent.service.clone()),
        (format!("{PREFIX}{SPEC_KEY}"), serde_json::json!(sent).to_string()),
    ];
    let labelled = ObjectMeta { labels: labels(&sent.service), ..Default::default() };
    let pod =
        ObjectMeta { annotations: Some([(format!("{PREFIX}release"), release.into())].into()), ..labelled.clone() };
    let rolling_update = apps::RollingUpdateDeployment { max_unavailable: Some(IntOrString::Int(0)), max_surge: None };
    let spec = apps::DeploymentSpec {
        // As in OpenFaaS, a new function starts at once.
        replicas: Some(settings.min.max(1) as i32),
        selector: LabelSelector { match_labels: labels(&sent.service), match_expressions: None },
        strategy: Some(apps::DeploymentStrategy { rolling_update: Some(rolling_update), type_: None }),
        template: PodTemplateSpec { metadata: Some(pod), spec: Some(pod_spec(sent, image, settings)?) },
        ..Default::default()
    };
    let metadata = ObjectMeta { name: Some(sent.service.clone()), annotations: Some(annotations.into()), ..labelled };
    Ok(apps::Deployment { metadata, spec: Some(spec), status: None })
}

fn labels(function: &str) -> Option<BTreeMap<String, String>> {
    Some([(POD_LABEL.into(), function.into())].into())
}

fn pod_spec(sent: &Deployment, image: &Image, settings: &Settings) -> Result<PodSpec> {
    let (volumes, mounts) = volumes(image).into_iter().unzip();
    // Kubernetes would expand `$(NAME)` in a value.
    let variable = |(name, value): (&String, &String)| EnvVar {
        name: name.clone(),
        value: Some(value.replace('$', "$$")),
        value_from: None,
    };
    let port = ContainerPort {
        name: Some("http".into()),
        container_port: image.port.unwrap_or_default().into(),
        ..Default::default()
    };
    let tcp_socket = Some(TCPSocketAction { port: IntOrString::String("http".into()), host: None });
    let (limits, requests) = (amounts((image.memory_mb, image.millicpus)), amounts(sent.requested()?));
    let container = Container {
        name: "function".into(),
        image: Some(image.name.to_string()),
        env: Some(image.env.iter().map(variable).collect()),
        ports: Some(vec![port]),
        readiness_probe: Some(Probe { tcp_socket, period_seconds: Some(1), ..Default::default() }),
        resources: Some(ResourceRequirements { limits, requests, claims: None }),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(image.read_only),
            ..Default::default()
        }),
        volume_mounts: Some(mounts),
        ..Default::default()
    };
    Ok(PodSpec {
        containers: vec![container],
        volumes: Some(volumes),
        node_selector: Some(sent.constraints.iter().map(|text| constraint(text)).collect::<Result<_>>()?),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(settings.drain_timeout.min(MAX_GRACE).as_secs_f64().ceil() as i64),
        ..Default::default()
    })
}

fn volumes(image: &Image) -> Vec<(Volume, VolumeMount)> {
    let mut volumes = Vec::new();
    let mut mount = |name: &str, path: &str, read_only, volume| {
        let mount = VolumeMount { name: name.into(), mount_path: path.into(), read_only, ..Default::default() };
        volumes.push((Volume { name: name.into(), ..volume }, mount));
    };
    if !image.secret_files.is_empty() {
        let secret = |name: &String| Some(SecretProjection { name: name.clone(), ..Default::default() });
        let sources =
            image.secret_files.keys().map(|name| VolumeProjection { secret: secret(name), ..Default::default() });
        let projected = Some(ProjectedVolumeSource { sources: Some(sources.collect()), default_mode: None });
        mount("secrets", preheat_backends::Secret::FOLDER, Some(true), Volume { projected, ..Default::default() });
    }
    if image.read_only {
        mount("tmp", "/tmp", None, Volume { empty_dir: Some(Default::default()), ..Default::default() });
    }
    volumes
}

fn amounts((megabytes, millicpus): (Option<u32>, Option<u32>)) -> Option<BTreeMap<String, Quantity>> {
    let memory = megabytes.map(|megabytes| ("memory".into(), Quantity(format!("{megabytes}Mi"))));
    let cpu = millicpus.map(|millicpus| ("cpu".into(), Quantity(format!("{millicpus}m"))));
    Some(memory.into_iter().chain(cpu).collect())
}

/// Builds a pod from the Deployment's template, for a dry run.
pub(super) fn pod(deployment: &apps::Deployment) -> Pod {
    let PodTemplateSpec { metadata, spec } = deployment.spec.clone().unwrap_or_default().template;
    let metadata = ObjectMeta { generate_name: Some("preheat-dry-run-".into()), ..metadata.unwrap_or_default() };
    Pod { metadata, spec, status: None }
}

/// Makes the pods meet the PodSecurity level `restricted`. The user must be given as a number, since the kubelet cannot
/// tell whether a named one, such as OpenFaaS's `app`, is root.
pub(super) fn restrict(deployment: &mut apps::Deployment) {
    let pod = deployment.spec.get_or_insert_default().template.spec.get_or_insert_default();
    pod.security_context = Some(PodSecurityContext {
        run_as_non_root: Some(true),
        run_as_user: Some(NON_ROOT_USER),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..Default::default()
    });
    let capabilities = Capabilities { drop: Some(vec!["ALL".into()]), add: None };
    pod.containers[0].security_context.get_or_insert_default().capabilities = Some(capabilities);
}

/// Builds a headless Service that only lists the pods. It is deleted with its Deployment.
pub(super) fn service(deployment: &apps::Deployment) -> Service {
    let (labels, target_port) = (labels(&deployment.name_any()), Some(IntOrString::String("http".into())));
    let ports = Some(vec![ServicePort { name: Some("http".into()), port: 80, target_port, ..Default::default() }]);
    let spec = ServiceSpec { cluster_ip: Some("None".into()), selector: labels.clone(), ports, ..Default::default() };
    let name = deployment.uid().map(|uid| service_name(&uid));
    let owner_references = Some(Vec::from_iter(deployment.owner_ref(&())));
    Service {
        metadata: ObjectMeta { name, labels, owner_references, ..Default::default() },
        spec: Some(spec),
        status: None,
    }
}

fn constraint(text: &str) -> Result<(String, String)> {
    let pair = text.split_once('=').filter(|(label, _)| !label.ends_with('!'));
    pair.map(|(label, value)| (label.trim().to_owned(), value.trim_start_matches('=').trim().into()))
        .ok_or_else(|| Error::Invalid(format!("`constraints`: expected a node's LABEL=VALUE, found {}", quoted(text))))
}
