{{- if .Values.admission.checkRequests }}
{{- range $name, $action := dict "requests" "Deny" "one-percent" "Warn" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {{- include "gpufrac.labels" $ | nindent 4 }}
spec:
  failurePolicy: Ignore # a convenience: the daemon refuses the same requests later
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs]}
  matchConditions:
    - name: spec-changes
      expression: oldObject == null || object.spec != oldObject.spec
  variables:
    - name: pod
      expression: >-
        request.resource.resource == 'pods' ? dyn(object).spec :
        request.resource.resource == 'cronjobs' ? dyn(object).spec.jobTemplate.spec.template.spec :
        dyn(object).spec.template.spec
    - name: limits
      expression: >-
        (variables.pod.containers + variables.pod.?initContainers.orValue([])).map(c, c.?resources.?limits.orValue({}))
    - name: fractions
      expression: >-
        variables.limits.map(l, quantity(string(l[?'nvidia.com/gpu-fraction'].orValue('0')))).filter(q, q.isInteger()).map(q, q.asInteger())
  validations:
    {{- if eq $action "Deny" }}
    - expression: variables.fractions.all(n, n <= 100 || n % 100 == 0)
      messageExpression: >-
        'nvidia.com/gpu-fraction: ' + string(variables.fractions.filter(n, n > 100 && n % 100 != 0)[0]) +
        ' can never run: ask for 1 to 100 percent of one GPU, or for whole GPUs with 200, 300 and so on'
    - expression: >-
        variables.limits.all(l, ['nvidia.com/gpu', 'nvidia.com/gpu-fraction', 'nvidia.com/gpu-memory-gib']
        .filter(name, string(l[?name].orValue('0')) != '0').size() <= 1)
      message: a container may ask for only one of nvidia.com/gpu, nvidia.com/gpu-fraction and nvidia.com/gpu-memory-gib
    {{- else }}
    - expression: variables.fractions.all(n, n != 1)
      message: "nvidia.com/gpu-fraction: 1 means 1% of a GPU; a whole GPU is 100"
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {{- include "gpufrac.labels" $ | nindent 4 }}
spec:
  policyName: {{ $.Release.Name }}-{{ $name }}
  validationActions: [{{ $action }}]
{{- end }}
{{- end }}
