{{- $config := .Values.config }}
{{- if and $config.name $config.map }}
{{- fail "set config.name or config.map, not both" }}
{{- end }}
{{- $profiles := $config.map | default (dict "default" "version: v1") }}
{{- if and (not $config.name) $config.default (not (hasKey $profiles $config.default)) }}
{{- fail (printf "config.default is %q, but config.map has no such profile" $config.default) }}
{{- end }}
{{- if not $config.name }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpufrac.labels" . | nindent 4 }}
data:
  {{- range $name, $profile := $profiles }}
  {{- $text := kindIs "string" $profile | ternary $profile (toYaml $profile) }}
  {{- dict $name (printf "%s\n" (trimSuffix "\n" $text)) | toYaml | nindent 2 }}
  {{- end }}
{{- end }}
