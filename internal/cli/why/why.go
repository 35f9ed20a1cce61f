// Package why says in plain words what has become of a pod or a workload, and what to do about it.
// It decides by reason codes. gpufrac's own messages are shown, and only legacy.go depends on their wording.
package why

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"gpufrac/internal/cluster"
	"gpufrac/internal/disruption"
	v1 "gpufrac/sharing/api/v1"
	"gpufrac/sharing/request"
)

// Facts are what could be read about a pod. Whatever its user has no right to is absent.
type Facts struct {
	Namespace, Name string
	Pod             *core.Pod      // nil if it has gone
	Disruption      *v1.Disruption // the stored record of the last pod of that name
	Events          []*core.Event  // oldest first
	Nodes           []*cluster.View
	Neighbours      []*core.Pod // those on its node, if it runs
	Budgets         cluster.Budgets
	ClassPreempts   bool // its PriorityClass leaves preemption to gpufrac
	Policies        Policies
	Install         Install
	Rollout         *Rollout  // the stalled one of which it is a new pod
	StandIn         *core.Pod // the one that asks an autoscaler for a node for it
	Unseen          []string
	Now             time.Time
}

const askForMore = "Raise its request, or have it use less GPU memory. `kubectl gpufrac rightsize` suggests a size."

func (f Facts) ago(at time.Time) string { return duration.HumanDuration(f.Now.Sub(at)) + " ago" }

// Explain needs a pod or a disruption.
func (f Facts) Explain() Answer {
	a := Answer{Namespace: f.Namespace, Pod: f.Name, Because: []string{}, Do: []string{}, Unseen: slices.Clone(f.Unseen)}
	if f.Pod == nil {
		f.explainDisruption(&a, *f.Disruption)
		a.because("the pod has since been deleted")
		return a
	}
	p := cluster.PodOf(f.Pod)
	a.Node = f.Pod.Spec.NodeName
	recorded := f.Disruption != nil && f.Disruption.UID == string(f.Pod.UID)
	shown, disrupted := disruption.Of(f.Pod)
	status := statusOf(f.Pod)
	switch {
	case recorded:
		f.explainDisruption(&a, *f.Disruption)
	case disrupted && (shown.Cause != v1.CauseKilled || downSince(f.Pod, shown.Time)):
		f.explainDisruption(&a, shown)
	case f.explainGang(&a, &p, status):
	case a.Node == "":
		f.explainUnscheduled(&a, &p)
	case f.Pod.Status.Phase == core.PodFailed && f.Pod.Status.Reason != "":
		explainRejection(&a, f.Pod)
	case status.Reason == v1.ReasonAllocationLost && !p.Finished:
		f.explainLostAllocation(&a, &p, status)
	case isPaused(status) && !p.Finished:
		f.explainPause(&a, &p, status)
	case isHeldBack(status):
		f.explainWait(&a, &p, status)
	default:
		f.explainProgress(&a, &p, status)
		f.explainUnmetPause(&a, &p, status)
		if disrupted {
			a.because("%s, %s", f.ago(shown.Time), shown.Message)
		}
		if at, message, ok := v1.ParseTimed(p.Annotations[v1.AnnotationPaused]); ok {
			a.because("%s: %s", f.ago(at), message)
		}
	}
	var move v1.Move
	if !recorded && v1.Unmarshal([]byte(p.Annotations[v1.AnnotationMove]), v1.MoveVersion, &move) == nil {
		a.because("rebalancing made it %s, in place of pod %s: %s", f.ago(move.At), move.Pod, move.Reason)
	}
	if f.Disruption != nil && !recorded {
		a.because("an earlier pod of this name was %s %s: %s", f.Disruption.Cause, f.ago(f.Disruption.Time), f.Disruption.Message)
	}
	lacksRoom := a.State == unscheduled || a.State == waiting && status.Reason == v1.ReasonNoRoom
	if lacksRoom || a.State == State(v1.CausePreempted) {
		explainDefaultPriority(&a, f.Pod)
	}
	if a.State.LacksGPU() && !a.State.Paused() {
		f.explainStandIn(&a)
	}
	f.explainPrecedence(&a, &p)
	if lacksRoom {
		f.explainElders(&a, &p)
	}
	if lacksRoom && !f.explainMinRunTimes(&a, &p) && !f.explainBudgets(&a, &p) {
		// The controller's Event tells a user who may not read the budgets, and tells of other obstacles.
		f.addLatestEvents(&a, v1.EventPreemptionBlocked)
	}
	f.addWarnings(&a)
	return a
}

// downSince reports whether a container has not run since a kill at that time.
func downSince(pod *core.Pod, kill time.Time) bool {
	return slices.ContainsFunc(containerStatuses(pod), func(s core.ContainerStatus) bool {
		exit := lastFailure(s)
		return exit != nil && exit.FinishedAt.Sub(kill).Abs() < time.Minute
	})
}

