apiVersion: v1
kind: Namespace
metadata:
  name: gpufrac
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Source: gpufrac/templates/quota.yaml
# GKE admits a pod of a critical priority class only where a quota covers that class. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpufrac-priority
  namespace: "gpufrac"
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-cluster-critical","system-node-critical"]}

---
# Source: gpufrac/templates/controller-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpufrac-controller
  namespace: "gpufrac"
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
---
# Source: gpufrac/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "gpufrac"
  namespace: "gpufrac"
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
---
# Source: gpufrac/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "gpufrac"
  namespace: "gpufrac"
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
data:
  default: |
    version: v1

---
# Source: gpufrac/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpufrac-controller
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
rules:
  - {apiGroups: [""], resources: [pods, nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpufrac-departures], verbs: [get, create, patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups], verbs: [get]}
---
# Source: gpufrac/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "gpufrac"
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]} # the condition gpufrac/gpu-ready
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
# Source: gpufrac/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpufrac-controller
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpufrac-controller}
subjects:
  - {kind: ServiceAccount, name: gpufrac-controller, namespace: "gpufrac"}
---
# Source: gpufrac/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "gpufrac"
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "gpufrac"}
subjects:
  - {kind: ServiceAccount, name: "gpufrac", namespace: "gpufrac"}
---
# Source: gpufrac/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpufrac-controller
  namespace: "gpufrac"
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpufrac-controller, gpufrac-scheduler], verbs: [get, update]}
---
# Source: gpufrac/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "gpufrac"
  namespace: "gpufrac"
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["gpufrac"]
    verbs: [list, watch]
  - {apiGroups: [""], resources: [configmaps], verbs: [create, patch]} # its ledger
---
# Source: gpufrac/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpufrac-controller
  namespace: "gpufrac"
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpufrac-controller}
subjects:
  - {kind: ServiceAccount, name: gpufrac-controller, namespace: "gpufrac"}

---
# Source: gpufrac/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "gpufrac"
  namespace: "gpufrac"
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "gpufrac"}
subjects:
  - {kind: ServiceAccount, name: "gpufrac", namespace: "gpufrac"}

---
# Source: gpufrac/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "gpufrac"
  namespace: "gpufrac"
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpufrac
      app.kubernetes.io/instance: "gpufrac"
      app.kubernetes.io/component: daemon
  updateStrategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0} # the new daemon stands by until the old one has gone
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpufrac
        app.kubernetes.io/instance: "gpufrac"
        app.kubernetes.io/component: daemon
      annotations:
        prometheus.io/port: "9400"
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: "gpufrac"
      terminationGracePeriodSeconds: 10
      hostPID: true # the driver shows only the processes that its caller can see
      priorityClassName: system-node-critical
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: daemon
          image: "localhost/gpufrac:dev"
          imagePullPolicy: IfNotPresent
          command: [gpufrac-node]
          args: [daemon]
          env: # and not flags, so that gpufrac doctor has them too
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - {name: GPUFRAC_LEDGER_OWNER, value: "gpufrac/$(POD_NAME)/$(POD_UID)"}
            - {name: DRIVER_ROOT_CTR_PATH, value: "/driver-root"}
            - {name: GPUFRAC_LOG_LEVEL, value: "info"}
            - {name: MPS_ROOT, value: "/run/nvidia/mps"}
            - {name: NVIDIA_DRIVER_ROOT, value: "/"}
            - {name: GPUFRAC_CONFIG_MAP, value: "gpufrac/gpufrac"}
            - {name: GPUFRAC_GATE, value: "true"}
            - {name: GPUFRAC_METRICS_ADDRESS, value: ":9400"}
            - {name: GPUFRAC_MPS_SHM_DIR, value: "/dev/shm/gpufrac-mps"}
            - {name: GPUFRAC_NODE_LABELS, value: "true"}
            - {name: GPUFRAC_NRI_SOCKET, value: "/var/run/nri/nri.sock"}
            - {name: GPUFRAC_RUN_DIR, value: "/run/gpufrac"}
            - {name: GPUFRAC_STATE_DIR, value: "/var/lib/gpufrac"}
          ports:
            - {name: metrics, containerPort: 9400}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            privileged: true # to open /dev/nvidia*, and to signal other containers' processes
            readOnlyRootFilesystem: true
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
          volumeMounts:
            - {name: driver-root, mountPath: /driver-root, readOnly: true, mountPropagation: HostToContainer}
            - {name: mps, mountPath: "/run/nvidia/mps"}
            - {name: kubelet-pods, mountPath: /var/lib/kubelet/pods, readOnly: true, mountPropagation: HostToContainer}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: state, mountPath: "/var/lib/gpufrac"}
            - {name: run, mountPath: "/run/gpufrac"}
      volumes:
        - name: driver-root
          hostPath: {path: "/", type: DirectoryOrCreate}
        - name: mps
          hostPath: {path: "/run/nvidia/mps", type: DirectoryOrCreate}
        - name: kubelet-pods
          hostPath: {path: "/var/lib/kubelet/pods", type: Directory}
        - name: device-plugins # the kubelet keeps it here whatever its root directory is
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        - name: cdi
          hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}
        - name: state
          hostPath: {path: "/var/lib/gpufrac", type: DirectoryOrCreate}
        - name: run
          hostPath: {path: "/run/gpufrac", type: DirectoryOrCreate}

