{{- $level := include "gpufrac.podSecurity" . }}
{{- if has $level (list "baseline" "restricted") }}
{{- fail (printf "the namespace %s enforces the Pod Security level %s, which refuses gpufrac's privileged daemon; first run: %s" .Release.Namespace $level (include "gpufrac.labelNamespace" .)) }}
{{- end }}
{{- /* The daemon would refuse these too, but only once the rollout has taken a node's down. */}}
{{- $keys := dict }}
{{- range .Values.metrics.accountLabels }}
{{- $name := regexReplaceAll "([a-z0-9])([A-Z])" (regexReplaceAll "[^a-zA-Z0-9_]" . "_") "${1}_${2}" | lower }}
{{- if hasKey $keys $name }}
{{- fail (printf "metrics.accountLabels: %s and %s would both be label_%s in Prometheus; leave one out" (get $keys $name) . $name) }}
{{- end }}
{{- $_ := set $keys $name . }}
{{- end -}}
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
    {{- if ne .Values.surge false }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0} # the new daemon stands by until the old one has gone
    {{- else }}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- end }}
  template:
    metadata:
      labels: {{- include "gpufrac.daemonSelector" . | nindent 8 }}
      annotations: {{- include "gpufrac.scraped" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      terminationGracePeriodSeconds: 10
      {{- include "gpufrac.onGPUNodes" . | nindent 6 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      containers:
        - name: daemon
          {{- include "gpufrac.image" . | nindent 10 }}
          command: [gpufrac-node]
          args: [daemon]
          env: # and not flags, so that gpufrac doctor has them too
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- if .Values.controller.enabled }}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - {name: GPUFRAC_LEDGER_OWNER, value: "{{ .Release.Namespace }}/$(POD_NAME)/$(POD_UID)"}
            {{- end }}
            {{- include "gpufrac.driverEnv" . | trim | nindent 12 }}
            {{- include "gpufrac.env" (dict
              "GPUFRAC_CONFIG_MAP" (printf "%s/%s" .Release.Namespace (include "gpufrac.configMap" .))
              "GPUFRAC_METRICS_ADDRESS" (printf ":%v" .Values.metrics.port)
              "GPUFRAC_ACCOUNT_LABELS" (join "," .Values.metrics.accountLabels)
              "GPUFRAC_STATE_DIR" .Values.stateDir
              "GPUFRAC_RUN_DIR" .Values.runDir
              "GPUFRAC_MPS_SHM_DIR" .Values.mps.shmDir
              "GPUFRAC_NODE_LABELS" .Values.gfd.enabled
              "GPUFRAC_GATE" (.Values.gate | default dict).enabled
              "GPUFRAC_NRI_SOCKET" (.Values.gate | default dict).nriSocket
              "GFD_NO_TIMESTAMP" .Values.gfd.noTimestamp
              "DEFAULT_CONFIG" .Values.config.default
              "NVIDIA_DEV_ROOT" .Values.nvidiaDevRoot
              "NVIDIA_CDI_HOOK_PATH" .Values.cdi.nvidiaHookPath
              "CDI_FEATURE_FLAGS" .Values.cdi.featureFlags
              "MIG_STRATEGY" .Values.migStrategy
              "FAIL_ON_INIT_ERROR" .Values.failOnInitError
              "DEVICE_LIST_STRATEGY" .Values.deviceListStrategy
              "DEVICE_ID_STRATEGY" .Values.deviceIDStrategy
              "DEVICE_DISCOVERY_STRATEGY" .Values.deviceDiscoveryStrategy
              "PASS_DEVICE_SPECS" .Values.compatWithCPUManager
              "GDS_ENABLED" .Values.gdsEnabled
              "MOFED_ENABLED" .Values.mofedEnabled
              "GDRCOPY_ENABLED" .Values.gdrcopyEnabled) | trim | nindent 12 }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "gpufrac.probes" . | nindent 10 }}
          securityContext:
            privileged: true # to open /dev/nvidia*, and to signal other containers' processes
            readOnlyRootFilesystem: true
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            {{- include "gpufrac.driverMounts" . | nindent 12 }}
            - {name: kubelet-pods, mountPath: /var/lib/kubelet/pods, readOnly: true, mountPropagation: HostToContainer}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: state, mountPath: {{ .Values.stateDir | quote }}}
            - {name: run, mountPath: {{ .Values.runDir | quote }}}
      volumes:
        {{- include "gpufrac.driverVolumes" . | nindent 8 }}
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
