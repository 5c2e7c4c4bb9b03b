//! Helpers that give a test its own namespace, create functions in it and call them.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::scope;
use std::time::Duration;

use serde_json::{Value, json};
use ureq::Agent;

use crate::docker_engine::*;
use crate::running::*;

/// The address of the machine that runs the tests, as pods see it.
pub(super) const HOST: &str = "192.0.2.1";

/// An image that runs the query of `/cgi-bin/run` as a command. It exits at once on SIGTERM, even during a call.
pub(super) static FUNCTION_IMAGE: LazyLock<String> = LazyLock::new(|| {
    let image = TestImage::build("");
    let tagged = format!("{}:1", image.name);
    docker(&format!("tag {} {tagged}", image.name));
    load(&tagged);
    tagged
});

pub(super) fn run(program: &str, arguments: &[&str], input: &str) -> String {
    let mut command = Command::new(program);
    let child = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("cannot run {program}; use `make test-cluster`: {error}"));
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{program} {arguments:?}: {}{}", text(&output.stdout), text(&output.stderr));
    text(&output.stdout).trim().to_owned()
}

/// Copies images from Docker to every node.
pub(super) fn load(images: &str) {
    let script = r#"set -eu; saved=$(mktemp -p "$PREHEAT_CLUSTER"); docker save --output "$saved" $0
        for socket in "$PREHEAT_CLUSTER"/*/containerd.sock; do ctr -a "$socket" -n k8s.io images import "$saved"; done
        rm "$saved""#;
    run("bash", &["-c", script, images], "");
}

/// The URL of a `kubectl proxy`. A request through the proxy takes far less CPU time than starting kubectl.
static PROXY: LazyLock<&str> = LazyLock::new(|| {
    run("sh", &["-c", "kubectl proxy --port 8001 >/dev/null 2>&1 &"], "");
    eventually("kubectl proxy", || std::net::TcpStream::connect("127.0.0.1:8001").is_ok());
    "http://127.0.0.1:8001"
});

pub(super) fn api(path: &str) -> Value {
    call(&format!("{}{path}", *PROXY)).unwrap().body.parse().unwrap()
}

/// Sends a request to the API server. A 404 is accepted, since the object may have been deleted meanwhile.
pub(super) fn send(method: &str, path: &str, body: Value) {
    let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let request =
        ureq::http::Request::builder().method(method).uri(format!("{}{path}", *PROXY)).header("content-type", kind);
    let agent = Agent::from(Agent::config_builder().proxy(None).build());
    let sent = agent.run(request.body(body.to_string()).unwrap());
    assert!(matches!(sent, Ok(_) | Err(ureq::Error::StatusCode(404))), "{method} {path}: {sent:?}");
}

pub(super) struct Namespace(pub(super) &'static str);

impl Namespace {
    pub(super) fn new(name: &'static str) -> Self {
        run("kubectl", &["create", "namespace", name], "");
        Self(name)
    }

    pub(super) fn kubectl(&self, arguments: &str) -> String {
        run("kubectl", &Vec::from_iter(["--namespace", self.0].into_iter().chain(arguments.split(' '))), "")
    }

    pub(super) fn apply(&self, objects: Value) {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
        run("kubectl", &["--namespace", self.0, "apply", "--validate=false", "--filename", "-"], &list.to_string());
    }

    /// Defines a custom resource under its real name, but without a schema.
    pub(super) fn define(&self, group: &str, version: &str, kind: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
        let served = json!({ "name": version, "served": true, "storage": true, "schema": schema, "subresources": { "status": {} } });
        self.apply(json!([{
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": { "name": format!("{plural}.{group}") },
            "spec": { "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": [served] },
        }]));
    }

    /// Creates a Deployment with no pod, and its Service. `settings` lists Preheat's annotations as `key=value`.
    pub(super) fn function(&self, name: &str, settings: &str, change: impl FnOnce(&mut Value)) {
        let ours = settings.split_whitespace().chain(["function=true"]).map(|pair| pair.split_once('=').unwrap());
        let annotations = Value::from_iter(ours.map(|(key, value)| (format!("com.preheat.{key}"), value)));
        let (labels, probe) = (json!({ "app": name }), json!({ "tcpSocket": { "port": 8080 }, "periodSeconds": 1 }));
        let mut container = json!({ "name": "web", "image": *FUNCTION_IMAGE, "readinessProbe": probe });
        change(&mut container);
        let template = json!({ "metadata": { "labels": labels }, "spec": { "containers": [container] } });
        self.apply(json!([
            { "apiVersion": "v1", "kind": "Service", "metadata": { "name": name },
              "spec": { "selector": labels, "ports": [{ "port": 80, "targetPort": 8080 }] } },
            { "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name, "annotations": annotations },
              "spec": { "replicas": 0, "selector": { "matchLabels": labels }, "template": template } },
        ]));
    }

    /// Starts a gateway outside the cluster that serves this namespace and may deploy to it.
    pub(super) fn gateway(&self) -> (Site, Running) {
        let site = Site::new(SQLITE, &format!("[kubernetes]\nnamespaces = ['{0}']\ndeploy_to = '{0}'", self.0));
        let gateway = site.start("gateway");
        eventually("the list", || gateway.get("/readyz").0 == 200);
        (site, gateway)
    }

    /// Gets a resource, which is written like `apps/v1/deployments/NAME` or `v1/pods?QUERY`.
    pub(super) fn get(&self, resource: &str) -> Value {
        let (version, rest) = resource
            .split_at(resource.find("v1").unwrap() + resource[resource.find("v1").unwrap()..].find('/').unwrap());
        api(&format!("/{}/{version}/namespaces/{}{rest}", if version == "v1" { "api" } else { "apis" }, self.0))
    }

    pub(super) fn items(&self, resource: &str) -> Vec<Value> {
        self.get(resource)["items"].as_array().unwrap().clone()
    }

    /// Returns a Deployment's desired and ready replicas.
    pub(super) fn replicas(&self, name: &str) -> (u64, u64) {
        let deployment = self.get(&format!("apps/v1/deployments/{name}"));
        (deployment["spec"]["replicas"].as_u64().unwrap(), deployment["status"]["readyReplicas"].as_u64().unwrap_or(0))
    }

    /// Returns the messages of an object's Events that have this reason.
    pub(super) fn events(&self, name: &str, reason: &str) -> Vec<String> {
        let events = self.items(&format!("v1/events?fieldSelector=involvedObject.name={name},reason={reason}"));
        events.iter().map(|event| event["message"].as_str().unwrap().to_owned()).collect()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let describe = "kubectl -n $0 get pods; kubectl -n $0 get events --sort-by .metadata.resourceVersion | tail -n 40; \
            kubectl -n $0 logs --prefix --tail 60 -l app.kubernetes.io/name=preheat";
        if std::thread::panicking() {
            eprintln!("{}", text(&Command::new("sh").args(["-c", describe, self.0]).output().unwrap().stdout));
        }
        let _ = Command::new("kubectl")
            .args(["--namespace", self.0, "delete", "deployments", "--all", "--wait=false"])
            .output();
    }
}

#[derive(Debug)]
pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) start_wait: Option<u64>,
    pub(super) body: String,
}

pub(super) fn call(url: &str) -> Result<Reply, ureq::Error> {
    let config =
        Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(Duration::from_secs(90)));
    let mut response = Agent::from(config.build()).get(url).call()?;
    let start_wait =
        response.headers().get("x-preheat-start-wait-ms").map(|millis| millis.to_str().unwrap().parse().unwrap());
    Ok(Reply { status: response.status().as_u16(), start_wait, body: response.body_mut().read_to_string()? })
}

/// Returns the URL of a call that takes `seconds`. The reply is the pod's name, unless another call was running there.
pub(super) fn working(gateway: &str, function: &str, seconds: f64) -> String {
    let command = format!("mkdir /tmp/busy && sleep {seconds} && rmdir /tmp/busy && hostname");
    format!("{gateway}/function/{function}/cgi-bin/run?{}", command.replace(' ', "%20").replace('&', "%26"))
}

/// Whether a [`working`] call finished, with no other call running in its pod.
pub(super) fn is_served(reply: &Result<Reply, ureq::Error>, function: &str) -> bool {
    reply.as_ref().is_ok_and(|reply| reply.status == 200 && reply.body.starts_with(&format!("{function}-")))
}

/// Ends the threads of a scope even if the test panics.
pub(super) struct SetOnDrop<'a>(pub(super) &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Calls each URL in a loop, from its own thread, while `meanwhile` runs. Returns the replies for each URL.
pub(super) fn under_load(urls: &[String], meanwhile: impl FnOnce()) -> Vec<Vec<Result<Reply, ureq::Error>>> {
    let is_over = &AtomicBool::new(false);
    let once = |url: &String| call(url).inspect_err(|_| std::thread::sleep(Duration::from_millis(200)));
    scope(|scope| {
        let calling = |url| {
            scope.spawn(move || Vec::from_iter(std::iter::from_fn(|| (!is_over.load(SeqCst)).then(|| once(url)))))
        };
        let (callers, stop) = (Vec::from_iter(urls.iter().map(calling)), SetOnDrop(is_over));
        meanwhile();
        drop(stop);
        callers.into_iter().map(|caller| caller.join().unwrap()).collect()
    })
}

pub(super) fn assert_all_served(replies: &[Vec<Result<Reply, ureq::Error>>], function: &str) {
    let failed = Vec::from_iter(replies.iter().flatten().filter(|reply| !is_served(reply, function)));
    assert!(failed.is_empty() && replies.iter().all(|replies| !replies.is_empty()), "{failed:#?}");
}
