#!/usr/bin/env bash
# Runs the programs of one node of cluster.sh's cluster, in the current namespaces, until one of them ends.
# Usage: node.sh node NAME ADDRESS POD_NETWORK for containerd and the kubelet, or node.sh proxy NAME for kube-proxy.
#
# Run `node.sh hide-host` first, in a mount namespace of the node's own. It protects the host, since the node's programs
# use fixed paths and the kubelet would change three kernel settings.
#
# Pods get cgroups only if NODE_HAS_CGROUPS is true. There is no cluster DNS.
set -euo pipefail

name=${2:-}
if [ "$1" = hide-host ]; then
  for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
  for setting in vm/overcommit_memory:1 kernel/panic:10 kernel/panic_on_oops:1; do
    echo "${setting#*:}" >"/run/${setting//\//-}"
    mount --bind "/run/${setting//\//-}" "/proc/sys/${setting%:*}"
  done
  exit
elif [ "$1" = proxy ]; then
  exec kube-proxy --kubeconfig "$KUBECONFIG" --hostname-override "$name" --proxy-mode nftables \
    --cluster-cidr 203.0.113.0/24 --masquerade-all --oom-score-adj 0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
fi

address=$3 pods=$4 has_cgroups=${NODE_HAS_CGROUPS:-false}
mkdir -p "$PREHEAT_CLUSTER/$name/cni"
cd "$PREHEAT_CLUSTER/$name"
cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods",
 "plugins": [{"type": "bridge", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "$pods"}}]}
END
cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
grpc.address = "$PWD/containerd.sock"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "preheat-test-pause:1"
disable_cgroup = $("$has_cgroups" && echo false || echo true)
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni" }
END
cat >kubelet.yaml <<END
---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, address: $address, resolvConf: "",
 containerRuntimeEndpoint: "unix://$PWD/containerd.sock", volumePluginDir: $PWD/plugins,
 authentication: {x509: {clientCAFile: $PREHEAT_CLUSTER/ca.crt}}, protectKernelDefaults: true, failSwapOn: false,
 cgroupsPerQOS: $has_cgroups, enforceNodeAllocatable: [], oomScoreAdj: 0, maxOpenFiles: $(ulimit -Hn),
 makeIPTablesUtilChains: false, imageGCHighThresholdPercent: 100, evictionHard: {memory.available: 100Mi}}
END

rm -f containerd.sock
containerd --config containerd.toml >>containerd.log 2>&1 &
until [ -S containerd.sock ]; do
  kill -0 $!
  sleep 0.2
done
ctr --address containerd.sock --namespace k8s.io images import ../pause.tar >/dev/null
kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --hostname-override "$name" --node-ip "$address" >>kubelet.log 2>&1 &
wait -n
