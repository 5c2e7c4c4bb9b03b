{{/* Gives an account rules in some namespaces. Takes root, account, purpose, namespaces, rules, and for a hook its events. */}}
{{- define "preheat.grant" -}}
{{- $account := printf "%s-%s" (include "preheat.name" .root) .account }}
{{- $isEverywhere := has "*" .namespaces }}
{{- $kind := ternary "ClusterRole" "Role" $isEverywhere }}
{{- range ternary (list "") (uniq .namespaces) $isEverywhere }}
{{- $metadata := dict "name" (printf "%s.%s.%s" $account $.root.Release.Namespace $.purpose) }}
{{- if . }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- with $.events }}{{ $_ := merge $metadata (include "preheat.hook" (list . 0) | fromYaml) }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules:
  {{- range $.rules }}
  {{- $words := splitList " " . }}
  - apiGroups: [{{ index $words 0 | replace "core" "" | quote }}]
    resources: [{{ index $words 1 }}]
    verbs: [{{ index $words 2 }}]
    {{- if gt (len $words) 3 }}
    resourceNames: [{{ index $words 3 }}]
    {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }} }
subjects: [{ kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.root.Release.Namespace }} }]
{{- end }}
{{- end }}
