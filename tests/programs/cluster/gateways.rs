//! Tests that three gateways act as one.

use std::thread::sleep;
use std::time::Duration as StdDuration;

use preheat_core::{Duration, Slots, Time};
use preheat_storage::{Database, Store};
use serde_json::json;

use super::helm::*;
use super::kubectl::*;
use crate::running::*;

const READY: &str = r#"preheat_instances{function="one",state="ready"}"#;

/// Waits until the three gateways agree, and returns their pods with the owner of the function `one` first.
fn settled(release: &Release<'_>) -> Vec<(String, String)> {
    let of = |pod: &(String, String), series| metric(&format!("{}:8080", pod.1), series);
    let mut pods = Vec::new();
    eventually("three gateways that agree", || {
        pods = release.pods("gateway");
        let owners = pods.iter().filter(|pod| of(pod, READY).is_some()).count();
        (pods.len(), owners) == (3, 1) && pods.iter().all(|pod| of(pod, "preheat_gateways") == Some(3.0))
    });
    pods.sort_by_key(|pod| of(pod, READY).is_none());
    pods
}

fn through_each(pods: &[(String, String)]) -> Vec<String> {
    pods.iter().map(|pod| working(&format!("http://{}:8080", pod.1), "one", 0.3)).collect()
}

/// Whether the scaler would read a gap for `one` in the latest slot.
fn is_in_a_gap(database: &str) -> bool {
    let read = async {
        let store = Store::read_only(Database::parse(database, "/".as_ref()).unwrap())?;
        store.demand_of("one", Slots { length: Duration::SECOND }, Time::ZERO, 10_000).await
    };
    let slots = tokio::runtime::Runtime::new().unwrap().block_on(read).unwrap();
    slots.last().is_some_and(|slot| slot.functions.iter().any(|(_, demand)| demand.is_gap(slot.covered)))
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn three_gateways_hold_a_limit_of_one_while_they_stop_restart_lose_storage_and_are_killed() {
    let namespace = Namespace::new("gateways");
    namespace.function("one", "concurrency=1 max=2 idle=10m", |_| {});
    let release = Release::install(&namespace, json!({ "gateway": { "replicas": 3 }, "scaler": { "replicas": 2 } }));
    let (service, pods) = (vec![working(&release.url(), "one", 0.3); 4], settled(&release));
    let pause = |seconds| sleep(StdDuration::from_secs(seconds));

    let replies = under_load(&[through_each(&pods), through_each(&pods)].concat(), || {
        eventually("two pods", || namespace.replicas("one") == (2, 2));
        pause(3);
    });
    assert_all_served(&replies, "one");
    let forged = ["--silent", "--noproxy", "*", "--header", "x-preheat-peer: 1,one,1,,1,00", &through_each(&pods)[0]];
    assert!(run("curl", &forged, "").contains("only for gateways"));

    let replies = under_load(&service, || {
        namespace.kubectl(&format!("delete pod {}", pods[0].0));
        settled(&release);
        namespace.kubectl("rollout restart deployment preheat-gateway preheat-scaler");
        namespace.kubectl("rollout status deployment preheat-gateway --timeout 3m");
        let gateways = || namespace.items("v1/pods?labelSelector=app.kubernetes.io/component=gateway").len();
        eventually("the old ones gone", || gateways() == 3);
    });
    assert_all_served(&replies, "one");

    // While the owner cannot reach storage, the other gateways' reports must not be read as a slot without calls. They
    // must still count for those gateways' own functions.
    let (pods, scalers) = (settled(&release), release.pods("scaler"));
    let has_demand =
        || scalers.iter().any(|pod| metric(&format!("{}:9091", pod.1), "preheat_scaler_demand_up") == Some(1.0));
    let (port, database) = release.postgres.as_ref().map(|server| (server.port, server.url())).unwrap();
    let cut = format!(
        "table ip cut {{ chain in {{ type filter hook input priority 0; ip saddr {} tcp dport {port} drop; }}; }}",
        pods[0].1
    );
    let replies = under_load(&[through_each(&pods), through_each(&pods)].concat(), || {
        eventually("demand", || has_demand() && namespace.replicas("one") == (2, 2));
        run("nft", &[&cut], "");
        eventually("a gap", || is_in_a_gap(&database));
        // This is longer than the scaler waits for demand.
        for _ in 0..15 {
            assert_eq!(namespace.replicas("one"), (2, 2));
            pause(1);
        }
        assert!(has_demand());
    });
    assert_all_served(&replies, "one");
    pause(4);
    assert_eq!(namespace.replicas("one"), (2, 2));
    run("nft", &["delete table ip cut"], "");
    eventually("demand again", || !is_in_a_gap(&database));

    // When the owner is killed, its calls may fail, or may still be running when their pods get new calls.
    let container =
        namespace.get(&format!("v1/pods/{}", pods[0].0))["status"]["containerStatuses"][0]["containerID"].clone();
    let kill = r#"ctr --address "$PREHEAT_CLUSTER/node/containerd.sock" --namespace k8s.io tasks kill --signal KILL "${0#*//}""#;
    let replies = under_load(&through_each(&pods[1..]), || {
        pause(1);
        run("sh", &["-c", kill, container.as_str().unwrap()], "");
        pause(1);
        settled(&release);
        pause(2);
    });
    for replies in replies {
        let failed = Vec::from_iter(replies.iter().filter(|reply| !is_served(reply, "one")));
        assert!(failed.len() <= 1 && is_served(replies.last().unwrap(), "one") && replies.len() > 5, "{failed:#?}");
    }
}
