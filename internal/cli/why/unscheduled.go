package why

import (
	"cmp"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"gpufrac/internal/cluster"
)

const (
	waitForGPUs = "The GPUs are taken. Wait: it starts by itself when other pods have ended."
	waitForPods = "Wait: it starts by itself when other pods have ended."
)

func (f Facts) explainUnscheduled(a *Answer, p *cluster.Pod) {
	a.State = unscheduled
	if gates := f.Pod.Spec.SchedulingGates; len(gates) > 0 {
		explainGates(a, gates, f.Policies.Kueue)
		return
	}
	if explainForeign(a, p, f.Nodes) {
		return
	}
	at := slices.IndexFunc(f.Pod.Status.Conditions, func(c core.PodCondition) bool { return c.Type == core.PodScheduled })
	// The condition of a pod whose gates have gone stays until its scheduler looks at it.
	if at < 0 || f.Pod.Status.Conditions[at].Reason == core.PodReasonSchedulingGated {
		a.because("it was created %s, and the scheduler %s has not looked at it", f.ago(p.Created), f.Pod.Spec.SchedulerName)
		adviseOnScheduler(a, f.Pod.Spec.SchedulerName, f.Install)
		return
	}
	told := readVerdict(f.Pod.Status.Conditions[at].Message)
	a.because("the scheduler says: %s", told.text)
	if node := f.Pod.Status.NominatedNodeName; node != "" {
		explainNomination(a, p, node)
		return
	}
	if f.Policies.explainClaims(a, told.text) || explainInvalid(a, p) {
		return
	}
	if f.Nodes != nil && p.Request.Containers != nil {
		if s := newSurvey(f, p); s.explainQueue(a) || s.explainUnscheduled(a) {
			return
		}
		// An open node has room, so whatever the scheduler says of room, taints or selectors is about the others.
		told.adviseOnConstraints(a)
		if len(a.Do) == 0 {
			a.do("If it is not scheduled within a minute, the scheduler's words above are all that is known.")
		}
		return
	}
	told.advise(a, f, p)
}

// explainNomination tells a preemptor from a member that is only meant for the node where it is nearest to fitting.
func explainNomination(a *Answer, p *cluster.Pod, node string) {
	if gang := p.Request.Gang.Status; gang.Node == node && !gang.Preempts {
		a.because("it is meant for %s, and gpufrac preempts nobody for it", node)
		a.do(waitForPods)
		return
	}
	a.do("Nothing: other pods are leaving %s for it.", node)
}

// explainQueue is for a pod of Volcano's or KAI's, and reports whether that is the whole answer. No remedy can be tried against their queues.
func (s survey) explainQueue(a *Answer) bool {
	if !s.pod.Queued() {
		return false
	}
	if !s.hasRoom && !s.canWait() {
		return false // no queue would find it a node
	}
	s.explainCauses(a)
	group := s.pod.Request.Gang.ID
	a.do("Wait: its scheduler gives it a node once its queue is under its limit, and all of its group fits. gpufrac preempts nobody for it until then.")
	if validation.IsDNS1123Subdomain(group.Name) == nil { // it is only an annotation
		a.do("To see which of those it lacks, run `kubectl -n %s describe %s %s`.", group.Namespace, group.Kind.PodGroups().GroupResource(), group.Name)
	}
	return true
}

func adviseOnScheduler(a *Answer, name string, install Install) {
	switch {
	case name == core.DefaultSchedulerName:
		a.do("If that lasts, kube-scheduler is down or far behind: tell an admin.")
	case name != "" && name == install.Scheduler:
		a.do("If that lasts, have an admin read the log of the container scheduler in gpufrac's controller.")
	default:
		a.do("If that lasts, no scheduler of that name runs, so correct its schedulerName: set `schedulerName: %s`.", cmp.Or(install.Scheduler, core.DefaultSchedulerName))
	}
	if name == "gpufrac" && install.Scheduler == "" {
		a.do("The chart runs a scheduler of that name only with `scheduler.enabled=true`. Have an admin set that, and see that the controller's pod is ready.")
	}
}

// explainInvalid reports whether no node would take the pod's request.
func explainInvalid(a *Answer, p *cluster.Pod) bool {
	if p.Request.Containers == nil {
		return false
	}
	invalid := p.Request.Problem != ""
	if invalid {
		a.because("%s", p.Request.Problem)
	}
	for _, c := range p.Request.Containers {
		if _, err := p.Request.Size(c); err != nil {
			a.because("container %s asks for %v", c.Name, err)
			invalid = true
		}
	}
	if invalid {
		a.do("Room will not help. Mend that and create the pod again.")
	}
	return invalid
}

func explainGates(a *Answer, gates []core.PodSchedulingGate, kueue KueueHold) {
	for _, gate := range gates {
		a.because("it has the scheduling gate %s", gate.Name)
		if strings.HasPrefix(gate.Name, "kueue.") {
			explainKueue(a, kueue)
		} else {
			a.do("Whatever set the gate %s has to remove it. If that has gone, remove it from the pod's schedulingGates yourself.", gate.Name)
		}
	}
}
