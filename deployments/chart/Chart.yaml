apiVersion: v2
name: gpufrac
description: Share NVIDIA GPUs between pods, by enforced fractions, time-sliced replicas or whole
type: application
kubeVersion: ">=1.30.0-0"
version: 0.1.0
appVersion: dev
