package gang

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"gpufrac/internal/cluster"
	"gpufrac/internal/controller/cache"
	v1 "gpufrac/sharing/api/v1"
)

// kube-scheduler drops a nomination after each failed try, and then gives the units to any small pod, so a large member may never get a node.
// The extender keeps room, but not from another scheduler's pods.
// A node's own queue does keep room. So this file has a node offer spare units, on which the member is scheduled to wait there.

const (
	// patience is how long a gang stays free to take whichever nodes open first.
	patience = time.Minute
	// overtakenNodes is how many nodes are tried without their overtakers, beside two for each member.
	overtakenNodes = 64
)

// units are amounts of GPU resources, by name.
type units map[string]int

// overtaken decides for a gang that lacks nodes only because of pods that came after it and are no more important.
func (p *planner) overtaken(g *gang) (decision, bool) {
	waits := slices.ContainsFunc(g.members, (*cluster.Pod).IsUnschedulable)
	if !waits || p.Now.Sub(g.since()) < patience || g.passedOver || g.id.OwnScheduler() || p.Autoscaled {
		return decision{}, false
	}
	t := p.withoutOvertakers(g).trial(g)
	t.place(intoFreeRoom)
	if t.missing > 0 {
		return decision{}, false
	}

	sent := slices.SortedFunc(maps.Keys(t.sent), cluster.QueueOrder)
	cpu, memory := map[string]int64{}, map[string]int64{}
	spare := map[string]units{}
	for _, member := range sent {
		node := t.sent[member]
		cpu[node] += member.CPU
		memory[node] += member.Memory
		// Pods that wait on spare units hold CPU and memory, so those must not be what is short.
		if view := p.view(p.Node(node)); cpu[node] > max(0, view.CPU) || memory[node] > max(0, view.Memory) {
			return decision{}, false
		}
		for name, amount := range member.Requests() {
			if strings.HasPrefix(string(name), v1.ResourcePrefix) {
				if spare[node] == nil {
					spare[node] = units{}
				}
				spare[node][string(name)] += int(amount.Value())
			}
		}
	}
	if len(spare) == 0 {
		return decision{}, false
	}

	d := p.gather(t)
	d.spare = spare
	d.fits = true // so that it is passed over if the units never come
	for _, member := range sent {
		p.expect(member, p.Node(t.sent[member]))
		d.edit(member, func(status *v1.GangStatus) {
			status.Overtaken = true
			status.Message += fmt.Sprintf("; later pods have taken its room, so %s is to wait on %s, ahead of any more", member.Name, t.sent[member])
		})
	}
	return d, true
}

// withoutOvertakers returns the world without the pods that the gang goes ahead of in a node's queue, and that came after it.
// On a large cluster it does that for the nodes that the gang has been given, and those where such pods hold most.
func (w *world) withoutOvertakers(g *gang) *world {
	last := g.members[len(g.members)-1]
	overtakes := func(p *cluster.Pod) bool {
		if p.Request.Gang.Waits() {
			return w.later[p.UID] != nil
		}
		return hasGPUs(p) && p.Request.Gang.ID != g.id && p.Created.After(last.Created) && cluster.QueueOrder(last, p) < 0
	}
	given := map[string]bool{}
	for _, p := range g.members {
		given[p.Object.Spec.NodeName], given[statusOf(p).Node] = true, true
	}
	var own, others []*cache.Node
	held := map[*cache.Node]int{}
	for _, n := range w.Nodes {
		for _, p := range n.Pods {
			if overtakes(p) {
				shape := cache.Shape(p)
				held[n] += max(1, shape.GPUs*shape.Share)
			}
		}
		switch {
		case held[n] == 0:
		case given[n.Name]:
			own = append(own, n)
		case selects(last, n):
			others = append(others, n)
		}
	}
	slices.SortStableFunc(others, func(a, b *cache.Node) int { return held[b] - held[a] })

	without := *w
	without.views = maps.Clone(w.views)
	for _, n := range append(own, others[:min(len(others), overtakenNodes+2*len(g.members))]...) {
		without.views[n] = new(n.With(slices.DeleteFunc(slices.Clone(w.view(n).Pods), overtakes)))
	}
	return &without
}
