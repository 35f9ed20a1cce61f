# KAI finds nodes for both workers or for none, and gpufrac starts them once each has room on a GPU. See docs/quotas.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: gang
  labels: {kai.scheduler/queue: audio}
  annotations: {kai.scheduler/batch-min-member: "2"}
spec:
  parallelism: 2
  completions: 2
  podFailurePolicy:
    rules:
      - action: Ignore # Being preempted is not a failure.
        onPodConditions: [{type: DisruptionTarget}]
  template:
    spec:
      schedulerName: kai-scheduler
      restartPolicy: Never
      containers:
        - name: main
          image: localhost/gpufrac-demo:dev
          command: [gpuload, --memory, 10Gi, --for, 15s]
          resources:
            requests: {cpu: 300m} # The queue counts this.
            limits: {nvidia.com/gpu-fraction: 60}
