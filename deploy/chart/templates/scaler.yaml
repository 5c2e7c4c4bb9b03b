{{- $name := printf "%s-scaler" (include "preheat.name" .) }}
{{- $labels := include "preheat.labels" (list . "scaler") | fromYaml | toJson }}
{{- $resources := deepCopy .Values.scaler.resources }}
{{- if .Values.scaler.gpu.enabled }}{{ $_ := merge $resources (dict "limits" (dict .Values.scaler.gpu.resource 1)) }}{{ end }}
{{- $isSidecar := eq .Values.arrangement "sidecar" }}
{{- if and $isSidecar (gt (int .Values.scaler.replicas) 1) }}{{ fail "a sidecar has one scaler: its floors stay while that restarts" }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ $name }} }
{{- if .Values.keda.enabled }}
---
apiVersion: v1
kind: Service
metadata: { name: {{ $name }}, labels: {{ $labels }} }
spec:
  selector: {{ $labels }}
  ports: [{ name: grpc, port: 9092, targetPort: grpc }]
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: {{ $name }}, labels: {{ $labels }} }
spec:
  replicas: {{ .Values.scaler.replicas }}
  selector: { matchLabels: {{ $labels }} }
  {{- if or $isSidecar .Values.scaler.gpu.enabled }}
  strategy: { type: Recreate }
  {{- end }}
  template:
    metadata:
      labels: {{ $labels }}
      annotations: { checksum/config: {{ include "preheat.checksum" . }} }
    spec:
      nodeSelector: {{ toJson .Values.scaler.nodeSelector }}
      tolerations: {{ toJson .Values.scaler.tolerations }}
      {{- include "preheat.pod" (list . "scaler" (printf "%s-config" (include "preheat.name" .))) | nindent 6 }}
      containers:
        - name: scaler
          image: {{ .Values.images.scaler }}
          ports: [{ name: http, containerPort: 9091 }, { name: grpc, containerPort: 9092 }]
          resources: {{ toJson $resources }}
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 10, failureThreshold: 6 }
          {{- include "preheat.container" . | nindent 10 }}
