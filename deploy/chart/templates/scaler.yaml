{{- $name := printf "%s-scaler" (include "preheat.name" .) }}
{{- $labels := include "preheat.labels" (list . "scaler") | fromYaml | toJson }}
{{- $resources := deepCopy .Values.scaler.resources }}
{{- if .Values.scaler.gpu.enabled }}{{ $_ := merge $resources (dict "limits" (dict .Values.scaler.gpu.resource 1)) }}{{ end }}
{{- $isSidecar := eq .Values.arrangement "sidecar" }}
{{- if and $isSidecar (gt (int .Values.scaler.replicas) 1) }}{{ fail "a sidecar needs scaler.replicas=1: its floors stay in place while the scaler restarts" }}{{ end }}
{{- $claim := include "preheat.claimName" (list . "scaler") }}
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ $name }} }
{{- include "preheat.claim" (list . $claim) }}
{{- if .Values.keda.enabled }}
---
apiVersion: v1
kind: Service
metadata: { name: {{ $name }}, labels: {{ $labels }} }
spec:
  selector: {{ $labels }}
  ports: [{ name: grpc, port: 9092, targetPort: grpc }]
{{- $callers := dig "namespaces" (list "keda" "kube-system" "openshift-keda") .Values.keda | concat (list .Release.Namespace) | uniq }}
{{- if not (has "*" $callers) }}
---
# KEDA's protocol has no authentication, and whoever asks about a service also supplies its settings.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: {{ $name }} }
spec:
  podSelector: { matchLabels: {{ $labels }} }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 9091 }]
    - ports: [{ port: 9092 }]
      from: [{ namespaceSelector: { matchExpressions: [{ key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $callers }} }] } }]
{{- end }}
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
      {{- $plans := ternary (dict "com.preheat.plans" (include "preheat.scheduler" .)) (dict) .Values.placer.enabled }}
      labels: {{ merge $plans (fromJson $labels) | toJson }}
      annotations: { checksum/config: {{ include "preheat.checksum" . }} }
    spec:
      {{- include "preheat.scheduling" .Values.scaler | nindent 6 }}
      topologySpreadConstraints:
        - { maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: { matchLabels: {{ $labels }} } }
      {{- include "preheat.pod" (list . "scaler" (printf "%s-config" (include "preheat.name" .)) $claim) | nindent 6 }}
      containers:
        - name: scaler
          image: {{ .Values.images.scaler }}
          ports: [{ name: http, containerPort: 9091 }, { name: grpc, containerPort: 9092 }]
          resources: {{ toJson $resources }}
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 10, failureThreshold: 6 }
          {{- include "preheat.container" . | nindent 10 }}
