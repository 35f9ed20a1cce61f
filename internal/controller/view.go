package controller

import (
	"slices"

	"gpufrac/sharing"
	"gpufrac/sharing/packing"
)

// A view is what a node will come to, once its daemon has dealt with every pod that is on its way. It lasts until anything there changes.
type view struct {
	asked       sharing.Node // with only the bindings that the daemon has made
	served      sharing.Node // with those that it will make
	waiters     []sharing.Waiter
	cpu, memory int64 // free
	models      []string

	byResource map[string]*rooms // as they are asked for
}

// rooms are a node's for one resource.
type rooms struct {
	glance
	gpus []sharing.Room
}

// A glance is those in the packer's form.
type glance struct {
	known, exact bool
	packing.Node
}

func (n *node) glance(resource string) *glance {
	switch {
	case resource == sharing.Fraction && n.fractions.known:
		return &n.fractions
	case resource == wholeGPU && n.whole.known:
		return &n.whole
	}
	return &n.look().rooms(resource).glance
}

func (n *node) look() *view {
	if n.view != nil {
		return n.view
	}
	v := &view{asked: n.base, byResource: map[string]*rooms{}}
	if n.object != nil {
		v.cpu, v.memory = n.object.Status.Allocatable.Cpu().MilliValue(), n.object.Status.Allocatable.Memory().Value()>>20
	}
	// A pod that has ended counts as gone, though its daemon may hold its binding for one more sample.
	v.asked.Ledger = slices.DeleteFunc(slices.Clone(n.base.Ledger), func(b sharing.Binding) bool { return n.pods[b.Pod.UID] == nil })
	var coming []*pod
	for _, p := range n.inOrder() {
		v.cpu, v.memory = v.cpu-p.cpu, v.memory-p.memory
		if n.snapshot == nil || len(p.Asks) == 0 {
			continue
		}
		d := p.Demand()
		if d.Claims, d.Complete = n.snapshot.Claims[p.UID], !p.Deleting; d.Claims != nil || v.asked.Ledger.Of(p.UID) != nil {
			v.asked.Demands = append(v.asked.Demands, d)
		} else if !p.Deleting {
			coming = append(coming, p)
		}
	}
	for _, p := range coming {
		if d, admitted := v.asked.Foresee(p.Demand(), p.Asks); admitted {
			v.asked.Demands = append(v.asked.Demands, d)
		}
	}
	v.served = v.asked
	v.served.Ledger, v.waiters = v.asked.Serve()
	for _, o := range n.base.Plan.Offers {
		if !slices.Contains(v.models, o.Name) {
			v.models = append(v.models, o.Name)
		}
	}
	n.view, n.fractions, n.whole = v, v.rooms(sharing.Fraction).glance, v.rooms(wholeGPU).glance
	return v
}

const wholeGPU = "nvidia.com/gpu"

func (v *view) rooms(resource string) *rooms {
	if v.byResource[resource] == nil {
		gpus, exact := v.served.Rooms(resource)
		var free []int
		for _, gpu := range gpus {
			free = append(free, gpu.Free)
		}
		v.byResource[resource] = &rooms{glance{true, exact && v.waiters == nil && v.models != nil, *packing.NewNode(v.cpu, v.memory, free)}, gpus}
	}
	return v.byResource[resource]
}

func (v *view) waiter(uid string) (sharing.Waiter, bool) {
	at := slices.IndexFunc(v.waiters, func(w sharing.Waiter) bool { return w.Pod.UID == uid })
	if at < 0 {
		return sharing.Waiter{}, false
	}
	return v.waiters[at], true
}
