{{- /* After an uninstall or a rollback, the gateways and the scaler can no longer write, so a job undoes
  their changes. */}}
{{- $config := include "preheat.config" . }}
{{- $watched := include "preheat.namespaces" . | fromJsonArray }}
{{- include "preheat.release" (dict "root" . "account" "release" "events" (include "preheat.releaseEvents" .) "config" $config "namespaces" $watched) }}

{{- /* Another job does so for the namespaces and components that an upgrade drops. It uses the previous config. */}}
{{- $earlier := dig "data" "preheat.toml" "" (lookup "v1" "Secret" .Release.Namespace (printf "%s-config" (include "preheat.name" .))) | b64dec }}
{{- with regexFind "\n\\[kubernetes\\]\nnamespaces = .*" $earlier }}
{{- $dropsPart := false }}
{{- range include "preheat.parts" $earlier | fromJsonArray }}
{{- if not (has . (include "preheat.parts" $config | fromJsonArray)) }}{{ $dropsPart = true }}{{ end }}
{{- end }}
{{- $dropped := list }}
{{- range splitList " = " . | last | fromJsonArray }}
{{- $isDropped := or $dropsPart (not (or (has . $watched) (has "*" $watched))) }}
{{- if and $isDropped (or (eq . "*") (lookup "v1" "ServiceAccount" . "default")) }}{{ $dropped = append $dropped . }}{{ end }}
{{- end }}
{{- if $dropped }}
{{- include "preheat.release" (dict "root" $ "account" "upgrade" "events" "post-upgrade" "config" $earlier "namespaces" $dropped) }}
{{- end }}
{{- end }}