---
# Source: gpufrac/templates/mps.yaml
# The daemon gives its node the label that this selects, for as long as a GPU there is in MPS.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpufrac-mps
  namespace: "gpufrac"
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpufrac
      app.kubernetes.io/instance: "gpufrac"
      app.kubernetes.io/component: mps
  updateStrategy:
    type: OnDelete # replacing the pod ends every client on its node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpufrac
        app.kubernetes.io/instance: "gpufrac"
        app.kubernetes.io/component: mps
    spec:
      automountServiceAccountToken: false
      hostPID: true # the driver shows only the processes that its caller can see
      priorityClassName: system-node-critical
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      nodeSelector:
        gpufrac/mps: "true"
        kubernetes.io/os: linux
      containers:
        - name: mps
          image: "localhost/gpufrac:dev"
          imagePullPolicy: IfNotPresent
          command: [gpufrac-node]
          args: [mps]
          env:
            - {name: DRIVER_ROOT_CTR_PATH, value: "/driver-root"}
            - {name: GPUFRAC_LOG_LEVEL, value: "info"}
            - {name: MPS_ROOT, value: "/run/nvidia/mps"}
            - {name: NVIDIA_DRIVER_ROOT, value: "/"}
          securityContext:
            privileged: true # to open /dev/nvidia*, and to set the compute mode
            readOnlyRootFilesystem: true
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          volumeMounts:
            - {name: driver-root, mountPath: /driver-root, readOnly: true, mountPropagation: HostToContainer}
            - {name: mps, mountPath: "/run/nvidia/mps"}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: driver-root
          hostPath: {path: "/", type: DirectoryOrCreate}
        - name: mps
          hostPath: {path: "/run/nvidia/mps", type: DirectoryOrCreate}
        - name: shm
          hostPath: {path: "/dev/shm/gpufrac-mps", type: DirectoryOrCreate}

---
# Source: gpufrac/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpufrac-controller
  namespace: "gpufrac"
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: gpufrac
      app.kubernetes.io/instance: "gpufrac"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpufrac
        app.kubernetes.io/instance: "gpufrac"
        app.kubernetes.io/component: controller
      annotations:
        prometheus.io/port: "9400"
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: gpufrac-controller
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      containers:
        - name: controller
          image: "localhost/gpufrac:dev"
          imagePullPolicy: IfNotPresent
          args: [controller]
          env:
            - {name: GPUFRAC_EXTENDER_ADDRESS, value: "127.0.0.1:9401"}
            - {name: GPUFRAC_HAND_BACK_AFTER, value: "2m"}
            - {name: GPUFRAC_LOG_LEVEL, value: "info"}
            - {name: GPUFRAC_METRICS_ADDRESS, value: ":9400"}
            - {name: GPUFRAC_NAMESPACE, value: "gpufrac"}
            - {name: GPUFRAC_PREEMPTION, value: "true"}
            - {name: GPUFRAC_TAINT, value: "true"}
            - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
          ports:
            - {name: metrics, containerPort: 9400}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          resources:
            limits:
              memory: 4Gi
            requests:
              cpu: 50m
              memory: 128Mi

