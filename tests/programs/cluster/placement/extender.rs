//! A real kube-scheduler places pods through the extender on 100 fake nodes, and the placer moves them.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{scope, sleep, spawn};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::super::kubectl::*;
use super::fake_nodes::*;
use super::programs::*;
use crate::running::*;

const SCHEDULER: &str = "ours";
const POD_PORT: u16 = 8123;
const OVERLOAD: f64 = 0.9;
/// The pods here are seconds old, so a move of theirs would never repay a cost.
const KEYS: &str = "scheduler = 'ours'\ninterval = '500ms'\nmove_cost = 0";

/// Creates a Deployment. `settings` lists the pods' annotations as `key=value`.
fn deploy(namespace: &Namespace, name: &str, replicas: u32, settings: &str, change: impl FnOnce(&mut Value)) {
    let ours = settings.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let annotations = Value::from_iter(ours.map(|(key, value)| (format!("com.preheat.{key}"), value)));
    let container = json!({ "name": "web", "image": "shop/web:1", "resources": { "requests": { "cpu": "500m", "memory": "256Mi" } } });
    let pod = json!({
        "schedulerName": SCHEDULER, "containers": [container], "tolerations": [{ "key": "fake" }],
        "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{ "matchFields": [{ "key": "metadata.name", "operator": "NotIn", "values": ["node"] }] }] } } },
    });
    let template = json!({ "metadata": { "labels": { "app": name }, "annotations": annotations }, "spec": pod });
    let mut deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name },
        "spec": { "replicas": replicas, "selector": { "matchLabels": { "app": name } }, "template": template },
    });
    change(&mut deployment);
    namespace.apply(json!([deployment]));
}

/// Returns the name and node of each of the app's pods.
fn pods(namespace: &Namespace, app: &str) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let pods = namespace.items(&format!("v1/pods?labelSelector=app={app}"));
    pods.iter().map(|pod| (text(&pod["metadata"]["name"]), text(&pod["spec"]["nodeName"]))).collect()
}

fn nodes_of(namespace: &Namespace, app: &str, replicas: u64) -> HashSet<String> {
    eventually(&format!("{app}'s pods"), || namespace.replicas(app) == (replicas, replicas));
    pods(namespace, app).into_iter().map(|pod| pod.1).collect()
}

