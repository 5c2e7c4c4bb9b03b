{{- define "preheat.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* Takes (list ROOT COMPONENT). */}}
{{- define "preheat.labels" -}}
app.kubernetes.io/name: preheat
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "preheat.namespaces" -}}
{{ .Values.namespaces | default (list .Release.Namespace) | toJson }}
{{- end }}

{{- define "preheat.hook" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{/* What every pod has. Takes (list ROOT COMPONENT CONFIG_SECRET). */}}
{{- define "preheat.pod" -}}
{{- $ := first . -}}
serviceAccountName: {{ include "preheat.name" $ }}-{{ index . 1 }}
enableServiceLinks: false
imagePullSecrets: {{ toJson $.Values.images.pullSecrets }}
securityContext: { runAsNonRoot: true, fsGroup: 65532, seccompProfile: { type: RuntimeDefault } }
volumes:
  - { name: config, secret: { secretName: {{ index . 2 }} } }
  - { name: data, emptyDir: {} }
  {{- range $index, $name := $.Values.secrets }}
  - { name: secret-{{ $index }}, secret: { secretName: {{ $name }}, defaultMode: 288 } }
  {{- end }}
{{- end }}

{{/* What every container has. */}}
{{- define "preheat.container" -}}
imagePullPolicy: {{ .Values.images.pullPolicy }}
securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
env:
  - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
  {{- with .Values.database.passwordSecret }}
  - { name: PGPASSWORD, valueFrom: { secretKeyRef: { name: {{ . }}, key: password, optional: true } } }
  {{- end }}
volumeMounts:
  - { name: config, mountPath: /etc/preheat, readOnly: true }
  - { name: data, mountPath: /var/lib/preheat }
  {{- range $index, $name := .Values.secrets }}
  - { name: secret-{{ $index }}, mountPath: /etc/preheat-secrets/{{ $name }}, readOnly: true }
  {{- end }}
{{- end }}
