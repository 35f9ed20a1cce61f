# One key per profile. A node chooses with its label:
#   kubectl label node NODE nvidia.com/device-plugin.config=notebooks
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpufrac
  namespace: gpufrac
data:
  # Percent for everything, so that the scheduler has one count per node. Whole GPUs are 100, 200, ...
  default: |
    version: v1
    sharing:
      fractions: {}
  # Sized in GiB, for a fleet with several GPU models.
  inference: |
    version: v1
    sharing:
      fractions:
        offer: [gib]
        placement: spread
  # GPU 0 in eight capped replicas, and the rest whole.
  notebooks: |
    version: v1
    sharing:
      timeSlicing:
        resources:
          - name: nvidia.com/gpu
            rename: nvidia.com/gpu.shared
            devices: [0]
            replicas: 8
            memory: equal
  # For trying requests out: say who is over a cap, and kill nothing.
  trial: |
    version: v1
    enforcement:
      action: report
  # Tenants that must not touch each other: any MIG profile, made when a pod asks for it.
  isolated: |
    version: v1
    sharing:
      mig:
        - {devices: all, layout: onDemand}
  # Small servers whose kernels run side by side.
  servers: |
    version: v1
    sharing:
      fractions: {backend: mps}
