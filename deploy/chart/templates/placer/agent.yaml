{{- if .Values.placer.enabled }}
{{- $name := printf "%s-agent" (include "preheat.name" .) }}
{{- $labels := include "preheat.labels" (list . "agent") | fromYaml | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ $name }} }
---
apiVersion: v1
kind: Secret
metadata: { name: {{ $name }} }
data:
  preheat.toml: {{ include "preheat.placerConfig" (list . "agent") | b64enc }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: {{ $name }}, labels: {{ $labels }} }
spec:
  selector: { matchLabels: {{ $labels }} }
  updateStrategy: { rollingUpdate: { maxUnavailable: 10% } }
  template:
    {{- $volumes := list (dict "name" "proc" "hostPath" (dict "path" "/proc")) (dict "name" "cgroups" "hostPath" (dict "path" "/sys/fs/cgroup")) }}
    {{- $args := list "place" "agent" "--node" "$(NODE_NAME)" }}
    {{- include "preheat.placerPod" (dict "root" . "component" "agent" "image" .Values.images.gateway "args" $args "values" .Values.placer.agent "volumes" $volumes) | nindent 4 }}
            - { name: proc, mountPath: /host/proc, readOnly: true }
            - { name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: true }
{{- end }}
