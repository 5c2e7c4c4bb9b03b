{{- $name := include "preheat.name" . }}
{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: { name: {{ $name }}, labels: {{ toJson .Values.monitoring.labels }} }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: preheat, app.kubernetes.io/instance: {{ .Release.Name }} }
  podMetricsEndpoints: [{ port: http }]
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