// lastFailure returns nil for a container that runs, has not run, or has succeeded.
func lastFailure(s core.ContainerStatus) *core.ContainerStateTerminated {
	exit := s.State.Terminated
	if exit == nil {
		exit = s.LastTerminationState.Terminated
	}
	if exit == nil || exit.ExitCode == 0 || s.State.Running != nil {
		return nil
	}
	return exit
}

// explainDisruption is for an end that the pod did not choose.
func (f Facts) explainDisruption(a *Answer, d v1.Disruption) {
	if d.Reason == "" {
		d = legacyDisruption(d)
	}
	a.State = State(d.Cause)
	a.because("%s: %s", f.ago(d.Time), d.Message)
	switch {
	case d.Cause == v1.CauseKilled:
		adviseOnKill(a, f.Pod, d.Message)
	case d.Cause == v1.CausePreempted:
		a.do("To keep its place, give it a priorityClassName at least as high as that of the pod which took its room.")
		if d.Reason == v1.DisruptionPreemptedByScheduler {
			a.because("the preemptor's scheduler chose it, and deletes its victims whether or not they ask to be paused")
			a.do("To have gpufrac choose the victims, and pause those that ask for it, give the preemptor's PriorityClass `preemptionPolicy: Never` and the annotation `%s: \"true\"`. "+
				"That does not stop KAI, nor a queue of Volcano's that takes back what it has lent.", v1.AnnotationPreempts)
		}
		if d.Reason == v1.DisruptionPreempted && !d.PauseRefused {
			a.do("To keep its work, give it the annotation `%s: pause`.", v1.AnnotationPreempt)
		}
	case d.Reason == v1.DisruptionGaveWay:
		a.do("It had not started. A Job makes another, and its gang starts once all of it has room.")
	case d.Cause == v1.CauseHandedBack:
		a.do("Nothing: it had not started, and its controller has made another.")
	case d.Reason == v1.DisruptionResized:
		a.do("Nothing: a pod of the new size takes its place. To keep rightsizing away, give its workload the annotation `%s: \"off\"`.", v1.AnnotationRightsize)
	case d.Reason == v1.DisruptionRebalanced:
		a.do("Nothing: its replacement was ready before it went. To keep rebalancing away, give its workload the annotation `%s: \"off\"`.", v1.AnnotationRightsize)
	case d.Reason == v1.DisruptionConsolidated:
		a.do("Nothing: its controller makes another on a node that stays. A PodDisruptionBudget holds back `kubectl gpufrac consolidate`.")
	case d.Reason == v1.DisruptionResumeTimedOut:
		a.do("To keep its place, raise its request to the memory that it holds.")
	case d.Reason == v1.DisruptionEvictedByOther:
		a.do("A drain or the node's own shortage ended it. A PodDisruptionBudget holds back drains.")
	}
}

// adviseOnKill names the size that would have held what the container had when it was killed, if that can be told.
func adviseOnKill(a *Answer, pod *core.Pod, message string) {
	name, overrun, known := legacyOverrun(message)
	var asked request.Pod
	if known && pod != nil {
		asked = request.Read(pod)
	}
	at := slices.IndexFunc(asked.Containers, func(c request.Container) bool { return c.Name == name && request.IsFractional(c.Resource) })
	if at < 0 || isElastic(asked.Containers[at]) {
		a.do(askForMore)
		return
	}
	size, _ := asked.Size(asked.Containers[at]) // the node has granted it
	perGPU := int(math.Ceil(float64(size.PerGPU()) * overrun))
	if size.Resource == v1.ResourceFraction && perGPU > 100 {
		a.do("It held about all of a GPU. Have it use less GPU memory, or run it on a larger GPU.")
		return
	}
	a.do("Raise its request: ask for `%s: %d` in container %s, or for more if it was still growing.", size.Resource, perGPU*size.GPUs, name)
}

// explainLostAllocation is for a pod whose devices the kubelet has forgotten. Its containers run on, but none can start again.
func (f Facts) explainLostAllocation(a *Answer, p *cluster.Pod, status v1.PodStatus) {
	a.State = running
	a.because("%s", status.Message)
	for _, s := range f.Pod.Status.ContainerStatuses {
		if s.State.Running == nil {
			a.State = blocked
			explainContainerWait(a, s)
		}
	}
	remedy := "delete the pod and create it again"
	if p.Replaced() {
		remedy = "delete the pod, and its controller makes another"
	}
	if a.State == blocked {
		a.do("Waiting will not help, and it keeps its room meanwhile. Restart its node's kubelet, or %s.", remedy)
	} else {
		a.do("A container that exits cannot start again. When its work allows, %s.", remedy)
	}
}

