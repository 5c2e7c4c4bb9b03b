{{- if eq .Values.arrangement "gateway" }}
{{- $name := printf "%s-gateway" (include "preheat.name" .) }}
{{- $labels := include "preheat.labels" (list . "gateway") | fromYaml | toJson }}
{{- if not .Values.gateway.stateSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata: { name: {{ $name }} }
data:
  {{- range list "admin-password" "peer-key" "console-token" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 32 | b64enc) }}
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ $name }} }
---
apiVersion: v1
kind: Service
metadata: { name: {{ $name }}, labels: {{ $labels }}, annotations: {{ toJson .Values.gateway.service.annotations }} }
spec:
  type: {{ .Values.gateway.service.type }}
  selector: {{ $labels }}
  ports: [{ name: http, port: {{ .Values.gateway.service.port }}, targetPort: http }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: {{ $name }} }
spec:
  maxUnavailable: 1
  selector: { matchLabels: {{ $labels }} }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: {{ $name }}, labels: {{ $labels }} }
spec:
  replicas: {{ .Values.gateway.replicas }}
  selector: { matchLabels: {{ $labels }} }
  strategy: { rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } }
  template:
    metadata:
      labels: {{ $labels }}
      annotations: { checksum/config: {{ include "preheat.checksum" . }} }
    spec:
      terminationGracePeriodSeconds: {{ .Values.gateway.graceSeconds }}
      {{- include "preheat.scheduling" .Values.gateway | nindent 6 }}
      topologySpreadConstraints:
        - { maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: { matchLabels: {{ $labels }} } }
      {{- include "preheat.pod" (list . "gateway" (printf "%s-config" (include "preheat.name" .)) "") | nindent 6 }}
        - { name: state, secret: { secretName: {{ .Values.gateway.stateSecret | default $name }}, defaultMode: 288 } }
      containers:
        - name: gateway
          image: {{ .Values.images.gateway }}
          ports: [{ name: http, containerPort: 8080 }]
          resources: {{ toJson .Values.gateway.resources }}
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 2, timeoutSeconds: 3 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5, failureThreshold: 6 }
          {{- include "preheat.container" . | nindent 10 }}
            - { name: state, mountPath: /etc/preheat-state, readOnly: true }
{{- end }}