---
# Source: gpufrac/templates/check-names.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpufrac-names
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
spec:
  failurePolicy: Ignore # a convenience: the daemon refuses the same requests later
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicationcontrollers]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets, replicasets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs]}
  matchConditions:
    - name: spec-changes
      expression: oldObject == null || object.spec != oldObject.spec
    - name: not-a-deployments-replica-set
      expression: request.resource.resource != 'replicasets' || !has(object.metadata.ownerReferences)
  variables:
    - name: template
      expression: >-
        request.resource.resource == 'pods' ? dyn(object) :
        request.resource.resource == 'cronjobs' ? dyn(object).spec.jobTemplate.spec.template :
        dyn(object).spec.template
    - {name: annotations, expression: "variables.template.?metadata.?annotations.orValue({})"}
    - {name: containers, expression: "variables.template.spec.containers + variables.template.spec.?initContainers.orValue([])"}
    - {name: limits, expression: "variables.containers.map(c, c.?resources.?limits.orValue({}))"}
    - {name: convert, expression: "'. kubectl gpufrac convert -f FILE rewrites the manifest'"}

    # HAMi and Volcano ask in a container's limits. The warning gives the line for the first such container.
    - name: foreign
      expression: variables.containers.filter(c, c.?resources.?limits.orValue({}).exists(k, k.matches('^(nvidia[.]com/(gpumem|gpumem-percentage|gpucores|priority)|volcano[.]sh/(vgpu-(number|memory|memory-percentage|cores)|gpu-(memory|number)))$')))
    - {name: first, expression: "variables.foreign[0].resources.limits"}
    - name: theirs
      expression: variables.first.filter(k, k.matches('^(nvidia[.]com/(gpumem|gpumem-percentage|gpucores|priority)|volcano[.]sh/(vgpu-(number|memory|memory-percentage|cores)|gpu-(memory|number)))$') || k == 'nvidia.com/gpu')
    - name: askedMiB
      expression: >-
        (variables.theirs.filter(k, k.matches('/(gpumem|v?gpu-memory)$'))
        .map(k, int(quantity(string(variables.first[k])).asApproximateFloat())) + [0]).max()
    - name: askedPercent
      expression: >-
        (variables.theirs.filter(k, k.matches('/(.*-percentage)$'))
        .map(k, int(quantity(string(variables.first[k])).asApproximateFloat())) + [0]).max()
    - name: cores
      expression: >-
        (variables.theirs.filter(k, k.matches('/(gpucores|vgpu-cores)$'))
        .map(k, int(quantity(string(variables.first[k])).asApproximateFloat())) + [0]).max()
    - name: count
      expression: >-
        (variables.theirs.filter(k, k.matches('/(gpu|v?gpu-number)$'))
        .map(k, int(quantity(string(variables.first[k])).asApproximateFloat())) + [1]).max()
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
      expression: variables.annotations.filter(k, k.matches('^(gpu-fraction|gpu-memory|nvidia[.]com/container[.].*[.]gpu-memory[.]request)$'))
    - {name: amount, expression: "quantity(string(variables.annotations[variables.sizes[0]]).trim()).asApproximateFloat()"}
    - {name: devices, expression: "int(variables.annotations[?'gpu-fraction-num-devices'].orValue('1'))"}

    - name: others # a size's own warning covers the annotations that go with it
      expression: >-
        variables.annotations.filter(k, k.matches('^(nvidia[.]com/((no)?use-gpu(type|uuid)|numa-bind|vgpu-mode|container[.].*)|hami[.]io/.*|kai[.]scheduler/container[.].*|volcano[.]sh/vgpu-.*|gpu-fraction-(num-devices|container-name))$') && !(k in variables.sizes) &&
        !(k.startsWith('gpu-fraction-') && variables.sizes.size() > 0))

    - {name: userKeys, expression: '["model","placement","gpus","preempt","pause","interposer","rightsize","memory-limit","request","swap-after","compute-share","compute-limit","latency","gang"]'}
    - name: forOne # the keys that hold for one container
      expression: variables.annotations.filter(k, k.matches('^gpufrac/(memory-limit|request|swap-after|compute-share|compute-limit|latency)[.]'))
    - name: strays
      expression: variables.forOne.filter(k, !variables.containers.exists(c, c.name == k.substring(k.indexOf('.') + 1)))
    - name: unknown
      expression: >-
        variables.annotations.filter(k, k.lowerAscii().matches('^gpu[-_]?f[rac]{2,4}[./]') && !(k in variables.forOne) &&
        !(k.startsWith('gpufrac/') && k.substring(8) in variables.userKeys + ["prefer","pause-for","gang-status","gang-units","victims","retry","rightsizing","resized","move","status","binding","killed","paused","too-small","denied","scale-down-blocked","stand-in-for","labels","scheduler-config","rightsizing-policy"]))
    - name: likeness # for each unknown key and each of ours, the percentage of their pairs of letters that they share
      expression: >-
        variables.unknown.map(k, '^' + k.substring(k.lastIndexOf('/') + 1).lowerAscii() + '$').map(typed,
        variables.userKeys.map(known, '^' + known + '$').map(known, 200 * [0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19]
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
      message: gpufrac ignores an annotation that it does not know; its keys are gpufrac/model, gpufrac/placement, gpufrac/gpus, gpufrac/preempt, gpufrac/pause, gpufrac/interposer, gpufrac/rightsize, gpufrac/memory-limit, gpufrac/request, gpufrac/swap-after, gpufrac/compute-share, gpufrac/compute-limit, gpufrac/latency, gpufrac/gang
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
    - expression: >-
        string(variables.annotations[?'gpufrac/placement'].orValue('')).matches(r'(?i)^[\s\x22\x27]*(pack|spread)?[\s\x22\x27]*$')
      message: "the annotation gpufrac/placement keeps the pod from starting: write pack or spread"
    - expression: >-
        string(variables.annotations[?'gpufrac/preempt'].orValue('')).matches(r'(?i)^[\s\x22\x27]*(pause|evict)?[\s\x22\x27]*$')
      message: "the annotation gpufrac/preempt keeps the pod from starting: write pause or evict"
---
# Source: gpufrac/templates/check-requests.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpufrac-requests
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
spec:
  failurePolicy: Ignore # a convenience: the daemon refuses the same requests later
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicationcontrollers]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets, replicasets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs]}
  matchConditions:
    - name: spec-changes
      expression: oldObject == null || object.spec != oldObject.spec
    - name: not-a-deployments-replica-set
      expression: request.resource.resource != 'replicasets' || !has(object.metadata.ownerReferences)
  variables:
    - name: template
      expression: >-
        request.resource.resource == 'pods' ? dyn(object) :
        request.resource.resource == 'cronjobs' ? dyn(object).spec.jobTemplate.spec.template :
        dyn(object).spec.template
    - {name: annotations, expression: "variables.template.?metadata.?annotations.orValue({})"}
    - {name: containers, expression: "variables.template.spec.containers + variables.template.spec.?initContainers.orValue([])"}
    - {name: limits, expression: "variables.containers.map(c, c.?resources.?limits.orValue({}))"}
    - name: spread
      expression: >- # without the quotes that people leave around a number
        string(variables.annotations[?'gpufrac/gpus'].orValue('')).replace('"', '').replace("'", '').trim()
    - name: gpus # 0 if the pod does not say
      expression: "variables.spread.matches('^0*[0-9]{1,2}$') ? int(variables.spread) : 0"
    - name: fractions
      expression: >-
        variables.limits.map(l, quantity(string(l[?'nvidia.com/gpu-fraction'].orValue('0')))).filter(q, q.isInteger()).map(q, q.asInteger())
    - name: gib
      expression: >-
        variables.limits.map(l, quantity(string(l[?'nvidia.com/gpu-memory-gib'].orValue('0')))).filter(q, q.isInteger()).map(q, q.asInteger())
    # An update is refused only for what it changes, so a workload that is older than a rule can still be scaled and restarted.
    - name: old
      expression: >-
        request.resource.resource == 'cronjobs' ? dyn(oldObject).spec.jobTemplate.spec.template : dyn(oldObject).spec.template
    - name: oldLimits
      expression: >-
        (variables.old.spec.containers + variables.old.spec.?initContainers.orValue([])).map(c, c.?resources.?limits.orValue({}))
    - name: sameSize
      expression: >-
        oldObject != null && variables.annotations[?'gpufrac/gpus'] == variables.old.?metadata.?annotations[?'gpufrac/gpus'] &&
        variables.limits.all(l, l.all(k, !k.startsWith('nvidia.com/')) || variables.oldLimits.exists(o,
        l.all(k, !k.startsWith('nvidia.com/') || k in o && o[k] == l[k])))
    - name: fromTemplate # a workload has made it of a template, which was checked when it was written
      expression: >-
        object.metadata.?ownerReferences.orValue([]).exists(o, o.apiVersion in ['v1', 'apps/v1', 'batch/v1'] && o.?controller.orValue(false))
    - name: sameModel
      expression: >-
        oldObject != null ? variables.annotations[?'gpufrac/model'] == variables.old.?metadata.?annotations[?'gpufrac/model'] :
        variables.fromTemplate
    - name: terms # the annotations for borrowing, swapping and time that this write sets, each as its key and its value
      expression: >-
        variables.annotations.filter(k, k.matches('^gpufrac/(memory-limit|request|swap-after|compute-share|compute-limit|latency)([.]|$)') &&
        (oldObject != null ? variables.annotations[k] != variables.old.?metadata.?annotations.orValue({})[?k].orValue('') : !variables.fromTemplate))
        .map(k, [string(k), string(variables.annotations[k]).replace('"', '').replace("'", '').trim().lowerAscii()]).filter(t, t[1] != '')
    - name: badLimits
      expression: >-
        variables.terms.filter(t, t[0].startsWith('gpufrac/memory-limit') &&
        !t[1].replace(' ', '').matches('^[+]?(0*([1-9][0-9]?|100)%|[0.]*[1-9][0-9.]*([kmgtp]i?b?|b))$'))
    - name: badRequests
      expression: >-
        variables.terms.filter(t, t[0].startsWith('gpufrac/request') && (!t[1].matches('^[+]?0*[1-9][0-9]{0,8}$') ||
        variables.containers.exists(c, (t[0] == 'gpufrac/request.' + c.name ||
        t[0] == 'gpufrac/request' && !(('gpufrac/request.' + c.name) in variables.annotations)) &&
        c.?resources.?limits.orValue({}).exists(k, k in ['nvidia.com/gpu-fraction', 'nvidia.com/gpu-memory-gib'] &&
        string(c.resources.limits[k]) != '0' && quantity(string(c.resources.limits[k])).isLessThan(quantity(t[1]))))))
    - name: badTimes
      expression: >-
        variables.terms.filter(t, t[0].startsWith('gpufrac/swap-after') && !(t[1] in ['never', 'off']) &&
        !(t[1].matches('^[+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)([nuµm]?s|m|h))+$') && duration(t[1]) >= duration('1s')))
    - name: badPercents
      expression: >-
        variables.terms.filter(t, t[0].startsWith('gpufrac/compute-') && !t[1].matches('^[+]?0*([1-9][0-9]?|100) *%?$'))
    - name: badLatencies
      expression: "variables.terms.filter(t, t[0].startsWith('gpufrac/latency') && !(t[1] in ['sensitive', 'normal']))"
    - name: withUnit # the first limit that is written as bytes, as its name and its amount
      expression: >-
        variables.limits.map(l, l.filter(k, k.matches('^nvidia[.]com/(gpu$|gpu[-.]|mig-)') &&
        (string(l[k]).endsWith('i') || quantity(string(l[k])).compareTo(quantity('1M')) >= 0)).map(k, [string(k), string(l[k])]))
        .filter(found, found.size() > 0).map(found, found[0])
    - name: inMiB
      expression: "variables.gib.filter(n, n >= 1024 * (variables.gpus > 0 ? variables.gpus : 1))"
  validations:
    - expression: variables.withUnit.size() == 0 || variables.sameSize
      message: a GPU resource takes a plain number, with no unit
      messageExpression: >-
        variables.withUnit[0].join(': ') + ' can never run: the amount is a plain number of ' +
        (variables.withUnit[0][0].endsWith('-gib') ? 'GiB, so write ' :
        variables.withUnit[0][0].endsWith('-fraction') ? 'percent, as in 25. To ask for memory, write ' :
        'devices, as in 1. To ask for memory, write ') + 'nvidia.com/gpu-memory-gib: ' +
        string(int((quantity(variables.withUnit[0][1]).asApproximateFloat() + 1073741823.0) / 1073741824.0))
    - expression: variables.inMiB.size() == 0 || variables.sameSize
      messageExpression: >-
        'nvidia.com/gpu-memory-gib: ' + string(variables.inMiB[0]) + ' can never run: the amount is in GiB, not MiB, so write ' +
        'nvidia.com/gpu-memory-gib: ' + string((variables.inMiB[0] + 1023) / 1024)
    - expression: variables.spread == '' || variables.gpus >= 1 && variables.gpus <= 16 || variables.sameSize
      message: the annotation gpufrac/gpus must be a number from 1 to 16
    - expression: variables.gpus == 0 || variables.fractions.all(n, n % variables.gpus == 0 && n <= 100 * variables.gpus) || variables.sameSize
      message: with the annotation gpufrac/gpus, nvidia.com/gpu-fraction must make that many equal parts of at most 100
    - expression: variables.gpus == 0 || variables.gib.all(n, n % variables.gpus == 0) || variables.sameSize
      message: with the annotation gpufrac/gpus, nvidia.com/gpu-memory-gib must make that many equal parts
    - expression: variables.gpus > 0 || variables.fractions.all(n, n <= 100 || n % 100 == 0) || variables.sameSize
      messageExpression: >-
        'nvidia.com/gpu-fraction: ' + string(variables.fractions.filter(n, n > 100 && n % 100 != 0)[0]) +
        ' can never run: ask for 1 to 100 percent of one GPU, or for whole GPUs with 200, 300 and so on'
    - expression: >-
        variables.limits.all(l, ['nvidia.com/gpu', 'nvidia.com/gpu-fraction', 'nvidia.com/gpu-memory-gib']
        .filter(name, string(l[?name].orValue('0')) != '0').size() <= 1) || variables.sameSize
      message: a container may ask for only one of nvidia.com/gpu, nvidia.com/gpu-fraction and nvidia.com/gpu-memory-gib
    - expression: >- # an empty value is what a chart writes for no preference
        string(variables.annotations[?'gpufrac/model'].orValue('')).matches(r'^[\s\x22\x27]*$|[\pL\p{Nd}]') || variables.sameModel
      message: "the annotation gpufrac/model names no model: write one or more, as in H100, A100-80GB, or remove it"
    - expression: variables.badLimits.size() == 0
      messageExpression: "'the annotation ' + variables.badLimits[0][0] + ' must be a percentage from 1% to 100%, or a size such as 40Gi'"
    - expression: variables.badRequests.size() == 0
      messageExpression: >-
        'the annotation ' + variables.badRequests[0][0] + ' must be a plain number from 1 to the amount in the limits of the container, ' +
        'which quotas count: it can only lower the request. To borrow more, write gpufrac/memory-limit'
    - expression: variables.badTimes.size() == 0
      messageExpression: "'the annotation ' + variables.badTimes[0][0] + ' must be a time of at least 1s, such as 10m or 24h, or never'"
    - expression: variables.badPercents.size() == 0
      messageExpression: "'the annotation ' + variables.badPercents[0][0] + ' must be a whole percentage from 1 to 100, such as 30'"
    - expression: variables.badLatencies.size() == 0
      messageExpression: "'the annotation ' + variables.badLatencies[0][0] + ' must be sensitive or normal'"
