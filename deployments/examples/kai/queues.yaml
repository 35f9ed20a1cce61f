# These queues share six GPUs between two teams. See docs/quotas.md.
#
# KAI's queues count only nvidia.com/gpu, CPU and memory. So the policy below has every pod request CPU in proportion to its
# fraction, and the quotas are in that: 5 millicores to a percent, or 500 to a GPU. Raise both to what your nodes have for each GPU.
apiVersion: scheduling.run.ai/v2
kind: Queue
metadata: {name: teams}
spec:
  resources:
    cpu: {quota: -1, limit: -1, overQuotaWeight: 1}
    memory: {quota: -1, limit: -1, overQuotaWeight: 1}
    gpu: {quota: 0, limit: 0, overQuotaWeight: 0}
---
apiVersion: scheduling.run.ai/v2
kind: Queue
metadata: {name: audio}
spec:
  parentQueue: teams
  resources:
    # It is due two GPUs, and may borrow two more. With any weight, idle CPU would count as its due, and it would give no GPU back.
    cpu: {quota: 1000, limit: 2000, overQuotaWeight: 0}
    memory: {quota: -1, limit: -1, overQuotaWeight: 1}
    gpu: {quota: 0, limit: 0, overQuotaWeight: 0}
---
apiVersion: scheduling.run.ai/v2
kind: Queue
metadata: {name: video}
spec:
  parentQueue: teams
  resources:
    cpu: {quota: 2000, limit: -1, overQuotaWeight: 0}
    memory: {quota: -1, limit: -1, overQuotaWeight: 1}
    gpu: {quota: 0, limit: 0, overQuotaWeight: 0}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: fractions-count-in-kai}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions:
    - {name: under-kai, expression: "object.spec.schedulerName == 'kai-scheduler'"}
  variables:
    - {name: millicores, expression: "5"}
    - name: requests
      expression: "(object.spec.containers + object.spec.?initContainers.orValue([])).map(c, c.?resources.?requests.orValue({}))"
    - name: short
      expression: >-
        variables.requests.filter(r, 'nvidia.com/gpu-fraction' in r &&
        quantity(string(r.?cpu.orValue('0'))).isLessThan(quantity(string(int(r['nvidia.com/gpu-fraction']) * variables.millicores) + 'm')))
  validations:
    - expression: "variables.short == []"
      messageExpression: >-
        "KAI's queues count a fraction by its CPU; request at least cpu: " +
        string(int(variables.short[0]['nvidia.com/gpu-fraction']) * variables.millicores) + 'm beside it'
    - expression: "variables.requests.all(r, r.all(name, !name.startsWith('nvidia.com/gpu') || name in ['nvidia.com/gpu', 'nvidia.com/gpu-fraction']))"
      message: "KAI's queues cannot count GiB or replicas; ask for nvidia.com/gpu-fraction"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: fractions-count-in-kai}
spec:
  policyName: fractions-count-in-kai
  validationActions: [Deny]
