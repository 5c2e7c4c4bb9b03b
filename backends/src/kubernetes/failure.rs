//! Why a Deployment's pods do not come up, where waiting will not help.

use preheat_cluster::{Cluster, Object};

use super::Workload;

const HOPELESS: [&str; 8] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
];

/// One cause for each such pod.
pub(super) async fn causes(cluster: Cluster, workload: Workload) -> Vec<String> {
    let pods = workload.pods(&cluster).await.unwrap_or_default();
    pods.iter().filter(|pod| !pod.is_deleting).filter_map(cause).collect()
}

fn cause(pod: &Object) -> Option<String> {
    pod.list("/status/initContainerStatuses").iter().chain(pod.list("/status/containerStatuses")).find_map(
        |container| {
            let (name, state) = (&pod.key.name, &container["state"]);
            let reason = state["waiting"]["reason"].as_str().filter(|reason| HOPELESS.contains(reason));
            let ended =
                state["terminated"]["exitCode"].as_i64().filter(|code| *code != 0 && container["restartCount"] != 0);
            match (reason, ended.or(container["lastState"]["terminated"]["exitCode"].as_i64())) {
                (Some("CrashLoopBackOff"), Some(code)) => {
                    Some(format!("the pod {name} keeps ending with exit code {code}"))
                }
                (Some(reason), _) => Some(format!("the pod {name} is in {reason}")),
                (None, _) => ended.map(|code| format!("the pod {name} keeps ending with exit code {code}")),
            }
        },
    )
}