---
# Source: gpufrac/templates/check-requests.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpufrac-one-percent
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
spec:
  failurePolicy: Ignore # a convenience: the daemon refuses the same requests later
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicationcontrollers]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets, replicasets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs]}
  matchConditions:
    - name: spec-changes
      expression: oldObject == null || object.spec != oldObject.spec
    - name: not-a-deployments-replica-set
      expression: request.resource.resource != 'replicasets' || !has(object.metadata.ownerReferences)
  variables:
    - name: template
      expression: >-
        request.resource.resource == 'pods' ? dyn(object) :
        request.resource.resource == 'cronjobs' ? dyn(object).spec.jobTemplate.spec.template :
        dyn(object).spec.template
    - {name: annotations, expression: "variables.template.?metadata.?annotations.orValue({})"}
    - {name: containers, expression: "variables.template.spec.containers + variables.template.spec.?initContainers.orValue([])"}
    - {name: limits, expression: "variables.containers.map(c, c.?resources.?limits.orValue({}))"}
    - name: spread
      expression: >- # without the quotes that people leave around a number
        string(variables.annotations[?'gpufrac/gpus'].orValue('')).replace('"', '').replace("'", '').trim()
    - name: gpus # 0 if the pod does not say
      expression: "variables.spread.matches('^0*[0-9]{1,2}$') ? int(variables.spread) : 0"
    - name: fractions
      expression: >-
        variables.limits.map(l, quantity(string(l[?'nvidia.com/gpu-fraction'].orValue('0')))).filter(q, q.isInteger()).map(q, q.asInteger())
  validations:
    - expression: variables.fractions.all(n, n != 1 && n != variables.gpus || n == 0)
      message: "nvidia.com/gpu-fraction: 1 means 1% of a GPU; a whole GPU is 100"
