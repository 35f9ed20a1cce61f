# Beside the GPU Operator, with its own plugin off: devicePlugin.enabled=false there, or on single
# nodes the label nvidia.com/gpu.deploy.device-plugin=false. It suits a driver container and a host driver.
gpuOperator:
  enabled: true
nvidiaDriverRoot: /run/nvidia/driver
cdi:
  nvidiaHookPath: /usr/local/nvidia/toolkit/nvidia-cdi-hook
nodeSelector:
  nvidia.com/gpu.present: "true"
migStrategy: single # the Operator's default; copy its mig.strategy

# gpufrac's pods mount the driver themselves. Name a runtime class only if your policies want one.
# runtimeClassName: nvidia
