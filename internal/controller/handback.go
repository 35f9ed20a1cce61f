package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// handBackPause lets one pod's replacement take its room before the next is counted on the same.
const handBackPause = 5 * time.Second

// A handBack is a waiter for which another node has room.
type handBack struct {
	*pod
	to string
}

// handBacks returns waiters on n that have waited long enough, and could be elsewhere.
func (c *Controller) handBacks(n *node, now time.Time) (found []handBack) {
	state := n.look().asked
	state.Leaving = c.leaving(n)
	_, waiters := state.Serve()
	for _, w := range waiters {
		p := n.pods[w.Pod.UID]
		if w.Paused || w.Soon || state.Leaving[p.UID] || now.Before(c.spared[p.UID]) || !replaced(p.object) || now.Sub(scheduled(p.object)) < c.opts.HandBackAfter {
			continue
		}
		c.spared[p.UID] = now.Add(handBackPause) // looking through every node is not for every turn
		s := p.placing()
		for _, other := range c.nodes {
			if other != n && other.snapshot != nil && schedulable(p, other) && s.refusal(other) == "" {
				found = append(found, handBack{p, other.name})
				break
			}
		}
	}
	return found
}

// replaced reports whether a pod's controller is one that is known to make another. Workflow engines would see a failed step.
func replaced(p *core.Pod) bool {
	owner := meta.GetControllerOf(p)
	return owner != nil && slices.Contains([]string{"apps/v1 ReplicaSet", "apps/v1 StatefulSet", "v1 ReplicationController", "batch/v1 Job"}, owner.APIVersion+" "+owner.Kind)
}

func scheduled(p *core.Pod) time.Time {
	for _, condition := range p.Status.Conditions {
		if condition.Type == core.PodScheduled && condition.Status == core.ConditionTrue {
			return condition.LastTransitionTime.Time
		}
	}
	return p.CreationTimestamp.Time
}

// schedulable checks a node's cordon, taints, labels, CPU and memory. It knows nothing of volumes or of other pods' affinities.
func schedulable(p *pod, n *node) bool {
	if n.object == nil || n.object.Spec.Unschedulable || p.cpu > n.look().cpu || p.memory > n.look().memory {
		return false
	}
	_, tainted := corev1.FindMatchingUntoleratedTaint(klog.Background(), n.object.Spec.Taints, p.object.Spec.Tolerations,
		func(t *core.Taint) bool { return t.Effect != core.TaintEffectPreferNoSchedule }, true)
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(p.object).Match(n.object) // one that cannot be read matches nothing
	return matches && !tainted
}

// forgives reports whether an eviction costs a Job nothing. The first rule that matches decides.
func forgives(job *batch.Job) bool {
	if job.Spec.PodFailurePolicy == nil {
		return false
	}
	for _, rule := range job.Spec.PodFailurePolicy.Rules {
		// The kubelet gives 137 to a container that it ends before its start.
		if codes := rule.OnExitCodes; codes != nil && slices.Contains(codes.Values, 137) == (codes.Operator == batch.PodFailurePolicyOnExitCodesOpIn) ||
			slices.ContainsFunc(rule.OnPodConditions, func(p batch.PodFailurePolicyOnPodConditionsPattern) bool {
				return p.Type == core.DisruptionTarget && p.Status != core.ConditionFalse
			}) {
			return rule.Action == batch.PodFailurePolicyActionIgnore
		}
	}
	return false
}

// handBack evicts the first of the waiters that loses nothing by it, and reports whether there was one.
func (c *Controller) handBack(ctx context.Context, candidates []handBack) bool {
	for _, h := range candidates {
		if owner := meta.GetControllerOf(h.object); owner.Kind == "Job" {
			if job, err := c.api.BatchV1().Jobs(h.Namespace).Get(ctx, owner.Name, meta.GetOptions{}); err != nil || !forgives(job) {
				continue
			}
		}
		if err := c.evict(ctx, h.pod); err != nil {
			c.log.Warn("cannot hand back", "pod", h.Pod.Pod, "error", err)
			continue
		}
		c.handBacksDone.Inc()
		c.tell(h.object, core.EventTypeNormal, "GPUHandedBack", fmt.Sprintf("evicted so that its replacement is scheduled afresh: it has waited on %s, and %s has room", h.object.Spec.NodeName, h.to))
		return true
	}
	return false
}
