package sharing

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// mpsClients is how many MPS takes on one GPU.
func (g GPU) mpsClients() int {
	if g.Capability < 75 {
		return 16
	}
	return 48
}

// groupMPS gives each GPU a control daemon of its own, so that a fault or a change on one spares the
// others. A client reaches one daemon only, so GPUs that a container may have several of share theirs.
func (p *planner) groupMPS() {
	for i, o := range p.Offers {
		for _, other := range p.Offers {
			if o.replicas.mode == modeMPS && (other.UUID == o.UUID || !o.replicas.onlyOne && other.replicas.resource == o.replicas.resource) {
				p.Offers[i].mps = append(p.Offers[i].mps, other.UUID)
			}
		}
	}
}

// An MPSGroup is one control daemon.
type MPSGroup struct {
	Members []string // the UUIDs that it stands for, as in a binding
	Healthy []string // those of them that it should serve
}

// MPSGroups returns the control daemons that should run: those that have
// tenants, and those on offer whose GPUs have no tenant of another kind.
func (n Node) MPSGroups() (groups []MPSGroup) {
	add := func(members []string) {
		if members != nil && !slices.ContainsFunc(groups, func(g MPSGroup) bool { return overlap(g.Members, members) }) {
			groups = append(groups, MPSGroup{members, filter(members, func(uuid string) bool { return n.Status[uuid].Fault == "" })})
		}
	}
	for _, b := range n.Ledger {
		add(b.MPS)
	}
	for _, o := range n.Plan.Offers {
		if !o.pending && n.Ledger.allOf(o.mps) {
			add(o.mps)
		}
	}
	slices.SortFunc(groups, func(a, b MPSGroup) int { return slices.Compare(a.Members, b.Members) })
	return groups
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(item string) bool { return slices.Contains(b, item) })
}

// allOf reports whether every tenant on a group's GPUs is a client of that group.
func (l Ledger) allOf(group []string) bool {
	return !slices.ContainsFunc(l, func(b Binding) bool {
		return !slices.Equal(b.MPS, group) && slices.ContainsFunc(b.Grants, func(g Grant) bool { return slices.Contains(group, g.GPU) })
	})
}

// mpsFits reports whether b, with g, can be a client of the GPU's control daemon or, if it is to be none, meets none.
func (n Node) mpsFits(o Offer, l Ledger, b Binding, g Grant) bool {
	if o.mps == nil || g.Kind == Whole {
		return !slices.ContainsFunc(l, func(t Binding) bool { return slices.Contains(t.MPS, o.UUID) })
	}
	// A server that serves one user makes the clients of any other hang.
	stranger := func(t Binding) bool { return slices.Equal(t.MPS, o.mps) && t.User != b.User && !b.reuses(t) }
	return l.allOf(o.mps) && len(l.On(o.UUID)) < o.mpsClients() && (!n.Status[o.UUID].MPSOneUser || !slices.ContainsFunc(l, stranger))
}

// MPSLimits returns the variables that limit each of a client's processes. gpus gives the order in which CUDA counts them.
func (b Binding) MPSLimits(gpus []GPU, threads bool) (env []string) {
	var memory []string
	var share float64
	ordinal := 0
	for _, gpu := range gpus {
		g, has := b.Grant(gpu.UUID)
		if !has {
			continue
		}
		if g.Kind == Capped {
			memory = append(memory, fmt.Sprintf("%d=%dM", ordinal, g.Bytes/mib))
		}
		share, ordinal = max(share, g.Share), ordinal+1
	}
	if memory != nil {
		env = append(env, "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT="+strings.Join(memory, ","))
	}
	if threads {
		env = append(env, fmt.Sprintf("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=%d", max(1, int(math.Floor(100*share+1e-6)))))
	}
	return env
}

// MPS returns the GPUs of the control daemon that a GPU is offered under, or nil.
func (p Plan) MPS(uuid string) []string { return p.offer(uuid).mps }
