{{- if .Values.placer.enabled }}
{{- if semverCompare "<1.28-0" .Capabilities.KubeVersion.Version }}{{ fail "the placer needs Kubernetes 1.28 or later" }}{{ end }}
{{- $name := printf "%s-placer" (include "preheat.name" .) }}
{{- $secret := .Values.placer.tlsSecret | default (printf "%s-tls" $name) }}
{{- $tls := (lookup "v1" "Secret" .Release.Namespace $secret).data | default dict }}
{{- if .Values.placer.tlsSecret }}
{{- with .Values.placer.caCertificate }}{{ $tls = dict "ca.crt" (b64enc .) }}{{ end }}
{{- if not $tls }}{{ fail "the webhook needs the ca.crt of placer.tlsSecret: make that Secret first, or set placer.caCertificate" }}{{ end }}
{{- else }}
{{- if .Values.placer.aggregator }}{{ fail "another cluster's aggregator needs placer.tlsSecret, from the authority that it trusts" }}{{ end }}
{{- $cluster := .Values.placer.settings.cluster | default "default" }}
{{- if ne (get $tls "cluster") (b64enc $cluster) }}
{{- $authority := genCA "preheat" 3650 }}
{{- $tls = dict "ca.crt" (b64enc $authority.Cert) "cluster" (b64enc $cluster) }}
{{- range $role, $names := dict
  "aggregator" (list "aggregator.preheat")
  "agent" (list (printf "agent.%s.preheat" $cluster))
  "placer" (list (printf "placer.%s.preheat" $cluster) (printf "%s.%s.svc" $name .Release.Namespace)) }}
{{- $pair := genSignedCert $role nil $names 3650 $authority }}
{{- $_ := merge $tls (dict (printf "%s.crt" $role) (b64enc $pair.Cert) (printf "%s.key" $role) (b64enc $pair.Key)) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: { name: {{ $secret }} }
data: {{ toJson $tls }}
{{- end }}
---
# This webhook sets the scheduler name on new pods. While the placer is down, a pod that may have a placement rule is
# rejected, and any other pod goes to the default scheduler.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: { name: {{ $name }}.{{ .Release.Namespace }} }
webhooks:
  {{- $watched := include "preheat.namespaces" . | fromJsonArray }}
  {{- $has := "(has(object.metadata.%[1]s) && '%[2]s' in object.metadata.%[1]s)" }}
  {{- $marks := list (printf $has "labels" "com.preheat.clearance") (printf $has "annotations" "com.preheat.clearance") }}
  {{- if .Values.placer.allowedImages }}
  {{- $marks = concat $marks (list (printf $has "labels" "pod-template-hash") (printf $has "labels" "com.preheat.qos") (printf $has "annotations" "com.preheat.qos")) }}
  {{- end }}
  {{- range $policy, $condition := dict "Fail" (join " || " $marks) "Ignore" (printf "!(%s)" (join " || " $marks)) }}
  - name: {{ lower $policy }}.placer.preheat
    failurePolicy: {{ $policy }}
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 3
    clientConfig:
      service: { name: {{ $name }}, namespace: {{ $.Release.Namespace }}, path: /admit }
      caBundle: {{ get $tls "ca.crt" }}
    rules: [{ operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods] }]
    matchConditions:
      - { name: rules, expression: {{ toJson $condition }} }
      - { name: undecided, expression: "object.spec.schedulerName == 'default-scheduler'" }
    objectSelector:
      matchExpressions: [{ key: app.kubernetes.io/name, operator: NotIn, values: [preheat] }]
    namespaceSelector:
      matchExpressions:
        {{- if has "*" $watched }}
        - { key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system] }
        {{- else }}
        - { key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $watched }} }
        {{- end }}
  {{- end }}
{{- end }}
