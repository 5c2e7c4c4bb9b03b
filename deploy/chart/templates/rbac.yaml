{{- /* A rule is "GROUP RESOURCES VERBS [NAME]". */}}
{{- $watched := include "preheat.namespaces" . | fromJsonArray }}
{{- $home := list .Release.Namespace }}
{{- $lease := printf "%s-scaler" (include "preheat.name" .) }}

{{- if eq .Values.arrangement "gateway" }}
{{- include "preheat.grant" (dict "root" . "account" "gateway" "purpose" "functions" "namespaces" $watched "rules" (list
  "apps deployments get,list,watch"
  "apps deployments/scale,replicasets/scale patch"
  "apps replicasets list"
  "discovery.k8s.io endpointslices list,watch"
  "core pods list,patch"
  "core pods/log get"
  "events.k8s.io events create"
)) }}
{{- include "preheat.grant" (dict "root" . "account" "gateway" "purpose" "peers" "namespaces" $home "rules" (list
  "discovery.k8s.io endpointslices list,watch"
)) }}
{{- with .Values.gateway.deployTo }}
{{- if eq . $.Release.Namespace }}{{ fail "gateway.deployTo must not be the release's namespace, because the OpenFaaS API could then reach the release's Secrets" }}{{ end }}
{{- if not (or (has . $watched) (has "*" $watched)) }}{{ fail "gateway.deployTo must be listed in namespaces" }}{{ end }}
{{- include "preheat.grant" (dict "root" $ "account" "gateway" "purpose" "deploying" "namespaces" (list .) "rules" (list
  "apps deployments create,update,delete"
  "core services,pods create"
  "core secrets get,list,create,update,delete"
)) }}
{{- end }}
{{- end }}

{{- $writes := include "preheat.writes" . }}
{{- if $writes }}
{{- include "preheat.grant" (dict "root" . "account" "scaler" "purpose" "election" "namespaces" $home "rules" (list
  "coordination.k8s.io leases create"
  (printf "coordination.k8s.io leases get,update,patch %s" $lease)
)) }}
{{- end }}

{{- if .Values.knative.enabled }}
{{- include "preheat.grant" (dict "root" . "account" "scaler" "purpose" "watching" "namespaces" $watched "rules" (list
  "serving.knative.dev services,revisions list,watch"
  "autoscaling.internal.knative.dev podautoscalers list,watch"
)) }}
{{- if $writes }}
{{- include "preheat.grant" (dict "root" . "account" "scaler" "purpose" "floors" "namespaces" $watched "rules" (list
  "serving.knative.dev revisions patch"
  "autoscaling.internal.knative.dev podautoscalers patch"
  "events.k8s.io events create"
)) }}
{{- end }}
{{- include "preheat.grant" (dict "root" . "account" "scaler" "purpose" "knative" "namespaces" (list .Values.knative.namespace) "rules" (list
  "core configmaps get config-autoscaler,config-observability"
)) }}
{{- end }}

{{- if .Values.keda.enabled }}
{{- include "preheat.grant" (dict "root" . "account" "scaler" "purpose" "keda" "namespaces" $watched "rules" (list
  "keda.sh scaledobjects list,watch"
)) }}
{{- end }}

{{- if .Values.placer.enabled }}
{{- $scheduler := include "preheat.scheduler" . }}
{{- if eq .Values.arrangement "sidecar" }}
{{- include "preheat.grant" (dict "root" . "account" "scaler" "purpose" "dashboard" "namespaces" $watched "rules" (list "core pods list")) }}
{{- end }}
{{- include "preheat.grant" (dict "root" . "account" "placer" "purpose" "election" "namespaces" $home "rules" (list
  "coordination.k8s.io leases create"
  (printf "coordination.k8s.io leases get,update,patch %s-scheduler,%s-mover" $scheduler $scheduler)
)) }}
{{- include "preheat.grant" (dict "root" . "account" "placer" "purpose" "moving" "namespaces" $watched "rules" (list
  "apps deployments get,list,watch,patch"
  "core pods patch"
  "core pods/eviction create"
)) }}
{{- include "preheat.grant" (dict "root" . "account" "placer" "purpose" "keeping" "namespaces" (list "*") "rules" (list
  "core nodes patch"
)) }}
{{- include "preheat.grant" (dict "root" . "account" "agent" "purpose" "learning" "namespaces" (list "*") "rules" (list
  "core nodes,pods list,watch"
)) }}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: {{ include "preheat.name" $ }}-placer.{{ $.Release.Namespace }}.{{ . }} }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}" }
subjects: [{ kind: ServiceAccount, name: {{ include "preheat.name" $ }}-placer, namespace: {{ $.Release.Namespace }} }]
{{- end }}
{{- end }}
