{{/*
The name of the claim that holds a component's SQLite database, or nothing if it has none. Takes (list ROOT COMPONENT).
By default, the claim is left out only if the cluster is known to have no storage for it, as the pod would never start.
*/}}
{{- define "preheat.claimName" -}}
{{- $ := first . }}
{{- $name := printf "%s-%s" (include "preheat.name" $) (last .) }}
{{- $values := $.Values.persistence | default dict }}
{{- $wish := dig "enabled" "auto" $values | toString }}
{{- if not (has $wish (list "auto" "true" "false")) }}{{ fail "persistence.enabled must be auto, true or false" }}{{ end }}
{{- if or $.Values.database.url (eq $wish "false") }}
{{- else if or (eq $wish "true") $values.storageClass (lookup "v1" "PersistentVolumeClaim" $.Release.Namespace $name) }}{{ $name }}
{{- else }}
{{- $hasStorage := not (lookup "v1" "Namespace" "" "kube-system") }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- if eq (dig "metadata" "annotations" "storageclass.kubernetes.io/is-default-class" "" .) "true" }}{{ $hasStorage = true }}{{ end }}
{{- end }}
{{- if not $hasStorage }}
{{- range (lookup "v1" "PersistentVolume" "" "").items }}
{{- $isFree := or (not .spec.claimRef) (and (eq .spec.claimRef.name $name) (eq .spec.claimRef.namespace $.Release.Namespace)) }}
{{- if and $isFree (not .spec.storageClassName) }}{{ $hasStorage = true }}{{ end }}
{{- end }}
{{- end }}
{{- if $hasStorage }}{{ $name }}{{ end }}
{{- end }}
{{- end }}

{{/* A PersistentVolumeClaim, or nothing if NAME is empty. Takes (list ROOT NAME). */}}
{{- define "preheat.claim" -}}
{{- $values := (first .).Values.persistence | default dict }}
{{- with last . }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: {{ . }} }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: {{ $values.size | default "2Gi" }} } }
  {{- with $values.storageClass }}
  storageClassName: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
