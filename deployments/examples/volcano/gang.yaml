# Volcano finds nodes for both workers or for none, and gpufrac starts them once each has room on a GPU. See docs/quotas.md.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: gang}
spec:
  schedulerName: volcano
  queue: audio
  minAvailable: 2
  policies:
    - {event: PodEvicted, action: RestartJob} # One worker is of no use without the other.
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: localhost/gpufrac-demo:dev
              command: [gpuload, --memory, 10Gi, --for, 15s]
              resources: {limits: {nvidia.com/gpu-fraction: 60}}
