//! Tests of a Deployment whose new version does not start.

use serde_json::json;

use super::kubectl::*;
use crate::running::*;

/// Makes one call, and returns the prefix of the names of the first version's pods.
fn serve_once(namespace: &Namespace, gateway: &Running) -> String {
    let reply = call(&working(&gateway.url, "web", 0.0));
    assert!(is_served(&reply, "web"), "{reply:?}");
    eventually("its status", || namespace.replicas("web") == (1, 1));
    reply.unwrap().body.rsplit_once('-').unwrap().0.to_owned()
}

fn fall_idle(namespace: &Namespace, gateway: &Running) {
    namespace.kubectl("annotate --overwrite deployment web com.preheat.min=0");
    eventually("an empty pool", || gateway.metric(r#"preheat_target_instances{function="web"}"#) == 0.0);
}

fn function(namespace: &Namespace) {
    namespace.function("web", "min=1 idle=1s policy=keep-alive", |web| web["imagePullPolicy"] = json!("Never"));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_function_that_falls_idle_in_a_stuck_rollout_is_served_by_its_old_version() {
    let namespace = Namespace::new("stuck");
    function(&namespace);
    let (site, gateway) = namespace.gateway();
    let old = serve_once(&namespace, &gateway);
    namespace.kubectl("set image deployment web web=missing:1");
    eventually("the bad pod", || namespace.get("apps/v1/deployments/web")["status"]["replicas"] == 2);
    fall_idle(&namespace, &gateway);
    eventually("a decision", || {
        namespace.replicas("web").0 == 0 || !namespace.events("web", "RolloutUnfinished").is_empty()
    });

    // A new gateway has never seen the old version alone.
    drop(gateway);
    let gateway = site.start("gateway");
    eventually("the list", || gateway.get("/readyz").0 == 200);
    let reply = call(&working(&gateway.url, "web", 0.0)).unwrap();
    assert!(reply.body.starts_with(&old), "{reply:?}");
    namespace.kubectl("rollout undo deployment web");
    // The undo has also restored the old annotations.
    fall_idle(&namespace, &gateway);
    eventually("no pod once the rollout is over", || namespace.replicas("web") == (0, 0));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_bad_version_that_comes_while_a_function_sleeps_gives_way_to_the_last_good_one() {
    let namespace = Namespace::new("asleep");
    function(&namespace);
    let (_site, gateway) = namespace.gateway();
    let old = serve_once(&namespace, &gateway);
    fall_idle(&namespace, &gateway);
    eventually("no pod", || namespace.items("v1/pods").is_empty());
    namespace.kubectl("set image deployment web web=missing:1");
    eventually("the new ReplicaSet", || namespace.items("apps/v1/replicasets").len() == 2);

    let reply = call(&working(&gateway.url, "web", 0.0)).unwrap();
    assert!(reply.body.starts_with(&old), "{reply:?}");
    eventually("an Event", || namespace.events("web", "FellBack").concat().contains("ErrImageNeverPull"));
}
