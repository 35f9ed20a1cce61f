# A Job that gets a new pod whenever it is preempted, yet fails on its first real error. Apply priorities.yaml first.
apiVersion: batch/v1
kind: Job
metadata:
  name: resumable
spec:
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Ignore # an eviction or a preemption is not a failure
        onPodConditions: [{type: DisruptionTarget}]
  podReplacementPolicy: Failed # the old pod has ended, and saved its work, before the new one is made
  template:
    # With this annotation the pod is paused rather than evicted:
    # metadata: {annotations: {gpufrac/preempt: pause}}
    spec:
      priorityClassName: experiment
      restartPolicy: Never
      terminationGracePeriodSeconds: 60 # time to save
      containers:
        - name: main
          image: localhost/gpufrac-demo:dev
          # On SIGTERM, save a checkpoint to a volume that outlasts the pod, and exit with a status other than 0,
          # which would mark the Job complete. gpuload has nothing to save, and starts over.
          command: [sh, -c, 'trap "exit 143" TERM; gpuload --memory 10Gi --for 15s & wait $!']
          resources: {limits: {nvidia.com/gpu-fraction: 25}}
