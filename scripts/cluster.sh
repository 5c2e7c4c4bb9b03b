#!/usr/bin/env bash
# Runs a command against a real, temporary Kubernetes cluster, which is removed when the command ends. It needs root.
# Usage: cluster.sh [--no-node] COMMAND...
#
# Everything runs in new network, mount and process namespaces, so nothing outside is reached or changed.
# The command gets $KUBECONFIG, and in $PREHEAT_CLUSTER the logs, containerd.sock and audit.log.
set -euo pipefail

readonly HOST=192.0.2.1 SERVICES=198.51.100 PODS=203.0.113.0/24

if [ -z "${PREHEAT_CLUSTER:-}" ]; then
  ((EUID == 0)) || { echo "cluster.sh needs root, for its namespaces." >&2; exit 1; }
  PATH=$("$(dirname "$0")/kubernetes.sh"):$PATH:/usr/sbin
  PREHEAT_CLUSTER=$(mktemp -d)
  trap 'rm -rf "$PREHEAT_CLUSTER"' EXIT
  export PREHEAT_CLUSTER KUBECONFIG=$PREHEAT_CLUSTER/kubeconfig KUBECACHEDIR=$PREHEAT_CLUSTER/cache
  unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
  exit
fi

launch() { { "$@" </dev/null >"$1.log" 2>&1 || touch ended; } & }

until_true() {
  local deadline=$((SECONDS + 90))
  while ((SECONDS < deadline)) && [ ! -e ended ]; do
    "$@" >/dev/null 2>&1 && return
    sleep 0.2
  done
  tail --lines 5 ./*.log >&2
  echo "cluster.sh: gave up waiting for: $*" >&2
  return 1
}

# rustls does not accept a CA certificate as a server's certificate, so this makes one of each.
make_credentials() {
  local request=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
  "${request[@]}" -subj /CN=authority -keyout ca.key -out ca.crt 2>/dev/null
  "${request[@]}" -subj /O=system:masters/CN=server -CA ca.crt -CAkey ca.key -keyout server.key -out server.crt \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$HOST,IP:$SERVICES.1" 2>/dev/null
  local user token
  for user in admin audited; do
    token=$(openssl rand -hex 16)
    echo "$token,$user,$user,system:masters" >>tokens.csv
    kubectl config set-credentials "$user" --token "$token"
    kubectl config set-context "$user" --cluster test --user "$user"
  done >/dev/null
  kubectl config set-cluster test --server "https://$HOST:6443" --certificate-authority "$PWD/ca.crt" --embed-certs >/dev/null
  kubectl config use-context admin >/dev/null
}

start_control_plane() {
  printf '%s\n' 'apiVersion: audit.k8s.io/v1' 'kind: Policy' 'omitStages: [RequestReceived]' \
    'rules: [{level: Metadata, users: [audited]}]' >audit.yaml
  launch etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380
  launch kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $HOST --advertise-address $HOST \
    --service-cluster-ip-range $SERVICES.0/24 --authorization-mode RBAC --token-auth-file tokens.csv \
    --tls-cert-file server.crt --tls-private-key-file server.key --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate server.crt --kubelet-client-key server.key --audit-policy-file audit.yaml --audit-log-path audit.log \
    --service-account-issuer test --service-account-key-file ca.crt --service-account-signing-key-file ca.key
  until_true kubectl get --raw /readyz
  local common=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0 --kube-api-qps 500 --kube-api-burst 1000)
  launch kube-controller-manager "${common[@]}" --service-account-private-key-file ca.key --root-ca-file ca.crt \
    --controllers '*,-node-lifecycle-controller' --flex-volume-plugin-dir "$PWD/plugins"
  launch kube-scheduler "${common[@]}"
  until_true kubectl get serviceaccount default
}

# Protects the host, since the node's programs use fixed paths and the kubelet would change three kernel settings.
hide_host() {
  touch docker.sock
  mount --bind /run/docker.sock docker.sock
  export DOCKER_HOST=unix://$PWD/docker.sock
  local folder setting
  for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
  for setting in vm/overcommit_memory:1 kernel/panic:10 kernel/panic_on_oops:1; do
    echo "${setting#*:}" >"/run/${setting//\//-}"
    mount --bind "/run/${setting//\//-}" "/proc/sys/${setting%:*}"
  done
}

# The node runs without cgroups, so pods' limits are not applied. There is no cluster DNS.
start_node() {
  hide_host
  mkdir cni
  cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods",
 "plugins": [{"type": "bridge", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "$PODS"}}]}
END
  cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
grpc.address = "$PWD/containerd.sock"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "preheat-test-pause:1"
disable_cgroup = true
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni" }
END
  cat >kubelet.yaml <<END
---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, address: $HOST, resolvConf: "",
 containerRuntimeEndpoint: "unix://$PWD/containerd.sock", volumePluginDir: $PWD/plugins,
 authentication: {x509: {clientCAFile: $PWD/ca.crt}}, protectKernelDefaults: true, failSwapOn: false,
 cgroupsPerQOS: false, enforceNodeAllocatable: [], oomScoreAdj: 0, maxOpenFiles: $(ulimit -Hn),
 makeIPTablesUtilChains: false, imageGCHighThresholdPercent: 100, evictionHard: {memory.available: 100Mi}}
END
  launch containerd --config containerd.toml
  until_true test -S containerd.sock
  tar --create --directory /bin busybox | docker import --change 'ENTRYPOINT ["/busybox", "sleep", "1000d"]' - preheat-test-pause:1 >/dev/null
  docker save preheat-test-pause:1 | ctr --address containerd.sock --namespace k8s.io images import - >/dev/null
  docker rmi preheat-test-pause:1 >/dev/null
  launch kubelet --config kubelet.yaml --kubeconfig kubeconfig --hostname-override node --node-ip $HOST
  ip route add $SERVICES.0/24 dev lo src $HOST
  launch kube-proxy --kubeconfig kubeconfig --hostname-override node --proxy-mode nftables --cluster-cidr $PODS --masquerade-all \
    --oom-score-adj 0 --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
  until_true kubectl wait --for condition=Ready --timeout 5s node/node
  kubectl taint node node node.kubernetes.io/not-ready- >/dev/null 2>&1 || true
}

pushd "$PREHEAT_CLUSTER" >/dev/null
ip link set lo up
ip address add $HOST/24 dev lo
make_credentials
start_control_plane
if [ "$1" = --no-node ]; then shift; else start_node; fi
popd >/dev/null
"$@"
