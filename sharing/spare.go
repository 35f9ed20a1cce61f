package sharing

import (
	"math"
	"slices"
)

// SpareUnits returns how many units of each resource the node needs to offer beyond what its GPUs have.
//
// A paused pod keeps the units that the kubelet gave it, and kube-scheduler deletes pods when a node has too few left.
// So while a pod that may be paused holds a resource, the node offers again every unit of it that is bound, and those of
// the pending pods that outrank that pod. The scheduler then finds units for any pod that could preempt it, and leaves the
// choice of victims to gpufrac. The ledger stays the judge of room.
//
// It also offers again the units that a lowered request has given up, and those of the pods that may be swapped out, idle yet or not.
func (n Node) SpareUnits() map[string]int {
	spare := n.spareForPauses()
	for resource, units := range n.spareForTerms() {
		if spare == nil {
			spare = map[string]int{}
		}
		spare[resource] = max(spare[resource], units)
	}
	return spare
}

// SpareUnitsLeaving returns SpareUnits, raised so that kube-scheduler finds at least those units free. The node does that for
// members of a gang, which then come to wait in its queue.
func (n Node) SpareUnitsLeaving(free map[string]int) map[string]int {
	spare := n.SpareUnits()
	if len(free) == 0 {
		return spare
	}
	held := n.heldIDs()
	for resource, wanted := range free {
		own := 0
		for i := range n.Plan.Offers {
			o := &n.Plan.Offers[i]
			switch {
			case n.Status[o.UUID].Fault != "":
			case slices.Contains(o.mode.Fractional, resource):
				own += o.virtualIDs(resource)
			case o.mode.Whole == resource && o.mode.Fractional != nil: // only such a GPU is given by a binding
				own++
			}
		}
		if lack := len(held[resource]) + min(wanted, own) - own; own > 0 && lack > spare[resource] {
			if spare == nil {
				spare = map[string]int{}
			}
			spare[resource] = lack
		}
	}
	return spare
}

func (n Node) spareForTerms() (spare map[string]int) {
	var swappable map[string]int
	for i := range n.Ledger {
		b := &n.Ledger[i]
		if !followsTerms(b) {
			continue
		}
		g := &b.Grants[0]
		swaps := b.SwapAfter > 0 || isSwap(b.Pause)
		if g.Full == 0 && !swaps {
			continue
		}
		if spare == nil {
			spare = map[string]int{}
			swappable = map[string]int{}
		}
		inForce := b.Units
		if g.Full > 0 {
			inForce = int(math.Round(float64(b.Units) * float64(g.Bytes) / float64(g.Full)))
		}
		spare[b.Resource] += b.Units - inForce
		if swaps {
			swappable[b.Resource] += inForce
		}
	}
	for resource, units := range swappable {
		all := 0
		for i := range n.Plan.Offers {
			all += n.Plan.Offers[i].virtualIDs(resource)
		}
		spare[resource] += min(units, all*max(0, n.Plan.policy.Elastic.SwapOverbook-100)/100)
	}
	return spare
}

func (n Node) spareForPauses() map[string]int {
	paused := func(b Binding) bool { return b.Pause != nil && b.Pause.Cause == "" }
	if !slices.ContainsFunc(n.Demands, func(pod PodRequest) bool { return pod.Pause || pod.StayPaused }) &&
		!slices.ContainsFunc(n.Ledger, paused) {
		return nil
	}
	bound := n.Ledger.ByPod()
	lowest := map[string]int32{} // by resource: the priority of the least important pod that may be paused
	for i := range n.Demands {
		pod := &n.Demands[i]
		for _, b := range bound[pod.Pod.UID] {
			if (pod.Pause || pod.StayPaused || paused(b)) && n.Plan.canSpare(&b) {
				priority, seen := lowest[b.Resource]
				if !seen {
					priority = math.MaxInt32
				}
				lowest[b.Resource] = min(priority, pod.Priority)
			}
		}
	}
	spare := map[string]int{}
	for i := range n.Demands {
		pod := &n.Demands[i]
		for _, c := range pod.Claims {
			if priority, protected := lowest[c.Resource]; protected && (bound[pod.Pod.UID] != nil || pod.Priority > priority) {
				spare[c.Resource] += c.units()
			}
		}
	}
	return spare
}

// canSpare reports whether b could be paused, and a virtual device ID could then stand for its room.
// A replica's ID names its GPU, and so cannot be offered twice.
func (p Plan) canSpare(b *Binding) bool {
	if b.Nonce == "" || b.MPS != nil || b.Grants[0].Slots != nil {
		return false
	}
	o := p.offer(b.Grants[0].GPU)
	return o.mode.Whole == b.Resource || slices.Contains(o.mode.Fractional, b.Resource)
}
