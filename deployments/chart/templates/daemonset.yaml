apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpufrac.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpufrac.daemonSelector" . | nindent 6 }}
  updateStrategy:
    # With two daemons on a node, the kubelet drops both when the first one leaves.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {{- include "gpufrac.daemonSelector" . | nindent 8 }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .Values.metrics.port) }}
      annotations: {{- merge (dict) .Values.podAnnotations $scrape | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      hostPID: true # NVML lists only the processes that its caller can see
      terminationGracePeriodSeconds: 10
      {{- range $key := list "priorityClassName" "runtimeClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: daemon
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - daemon
            - {{ printf "--config-map=%s/%s" .Release.Namespace (include "gpufrac.configMap" .) | quote }}
            - --metrics-address=:{{ .Values.metrics.port }}
            - --driver-root-ctr-path=/driver-root
            {{- $flags := dict
              "default-config" .Values.config.default
              "driver-root" .Values.nvidiaDriverRoot
              "dev-root" .Values.nvidiaDevRoot
              "nvidia-cdi-hook-path" .Values.cdi.nvidiaHookPath
              "state-dir" .Values.stateDir
              "run-dir" .Values.runDir
              "mig-strategy" .Values.migStrategy
              "fail-on-init-error" .Values.failOnInitError
              "device-list-strategy" .Values.deviceListStrategy
              "device-id-strategy" .Values.deviceIDStrategy
              "log-level" .Values.logLevel }}
            {{- range $flag, $value := $flags }}
            {{- if or $value (kindIs "bool" $value) }}
            - {{ printf "--%s=%v" $flag $value | quote }}
            {{- end }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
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
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: driver-root, mountPath: /driver-root, readOnly: true, mountPropagation: HostToContainer}
            - {name: kubelet-pods, mountPath: /var/lib/kubelet/pods, readOnly: true, mountPropagation: HostToContainer}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: state, mountPath: {{ .Values.stateDir | quote }}}
            - {name: run, mountPath: {{ .Values.runDir | quote }}}
      volumes:
        - name: driver-root
          hostPath: {path: {{ .Values.nvidiaDriverRoot | quote }}, type: DirectoryOrCreate}
        - name: kubelet-pods
          hostPath: {path: {{ print .Values.kubeletRoot "/pods" | clean | quote }}, type: Directory}
        - name: device-plugins # the kubelet keeps it here whatever its root directory is
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        - name: cdi
          hostPath: {path: {{ .Values.cdi.dir | quote }}, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: {{ .Values.stateDir | quote }}, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: {{ .Values.runDir | quote }}, type: DirectoryOrCreate}
