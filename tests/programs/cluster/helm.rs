//! Helpers that build Preheat's images from a local base and install the chart.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::kubectl::*;
use crate::docker_engine::docker;
use crate::running::*;
use preheat_testkit::PostgresServer;

pub(super) const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The script that builds the images. Their base is busybox with this machine's C and C++ libraries.
const BUILD_IMAGES: &str = r#"set -euo pipefail; cd "$(mktemp -d -p "$PREHEAT_CLUSTER")"; root=$0 release=$1 tag=$2
    trap 'docker rmi --force preheat-test-{base,programs}:1 >/dev/null; rm -rf "$PWD"' EXIT
    mkdir -p base/bin empty; cp /bin/busybox base/bin/; for program in sh mkdir chown; do ln -s busybox base/bin/$program; done
    ldd "$release/preheat-ml" | grep -v "$LIBTORCH" | grep -o '/[^ ]*' | xargs cp --dereference --parents --target-directory base
    tar -c -C base . | docker import --change 'ENV PATH=/usr/local/bin:/bin' - preheat-test-base:1
    cp "$(command -v kube-scheduler)" base/bin/
    tar -c -C base . | docker import --change 'ENV PATH=/bin' - preheat-test-scheduler:$tag
    "$root/scripts/stage.sh" "$release" "$LIBTORCH" staged
    tar -c -C staged . | docker import - preheat-test-programs:1
    for image in gateway scaler; do
        docker build --quiet --tag preheat-test-$image:$tag --file "$root/deploy/images/$image.Dockerfile" \
            --build-arg BASE=preheat-test-base:1 --build-arg PROGRAMS=preheat-test-programs:1 empty
    done"#;

pub(super) static IMAGES: LazyLock<Value> = LazyLock::new(|| images(ROOT, PREHEAT.trim_end_matches("/preheat"), "1"));

/// Builds the images of the source in `root` from the programs in `programs`, and gives them to every node. Returns the
/// chart's `images`.
pub(super) fn images(root: &str, programs: &str, tag: &str) -> Value {
    run("bash", &["-c", BUILD_IMAGES, root, programs, tag], "");
    let images = ["gateway", "scaler", "scheduler"].map(|part| (part, format!("preheat-test-{part}:{tag}")));
    let names = images.each_ref().map(|(_, name)| name.as_str()).join(" ");
    load(&names);
    docker(&format!("rmi --force {names}"));
    Value::from_iter(images)
}

/// A Helm release named `preheat`, with slots of one second.
pub(super) struct Release<'a> {
    namespace: &'a Namespace,
    pub(super) postgres: Option<PostgresServer>,
}

impl<'a> Release<'a> {
    pub(super) fn install(namespace: &'a Namespace, values: Value) -> Self {
        Self::install_from(ROOT, &IMAGES, namespace, values)
    }

    /// Installs the chart of the source in `root`.
    pub(super) fn install_from(root: &str, images: &Value, namespace: &'a Namespace, mut values: Value) -> Self {
        let postgres = (values["arrangement"] != "sidecar").then(|| PostgresServer::start_on(HOST));
        values["database"]["url"] = postgres.as_ref().map(PostgresServer::url).unwrap_or_default().into();
        (values["images"], values["scaler"]["slot"]) = (images.clone(), "1s".into());
        // The node has few cores, so the pods request almost no CPU.
        for part in ["gateway", "scaler"] {
            values[part]["resources"] = json!({ "requests": { "cpu": "1m" } });
        }
        let release = Self { namespace, postgres };
        release
            .helm(&format!("install preheat {root}/deploy/chart --wait --timeout 3m --values -"), &values.to_string());
        release
    }

    pub(super) fn set(&self, value: &str) {
        self.helm(&format!("upgrade preheat {ROOT}/deploy/chart --wait --timeout 3m --reuse-values --set {value}"), "");
    }

    /// Gets a path of the dashboard's API, which listens only on the pod's loopback address.
    pub(super) fn console(&self, component: &str, path: &str) -> Value {
        let exec = |words: &[&str]| {
            let target = format!("deploy/preheat-{component}");
            run("kubectl", &[&["--namespace", self.namespace.0, "exec", &target, "--"], words].concat(), "")
        };
        let url = exec(&["preheat", "dashboard"]);
        let (address, token) = url.trim().split_once("/#token=").unwrap();
        let login = format!("Authorization: Bearer {token}");
        exec(&["busybox", "wget", "-qO-", "--header", &login, &format!("{address}/api/{path}")]).parse().unwrap()
    }

    pub(super) fn uninstall(&self) {
        self.helm("uninstall preheat --timeout 2m", "");
    }

    pub(super) fn helm(&self, arguments: &str, input: &str) {
        run("helm", &Vec::from_iter(arguments.split(' ').chain(["--namespace", self.namespace.0])), input);
    }

    /// Returns the URL of the gateways' Service, once it is ready.
    pub(super) fn url(&self) -> String {
        let url = format!(
            "http://{}",
            self.namespace.get("v1/services/preheat-gateway")["spec"]["clusterIP"].as_str().unwrap()
        );
        eventually("the Service", || call(&format!("{url}/readyz")).is_ok_and(|reply| reply.status == 200));
        url
    }

    /// Returns the name and address of each of the component's pods that is not terminating.
    pub(super) fn pods(&self, component: &str) -> Vec<(String, String)> {
        let pods = self.namespace.items(&format!("v1/pods?labelSelector=app.kubernetes.io/component={component}"));
        let staying = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        staying
            .filter_map(|pod| Some((pod["metadata"]["name"].as_str()?.into(), pod["status"]["podIP"].as_str()?.into())))
            .collect()
    }

    pub(super) fn status(&self) -> String {
        self.namespace.kubectl("exec deploy/preheat-scaler -- preheat status")
    }
}

/// Returns the value of a series, or `None` if the server lacks the series or does not answer.
pub(super) fn metric(address: &str, series: &str) -> Option<f64> {
    call(&format!("http://{address}/metrics"))
        .ok()?
        .body
        .lines()
        .find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
}
