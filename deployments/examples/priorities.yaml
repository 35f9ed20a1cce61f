# A pod names one of these in spec.priorityClassName.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
description: Goes first, and takes the place of any of the others.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: next-in-line}
value: 500
preemptionPolicy: Never
description: Goes ahead of ordinary pods that wait, but stops none that runs.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: ordinary}
value: 0
description: The same as naming no class.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: experiment}
value: -5
description: Uses what is idle, and is the first to give way.
