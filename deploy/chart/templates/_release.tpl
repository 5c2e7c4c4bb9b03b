{{/*
The hook events at which `preheat release` runs for the whole release. A rollback to a read-only revision needs the
hook, because the scaler then loses the rights to remove its floors. An upgrade keeps those rights, unless the chart is
rendered without cluster access.
*/}}
{{- define "preheat.releaseEvents" -}}
post-delete
{{- if and .Values.knative.enabled (not (include "preheat.writes" .)) -}}
,post-rollback{{ if not (lookup "v1" "ServiceAccount" .Release.Namespace "default") }},post-upgrade{{ end }}
{{- end }}
{{- end }}

{{/* Takes (list EVENTS WEIGHT). */}}
{{- define "preheat.hook" -}}
annotations:
  helm.sh/hook: {{ first . }}
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{/* Takes a config file, and returns a JSON list of its components that leave something behind in the cluster. */}}
{{- define "preheat.parts" -}}
{{- $gateway := ternary "" "gateway" (contains "\n[prometheus]\n" .) }}
{{- $knative := ternary "knative" "" (contains "\n[knative]\n" .) }}
{{- list $gateway $knative (ternary "placer" "" (contains "\n[placer]\n" .)) | compact | toJson }}
{{- end }}

{{/* A hook that runs `preheat release`, with its rights. Takes root, account, events, config and namespaces. */}}
{{- define "preheat.release" -}}
{{- $name := printf "%s-%s" (include "preheat.name" .root) .account }}
{{- $parts := include "preheat.parts" .config | fromJsonArray }}
{{- /* If a namespace is gone, creating its Role fails in pre-delete, which stops the uninstall before it
  removes anything. */}}
{{- $shared := dict "root" .root "account" .account "events" (replace "post-delete" "pre-delete,post-delete" .events) }}
{{- if has "gateway" $parts }}
{{- include "preheat.grant" (merge (dict "purpose" "functions" "namespaces" .namespaces "rules" (list
  "apps deployments list"
  "apps deployments/scale patch"
)) $shared) }}
{{- end }}
{{- if has "knative" $parts }}
{{- include "preheat.grant" (merge (dict "purpose" "floors" "namespaces" .namespaces "rules" (list
  "serving.knative.dev revisions list,patch"
  "autoscaling.internal.knative.dev podautoscalers list,patch"
)) $shared) }}
{{- include "preheat.grant" (merge (dict "purpose" "knative" "namespaces" (list .root.Values.knative.namespace) "rules" (list
  "core configmaps get config-autoscaler"
)) $shared) }}
{{- end }}
{{- if has "placer" $parts }}
{{- include "preheat.grant" (merge (dict "purpose" "moving" "namespaces" .namespaces "rules" (list
  "apps deployments list,patch"
  "core pods list,delete"
)) $shared) }}
{{- include "preheat.grant" (merge (dict "purpose" "keeping" "namespaces" (list "*") "rules" (list
  "core nodes list,patch"
)) $shared) }}
{{- end }}
{{- if $parts }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  {{- include "preheat.hook" (list .events 0) | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  {{- include "preheat.hook" (list .events 0) | nindent 2 }}
data:
  preheat.toml: {{ b64enc .config }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  {{- include "preheat.hook" (list .events 1) | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      {{- include "preheat.scheduling" .root.Values.gateway | nindent 6 }}
      {{- include "preheat.pod" (list .root .account $name "") | nindent 6 }}
      containers:
        - name: release
          image: {{ ternary .root.Values.images.gateway .root.Values.images.scaler (eq .root.Values.arrangement "gateway") }}
          args: [release, --config, /etc/preheat/preheat.toml, --namespace, {{ join "," .namespaces | toJson }}]
          {{- include "preheat.container" .root | nindent 10 }}
{{- end }}
{{- end }}
