{{- /* After an uninstall, when the gateways and the scaler can write no more: `preheat release`. */}}
{{- if or (eq .Values.arrangement "gateway") .Values.knative.enabled .Values.placer.enabled }}
{{- $name := printf "%s-release" (include "preheat.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  {{- include "preheat.hook" 0 | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  {{- include "preheat.hook" 0 | nindent 2 }}
data:
  preheat.toml: {{ include "preheat.config" . | b64enc }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  {{- include "preheat.hook" 1 | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {{ toJson .Values.gateway.nodeSelector }}
      tolerations: {{ toJson .Values.gateway.tolerations }}
      {{- include "preheat.pod" (list . "release" $name) | nindent 6 }}
      containers:
        - name: release
          image: {{ ternary .Values.images.gateway .Values.images.scaler (eq .Values.arrangement "gateway") }}
          args: [release, --config, /etc/preheat/preheat.toml]
          {{- include "preheat.container" . | nindent 10 }}
{{- end }}
