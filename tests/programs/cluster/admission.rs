//! Tests of namespaces that refuse some pods, and of pods with several containers.

use serde_json::json;

use super::kubectl::*;
use crate::docker_engine::inside;
use crate::openfaas::Admin;
use crate::running::*;

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_pod_that_a_quota_refuses_gives_a_503_with_that_cause_until_there_is_room() {
    let namespace = Namespace::new("quota");
    namespace.kubectl("create quota none --hard pods=0");
    eventually("the quota", || namespace.get("v1/resourcequotas/none")["status"]["used"].is_object());
    namespace.function("web", "", |_| {});
    let (_site, gateway) = namespace.gateway();
    let (status, body) = gateway.get("/function/web");
    assert!(status == 503 && body.contains("exceeded quota: none"), "{status}: {body}");
    eventually("an Event", || namespace.events("web", "StartFailed").concat().contains("exceeded quota"));
    namespace.kubectl("delete quota none");
    eventually("a pod", || is_served(&call(&working(&gateway.url, "web", 0.0)), "web"));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn in_a_restricted_namespace_a_deploy_starts_and_a_pod_that_is_refused_says_why() {
    let namespace = Namespace::new("restricted");
    namespace.kubectl("label namespace restricted pod-security.kubernetes.io/enforce=restricted");
    namespace.function("root", "", |_| {});
    let (site, gateway) = namespace.gateway();
    let (status, body) = gateway.get("/function/root");
    assert!(status == 503 && body.contains("violates PodSecurity"), "{status}: {body}");

    let admin = Admin::of(&site, &gateway);
    assert_eq!(admin.status("POST", "functions", json!({ "service": "api", "image": *FUNCTION_IMAGE })), 202);
    eventually("a pod without a call", || admin.get("function/api")["availableReplicas"] == 1);
    assert_eq!(inside(&gateway, "api", "id -u"), "12000");
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn logs_come_from_each_container_or_from_the_one_that_the_pod_names() {
    let namespace = Namespace::new("containers");
    namespace.function("web", "min=1", |_| {});
    let command = ["sh", "-c", "trap exit TERM; echo beside; sleep 1000 & wait"];
    let second = json!({ "name": "second", "image": *FUNCTION_IMAGE, "command": command });
    let patch = json!({ "spec": { "template": { "spec": { "containers": [second] } } } });
    run("kubectl", &["--namespace", namespace.0, "patch", "deployment", "web", "--patch", &patch.to_string()], "");
    let (site, gateway) = namespace.gateway();
    let logs = || Admin::of(&site, &gateway).send("GET", "logs?name=web", json!(null)).1;
    eventually("both containers' lines", || ["serving", "beside"].iter().all(|line| logs().contains(line)));
    namespace.kubectl("annotate pods --all kubectl.kubernetes.io/default-container=web");
    assert!(logs().contains("serving") && !logs().contains("beside"));
}
