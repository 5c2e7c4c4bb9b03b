# With `gateway`, Preheat's gateways serve annotated Deployments. With `sidecar`, only the scaler runs, and it sets
# another platform's floors.
arrangement: gateway
# The mode: on, shadow (change nothing, and report what would be saved) or off. The default is shadow
# for a sidecar, and on for gateways.
mode: ""
# A sidecar that has never been in mode `on` has read-only access. Set this to true to grant write access in any mode,
# so that a single service can be switched on.
writable: false
# The namespaces to watch for functions or Knative services. The default is the release's namespace; ["*"] means all.
namespaces: []

images:
  gateway: preheat-gateway:0.2.0
  scaler: preheat-scaler:0.2.0
  # The placer needs Kubernetes' own kube-scheduler image, in your cluster's version.
  scheduler: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

database:
  # A URL such as postgres://USER@HOST/NAME. Gateways require one. Without it, a sidecar and the aggregator use SQLite.
  url: ""
  # The name of a Secret that holds the database password under the key `password`.
  passwordSecret: ""

# A volume for each SQLite database, which keeps savings and what has been learnt when a pod is replaced.
persistence:
  # One of auto, true or false. With auto, the volume is left out only if the cluster has no default StorageClass and no
  # free volume. To check that, the installing user must be allowed to list both.
  enabled: auto
  storageClass: ""
  size: 2Gi

gateway:
  replicas: 2
  # The namespace in which the OpenFaaS API may create Deployments and Secrets. It must be one of `namespaces`, and not
  # the release's own.
  deployTo: ""
  # The domains that a Deployment's com.preheat.hosts may use. Do not include the gateway's own host names.
  domains: []
  # The name of a Secret with `admin-password`, `peer-key` and `console-token`. By default, one is
  # generated and kept across upgrades.
  stateSecret: ""
  service: { type: ClusterIP, port: 80, annotations: {} }
  # The termination grace period. Set it to at least twice the longest drain_timeout, plus 30 seconds.
  graceSeconds: 90
  resources:
    requests: { cpu: 100m, memory: 128Mi }
  nodeSelector: {}
  tolerations: []
  runtimeClassName: ""

scaler:
  # One replica leads, and the others stand by. A sidecar must have only one.
  replicas: 1
  slot: 1m
  # More keys of the config's [scaler], such as `idle_price`.
  settings: {}
  # Using a GPU needs a scaler image built with DEVICE=cuda.
  gpu: { enabled: false, resource: nvidia.com/gpu }
  resources:
    requests: { cpu: 100m, memory: 384Mi }
  nodeSelector: {}
  tolerations: []
  # Set this, for example to nvidia, if the GPU's runtime is not the nodes' default.
  runtimeClassName: ""

# The placer uses Q-LiTO to choose nodes for function and Knative pods in `namespaces`, through a second kube-scheduler.
placer:
  enabled: false
  replicas: 2
  # The only images that the placer accepts. A name without a tag allows every version. An empty list allows any image.
  allowedImages: []
  # More keys of the config's [placer], such as `cluster`, `energy` or `moves_per_minute`.
  settings: {}
  # The HOST:PORT of another cluster's aggregator. By default, this release runs its own.
  aggregator: ""
  aggregatorService: { type: ClusterIP }
  # A Secret with ca.crt, and a .crt and a .key for each of placer, agent and aggregator. By default one is generated.
  tlsSecret: ""
  # The ca.crt of tlsSecret, as PEM. Set both if the chart is rendered without cluster access, as Argo CD does.
  caCertificate: ""
  resources:
    requests: { cpu: 100m, memory: 128Mi }
  nodeSelector: {}
  tolerations: []
  runtimeClassName: ""
  # The agent mounts its node's /proc and cgroups read-only, so the release's namespace needs the PodSecurity level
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
  # The query preset. The default follows the platform: knative, openfaas, or ingress-nginx for KEDA.
  queries: ""
  lag: 30s
# Secrets to mount in /etc/preheat-secrets/NAME, for a token_file, a password_file or a ca_file.
secrets: []

floors:
  # Preheat manages every service in these namespaces. Elsewhere it manages only those labelled
  # com.preheat.enabled=true.
  namespaces: []
knative:
  enabled: false
  namespace: knative-serving
  version: ""
  # Whether monitoring.podMonitor also scrapes the queue-proxies. Set it to false if they are scraped already.
  podMonitor: true
keda:
  enabled: false
  # The namespaces where KEDA runs. A NetworkPolicy lets only these and the release's namespace query the scaler. With
  # ["*"], no NetworkPolicy is created.
  namespaces: [keda, kube-system, openshift-keda]
# The keys of the config's [openfaas].
openfaas: {}

# Extra TOML for the config file, such as time_zone, warm_budget_mb, [defaults] or [functions.NAME].
config: ""

monitoring:
  # podMonitor and rules need the Prometheus Operator. The dashboard is a ConfigMap for Grafana's sidecar.
  podMonitor: false
  rules: false
  dashboard: false
  labels: {}
