{{- if .Values.placer.enabled }}
{{- $name := printf "%s-placer" (include "preheat.name" .) }}
{{- $labels := include "preheat.labels" (list . "placer") | fromYaml | toJson }}
{{- $scheduler := .Files.Get "files/scheduler.yaml" | fromYaml }}
{{- $_ := set (first $scheduler.profiles) "schedulerName" (include "preheat.scheduler" .) }}
{{- $_ := set $scheduler "leaderElection" (dict "resourceNamespace" .Release.Namespace "resourceName" (printf "%s-scheduler" (include "preheat.scheduler" .))) }}
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ $name }} }
---
apiVersion: v1
kind: Secret
metadata: { name: {{ $name }} }
data:
  preheat.toml: {{ include "preheat.placerConfig" (list . "placer") | b64enc }}
  allowed-images: {{ join "\n" .Values.placer.allowedImages | b64enc | quote }}
  scheduler.yaml: {{ toYaml $scheduler | b64enc }}
---
apiVersion: v1
kind: Service
metadata: { name: {{ $name }}, labels: {{ $labels }} }
spec:
  selector: {{ $labels }}
  ports: [{ name: webhook, port: 443, targetPort: 10250 }]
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
  replicas: {{ .Values.placer.replicas }}
  selector: { matchLabels: {{ $labels }} }
  strategy: { rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } }
  template:
    {{- $image := ternary .Values.images.scaler .Values.images.gateway (eq (toString .Values.placer.settings.lstm) "true") }}
    {{- include "preheat.placerPod" (dict "root" . "component" "placer" "image" $image "args" (list "place" "serve") "values" .Values.placer) | nindent 4 }}
        - name: scheduler
          image: {{ required "the placer needs images.scheduler: the kube-scheduler image of your cluster's version" .Values.images.scheduler }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          command: [kube-scheduler, --config, /etc/preheat/scheduler.yaml, --secure-port, "0"]
          resources: {{ toJson .Values.placer.resources }}
          securityContext: { runAsUser: 65532, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          # The leading scheduler is restarted if its placer is down, so that the other replica takes over.
          livenessProbe: { httpGet: { path: /healthz, port: 9091 }, initialDelaySeconds: 20, periodSeconds: 5, timeoutSeconds: 5 }
          volumeMounts: [{ name: config, mountPath: /etc/preheat, readOnly: true }]
{{- end }}
