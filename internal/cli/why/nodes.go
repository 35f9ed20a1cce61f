package why

import (
	"maps"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gpufrac/internal/cluster"
)

// This file sorts the nodes by what keeps a pod off them, and chooses the remedies to offer.

// maxDetours bounds the remedies that lead to a node which is barred at present.
const maxDetours = 3

// hasLedgers is false if the user may not read them, or the controller is off, which takes them along.
func (f Facts) hasLedgers() bool {
	return slices.ContainsFunc(f.Nodes, func(v *cluster.View) bool { return v.Snapshot != nil || v.LedgerErr != nil })
}

// A survey is of the nodes that offer what a pod asks for.
type survey struct {
	search
	open    []*cluster.View     // they have no barrier
	detours []remedy            // one for each barred node, with the steps that open it; those with fewest come first
	repairs []string            // for the nodes that no step opens
	causes  map[string][]string // the nodes' names, by what keeps the pod off them
	// hasRoom says that an open node would take the pod as it is.
	hasRoom bool
}

func newSurvey(f Facts, p *cluster.Pod) survey {
	s := survey{search: newSearch(f, p), causes: map[string][]string{}}
	for _, v := range s.nodes {
		if missing := lacking(v.Object, p); missing != nil {
			s.addIfDown(v, missing[0])
			continue
		}
		barriers := f.barriers(v, s.pod)
		var causes []string
		detour := remedy{node: v, pod: s.pod}
		for _, b := range barriers {
			causes = append(causes, b.cause)
			detour = detour.with(b.step, b.edit)
			if b.repair != "" {
				s.repairs = append(s.repairs, b.repair)
			}
		}
		switch {
		case barriers == nil:
			s.open = append(s.open, v)
			s.hasRoom = s.hasRoom || s.fits(v, s.pod)
			causes = []string{s.describeRoom(v)}
		case !slices.Contains(detour.steps, ""):
			s.detours = append(s.detours, detour)
		}
		text := strings.Join(causes, " and ")
		s.causes[text] = append(s.causes[text], v.Object.Name)
	}
	slices.SortStableFunc(s.detours, func(a, b remedy) int { return len(a.steps) - len(b.steps) })
	return s
}

// addIfDown takes in a node that offers none of a resource only because its daemon is down. The kubelet then keeps the resource's name.
func (s *survey) addIfDown(v *cluster.View, missing core.ResourceName) {
	_, listed := v.Object.Status.Allocatable[missing]
	if name := v.Object.Name; listed && isGPU(missing) && s.facts.Install.lacksDaemon(name) {
		s.causes[noDaemon] = append(s.causes[noDaemon], name)
		s.repairs = append(s.repairs, s.facts.Install.daemonAdvice(name))
	}
}

// describeRoom reads on from the name of a node that has no barrier.
func (s survey) describeRoom(v *cluster.View) string {
	if names := short(v, s.pod); names != nil {
		return "had too little free " + joinNames(names, " and ")
	}
	if refusal := s.gpuRefusal(v, s.pod); refusal.Refused() {
		return strings.TrimPrefix(refusal.String(), "node(s) ")
	}
	return "had room just now"
}

// explainUnscheduled is complete if it leaves nothing for the scheduler's own words to explain.
func (s survey) explainUnscheduled(a *Answer) (complete bool) {
	if len(s.causes) == 0 {
		s.explainUnoffered(a)
		return true
	}
	s.explainCauses(a)
	if s.hasRoom {
		return false
	}

	lacksGPU := s.explainShortage(a)
	canWait := s.canWait()
	switch {
	case s.facts.Rollout.explainDeadlock(a, s.facts):
	case canWait && lacksGPU:
		a.do(waitForGPUs)
	case canWait:
		a.do(waitForPods)
	case s.open != nil:
		s.explainNever(a)
	}
	s.advise(a)
	return true
}

// canWait reports whether the pod would fit an open node once that is empty.
func (s survey) canWait() bool {
	return slices.ContainsFunc(s.open, func(v *cluster.View) bool { return s.fits(emptied(v), s.pod) })
}

func (s survey) explainCauses(a *Answer) {
	for _, text := range slices.Sorted(maps.Keys(s.causes)) {
		a.because("of the GPU nodes, %s %s", list(s.causes[text]), text)
	}
}

// explainShortage gives the figures of each resource that no open node has enough of, and reports whether any lacks room on its GPUs.
func (s survey) explainShortage(a *Answer) (lacksGPU bool) {
	nodesShort := map[core.ResourceName]int{}
	for _, v := range s.open {
		for _, name := range short(v, s.pod) {
			nodesShort[name]++
			lacksGPU = lacksGPU || isGPU(name)
		}
		lacksGPU = lacksGPU || s.gpuRefusal(v, s.pod).Refused()
	}
	requests := s.pod.Requests()
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if nodesShort[name] > 0 || lacksGPU && isGPU(name) {
			s.facts.Policies.explainAdditions(a, s.pod.Object, name)
		}
		if nodesShort[name] > 0 && nodesShort[name] == len(s.open) {
			most := roundDown(name, largest(s.open, name, (*cluster.View).Free))
			a.because("it asks for %s of %s in all, and none of the nodes that it may use has more than %s free", new(requests[name]), name, &most)
		}
	}
	return lacksGPU
}

