# These queues share six GPUs between two teams, in percent of a GPU. See docs/quotas.md.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: audio}
spec:
  reclaimable: true
  deserved: {nvidia.com/gpu-fraction: 200}
  # It may borrow two more GPUs. Volcano counts each resource apart, so the zeros keep it from taking more under another name.
  capability: {nvidia.com/gpu-fraction: 400, nvidia.com/gpu: 0, nvidia.com/gpu-memory-gib: 0}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: video}
spec:
  reclaimable: true
  deserved: {nvidia.com/gpu-fraction: 400}
  capability: {nvidia.com/gpu: 0, nvidia.com/gpu-memory-gib: 0}