fn assert_refused(namespace: &Namespace, app: &str, reason: &str) {
    let why = || pods(namespace, app).first().map(|pod| explain(&format!("{}/{}", namespace.0, pod.0)));
    eventually(reason, || why().is_some_and(|why| why.contains("has no node") && why.contains(reason)));
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn kube_scheduler_places_refuses_and_moves_pods_through_the_extender() {
    let (namespace, authority) = (Namespace::new("extender"), Authority::new());
    make_nodes("fake", 100);
    let (calls, cut_short) = (serve_as_every_pod(), Arc::new(Mutex::new(0)));
    let (open, cut) = (calls.clone(), cut_short.clone());
    let _kubelets = Repeating::kubelets(namespace.0, move |pod| {
        *cut.lock().unwrap() +=
            open.lock().unwrap().iter().filter(|address| pod["status"]["podIP"] == **address).count();
    });
    let keys = format!(
        "{KEYS}\nimages_file = 'images'\nlstm = true\ndrain_below = 0\noverload = {OVERLOAD}\n[kubernetes]\nnamespaces = ['extender']"
    );
    let site = authority.site("placer.default", &keys);
    std::fs::write(site.path("images"), "\u{feff}# Ours\r\n\r\nshop/web\r\n").unwrap();
    let (mut placer, _scheduler) = (start(&site, "serve"), KubeScheduler::start(&site, SCHEDULER));

    deploy(&namespace, "many", 30, "", |_| {});
    assert!(nodes_of(&namespace, "many", 30).len() < 25, "kube-scheduler alone would take a node for each");
    let explanation = explain(&format!("extender/{}", pods(&namespace, "many")[0].0));
    assert!(explanation.contains("Shapley values") && explanation.contains("power figures"), "{explanation}");
    deploy(&namespace, "streams", 20, "bandwidth=60M", |_| {});
    assert_eq!(nodes_of(&namespace, "streams", 20).len(), 20, "two do not fit one node's bandwidth");
    deploy(&namespace, "secret", 4, "clearance=3", |_| {});
    assert!(nodes_of(&namespace, "secret", 4).iter().all(|node| node.contains("cloud")));

    deploy(&namespace, "top-secret", 1, "clearance=4", |_| {});
    deploy(&namespace, "typo", 1, "qos=urgent", |_| {});
    deploy(&namespace, "miner", 1, "", |it| {
        it["spec"]["template"]["spec"]["containers"][0]["image"] = "miner:1".into()
    });
    assert_refused(&namespace, "top-secret", "100 the node's trust is below the clearance of 4");
    assert_refused(&namespace, "typo", "com.preheat.qos: expected critical, high, medium or low");
    assert_refused(&namespace, "miner", "100 the image miner:1 is not allowed");
    let foreign =
        json!({ "pod": { "metadata": {}, "spec": { "containers": [{ "image": "miner:1" }] } }, "nodenames": ["a"] });
    let answer = ureq::post("http://127.0.0.1:9093/filter").content_type("application/json").send(foreign.to_string());
    assert!(answer.unwrap().body_mut().read_to_string().unwrap().contains(r#""NodeNames":["a"]"#));

    assert!(placer.end(Signal::TERM));
    namespace.kubectl("delete deployment many streams miner");
    deploy(&namespace, "patient", 1, "", |_| {});
    assert_refused(&namespace, "patient", "connection refused");
    let released = Command::new(PREHEAT).arg("release").current_dir(site.path("")).output().unwrap();
    assert!(text(&released.stdout).contains("extender/patient-"), "{released:?}");
    let _placer = start(&site, "serve");
    nodes_of(&namespace, "patient", 1);

    let cluster = Heated { namespace: &namespace, authority: &authority };
    authority.issue("agent.default");
    scope(|scope| {
        scope.spawn(|| cluster.a_pod_moves_with_no_dip());
        scope.spawn(|| cluster.a_budget_keeps_its_pod());
        cluster.a_functions_pod_is_drained_first();
    });
    assert_eq!(*cut_short.lock().unwrap(), 0);
}

/// Starts a server that answers slowly at every pod address. Returns the addresses at which a call is running.
fn serve_as_every_pod() -> Arc<Mutex<Vec<String>>> {
    let (listener, calls) = (TcpListener::bind(("0.0.0.0", POD_PORT)).unwrap(), Arc::new(Mutex::new(Vec::new())));
    let open = calls.clone();
    let serve = move |mut stream: std::net::TcpStream| {
        let address = stream.local_addr().ok()?.ip().to_string();
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty)?;
        open.lock().unwrap().push(address.clone());
        sleep(Duration::from_secs(2));
        open.lock().unwrap().retain(|other| *other != address);
        write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{address}").ok()
    };
    spawn(move || {
        for (stream, serve) in listener.incoming().flatten().zip(std::iter::repeat(serve)) {
            spawn(move || serve(stream));
        }
    });
    calls
}

struct Heated<'a> {
    namespace: &'a Namespace,
    authority: &'a Authority,
}

impl Heated<'_> {
    /// Each Deployment has a zone of its own, so that they share no node.
    fn deploy(
        &self,
        name: &str,
        replicas: u32,
        zone: u8,
        budget: Value,
        change: impl FnOnce(&mut Value),
    ) -> (String, String) {
        deploy(self.namespace, name, replicas, "qos=critical movable=true", |deployment| {
            deployment["spec"]["template"]["spec"]["nodeSelector"] = json!({ "zone": format!("z{zone}") });
            change(deployment);
        });
        let mut spec = budget;
        spec["selector"] = json!({ "matchLabels": { "app": name } });
        self.namespace.apply(json!([{ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "name": name }, "spec": spec }]));
        nodes_of(self.namespace, name, replicas.into());
        pods(self.namespace, name).swap_remove(0)
    }

    /// Runs a real agent on the node until the Deployment has a `Moving` Event. The load repeatedly rises to just under
    /// the threshold, so only a forecast can move a pod.
    fn heat(&self, node: &str, zone: u8, deployment: &str) {
        let address = format!("192.0.2.{}", 20 + zone);
        let site =
            self.authority.site("agent.default", &format!("{KEYS}\nagent_listen = '{address}:9094'\nhost_root = '.'"));
        let cores =
            api(&format!("/api/v1/nodes/{node}"))["status"]["capacity"]["cpu"].as_str().unwrap().parse().unwrap();
        let _counters = Repeating::counters(site.path(""), cores, |second| (OVERLOAD - 0.02) * (second / 10.0).fract());
        let _agent = start(&site, &format!("agent --node {node}"));
        let metadata = json!({ "name": format!("agent-{zone}"), "labels": { "com.preheat.agent": SCHEDULER } });
        let spec = json!({ "nodeName": node, "containers": [{ "name": "agent", "image": "none" }] });
        send("POST", "/api/v1/namespaces/default/pods", json!({ "metadata": metadata, "spec": spec }));
        mark_ready("default", &format!("agent-{zone}"), &address);
        eventually("a move", || !self.namespace.events(deployment, "Moving").is_empty());
    }

    fn a_pod_moves_with_no_dip(&self) {
        let (_, node) = self.deploy("shop", 3, 1, json!({ "minAvailable": 3 }), |_| {});
        let before = pods(self.namespace, "shop");
        let mut watch = Command::new("kubectl");
        watch.args("--namespace extender get deployment shop --watch --output".split(' '));
        let mut watch = watch.arg("jsonpath={.status.readyReplicas}{'\\n'}").stdout(Stdio::piped()).spawn().unwrap();
        let mut counts = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(counts.next().unwrap(), "3");
        self.heat(&node, 1, "shop");
        eventually("the eviction", || !self.namespace.events("shop", "Moved").is_empty());
        eventually("three pods", || {
            self.namespace.replicas("shop") == (3, 3) && pods(self.namespace, "shop").len() == 3
        });
        watch.kill().and_then(|()| watch.wait()).unwrap();
        let counts = Vec::from_iter(counts);
        assert!(
            counts.iter().all(|count| count.parse::<u32>().unwrap_or(0) >= 3) && counts.contains(&"4".into()),
            "{counts:?}"
        );
        let on_it = |pods: &[(String, String)]| pods.iter().filter(|pod| pod.1 == node).count();
        assert!(on_it(&pods(self.namespace, "shop")) < on_it(&before));
    }

    fn a_budget_keeps_its_pod(&self) {
        let pod = self.deploy("ledger", 1, 2, json!({ "maxUnavailable": 0 }), |_| {});
        self.heat(&pod.1, 2, "ledger");
        eventually("giving up", || {
            self.namespace.events("ledger", "NotMoved").iter().any(|note| note.contains("budget"))
        });
        eventually("the old pod alone", || pods(self.namespace, "ledger") == [pod.clone()]);
    }

    fn a_functions_pod_is_drained_first(&self) {
        let ports = json!([{ "port": 80, "targetPort": POD_PORT }]);
        let service = json!({ "clusterIP": "None", "selector": { "app": "api" }, "ports": ports });
        self.namespace
            .apply(json!([{ "apiVersion": "v1", "kind": "Service", "metadata": { "name": "api" }, "spec": service }]));
        let pod = self.deploy("api", 1, 3, json!({ "minAvailable": 1 }), |deployment| {
            deployment["metadata"]["annotations"] = json!({ "com.preheat.function": "true", "com.preheat.max": "1" });
        });
        let site = Site::new(SQLITE, "[kubernetes]\nnamespaces = ['extender']");
        let gateway = site.start("gateway");
        eventually("the gateway", || gateway.get("/readyz").0 == 200);
        let replies = under_load(&[format!("{}/function/api/", gateway.url)], || {
            self.heat(&pod.1, 3, "api");
            eventually("the eviction", || !self.namespace.events("api", "Moved").is_empty());
            eventually("the new pod alone", || matches!(&pods(self.namespace, "api")[..], [new] if new.1 != pod.1));
        });
        let replies = Vec::from_iter(replies.into_iter().flatten().map(Result::unwrap));
        assert!(replies.iter().all(|reply| reply.status == 200 && reply.start_wait < Some(1000)), "{replies:?}");
        assert_eq!(HashSet::<_>::from_iter(replies.iter().map(|reply| &reply.body)).len(), 2);
    }
}