func largest(nodes []*cluster.View, name core.ResourceName, amounts func(*cluster.View) core.ResourceList) (most resource.Quantity) {
	for _, v := range nodes {
		if amount := amounts(v)[name]; amount.Cmp(most) > 0 {
			most = amount
		}
	}
	return most
}

// explainNever is for a pod that no open node would take even if it were empty.
func (s survey) explainNever(a *Answer) {
	if s.explainUnmanagedMemory(a) {
		return
	}
	if explainFaults(a, s.open) {
		a.because("until that is repaired, waiting for other pods will not help")
		return
	}
	allocatable := func(v *cluster.View) core.ResourceList { return v.Object.Status.Allocatable }
	requests := s.pod.Requests()
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if most := roundDown(name, largest(s.open, name, allocatable)); most.Cmp(requests[name]) < 0 {
			a.because("it can never fit on those nodes, so waiting will not help: the largest has %s of %s", &most, name)
			return
		}
	}
	a.because("it can never fit on those nodes as they are, even if every other pod ends, so waiting will not help")
}

// explainFaults names some of the nodes' unhealthy GPUs, and reports whether there are any.
func explainFaults(a *Answer, nodes []*cluster.View) bool {
	named := 0
	for _, v := range nodes {
		for _, o := range v.Base.Plan.Offers {
			if fault := v.Base.Status[o.UUID].Fault; fault != "" && named < maxDetours {
				a.because("GPU %d of %s is unhealthy: %s", o.Index, v.Object.Name, fault)
				a.do("Have an admin repair GPU %d of %s.", o.Index, v.Object.Name)
				named++
			}
		}
	}
	return named > 0
}

// advise offers the changes after which the pod would run now.
func (s survey) advise(a *Answer) {
	var starts, remedies []remedy
	for _, v := range s.open {
		starts = append(starts, remedy{node: v, pod: s.pod})
	}
	if at := slices.IndexFunc(starts, func(r remedy) bool { return s.fits(r.node, r.pod) }); at >= 0 {
		steered := s.steer(starts[at], s.fits)
		switch {
		case a.State == waiting && steered.node.Object.Name == a.Node:
			// Its room has only just opened.
		case steered.steps != nil:
			a.do("%s", steered)
		default:
			a.do("To run on %s, which has room, create it again.", steered.node.Object.Name)
		}
		return
	}
	if r, found := s.smallest(starts); found {
		remedies = append(remedies, r)
	}
	if r, found := s.outrank(s.open); found {
		remedies = append(remedies, r)
	}
	remedies = append(remedies, s.fittingDetours()...)
	if remedies == nil {
		if r, found := s.smallest(s.detours); found {
			remedies = append(remedies, r)
		}
	}
	for _, r := range remedies {
		a.do("%s", r)
	}

	if len(a.Do) == 0 {
		s.adviseAtLast(a)
	}
	if constraint := s.pod.UncheckedConstraint(); constraint != "" && remedies != nil {
		a.Unseen = append(a.Unseen, "Only its scheduler can check its "+constraint+", which may rule out the nodes that are named here.")
	}
}

// fittingDetours returns those that need no other change, one for each kind of barrier.
func (s survey) fittingDetours() (fitting []remedy) {
	seen := map[string]bool{}
	for _, r := range s.detours {
		kind := strings.ReplaceAll(r.String(), r.node.Object.Name, "")
		if len(fitting) < maxDetours && !seen[kind] && s.fits(r.node, r.pod) {
			seen[kind] = true
			fitting = append(fitting, s.steer(r, s.fits))
		}
	}
	return fitting
}

// adviseAtLast is for a pod that no change would start at once.
func (s survey) adviseAtLast(a *Answer) {
	if at := slices.IndexFunc(s.detours, func(r remedy) bool { return s.fits(emptied(r.node), r.pod) }); at >= 0 {
		a.do("%s", s.detours[at].with("wait for other pods to end", nil))
	}
	for _, repair := range s.repairs[:min(len(s.repairs), maxDetours)] {
		a.do("%s", repair)
	}
	if len(a.Do) == 0 {
		a.do("Have a node added that can hold it, or divide its work between smaller pods.")
	}
}

// explainNoRoom is for a pod that waits in its node's queue.
func (f Facts) explainNoRoom(a *Answer, p *cluster.Pod) {
	var s survey
	canWait := true
	if f.hasLedgers() {
		s = newSurvey(f, p)
		canWait = !slices.ContainsFunc(s.nodes, func(v *cluster.View) bool {
			return v.Object.Name == a.Node && v.Snapshot != nil && s.gpuRefusal(emptied(v), s.pod).Refused()
		})
	}
	switch {
	case f.Rollout.explainDeadlock(a, f):
	case !canWait:
		a.because("it would not fit there even if every other pod ended, so waiting for them will not help")
		explainFaults(a, []*cluster.View{f.host()})
	default:
		a.do("Nothing, if it can wait: it starts by itself when there is room.")
	}
	explainGPUAdditions(a, f.Policies, p)
	switch {
	case f.hasLedgers():
		s.advise(a)
	case !a.deadlocked:
		a.do("If one of those GPUs has some room, ask for no more than that.")
	}
}

func explainGPUAdditions(a *Answer, policies Policies, p *cluster.Pod) {
	for _, name := range slices.Sorted(maps.Keys(p.Requests())) {
		if isGPU(name) {
			policies.explainAdditions(a, p.Object, name)
		}
	}
}
