# Each container has its own cap. The pod takes 60% of a GPU, since the others reuse the init container's 50.
apiVersion: v1
kind: Pod
metadata:
  name: sidecar
spec:
  initContainers:
    - name: warm-up
      image: localhost/gpufrac-demo:dev
      command: [gpuload, --memory, 30Gi, --for, 1s]
      resources: {limits: {nvidia.com/gpu-fraction: 50}}
    - name: embedder
      restartPolicy: Always
      image: localhost/gpufrac-demo:dev
      command: [gpuload, --memory, 12Gi]
      resources: {limits: {nvidia.com/gpu-fraction: 20}}
  containers:
    - name: model
      image: localhost/gpufrac-demo:dev
      command: [gpuload, --memory, 20Gi]
      resources: {limits: {nvidia.com/gpu-fraction: 30}}
    - name: reranker
      image: localhost/gpufrac-demo:dev
      command: [gpuload, --memory, 5Gi]
      resources: {limits: {nvidia.com/gpu-fraction: 10}}
