# gateway: our gateways front annotated Deployments. sidecar: the scaler alone sets another platform's floors.
arrangement: gateway
# on, shadow (change nothing, and report what would be saved) or off. By default a sidecar is in shadow, and gateways on.
mode: ""
# A sidecar that has never been on may only read. true gives it the rights of `on` in any mode, so that one service can
# be switched on by itself.
writable: false
# Where functions or Knative services are looked for. By default the release's own; ["*"] is all.
namespaces: []

images:
  gateway: preheat-gateway:0.1.0
  scaler: preheat-scaler:0.1.0
  # For the placer: Kubernetes' own kube-scheduler image, of your cluster's version.
  scheduler: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

database:
  # postgres://USER@HOST/NAME. Gateways need one. Without it a sidecar and the aggregator use SQLite.
  url: ""
  # A Secret with the key `password`.
  passwordSecret: ""

# A volume for each SQLite database, which keeps savings and what has been learnt when a pod is replaced.
persistence:
  # auto, true or false. auto does without only in a cluster that has no default StorageClass and no free volume. To
  # see that, whoever installs must be allowed to list both.
  enabled: auto
  storageClass: ""
  size: 2Gi

gateway:
  replicas: 2
  # One of `namespaces`, in which the OpenFaaS API may make Deployments and Secrets. Not the release's own.
  deployTo: ""
  # The domains in which a Deployment's com.preheat.hosts may lie. Leave the gateway's own names out.
  domains: []
  # A Secret with `admin-password`, `peer-key` and `console-token`. By default one is generated, and kept through upgrades.
  stateSecret: ""
  service: { type: ClusterIP, port: 80, annotations: {} }
  # At least twice the longest drain_timeout, and 30 s more.
  graceSeconds: 90
  resources:
    requests: { cpu: 100m, memory: 128Mi }
  nodeSelector: {}
  tolerations: []
  runtimeClassName: ""

scaler:
  # One leads, and the others stand by. A sidecar has one.
  replicas: 1
  slot: 1m
  # More keys of the config's [scaler], such as `idle_price`.
  settings: {}
  # It needs an image built with DEVICE=cuda.
  gpu: { enabled: false, resource: nvidia.com/gpu }
  resources:
    requests: { cpu: 100m, memory: 384Mi }
  nodeSelector: {}
  tolerations: []
  # Such as nvidia, where the GPU's runtime is not the nodes' default.
  runtimeClassName: ""

# Q-LiTO picks the nodes of functions' and Knative's pods in `namespaces`, through a second kube-scheduler.
placer:
  enabled: false
  replicas: 2
  # The only images that it places. A name without a tag allows every version. By default it places any.
  allowedImages: []
  # More keys of the config's [placer], such as `cluster`, `energy` or `moves_per_minute`.
  settings: {}
  # HOST:PORT of another cluster's aggregator. By default this release runs one.
  aggregator: ""
  aggregatorService: { type: ClusterIP }
  # A Secret with ca.crt, and a .crt and a .key for each of placer, agent and aggregator. By default one is generated.
  tlsSecret: ""
  # Its ca.crt, as PEM. Set both where the chart is rendered without the cluster, as by Argo CD.
  caCertificate: ""
  resources:
    requests: { cpu: 100m, memory: 128Mi }
  nodeSelector: {}
  tolerations: []
  runtimeClassName: ""
  # It mounts its node's /proc and cgroups, read-only, so the release's namespace needs the PodSecurity level
  # `privileged`. Every other pod of the chart meets `restricted`.
  agent:
    resources:
      requests: { cpu: 5m, memory: 24Mi }
    nodeSelector: {}
    tolerations: [{ operator: Exists }]
    runtimeClassName: ""

# A sidecar's source of demand: the keys of the config's [prometheus].
prometheus:
  url: ""
  # By default those of the platform: knative, openfaas, or for KEDA ingress-nginx.
  queries: ""
  lag: 30s
# Secrets to mount in /etc/preheat-secrets/NAME, for a token_file, a password_file or a ca_file.
secrets: []

floors:
  # Every service in these is acted on. Elsewhere only those labelled com.preheat.enabled=true are.
  namespaces: []
knative:
  enabled: false
  namespace: knative-serving
  version: ""
  # Whether monitoring.podMonitor also scrapes the queue-proxies. Set it to false if they are scraped already.
  podMonitor: true
keda:
  enabled: false
  # Where KEDA runs. A NetworkPolicy lets only these and the release's own ask the scaler; ["*"] makes none.
  namespaces: [keda, kube-system, openshift-keda]
# The keys of the config's [openfaas].
openfaas: {}

# More of the config file, such as warm_budget_mb, [defaults] or [functions.NAME].
config: ""

monitoring:
  # The first two need the Prometheus Operator. The dashboard is a ConfigMap for Grafana's sidecar.
  podMonitor: false
  rules: false
  dashboard: false
  labels: {}
