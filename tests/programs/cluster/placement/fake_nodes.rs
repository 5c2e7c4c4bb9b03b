//! Fake nodes: their API objects, a stand-in for their kubelets, and made-up kernel counters.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::super::kubectl::*;

/// Creates nodes. Of every ten, six are edge nodes, three are fog nodes and one is a cloud node. A taint keeps other
/// tests' pods off them.
pub(super) fn make_nodes(prefix: &str, count: usize) {
    for number in 0..count {
        let (tier, cores, trust) = match number % 10 {
            9 => ("cloud", 8, "3"),
            2 | 5 | 8 => ("fog", 4, "2"),
            _ => ("edge", 2, "1"),
        };
        let name = format!("{prefix}-{tier}-{number}");
        let labels = json!({ "zone": format!("z{}", number / 10 % 4), "com.preheat.trust": trust });
        let annotations =
            json!({ "com.preheat.bandwidth": "100M", "com.preheat.peak_watts": (12 * cores + number % 7).to_string() });
        let room = json!({ "cpu": cores.to_string(), "memory": format!("{}Gi", 2 * cores), "pods": "10" });
        let status = json!({ "capacity": room, "conditions": [{ "type": "Ready", "status": "True" }] });
        let metadata = json!({ "name": name, "labels": labels, "annotations": annotations });
        send("POST", "/api/v1/nodes", json!({ "metadata": metadata, "status": status }));
        let taints = json!([{ "key": prefix, "effect": "NoSchedule" }]);
        send("PATCH", &format!("/api/v1/nodes/{name}"), json!({ "spec": { "taints": taints } }));
    }
}

pub(super) fn mark_ready(namespace: &str, pod: &str, address: &str) {
    let status = json!({ "phase": "Running", "podIP": address, "conditions": [{ "type": "Ready", "status": "True" }] });
    send("PATCH", &format!("/api/v1/namespaces/{namespace}/pods/{pod}/status"), json!({ "status": status }));
}

/// A thread that repeats a step until this handle is dropped.
pub(super) struct Repeating(Arc<AtomicBool>);

impl Repeating {
    fn new(pause: Duration, mut step: impl FnMut() + Send + 'static) -> Self {
        let is_over = Arc::new(AtomicBool::new(false));
        let handle = Self(is_over.clone());
        std::thread::spawn(move || {
            while !is_over.load(SeqCst) {
                step();
                std::thread::sleep(pause);
            }
        });
        handle
    }

    /// Acts as the kubelets. A scheduled pod becomes ready, with an address of this machine. A deleted pod is passed to
    /// `ending` and then removed.
    pub(super) fn kubelets(namespace: &'static str, ending: impl Fn(&Value) + Send + 'static) -> Self {
        let mut addresses = (100..250).cycle();
        Self::new(Duration::from_millis(150), move || {
            let path = format!("/api/v1/namespaces/{namespace}/pods");
            for pod in api(&format!("{path}?fieldSelector=spec.nodeName!="))["items"].as_array().unwrap() {
                let name = pod["metadata"]["name"].as_str().unwrap();
                if !pod["metadata"]["deletionTimestamp"].is_null() {
                    ending(pod);
                    send("DELETE", &format!("{path}/{name}"), json!({ "gracePeriodSeconds": 0 }));
                } else if pod["status"]["phase"] != "Running" {
                    mark_ready(namespace, name, &format!("192.0.2.{}", addresses.next().unwrap()));
                }
            }
        })
    }

    /// Keeps a fake `proc` folder under `root` up to date. `load` maps the seconds since now to the cores' utilisation.
    pub(super) fn counters(root: PathBuf, cores: u64, load: impl Fn(f64) -> f64 + Send + 'static) -> Self {
        std::fs::create_dir_all(root.join("proc")).unwrap();
        std::fs::write(root.join("proc/meminfo"), "MemTotal: 4000000 kB\nMemAvailable: 3900000 kB\n").unwrap();
        let (began, mut busy, mut all) = (Instant::now(), 0.0, 0.0);
        let mut write = move || {
            let now = began.elapsed().as_secs_f64();
            (busy, all) = (busy + (1e4 * now - all) * load(now), 1e4 * now);
            let stat = format!("cpu {busy:.0} 0 0 {:.0} 0 0 0 0\n{}", all - busy, "cpu0 0\n".repeat(cores as usize));
            let _ = std::fs::write(root.join("next"), stat)
                .and_then(|()| std::fs::rename(root.join("next"), root.join("proc/stat")));
        };
        write();
        Self::new(Duration::from_millis(25), write)
    }
}

impl Drop for Repeating {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