---
# Source: gpufrac/templates/confine-daemon.yaml
# RBAC cannot say "on its own node". This policy does, from the node name in the daemon's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpufrac-own-node
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status, nodes, events, configmaps]}
  matchConditions:
    - name: daemon
      expression: request.userInfo.username == 'system:serviceaccount:gpufrac:gpufrac'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - {name: isPod, expression: "request.resource.resource == 'pods'"}
    - {name: isStatus, expression: "request.?subResource.orValue('') == 'status'"}
    - {name: isNode, expression: "request.resource.resource == 'nodes'"}
    - {name: isEvent, expression: "request.resource.resource == 'events'"}
    - {name: isLedger, expression: "request.resource.resource == 'configmaps'"}
    - {name: after, expression: dyn(object)}
    - {name: before, expression: "oldObject == null ? dyn(object) : dyn(oldObject)"}
    - {name: annotationsAfter, expression: "object.metadata.?annotations.orValue({})"}
    - {name: annotationsBefore, expression: "variables.before.metadata.?annotations.orValue({})"}
    - {name: labelsAfter, expression: "object.metadata.?labels.orValue({})"}
    - {name: labelsBefore, expression: "variables.before.metadata.?labels.orValue({})"}
    - name: labelsChanged
      expression: >-
        (variables.labelsAfter.map(key, key) + variables.labelsBefore.map(key, key))
        .filter(key, variables.labelsAfter[?key] != variables.labelsBefore[?key])
  validations:
    - expression: variables.node != ''
      message: the gpufrac daemon's token must be bound to a pod on a node
    - expression: "!variables.isPod || variables.before.spec.?nodeName.orValue('') == variables.node"
      message: the gpufrac daemon may change only pods on its own node
    - expression: >-
        !variables.isStatus || (variables.before.status.all(key, key == 'conditions' || key in variables.after.status) &&
        variables.after.status.all(key, key == 'conditions' ||
          key in variables.before.status && variables.before.status[key] == variables.after.status[key]) &&
        variables.before.status.?conditions.orValue([]).filter(c, c['type'] != 'gpufrac/gpu-ready') ==
        variables.after.status.?conditions.orValue([]).filter(c, c['type'] != 'gpufrac/gpu-ready'))
      message: the gpufrac daemon may change only the condition gpufrac/gpu-ready in a pod's status
    - expression: >-
        !variables.isLedger || (object.metadata.name == 'gpufrac-ledger-' + variables.node ||
        size(variables.node) > 238 && object.metadata.name.matches('^gpufrac-ledger-[0-9a-f]{64}$')) &&
        [variables.before, variables.after].all(ledger, ledger.?data[?'node'].orValue('') == variables.node)
      message: the gpufrac daemon may write only its own node's ledger
    - expression: "!variables.isNode || object.metadata.name == variables.node"
      message: the gpufrac daemon may change only its own node
    - expression: >-
        variables.isEvent || variables.isLedger || variables.labelsChanged.all(key, variables.isNode && (key == 'gpufrac/mps' ||
        key.matches('^nvidia[.]com/(cuda[.]|mig-|(mig|mps)[.]capable$|mig[.]strategy$|gfd[.]timestamp$|vgpu[.]present$|gpu[.])') &&
        !key.matches('^nvidia[.]com/gpu[.](deploy[.]|workload[.]|present$)')))
      message: the gpufrac daemon may change only those labels of its node that describe its GPUs
    - expression: >-
        variables.isEvent || variables.isLedger || (variables.after.spec == variables.before.spec &&
        variables.after.metadata.?finalizers == variables.before.metadata.?finalizers &&
        variables.after.metadata.?ownerReferences == variables.before.metadata.?ownerReferences &&
        variables.annotationsBefore.all(key, key.startsWith('gpufrac/') || key in variables.annotationsAfter) &&
        variables.annotationsAfter.all(key, key.startsWith('gpufrac/') ||
          variables.annotationsBefore[?key] == variables.annotationsAfter[?key]))
      message: the gpufrac daemon may change only annotations that start with gpufrac/
    - expression: >-
        !variables.isEvent || [variables.before, variables.after].all(event,
        event.?source.?component.orValue('') == 'gpufrac' && event.?source.?host.orValue('') == variables.node &&
        (event.involvedObject.kind == 'Pod' || event.involvedObject.kind == 'Node' && event.involvedObject.name == variables.node))
      message: the gpufrac daemon may write only Events that come from its own node
---
# Source: gpufrac/templates/check-names.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpufrac-names
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
spec:
  policyName: gpufrac-names
  validationActions: [Warn]

---
# Source: gpufrac/templates/check-requests.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpufrac-requests
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
spec:
  policyName: gpufrac-requests
  validationActions: [Deny]
---
# Source: gpufrac/templates/check-requests.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpufrac-one-percent
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
spec:
  policyName: gpufrac-one-percent
  validationActions: [Warn]

---
# Source: gpufrac/templates/confine-daemon.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpufrac-own-node
  labels:
    app.kubernetes.io/name: gpufrac
    app.kubernetes.io/instance: "gpufrac"
    app.kubernetes.io/version: "dev"
spec:
  policyName: gpufrac-own-node
  validationActions: [Deny]
