//! The objects that an OpenFaaS deployment becomes.
//!
//! Its labels and annotations are not put on the pods: they could join another Service, or ask for privileges.

use preheat_backends::Image;
use preheat_cluster::{FUNCTION_ANNOTATION, Object, PREFIX};
use preheat_core::{Settings, Span};
use serde_json::{Map, Value, json};

use crate::deployment::Deployment;
use crate::error::{Error, Result};

/// Holds what was sent, after our prefix.
pub(super) const SPEC_KEY: &str = "openfaas";
const POD_LABEL: &str = "com.preheat.deployed";
const LONGEST_GRACE: Span = Span::DAY;
/// The user that faas-netes runs functions as when root is not allowed.
const NON_ROOT_USER: u32 = 12000;

/// Not the function's name, which a Service of the user's may have.
pub(super) fn service_name(uid: &str) -> String {
    format!("fn-{uid}")
}

pub(super) fn deployment(sent: &Deployment, image: &Image, settings: &Settings, release: &str) -> Result<Value> {
    let (name, labels) = (&sent.service, json!({ POD_LABEL: sent.service }));
    // Kubernetes would expand `$(NAME)` in a value.
    let env = image.env.iter().map(|(name, value)| json!({ "name": name, "value": value.replace('$', "$$") }));
    let amounts = |(megabytes, millicpus): (Option<u32>, Option<u32>)| {
        let memory = megabytes.map(|megabytes| ("memory".to_owned(), format!("{megabytes}Mi").into()));
        Map::from_iter(
            memory.into_iter().chain(millicpus.map(|millicpus| ("cpu".to_owned(), format!("{millicpus}m").into()))),
        )
    };
    let secrets = Vec::from_iter(image.secret_files.keys().map(|name| json!({ "secret": { "name": name } })));
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    if !secrets.is_empty() {
        volumes.push(json!({ "name": "secrets", "projected": { "sources": secrets } }));
        mounts.push(json!({ "name": "secrets", "mountPath": preheat_backends::Secret::FOLDER, "readOnly": true }));
    }
    if image.read_only {
        volumes.push(json!({ "name": "tmp", "emptyDir": {} }));
        mounts.push(json!({ "name": "tmp", "mountPath": "/tmp" }));
    }
    let container = json!({
        "name": "function",
        "image": image.name.to_string(),
        "env": Vec::from_iter(env),
        "ports": [{ "name": "http", "containerPort": image.port }],
        "readinessProbe": { "tcpSocket": { "port": "http" }, "periodSeconds": 1 },
        "resources": { "limits": amounts((image.memory_mb, image.millicpus)), "requests": amounts(sent.requested()?) },
        "securityContext": { "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": image.read_only },
        "volumeMounts": mounts,
    });
    let pod = json!({
        "containers": [container],
        "volumes": volumes,
        "nodeSelector": sent.constraints.iter().map(|text| constraint(text)).collect::<Result<Map<_, _>>>()?,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": settings.drain_timeout.min(LONGEST_GRACE).as_secs_f64().ceil() as u64,
    });
    Ok(json!({
        "metadata": {
            "name": name,
            "labels": labels,
            "annotations": { FUNCTION_ANNOTATION: name, format!("{PREFIX}{SPEC_KEY}"): json!(sent).to_string() },
        },
        "spec": {
            // As in OpenFaaS, a new function starts at once.
            "replicas": settings.min.max(1),
            "selector": { "matchLabels": labels },
            "strategy": { "rollingUpdate": { "maxUnavailable": 0 } },
            "template": { "metadata": { "labels": labels, "annotations": { format!("{PREFIX}release"): release } }, "spec": pod },
        },
    }))
}

/// A pod of the Deployment, for a dry run.
pub(super) fn pod(deployment: &Value) -> Value {
    let mut pod = deployment["spec"]["template"].clone();
    pod["metadata"]["generateName"] = "preheat-dry-run-".into();
    pod
}

/// Makes its pods meet the PodSecurity level `restricted`. The user has to be given, since the kubelet cannot tell
/// whether one that an image names, such as OpenFaaS's `app`, is root.
pub(super) fn restrict(deployment: &mut Value) {
    let pod = &mut deployment["spec"]["template"]["spec"];
    pod["securityContext"] =
        json!({ "runAsNonRoot": true, "runAsUser": NON_ROOT_USER, "seccompProfile": { "type": "RuntimeDefault" } });
    pod["containers"][0]["securityContext"]["capabilities"] = json!({ "drop": ["ALL"] });
}

/// It only lists the pods, and goes with its Deployment.
pub(super) fn service(deployment: &Object) -> Value {
    let labels = json!({ POD_LABEL: deployment.key.name });
    let owner =
        json!({ "apiVersion": "apps/v1", "kind": "Deployment", "name": deployment.key.name, "uid": deployment.uid });
    json!({
        "metadata": { "name": service_name(&deployment.uid), "labels": labels, "ownerReferences": [owner] },
        "spec": { "clusterIP": "None", "selector": labels, "ports": [{ "name": "http", "port": 80, "targetPort": "http" }] },
    })
}

fn constraint(text: &str) -> Result<(String, Value)> {
    let pair = text.split_once('=').filter(|(label, _)| !label.ends_with('!'));
    pair.map(|(label, value)| (label.trim().to_owned(), value.trim_start_matches('=').trim().into()))
        .ok_or_else(|| Error::Invalid(format!("`constraints`: expected a node's LABEL=VALUE, found {text:.80?}")))
}
