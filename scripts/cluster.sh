#!/usr/bin/env bash
# Runs a command against a real, temporary Kubernetes cluster, which is removed when the command ends. It needs root.
# Usage: cluster.sh [--no-node | --three-nodes] COMMAND...
#
# Everything runs in new network, mount and process namespaces, so nothing outside is reached or changed. By default
# there is one node, which shares those namespaces. With --three-nodes, each node has its own, as machine.sh explains.
# The command gets $KUBECONFIG, and in $PREHEAT_CLUSTER the logs, audit.log and a folder for each node.
set -euo pipefail

scripts=$(cd "$(dirname "$0")" && pwd)
readonly HOST=192.0.2.1 SERVICES=198.51.100 PODS=203.0.113

if [ -z "${PREHEAT_CLUSTER:-}" ]; then
  ((EUID == 0)) || { echo "cluster.sh needs root, for its namespaces." >&2; exit 1; }
  PATH=$("$scripts/kubernetes.sh"):$PATH:/usr/sbin
  PREHEAT_CLUSTER=$(mktemp -d)
  trap '"$scripts/machine.sh" clean; rm -rf "$PREHEAT_CLUSTER"' EXIT
  export PREHEAT_CLUSTER KUBECONFIG=$PREHEAT_CLUSTER/kubeconfig KUBECACHEDIR=$PREHEAT_CLUSTER/cache
  unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
  exit
fi

launch() { { "$@" </dev/null >>"${1##*/}.log" 2>&1 || touch ended; } & }

until_true() {
  local deadline=$((SECONDS + 90))
  while ((SECONDS < deadline)) && [ ! -e ended ]; do
    "$@" >/dev/null 2>&1 && return
    sleep 0.2
  done
  find . -maxdepth 2 -name '*.log' -exec tail --lines 5 {} + >&2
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

# Takes the list of controllers to run.
start_control_plane() {
  printf '%s\n' 'apiVersion: audit.k8s.io/v1' 'kind: Policy' 'omitStages: [RequestReceived]' \
    'rules: [{level: Metadata, users: [audited]}]' >audit.yaml
  launch etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380
  launch kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $HOST --advertise-address $HOST \
    --service-cluster-ip-range $SERVICES.0/24 --authorization-mode RBAC --token-auth-file tokens.csv \
    --tls-cert-file server.crt --tls-private-key-file server.key --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate server.crt --kubelet-client-key server.key --audit-policy-file audit.yaml --audit-log-path audit.log \
    --requestheader-client-ca-file ca.crt --requestheader-allowed-names server --requestheader-username-headers X-Remote-User \
    --requestheader-group-headers X-Remote-Group --proxy-client-cert-file server.crt --proxy-client-key-file server.key \
    --enable-aggregator-routing --service-account-issuer test --service-account-key-file ca.crt --service-account-signing-key-file ca.key
  until_true kubectl get --raw /readyz
  local common=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0 --kube-api-qps 500 --kube-api-burst 1000)
  launch kube-controller-manager "${common[@]}" --service-account-private-key-file ca.key --root-ca-file ca.crt \
    --controllers "$1" --flex-volume-plugin-dir "$PWD/plugins"
  launch kube-scheduler "${common[@]}"
  until_true kubectl get serviceaccount default
}

# Takes the interface that has the control plane's address.
prepare_nodes() {
  touch docker.sock
  mount --bind /run/docker.sock docker.sock
  export DOCKER_HOST=unix://$PWD/docker.sock
  "$scripts/node.sh" hide-host
  tar --create --directory /bin busybox | docker import --change 'ENTRYPOINT ["/busybox", "sleep", "1000d"]' - preheat-test-pause:1 >/dev/null
  docker save --output pause.tar preheat-test-pause:1
  docker rmi preheat-test-pause:1 >/dev/null
  # A Service's address needs some route before kube-proxy rewrites it.
  ip route add $SERVICES.0/24 dev "$1" src $HOST
  launch "$scripts/node.sh" proxy control-plane
}

start_one_node() {
  prepare_nodes lo
  launch "$scripts/node.sh" node node $HOST $PODS.0/24
  until_true kubectl wait --for condition=Ready --timeout 5s node/node
  kubectl taint node node node.kubernetes.io/not-ready- >/dev/null 2>&1 || true
}

start_three_nodes() {
  prepare_nodes nodes
  local number
  for number in 1 2 3; do
    ip route add $PODS.$((64 * number))/26 via "$HOST$number"
    "$scripts/machine.sh" start $number
  done
  until_true kubectl wait --for condition=Ready --timeout 5s node/node-{1,2,3}
}

pushd "$PREHEAT_CLUSTER" >/dev/null
ip link set lo up
make_credentials
if [ "$1" = --three-nodes ]; then
  ip link add nodes address 02:00:00:00:00:01 up type bridge
  ip address add $HOST/24 dev nodes
  start_control_plane '*'
else
  # The whole network is local, so that made-up pods can have addresses. Made-up nodes send no heartbeats.
  ip address add $HOST/24 dev lo
  start_control_plane '*,-node-lifecycle-controller'
fi
case $1 in
  --no-node) shift ;;
  --three-nodes) shift && start_three_nodes ;;
  *) start_one_node ;;
esac
popd >/dev/null
"$@"
