{{/* Renders a table of strings and lists, which look the same in JSON and TOML. Empty values are left out. */}}
{{- define "preheat.keys" -}}
{{- range $key, $value := . }}
{{- if kindIs "map" $value }}
{{- range $inner, $text := $value }}
{{ $key }}.{{ toJson $inner }} = {{ $text | toString | toJson }}
{{- end }}
{{- else if $value }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* The query preset from the values, or else the platform's preset. KEDA counts no calls itself. */}}
{{- define "preheat.queries" -}}
{{- if .Values.prometheus.queries }}{{ .Values.prometheus.queries }}
{{- else if .Values.prometheus.calls }}
{{- else if and .Values.knative.enabled .Values.openfaas }}{{ fail "with both Knative and OpenFaaS, set prometheus.queries or prometheus.calls" }}
{{- else if .Values.knative.enabled }}knative
{{- else if .Values.openfaas }}openfaas
{{- else }}ingress-nginx
{{- end }}
{{- end }}

{{- define "preheat.config" -}}
{{- $isGateway := eq .Values.arrangement "gateway" -}}
{{- if not (or $isGateway (eq .Values.arrangement "sidecar")) }}{{ fail "arrangement must be gateway or sidecar" }}{{ end -}}
{{- if $isGateway -}}
listen = "[::]:8080"
state_folder = "/etc/preheat-state"
database = {{ required "gateways need a Postgres database: set database.url" .Values.database.url | toJson }}
{{- else -}}
{{- if not (or .Values.knative.enabled .Values.keda.enabled .Values.openfaas) }}{{ fail "a sidecar needs knative.enabled, keda.enabled or openfaas.url" }}{{ end -}}
state_folder = "/var/lib/preheat/state"
database = {{ .Values.database.url | default "sqlite:///var/lib/preheat/preheat.db" | toJson }}
{{- end }}
{{ .Values.config }}
[scaler]
mode = "{{ include "preheat.mode" . }}"
listen = "[::]:9091"
slot = {{ toJson .Values.scaler.slot }}
device = {{ ternary "cuda" "cpu" .Values.scaler.gpu.enabled | toJson }}
{{- include "preheat.keys" .Values.scaler.settings }}

[kubernetes]
namespaces = {{ include "preheat.namespaces" . }}
lease = "{{ include "preheat.name" . }}-scaler"
elect = {{ ne (include "preheat.writes" .) "" }}
{{- if $isGateway }}
gateways = "{{ include "preheat.name" . }}-gateway"
{{- include "preheat.keys" (dict "deploy_to" .Values.gateway.deployTo "domains" .Values.gateway.domains) }}
{{- else }}

[prometheus]
{{- $_ := required "a sidecar needs prometheus.url" .Values.prometheus.url }}
{{- include "preheat.keys" (set (deepCopy .Values.prometheus) "queries" (include "preheat.queries" .)) }}
{{- end }}

[floors]
{{- include "preheat.keys" .Values.floors }}
{{- if .Values.knative.enabled }}

[knative]
{{- if not (kindIs "string" .Values.knative.version) }}{{ fail "quote knative.version, or 1.30 is read as 1.3" }}{{ end }}
{{- include "preheat.keys" (dict "namespace" .Values.knative.namespace "version" .Values.knative.version) }}
{{- end }}
{{- if .Values.keda.enabled }}

[keda]
listen = "[::]:9092"
{{- end }}
{{- if .Values.placer.enabled }}

[placer]
scheduler = {{ include "preheat.scheduler" . | toJson }}
{{- end }}
{{- with .Values.openfaas }}

[openfaas]
{{- include "preheat.keys" . }}
{{- end }}
{{ end }}

{{- define "preheat.scheduler" -}}
{{ .Values.placer.settings.scheduler | default (include "preheat.name" .) }}
{{- end }}

{{/* Takes (list ROOT COMPONENT). Only the aggregator is given the database. */}}
{{- define "preheat.placerConfig" -}}
{{- $ := first . }}
{{- $name := include "preheat.name" $ }}
{{- $database := ternary $.Values.database.url "" (eq (last .) "aggregator") }}
{{- $host := $.Values.placer.aggregatorService.clusterIP | default (printf "%s-aggregator" $name) }}
{{- $given := merge (dict) $.Values.placer.settings (dict
  "scheduler" (include "preheat.scheduler" $)
  "aggregator" ($.Values.placer.aggregator | default (printf (ternary "[%s]:9095" "%s:9095" (contains ":" $host)) $host))
) }}
database = {{ $database | default "sqlite:///var/lib/preheat/preheat.db" | toJson }}
[kubernetes]
namespaces = {{ include "preheat.namespaces" $ }}
[placer]
listen = "[::]:9091"
{{- /* The firewall of a private GKE cluster lets the API server reach pods only on 443 and 10250. */}}
webhook_listen = "[::]:10250"
agent_listen = "[::]:9094"
aggregator_listen = "[::]:9095"
host_root = "/host"
tls = { certificate = "/etc/preheat-tls/tls.crt", key = "/etc/preheat-tls/tls.key", ca_file = "/etc/preheat-tls/ca.crt" }
{{- if $.Values.placer.allowedImages }}
images_file = "allowed-images"
{{- end }}
{{- range $key, $value := $given }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{ end }}
