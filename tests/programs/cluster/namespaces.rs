//! Tests that a fault in one namespace does not affect the others.

use serde_json::json;

use super::kubectl::*;
use crate::running::*;

/// Grants the gateway access with a Role in the namespace, as the chart does.
fn open_to_the_gateway(namespace: &Namespace) {
    let rules = json!([{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["*"] }]);
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({ "name": "gateway" }));
    namespace.apply(json!([
        { "apiVersion": version, "kind": "Role", "metadata": metadata, "rules": rules },
        { "apiVersion": version, "kind": "RoleBinding", "metadata": metadata,
          "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "gateway" },
          "subjects": [{ "kind": "ServiceAccount", "name": "gateway", "namespace": "watched" }] },
    ]));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn other_namespaces_are_served_and_released_after_one_is_deleted() {
    let (watched, deleted) = (Namespace::new("watched"), Namespace::new("deleted"));
    watched.kubectl("create serviceaccount gateway");
    [&watched, &deleted].into_iter().for_each(open_to_the_gateway);
    ["web", "asleep"].iter().for_each(|name| watched.function(name, "", |_| {}));
    let site = Site::new(SQLITE, "[kubernetes]\nkubeconfig = 'kubeconfig'\nnamespaces = ['deleted', 'watched']");
    std::fs::copy(std::env::var("KUBECONFIG").unwrap(), site.path("kubeconfig")).unwrap();
    let (file, token) = (site.path("kubeconfig").display().to_string(), watched.kubectl("create token gateway"));
    watched.kubectl(&format!("--kubeconfig {file} config set-credentials admin --token {token}"));
    deleted.kubectl("delete namespace deleted");

    let gateway = site.start("gateway");
    eventually("the list", || gateway.get("/readyz").0 == 200);
    assert!(is_served(&call(&working(&gateway.url, "web", 0.0)), "web"));
    gateway.wait_for_log("cannot watch deployments in deleted");

    let again = Namespace::new("deleted");
    open_to_the_gateway(&again);
    again.function("back", "", |_| {});
    eventually("the namespace that is back", || gateway.get("/metrics").1.contains(r#"function="back""#));

    drop(gateway);
    again.kubectl("delete rolebinding gateway");
    eventually("a release that names its failure", || {
        let released = site.run("release");
        !released.status.success() && text(&released.stderr).contains(r#"namespace "deleted""#)
    });
    watched.kubectl("scale deployment asleep --replicas 0");
    assert!(text(&site.run("release").stdout).contains("watched/asleep has one replica again"));
    assert_eq!(watched.replicas("asleep").0, 1);
}
