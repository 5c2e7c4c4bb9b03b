{{- /* After an uninstall or a rollback, the gateways and the scaler can write no more, so a job undoes their work. */}}
{{- $config := include "preheat.config" . }}
{{- $watched := include "preheat.namespaces" . | fromJsonArray }}
{{- include "preheat.release" (dict "root" . "account" "release" "events" (include "preheat.releaseEvents" .) "config" $config "namespaces" $watched) }}

{{- /* The same goes for the namespaces and the parts that an upgrade drops. That job gets the config from before it. */}}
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
