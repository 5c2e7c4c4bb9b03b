//! Tests of faults, with one gateway that runs outside the cluster.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use super::kubectl::*;
use super::relay::{Relay, Way};
use crate::running::*;

fn site(namespace: &Namespace, relay: &Relay) -> Site {
    let tables = format!(
        "[kubernetes]\nkubeconfig = 'kubeconfig'\nnamespaces = ['{0}']\nlease = '{0}'\ndomains = ['example']",
        namespace.0
    );
    let (site, kubeconfig) =
        (Site::new(SQLITE, &tables), std::fs::read_to_string(std::env::var("KUBECONFIG").unwrap()).unwrap());
    std::fs::write(site.path("kubeconfig"), kubeconfig.replace(&format!("{HOST}:6443"), &relay.address.to_string()))
        .unwrap();
    site
}

fn serving(namespace: &Namespace) -> (Site, Running) {
    let site = site(namespace, &Relay::new(format!("{HOST}:6443"), Way::Open));
    let gateway = site.start("gateway");
    eventually("the list", || gateway.get("/readyz").0 == 200);
    (site, gateway)
}

/// Set `PREHEAT_OUTAGE_SECONDS=300` to make the outage last five minutes.
#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_slow_list_gives_no_404_and_an_api_server_outage_fails_no_call() {
    let (namespace, relay) = (Namespace::new("outage"), Relay::new(format!("{HOST}:6443"), Way::Stalled));
    namespace.function("warm", "idle=1h policy=keep-alive", |_| {});
    namespace.function("brief", "idle=8s policy=keep-alive", |_| {});
    let site = site(&namespace, &relay);
    let gateway = site.start("up");
    for _ in 0..20 {
        assert_eq!(
            [gateway.get("/readyz").0, gateway.get("/function/warm").0, gateway.get("/healthz").0],
            [503, 503, 200]
        );
        sleep(Duration::from_millis(100));
    }
    relay.set(Way::Open);
    eventually("the list", || gateway.get("/readyz").0 == 200);
    assert_eq!(gateway.get("/function/nobody").0, 404);
    assert!(["warm", "brief"].iter().all(|name| is_served(&call(&working(&gateway.url, name, 0.0)), name)));
    gateway.wait_for_log("device: ");
    eventually("a leader", || api("/apis/coordination.k8s.io/v1/namespaces/default/leases/outage")["spec"].is_object());
    let scaler = gateway.child_named("preheat-ml");

    relay.set(Way::Cut);
    let seconds = std::env::var("PREHEAT_OUTAGE_SECONDS").map_or(15, |seconds| seconds.parse().unwrap());
    let replies = under_load(&[working(&gateway.url, "warm", 0.5)], || {
        namespace.function("late", "", |_| {});
        sleep(Duration::from_secs(seconds));
    });
    assert_all_served(&replies, "warm");
    gateway.wait_for_log("the Lease could not be kept");
    relay.set(Way::Open);
    eventually("the function that came meanwhile", || is_served(&call(&working(&gateway.url, "late", 0.0)), "late"));
    eventually("the one that fell asleep meanwhile", || namespace.replicas("brief").0 == 0);
    assert_eq!((gateway.child_named("preheat-ml"), namespace.replicas("warm")), (scaler, (1, 1)));
    assert!(namespace.events("brief", "ReplicasConflict").is_empty());
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn another_writer_is_reported_and_not_fought() {
    let namespace = Namespace::new("conflict");
    namespace.function("web", "min=1", |_| {});
    let (_site, gateway) = serving(&namespace);
    eventually("a pod", || namespace.replicas("web") == (1, 1));
    let replies = under_load(&[working(&gateway.url, "web", 0.5)], || {
        for _ in 0..7 {
            namespace.kubectl("scale deployment web --replicas 2");
            sleep(Duration::from_secs(5));
        }
    });
    assert_all_served(&replies, "web");
    assert!(
        namespace.events("web", "ReplicasConflict")[0]
            .contains("another writer set the replicas to 2, but Preheat wants 1")
    );
    let undone = namespace.events("web", "Scaled").iter().filter(|note| note.contains("from 2 to 1")).count();
    assert!((1..=3).contains(&undone), "{undone}");
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn scaling_creates_no_replica_set_and_a_rollout_fails_no_call() {
    let namespace = Namespace::new("changes");
    namespace.function("web", "min=1 concurrency=1 max=3", |container| {
        container["lifecycle"] = json!({ "preStop": { "sleep": { "seconds": 2 } } });
    });
    // Starting a hundred pods would only take time.
    namespace.kubectl("create quota one --hard pods=1");
    let (site, gateway) = serving(&namespace);
    eventually("a pod", || namespace.replicas("web") == (1, 1));
    let pods =
        || {
            Vec::from_iter(namespace.items("v1/pods").iter().map(|pod| {
                (pod["metadata"]["uid"].clone(), pod["status"]["containerStatuses"][0]["restartCount"].clone())
            }))
        };
    let (before, admin) = (pods(), crate::openfaas::Admin::of(&site, &gateway));
    let replies = under_load(&[working(&gateway.url, "web", 0.2)], || {
        for replicas in [3, 1].repeat(50) {
            assert_eq!(admin.status("POST", "scale-function/web", json!({ "replicas": replicas })), 202);
            eventually("the count", || namespace.replicas("web").0 == replicas);
        }
    });
    assert_all_served(&replies, "web");
    assert_eq!((namespace.items("apps/v1/replicasets").len(), pods()), (1, before));

    namespace.kubectl("delete quota one");
    let replies = under_load(&[working(&gateway.url, "web", 0.2)], || {
        namespace.kubectl("rollout restart deployment web");
        namespace.kubectl("rollout status deployment web --timeout 2m");
        eventually("the old pod gone", || pods().len() == 1);
    });
    assert_all_served(&replies, "web");
    let served_by = |at: usize| replies[0][at].as_ref().unwrap().body.clone();
    assert_ne!(served_by(0), served_by(replies[0].len() - 1));
    assert!(namespace.events("web", "ReplicasConflict").is_empty());
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn errors_name_their_cause_and_a_deployment_that_stops_being_a_function_gets_a_pod() {
    let namespace = Namespace::new("mistakes");
    namespace.function("typo", "concurency=1", |_| {});
    namespace.function("unlisted", "service=other", |_| {});
    namespace.function("crashing", "", |container| container["command"] = json!(["sh", "-c", "exit 7"]));
    namespace.function("thief", "hosts=127.0.0.1", |_| {});
    namespace.function("leaving", "hosts=shop.example", |_| {});
    let (_site, gateway) = serving(&namespace);
    eventually("a complaint", || namespace.events("typo", "BadAnnotation").concat().contains("com.preheat.concurency"));
    eventually("a complaint", || namespace.events("thief", "BadAnnotation").concat().contains("kubernetes.domains"));
    assert_eq!(gateway.get("/function/typo").0, 404);
    for (name, cause) in [("unlisted", "there is no Service"), ("crashing", "exit code 7")] {
        let (began, (status, body)) = (Instant::now(), gateway.get(&format!("/function/{name}")));
        assert!(status == 503 && body.contains(cause), "{status} after {:?}: {body}", began.elapsed());
    }
    namespace.kubectl("annotate deployment leaving com.preheat.max=many");
    eventually("a complaint", || !namespace.events("leaving", "BadAnnotation").is_empty());
    assert_eq!(gateway.metric(r#"preheat_target_instances{function="leaving"}"#), 0.0);
    namespace.kubectl("annotate deployment leaving com.preheat.function-");
    eventually("its pod", || namespace.replicas("leaving").0 == 1);
    assert_eq!(gateway.get("/function/leaving").0, 404);
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_new_gateway_serves_a_function_with_an_invalid_setting_unless_that_setting_protects_it() {
    let namespace = Namespace::new("tuning");
    namespace.function("tuned", "idle=soon max=2 min=3", |_| {});
    namespace.function("guarded", "token_sha256=short", |_| {});
    namespace.function("limited", "concurrency=one", |_| {});
    let (_site, gateway) = namespace.gateway();
    assert_eq!(["guarded", "limited"].map(|name| gateway.get(&format!("/function/{name}")).0), [404, 404]);
    assert!(is_served(&call(&working(&gateway.url, "tuned", 0.0)), "tuned"));
    eventually("a complaint", || namespace.events("tuned", "BadAnnotation").concat().contains("com.preheat.idle"));
}
