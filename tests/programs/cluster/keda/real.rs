//! Runs KEDA's own operator and metrics adapter as processes beside the control plane.

use std::fs::File;
use std::process::{Child, Command};

use serde_json::json;

use super::super::kubectl::*;
use crate::running::*;

pub(super) struct RealKeda([Child; 2]);

impl RealKeda {
    /// `source` is a checkout of KEDA, with `keda` and `keda-adapter` built in its folder `bin`.
    pub(super) fn start(source: &str, namespace: &Namespace) -> Self {
        namespace.kubectl(&format!("create --filename {source}/config/crd/bases"));
        namespace.kubectl("wait --for condition=Established customresourcedefinitions --all");
        let (cluster, kubeconfig) = (std::env::var("PREHEAT_CLUSTER").unwrap(), std::env::var("KUBECONFIG").unwrap());
        run("sh", &["-c", r#"cd "$0" && cp server.crt tls.crt && cp server.key tls.key"#, &cluster], "");
        let start = |program: &str, flags: String| {
            let mut command = Command::new(format!("{source}/bin/{program}"));
            command.args(flags.split_whitespace()).args(["--cert-dir", &cluster]);
            command
                .env("WATCH_NAMESPACE", "")
                .env("POD_NAMESPACE", namespace.0)
                .env("KEDA_CLUSTER_OBJECT_NAMESPACE", namespace.0);
            command.stderr(File::create(format!("{cluster}/{program}.log")).unwrap()).spawn().unwrap()
        };
        let operator =
            start("keda", format!("--metrics-service-bind-address {HOST}:9666 --metrics-bind-address 127.0.0.1:9667"));
        let flags = format!(
            "--metrics-service-address {HOST}:9666 --port 9668 --secure-port 9669 --lister-kubeconfig {kubeconfig}
             --authentication-kubeconfig {kubeconfig} --authorization-kubeconfig {kubeconfig}"
        );
        let keda = Self([operator, start("keda-adapter", flags)]);
        let service = json!({ "name": "keda", "namespace": namespace.0, "port": 443 });
        namespace.apply(json!([
            { "apiVersion": "v1", "kind": "Service", "metadata": { "name": "keda" }, "spec": { "ports": [{ "port": 443 }] } },
            { "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
              "metadata": { "name": "keda", "labels": { "kubernetes.io/service-name": "keda" } },
              "ports": [{ "port": 9669 }], "endpoints": [{ "addresses": [HOST], "conditions": { "ready": true } }] },
            { "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
              "metadata": { "name": "v1beta1.external.metrics.k8s.io" },
              "spec": { "group": "external.metrics.k8s.io", "version": "v1beta1", "service": service,
                        "insecureSkipTLSVerify": true, "groupPriorityMinimum": 100, "versionPriority": 100 } },
        ]));
        let path = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.external.metrics.k8s.io";
        eventually("KEDA's metrics API", || api(path)["status"]["conditions"][0]["status"] == "True");
        keda
    }
}

impl Drop for RealKeda {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| drop(child.kill().and_then(|()| child.wait())));
        if std::thread::panicking() {
            eprintln!("{}", run("sh", &["-c", r#"tail --lines 30 "$PREHEAT_CLUSTER"/keda*.log | cut -c -400"#], ""));
        }
    }
}
