{{- if and .Values.placer.enabled (not .Values.placer.aggregator) }}
{{- $name := printf "%s-aggregator" (include "preheat.name" .) }}
{{- $labels := include "preheat.labels" (list . "aggregator") | fromYaml }}
{{- $claim := include "preheat.claimName" (list . "aggregator") }}
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ $name }} }
automountServiceAccountToken: false
{{- include "preheat.claim" (list . $claim) }}
---
apiVersion: v1
kind: Secret
metadata: { name: {{ $name }} }
data:
  preheat.toml: {{ include "preheat.placerConfig" (list . "aggregator") | b64enc }}
---
apiVersion: v1
kind: Service
metadata: { name: {{ $name }}, labels: {{ toJson $labels }} }
spec: {{ merge (dict "selector" $labels "ports" (list (dict "name" "grpc" "port" 9095))) .Values.placer.aggregatorService | toJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: {{ $name }}, labels: {{ toJson $labels }} }
spec:
  # Placement continues while the aggregator is down, and two replicas would each keep their own table.
  replicas: 1
  strategy: { type: Recreate }
  selector: { matchLabels: {{ toJson $labels }} }
  template:
    {{- include "preheat.placerPod" (dict "root" . "component" "aggregator" "image" .Values.images.gateway "args" (list "place" "aggregator") "values" .Values.placer "claim" $claim) | nindent 4 }}
{{- end }}
