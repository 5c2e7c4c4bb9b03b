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

{{/* The mode. YAML reads a bare on or off as a boolean, so booleans are converted back. */}}
{{- define "preheat.mode" -}}
{{- $given := .Values.mode | toString | lower | replace "<nil>" "" | replace "true" "on" | replace "false" "off" }}
{{- $mode := $given | default (ternary "shadow" "on" (eq .Values.arrangement "sidecar")) }}
{{- if not (has $mode (list "on" "shadow" "off")) }}{{ fail "mode must be on, shadow or off" }}{{ end -}}
{{ $mode }}
{{- end }}

{{/* Empty if the scaler may only read. A scaler that has been on keeps its rights, so that it can remove
  its floors. */}}
{{- define "preheat.writes" -}}
{{- $role := printf "%s-scaler.%s.election" (include "preheat.name" .) .Release.Namespace }}
{{- $hasWritten := lookup "rbac.authorization.k8s.io/v1" "Role" .Release.Namespace $role }}
{{- if or .Values.writable $hasWritten (eq .Values.arrangement "gateway") (eq (include "preheat.mode" .) "on") }}yes{{ end }}
{{- end }}

{{/* The config's checksum. It leaves out the mode, which running pods reload without a restart. */}}
{{- define "preheat.checksum" -}}
{{ regexReplaceAll "\\[scaler\\]\nmode = .*" (include "preheat.config" .) "" | sha256sum | quote }}
{{- end }}

{{/* The fields that choose where a pod runs. Takes a component's values. */}}
{{- define "preheat.scheduling" -}}
nodeSelector: {{ toJson .nodeSelector }}
tolerations: {{ toJson .tolerations }}
{{- with .runtimeClassName }}
runtimeClassName: {{ toJson . }}
{{- end }}
{{- end }}

{{/* The fields that all pods share. Takes (list ROOT COMPONENT CONFIG_SECRET CLAIM), where CLAIM may be empty. */}}
{{- define "preheat.pod" -}}
{{- $ := first . -}}
serviceAccountName: {{ include "preheat.name" $ }}-{{ index . 1 }}
enableServiceLinks: false
imagePullSecrets: {{ toJson $.Values.images.pullSecrets }}
securityContext: { runAsNonRoot: true, fsGroup: 65532, seccompProfile: { type: RuntimeDefault } }
volumes:
  - { name: config, secret: { secretName: {{ index . 2 }} } }
  {{- with index . 3 }}
  - { name: data, persistentVolumeClaim: { claimName: {{ . }} } }
  {{- else }}
  - { name: data, emptyDir: {} }
  {{- end }}
  {{- range $index, $name := $.Values.secrets }}
  - { name: secret-{{ $index }}, secret: { secretName: {{ $name }}, defaultMode: 288 } }
  {{- end }}
{{- end }}

{{/* The fields that all containers share. */}}
{{- define "preheat.container" -}}
imagePullPolicy: {{ .Values.images.pullPolicy }}
securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
env:
  - { name: PREHEAT_CONFIG, value: /etc/preheat/preheat.toml }
  - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
  - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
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

{{/* The pod template of a placer component, up to its last mount. Takes root, component, image and values. */}}
{{- define "preheat.placerPod" -}}
{{- $name := include "preheat.name" .root }}
{{- $labels := include "preheat.labels" (list .root .component) | fromYaml }}
{{- /* Agents run on every node, so these pods get none of the release's other Secrets. */}}
{{- $database := ternary .root.Values.database (dict) (eq .component "aggregator") }}
{{- $bare := dict "Release" .root.Release "Values" (dict "images" .root.Values.images "database" $database) }}
{{- if eq .component "agent" }}{{ $_ := set $labels "com.preheat.agent" (include "preheat.scheduler" .root) }}{{ end -}}
metadata:
  labels: {{ toJson $labels }}
  annotations: { checksum/config: {{ include "preheat.placerConfig" (list .root .component) | sha256sum | quote }} }
spec:
  {{- include "preheat.scheduling" .values | nindent 2 }}
  {{- if eq .component "placer" }}
  topologySpreadConstraints:
    - { maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: { matchLabels: {{ toJson $labels }} } }
  {{- end }}
  {{- include "preheat.pod" (list $bare .component (printf "%s-%s" $name .component) .claim) | nindent 2 }}
    - name: tls
      secret:
        secretName: {{ .root.Values.placer.tlsSecret | default (printf "%s-placer-tls" $name) }}
        defaultMode: 288
        items: [{ key: ca.crt, path: ca.crt }, { key: {{ .component }}.crt, path: tls.crt }, { key: {{ .component }}.key, path: tls.key }]
    {{- range .volumes }}
    - {{ toJson . }}
    {{- end }}
  containers:
    - name: {{ .component }}
      image: {{ .image }}
      args: {{ concat .args (list "--config" "/etc/preheat/preheat.toml") | toJson }}
      ports: [{ name: http, containerPort: 9091 }]
      resources: {{ toJson .values.resources }}
      readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 2, timeoutSeconds: 3 }
      livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5, failureThreshold: 6 }
      {{- include "preheat.container" $bare | nindent 6 }}
        - { name: tls, mountPath: /etc/preheat-tls, readOnly: true }
{{- end }}