// explainWait is for a pod that its node does not let start.
func (f Facts) explainWait(a *Answer, p *cluster.Pod, status v1.PodStatus) {
	a.State = blocked
	// The advice says the same at more length.
	a.because("%s", strings.TrimSuffix(f.latestWaitMessage(status), startsByItself))
	if status.Reason.Temporary() {
		a.State = waiting
		a.because("it was created %s", f.ago(p.Created))
	}
	for _, s := range containerStatuses(f.Pod) {
		if _, ours := refusalOf(s, status); !ours {
			explainContainerWait(a, s)
		}
	}
	switch {
	case f.explainOutage(a, p):
		a.State = blocked
	case status.Reason == v1.ReasonNoRoom:
		f.explainNoRoom(a, p)
	case status.Reason == v1.ReasonUnmanagedMemory:
		a.do(freeUnmanagedMemory)
	case status.Reason == v1.ReasonCannotFit && f.hasLedgers():
		explainGPUAdditions(a, f.Policies, p)
		newSurvey(f, p).advise(a)
	case status.Reason == v1.ReasonReclaiming:
		a.do("Nothing: it starts by itself once the borrowers have been paused. One that is not paused within the node's reclaimTimeout is killed.")
	case status.Reason.Temporary():
		a.do("Nothing: it starts by itself once that is over. If it lasts, `gpufrac doctor` on its node says why.")
	case status.Reason == v1.ReasonPodDeleted:
		a.do("Nothing: it goes without starting.")
	case status.Phase == v1.PhaseInfeasible:
		explainGPUAdditions(a, f.Policies, p)
		a.do("Room will not help. Mend that and create the pod again; if the node is at fault, `gpufrac doctor` there says how.")
	default:
		a.do("Room will not help, but it starts by itself once its node is in order. If this lasts, `gpufrac doctor` there says what to mend.")
	}
}

// latestWaitMessage prefers a later Event's figures to those of the status, which changes only with its reason.
// Without the gate the status already has those of the kubelet's last try.
func (f Facts) latestWaitMessage(status v1.PodStatus) string {
	for _, s := range containerStatuses(f.Pod) {
		if _, ours := refusalOf(s, status); ours {
			return status.Message
		}
	}
	for _, e := range slices.Backward(f.Events) {
		if e.Reason == v1.EventWaitingForGPU && e.InvolvedObject.UID == f.Pod.UID && e.LastTimestamp.After(status.Since) {
			return e.Message
		}
	}
	return status.Message
}

// explainProgress is for a pod that gpufrac does not hold up.
func (f Facts) explainProgress(a *Answer, p *cluster.Pod, status v1.PodStatus) {
	switch f.Pod.Status.Phase {
	case core.PodRunning:
		a.State = running
	case core.PodSucceeded:
		a.State = finished
	case core.PodFailed:
		a.State = failed
	default:
		a.State = starting
	}
	bound := len(status.GPUs) > 0
	if bound {
		a.because("%s", describeGPUs(status.GPUs))
	} else if p.Request.Containers == nil {
		a.because("it asks for no GPU")
		explainForeign(a, p, nil)
	}
	tooSmall := p.Annotations[v1.AnnotationTooSmall]
	if tooSmall != "" {
		a.because("%s", tooSmall)
		a.do("Create it again with at least that much. Until then CUDA fails in it, as if out of memory.")
	}
	f.explainTerms(a, p, status)
	f.explainDenials(a, p)
	for _, s := range containerStatuses(f.Pod) {
		explainContainerWait(a, s)
		f.explainExit(a, p, s, bound)
	}
	switch {
	case p.Finished:
	case p.Deleting:
		a.because("it is being deleted")
	case f.explainOutage(a, p):
	case a.State == starting:
		f.explainSetUp(a)
	default:
		f.explainPacing(a, p, status)
	}
}

func describeGPUs(byContainer map[string]string) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(byContainer)) {
		parts = append(parts, "container "+name+" was given "+byContainer[name])
	}
	return strings.Join(parts, "; ")
}

// addWarnings adds what only Events tell, while they last: the latest of each reason.
func (f Facts) addWarnings(a *Answer) {
	reasons := []string{v1.EventUnhealthy, v1.EventMemoryOverCap, v1.EventInterposerBypassed, v1.EventAnnotationIgnored, v1.EventUnclaimedGPUUse, v1.EventInterposerFailed}
	if a.State == running {
		reasons = append(reasons, v1.EventBorrowing, v1.EventRebalancing)
		f.explainMisreports(a)
	}
	if a.State == starting {
		reasons = append(reasons, v1.EventWaitingForGPU, v1.EventPreempting)
	}
	f.addLatestEvents(a, reasons...)
}

func (f Facts) addLatestEvents(a *Answer, reasons ...string) {
	for _, e := range slices.Backward(f.Events) {
		if at := slices.Index(reasons, e.Reason); at >= 0 && e.InvolvedObject.UID == f.Pod.UID {
			reasons = slices.Delete(reasons, at, at+1)
			a.because("%s: %s", f.ago(e.LastTimestamp.Time), e.Message)
		}
	}
}
