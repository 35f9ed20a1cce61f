package sharing

import (
	"cmp"
	"slices"
	"strings"
)

// unclaimedSlack is the memory of unknown processes that is overlooked. A
// display server holds a few MiB on every GPU, and would keep each from filling up.
const unclaimedSlack = 64 * mib

// searchSteps bounds the arrangements tried for one pod's containers.
const searchSteps = 2000

// A placer looks for room for one pod.
type placer struct {
	Node
	// barred says why a GPU may not be used, or "" if it may.
	barred func(o Offer, c Claim) string
	// rank orders the GPUs that a claim fits on: lowest first.
	rank  func(o Offer, l Ledger) float64
	steps int
}

// place returns bindings for all of d's claims, or nil if they do not fit together.
func (p placer) place(d Demand) []Binding {
	claims := slices.Clone(d.Claims)
	slices.SortStableFunc(claims, func(a, b Claim) int {
		if isTicket(a.Resource) != isTicket(b.Resource) {
			return map[bool]int{true: 1, false: -1}[isTicket(a.Resource)] // what has no choice goes first
		}
		return len(b.IDs) - len(a.IDs)
	})
	return p.search(d, claims, nil)
}

func (p *placer) search(d Demand, claims []Claim, placed []Binding) []Binding {
	if len(claims) == 0 {
		return placed
	}
	b := d.binding(claims[0])
	for _, grants := range p.options(claims[0], b, slices.Concat(p.Ledger, placed)) {
		if p.steps++; p.steps > searchSteps {
			return nil
		}
		b.Grants = grants
		b.Interposed = d.Interpose && !slices.ContainsFunc(grants, func(g Grant) bool { return g.Kind != Capped })
		if all := p.search(d, claims[1:], append(slices.Clip(placed), b)); all != nil {
			return all
		}
	}
	return nil
}

// options lists the ways to grant c on top of l, best first.
func (p *placer) options(c Claim, b Binding, l Ledger) [][]Grant {
	if !isTicket(c.Resource) {
		grants := p.Plan.pinned(c)
		for _, g := range grants {
			if o, known := p.Plan.offer(g.GPU); !known || p.barred(o, c) != "" || !p.fits(o, l, b, g) {
				return nil
			}
		}
		return [][]Grant{grants}
	}

	offers := filter(p.Plan.Offers, func(o Offer) bool {
		return slices.Contains(o.tickets, c.Resource) && p.barred(o, c) == "" && p.fits(o, l, b, o.ticketGrant(c))
	})
	// A GPU that the pod already has comes first, so that its containers reuse each other's room.
	elsewhere := func(o Offer) int { return 1 - min(1, len(l.On(o.UUID).Of(b.Pod.UID))) }
	slices.SortStableFunc(offers, func(a, b Offer) int {
		return cmp.Or(elsewhere(a)-elsewhere(b), cmp.Compare(p.rank(a, l), p.rank(b, l)))
	})
	var options [][]Grant
	var uuids []string
	for _, o := range offers {
		options, uuids = append(options, []Grant{o.ticketGrant(c)}), append(uuids, o.UUID)
	}
	if c.gpuCount() == 1 {
		return options
	}
	if len(offers) < c.gpuCount() {
		return nil
	}
	own := filter(uuids, func(uuid string) bool { return len(l.On(uuid)) > 0 })
	own = own[:min(len(own), c.gpuCount())]
	if len(own) < c.gpuCount() {
		own = append(own, p.Plan.closest(uuids[len(own):], own, c.gpuCount()-len(own))...)
	}
	var grants []Grant
	for _, o := range p.Plan.Offers {
		if slices.Contains(own, o.UUID) {
			grants = append(grants, o.ticketGrant(c))
		}
	}
	return [][]Grant{grants}
}

// fits reports whether b can have g on top of l.
func (n Node) fits(o Offer, l Ledger, b Binding, g Grant) bool {
	tenants := l.On(o.UUID)
	for _, tenant := range tenants {
		if theirs, _ := tenant.Grant(o.UUID); (theirs.Kind == Uncapped) != (g.Kind == Uncapped) {
			return false
		}
	}
	b.Grants = []Grant{g}
	free := append(tenants, b).free(o.GPU)
	// Only tickets and caps promise memory. A GPU asked for by name is handed over as it is.
	if g.Kind == Capped || isTicket(b.Resource) {
		free -= n.unclaimed(o.UUID)
	}
	return free >= 0
}

func (n Node) unclaimed(uuid string) int64 {
	if bytes := n.Status[uuid].Unclaimed; bytes > unclaimedSlack {
		return bytes
	}
	return 0
}

// gpuCount is the number of GPUs that a claim of tickets spans.
func (c Claim) gpuCount() int {
	if c.Resource == Fraction {
		return max(1, len(c.IDs)/100)
	}
	return 1
}

// ticketGrant is what a claim of tickets comes to on one GPU.
func (o Offer) ticketGrant(c Claim) Grant {
	units := int64(len(c.IDs))
	switch {
	case c.Resource == MemoryGiB:
		return Grant{GPU: o.UUID, Kind: Capped, Bytes: units * gib, Share: float64(units*gib) / float64(o.capacity())}
	case units >= 100:
		return Grant{GPU: o.UUID, Kind: Whole, Bytes: o.Memory, Share: 1}
	default:
		return Grant{GPU: o.UUID, Kind: Capped, Bytes: o.Memory * units / 100, Share: float64(units) / 100}
	}
}

// pinned returns the grants for a claim whose ids name their GPUs. Replicas are
// capped only if the container has to wait for its binding.
func (p Plan) pinned(c Claim) []Grant {
	counts := map[string]int{}
	for _, id := range c.IDs {
		counts[GPUOf(id)]++
	}
	var grants []Grant
	for _, uuid := range sortedKeys(counts) {
		o, _ := p.offer(uuid)
		count := counts[uuid]
		g := Grant{GPU: uuid, Kind: Uncapped, Share: float64(count) / float64(max(o.replicas.count, count))}
		switch {
		case !strings.Contains(c.IDs[0], replicaMark):
			g.Kind, g.Bytes = Whole, o.Memory
		case o.replicas.memory > 0 && c.Nonce != "":
			g.Kind, g.Bytes = Capped, min(o.replicas.memory*int64(count), o.Memory)
		}
		grants = append(grants, g)
	}
	return grants
}
