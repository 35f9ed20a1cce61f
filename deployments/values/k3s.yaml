# k3s, with the driver and the NVIDIA Container Toolkit on the host. Its containerd must be version 2, or have
# enable_cdi in its config template; gpufrac doctor tells. Pods need no runtimeClassName, and may keep nvidia.
nvidiaDriverRoot: /
kubeletRoot: /var/lib/kubelet
cdi:
  nvidiaHookPath: /usr/bin/nvidia-ctk
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule} # a server often has the GPU
