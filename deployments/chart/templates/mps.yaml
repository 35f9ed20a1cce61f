# The daemon gives its node the label that this selects, for as long as a GPU there is in MPS.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-mps
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpufrac.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpufrac.mpsSelector" . | nindent 6 }}
  updateStrategy:
    type: OnDelete # replacing the pod ends every client on its node
  template:
    metadata:
      labels: {{- include "gpufrac.mpsSelector" . | nindent 8 }}
    spec:
      {{- if (.Values.openshift).enabled }}
      serviceAccountName: {{ .Release.Name }}-mps
      {{- end }}
      automountServiceAccountToken: false
      {{- include "gpufrac.onGPUNodes" . | nindent 6 }}
      nodeSelector: {{- merge (dict "gpufrac/mps" "true") .Values.nodeSelector | toYaml | nindent 8 }}
      containers:
        - name: mps
          {{- include "gpufrac.image" . | nindent 10 }}
          command: [gpufrac-node]
          args: [mps]
          env: {{- include "gpufrac.driverEnv" . | trim | nindent 12 }}
          securityContext:
            privileged: true # to open /dev/nvidia*, and to set the compute mode
            readOnlyRootFilesystem: true
          resources: {{- toYaml .Values.mps.resources | nindent 12 }}
          volumeMounts:
            {{- include "gpufrac.driverMounts" . | nindent 12 }}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        {{- include "gpufrac.driverVolumes" . | nindent 8 }}
        - name: shm
          hostPath: {path: {{ .Values.mps.shmDir | quote }}, type: DirectoryOrCreate}
