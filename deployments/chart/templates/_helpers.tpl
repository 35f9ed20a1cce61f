{{- define "gpufrac.selector" -}}
app.kubernetes.io/name: gpufrac
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpufrac.labels" -}}
{{ include "gpufrac.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "gpufrac.daemonSelector" -}}
{{ include "gpufrac.selector" . }}
app.kubernetes.io/component: daemon
{{- end }}

{{- define "gpufrac.configMap" -}}
{{ .Values.config.name | default .Release.Name }}
{{- end }}
