{{- if .Values.admission.checkRequests }}
{{- /* Tests hold these lists to sharing/api/v1 and internal/foreign. */}}
{{- $userKeys := list "model" "placement" "gpus" "preempt" "pause" "interposer" "rightsize" "memory-limit" "request" "swap-after" "compute-share" "compute-limit" "latency" "gang" }}
{{- $writtenKeys := list "prefer" "pause-for" "gang-status" "gang-units" "victims" "retry" "rightsizing" "resized" "move" "status" "binding" "killed" "paused" "too-small" "denied" "scale-down-blocked" "stand-in-for" "labels" "scheduler-config" "rightsizing-policy" }}
{{- $foreignLimits := "^(nvidia[.]com/(gpumem|gpumem-percentage|gpucores|priority)|volcano[.]sh/(vgpu-(number|memory|memory-percentage|cores)|gpu-(memory|number)))$" }}
{{- $foreignSizes := "^(gpu-fraction|gpu-memory|nvidia[.]com/container[.].*[.]gpu-memory[.]request)$" }}
{{- $foreignAnnotations := "^(nvidia[.]com/((no)?use-gpu(type|uuid)|numa-bind|vgpu-mode|container[.].*)|hami[.]io/.*|kai[.]scheduler/container[.].*|volcano[.]sh/vgpu-.*|gpu-fraction-(num-devices|container-name))$" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-names
  labels: {{- include "gpufrac.labels" . | nindent 4 }}
spec:
  {{- include "gpufrac.podPolicy" . }}
    - {name: convert, expression: "'. kubectl gpufrac convert -f FILE rewrites the manifest'"}

    # HAMi and Volcano ask in a container's limits. The warning gives the line for the first such container.
    - name: foreign
      expression: variables.containers.filter(c, c.?resources.?limits.orValue({}).exists(k, k.matches('{{ $foreignLimits }}')))
    - {name: first, expression: "variables.foreign[0].resources.limits"}
    - name: theirs
      expression: variables.first.filter(k, k.matches('{{ $foreignLimits }}') || k == 'nvidia.com/gpu')
    {{- range $name, $keys := dict "count" "gpu|v?gpu-number" "askedMiB" "gpumem|v?gpu-memory" "askedPercent" ".*-percentage" "cores" "gpucores|vgpu-cores" }}
    - name: {{ $name }}
      expression: >-
        (variables.theirs.filter(k, k.matches('/({{ $keys }})$'))
        .map(k, int(quantity(string(variables.first[k])).asApproximateFloat())) + [{{ eq $name "count" | ternary 1 0 }}]).max()
    {{- end }}
    # All of the cores are a GPU with no other tenant.
    - {name: mib, expression: "variables.cores >= 100 ? 0 : variables.askedMiB"}
    - {name: percent, expression: "variables.cores >= 100 ? 0 : variables.askedPercent"}
    - {name: part, expression: "variables.mib > 0 || variables.percent % 100 > 0"}
    - name: forced
      expression: >-
        variables.foreign[0].?env.orValue([]).exists(e,
        e.name == 'GPU_CORE_UTILIZATION_POLICY' && string(e.?value.orValue('')).lowerAscii() == 'force')

    # KAI and Run:ai ask in the pod's annotations.
    - name: sizes
      expression: variables.annotations.filter(k, k.matches('{{ $foreignSizes }}'))
    - {name: amount, expression: "quantity(string(variables.annotations[variables.sizes[0]]).trim()).asApproximateFloat()"}
    - {name: devices, expression: "int(variables.annotations[?'gpu-fraction-num-devices'].orValue('1'))"}

    - name: others # a size's own warning covers the annotations that go with it
      expression: >-
        variables.annotations.filter(k, k.matches('{{ $foreignAnnotations }}') && !(k in variables.sizes) &&
        !(k.startsWith('gpu-fraction-') && variables.sizes.size() > 0))

    - {name: userKeys, expression: {{ toJson $userKeys | squote }}}
    - name: forOne # the keys that hold for one container
      expression: variables.annotations.filter(k, k.matches('^gpufrac/(memory-limit|request|swap-after|compute-share|compute-limit|latency)[.]'))
    - name: strays
      expression: variables.forOne.filter(k, !variables.containers.exists(c, c.name == k.substring(k.indexOf('.') + 1)))
    - name: unknown
      expression: >-
        variables.annotations.filter(k, k.lowerAscii().matches('^gpu[-_]?f[rac]{2,4}[./]') && !(k in variables.forOne) &&
        !(k.startsWith('gpufrac/') && k.substring(8) in variables.userKeys + {{ toJson $writtenKeys }}))
    - name: likeness # for each unknown key and each of ours, the percentage of their pairs of letters that they share
      expression: >-
        variables.unknown.map(k, '^' + k.substring(k.lastIndexOf('/') + 1).lowerAscii() + '$').map(typed,
        variables.userKeys.map(known, '^' + known + '$').map(known, 200 * {{ until 20 | toJson }}
        .filter(i, i + 2 <= known.size() && typed.contains(known.substring(i, i + 2))).size() / (known.size() + typed.size() - 2)))
    - name: misplaced # on a workload, and not on its pods
      expression: >-
        object.metadata.?annotations.orValue({}).filter(k, !(k in variables.annotations) &&
        k.startsWith('gpufrac/') && k.substring(8).split('.')[0] in variables.userKeys && k != 'gpufrac/rightsize')
    - {name: job, expression: "request.resource.resource == 'cronjobs' ? dyn(object).spec.jobTemplate.spec : dyn(object).spec"}
    - name: gang
      expression: string(variables.annotations[?'gpufrac/gang'].orValue('')).lowerAscii() == 'true'
  validations:
    - expression: variables.foreign.size() == 0
      message: gpufrac does not offer the resources of HAMi or Volcano. kubectl gpufrac convert -f FILE rewrites the manifest
      messageExpression: >-
        'container ' + variables.foreign[0].name + ' asks for a resource of ' +
        (variables.theirs.exists(k, k.startsWith('volcano')) ? 'Volcano' : 'HAMi') + ', which gpufrac does not offer: ' +
        (variables.theirs.all(k, k in ['nvidia.com/gpu', 'nvidia.com/priority']) ? 'nvidia.com/priority has no equivalent, so remove it' :
        'in place of ' + variables.theirs.map(k, string(k)).join(', ') + ' write ' + (variables.mib > 0 ?
        'nvidia.com/gpu-memory-gib: ' + string((variables.mib + 1023) / 1024 * variables.count) :
        'nvidia.com/gpu-fraction: ' + string((variables.percent > 0 ? variables.percent : 100) * variables.count)) +
        (variables.count > 1 && variables.part ?
        ', with the annotation gpufrac/gpus: "' + string(variables.count) + '"' : '') +
        (variables.cores > 0 && variables.part ? ', with the annotation gpufrac/compute-share: "' + string(variables.cores) + '"' +
        (variables.forced ? ', with the annotation gpufrac/compute-limit: "' + string(variables.cores) + '"' : '') : '') +
        (variables.mib > 0 ? ' (the nodes need gib in sharing.fractions.offer)' : '')) +
        (variables.foreign.size() > 1 ? '. Other containers need a change too' : '') + variables.convert
    - expression: variables.sizes.size() == 0
      message: gpufrac does not read the annotations of KAI or Run:ai, so they give the pod no GPU. kubectl gpufrac convert -f FILE rewrites the manifest
      messageExpression: >-
        'the annotation ' + variables.sizes[0] + ' is for KAI or Run:ai, and gpufrac gives no GPU for it: in the limits of container ' +
        (variables.sizes[0].startsWith('nvidia') ? variables.sizes[0].split('.')[2] :
        variables.annotations[?'gpu-fraction-container-name'].orValue(variables.containers[0].name)) + ' write ' +
        (variables.sizes[0] == 'gpu-fraction' ?
        'nvidia.com/gpu-fraction: ' + string(int(variables.amount * 100.0 + 0.999999) * variables.devices) :
        'nvidia.com/gpu-memory-gib: ' + string(variables.devices *
        int((variables.amount * (variables.sizes[0] == 'gpu-memory' ? 1048576.0 : 1.0) + 1073741823.0) / 1073741824.0))) +
        (variables.devices > 1 ? ', with the annotation gpufrac/gpus: "' + string(variables.devices) + '"' : '') +
        (variables.sizes[0] == 'gpu-fraction' ? '' : ' (the nodes need gib in sharing.fractions.offer)') + variables.convert
    - expression: variables.others.size() == 0
      message: gpufrac ignores the annotations of HAMi, KAI, Run:ai and Volcano. kubectl gpufrac convert -f FILE rewrites the manifest
      messageExpression: >-
        'gpufrac ignores the annotations of HAMi, KAI, Run:ai and Volcano: ' + variables.others.map(k,
        k == 'nvidia.com/use-gputype' ? 'in place of ' + k + ' write gpufrac/model: ' + strings.quote(variables.annotations[k]) :
        k.endsWith('-scheduler-policy') && variables.annotations[k].matches('binpack|spread') ?
        'in place of ' + k + ' write gpufrac/placement: ' + variables.annotations[k].find('binpack|spread').replace('bin', '') :
        k.matches('[.]gpu-memory([.]portion)?[.]limit$') ? 'in place of ' + k + ' write gpufrac/memory-limit' :
        k + ' has no equivalent').join('; ') + variables.convert
    - expression: variables.unknown.size() == 0
      message: gpufrac ignores an annotation that it does not know; its keys are gpufrac/{{ join ", gpufrac/" $userKeys }}
      messageExpression: >-
        variables.unknown.map(k, 'gpufrac ignores the annotation ' + k + [variables.likeness[variables.unknown.indexOf(k)]].map(scores,
        scores.max() >= 30 ? ': the nearest key is gpufrac/' + variables.userKeys[scores.indexOf(scores.max())] :
        ': its keys are gpufrac/' + variables.userKeys.join(', gpufrac/'))[0]).join('; ')
    - expression: variables.strays.size() == 0
      messageExpression: >-
        'gpufrac ignores ' + variables.strays.map(k, string(k)).join(', ') + ': after the dot write the name of a container, as in ' +
        variables.strays[0].split('.')[0] + '.' + variables.containers[0].name
    - expression: variables.misplaced.size() == 0
      messageExpression: >-
        'gpufrac ignores ' + variables.misplaced.map(k, string(k)).join(', ') + ' on a workload: move it to the annotations of the pod template'
    - expression: >-
        !variables.gang || !(request.resource.resource in ['jobs', 'cronjobs']) || variables.job.?podFailurePolicy.?rules.orValue([])
        .exists(rule, rule.action == 'Ignore' && rule.?onPodConditions.orValue([]).exists(c, c['type'] == 'DisruptionTarget'))
      message: >-
        a gang's unstarted pods can be evicted for a gang that is ahead, and this Job would count that against its backoffLimit:
        add the podFailurePolicy rule {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
    {{- range $key, $values := dict "placement" "pack|spread" "preempt" "pause|evict" }}
    - expression: >-
        string(variables.annotations[?'gpufrac/{{ $key }}'].orValue('')).matches(r'(?i)^[\s\x22\x27]*({{ $values }})?[\s\x22\x27]*$')
      message: "the annotation gpufrac/{{ $key }} keeps the pod from starting: write {{ replace "|" " or " $values }}"
    {{- end }}
{{- include "gpufrac.policyBinding" (dict "root" . "name" "names" "action" "Warn") }}
{{- end }}
