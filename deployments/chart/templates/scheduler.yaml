{{- if .Values.scheduler.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-scheduler
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpufrac.labels" . | nindent 4 }}
data:
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {leaderElect: true, resourceNamespace: {{ .Release.Namespace | quote }}, resourceName: gpufrac-scheduler}
    percentageOfNodesToScore: 100 # the extender can judge only the nodes that it is shown
    profiles:
      - schedulerName: {{ .Values.scheduler.name | quote }}
    extenders:
      - urlPrefix: http://127.0.0.1:9401
        filterVerb: filter
        prioritizeVerb: prioritize
        preemptVerb: preempt
        bindVerb: bind
        weight: {{ .Values.scheduler.weight }}
        nodeCacheCapable: true
{{- range $role := list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  labels: {{- include "gpufrac.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ $role }}"}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}-controller, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
