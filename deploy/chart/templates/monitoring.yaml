{{- $name := include "preheat.name" . }}
{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: { name: {{ $name }}, labels: {{ toJson .Values.monitoring.labels }} }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: preheat, app.kubernetes.io/instance: {{ .Release.Name }} }
  podMetricsEndpoints: [{ port: http }]
{{- if and (eq .Values.arrangement "sidecar") .Values.knative.enabled .Values.knative.podMonitor }}
{{- /* A queue-proxy that pushes its metrics has nothing to scrape. */}}
{{- $export := (lookup "v1" "ConfigMap" .Values.knative.namespace "config-observability").data | default dict }}
{{- if not (has (get $export "request-metrics-protocol") (list "grpc" "http/protobuf")) }}
{{- $watched := include "preheat.namespaces" . | fromJsonArray }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: { name: {{ $name }}-queue-proxy, labels: {{ toJson .Values.monitoring.labels }} }
spec:
  namespaceSelector: {{ ternary (dict "any" true) (dict "matchNames" $watched) (has "*" $watched) | toJson }}
  selector:
    matchExpressions: [{ key: serving.knative.dev/revision, operator: Exists }]
  # The interval is half of the default `lag`. The other half allows for discovering a new pod.
  podMetricsEndpoints: [{ port: http-usermetric, interval: 15s }]
{{- end }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: { name: {{ $name }}, labels: {{ toJson .Values.monitoring.labels }} }
spec: {{ .Files.Get "files/alerts.yaml" | fromYaml | toJson }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: { name: {{ $name }}-dashboard, labels: { grafana_dashboard: "1" } }
data:
  preheat.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
