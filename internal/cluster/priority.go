package cluster

import (
	core "k8s.io/api/core/v1"
	scheduling "k8s.io/api/scheduling/v1"

	v1 "gpufrac/sharing/api/v1"
)

// NeverPreempts reports whether kube-scheduler takes nobody's place for the pod.
func (p *Pod) NeverPreempts() bool {
	policy := p.Object.Spec.PreemptionPolicy
	return policy != nil && *policy == core.PreemptNever
}

// LeavesPreemptionToGpufrac reports whether gpufrac may preempt for a class's pods, whatever their policy says.
func LeavesPreemptionToGpufrac(class *scheduling.PriorityClass) bool {
	return class.Annotations[v1.AnnotationPreempts] == "true"
}

// Queued reports whether Volcano or KAI has yet to give the pod a node. Its queue may be what holds it back, which only they know.
func (p *Pod) Queued() bool { return p.Request.Gang.ID.OwnScheduler() && p.Object.Spec.NodeName == "" }

// WaitsForGang reports whether nobody may be preempted for the pod, because its gang would not then fit whole, or is queued.
func (p *Pod) WaitsForGang() bool {
	gang := p.Request.Gang
	return (gang.Waits() && !gang.Status.Preempts || p.Queued()) && p.Request.Containers != nil
}
