package sharing

import (
	"cmp"
	"slices"
	"strconv"
)

// A Device is one id in the list that the kubelet gets.
type Device struct {
	ID      string
	Healthy bool
	NUMA    int // -1 for none
}

// Advertise returns the devices of each resource, sorted by id. Every id that a
// pod holds is among them, whatever the plan says: the kubelet would reject
// that pod at its next restart otherwise.
func (n Node) Advertise() map[string][]Device {
	held := map[string]map[string]bool{}
	for _, d := range n.Demands {
		for _, c := range d.Claims {
			if held[c.Resource] == nil {
				held[c.Resource] = map[string]bool{}
			}
			for _, id := range c.IDs {
				held[c.Resource][id] = true
			}
		}
	}

	lists := map[string][]Device{}
	for _, resource := range []string{Fraction, MemoryGiB} {
		if list := n.tickets(resource, held[resource]); list != nil {
			lists[resource] = list
		}
		delete(held, resource)
	}
	for _, o := range n.Plan.Offers {
		if n.Draining(o) {
			continue
		}
		resource := cmp.Or(o.whole, o.replicas.resource)
		for _, id := range o.ids() {
			lists[resource] = append(lists[resource], n.device(id))
			delete(held[resource], id)
		}
	}
	for resource, ids := range held {
		for id := range ids {
			lists[resource] = append(lists[resource], n.device(id))
		}
	}
	for _, list := range lists {
		slices.SortFunc(list, func(a, b Device) int { return cmp.Compare(a.ID, b.ID) })
	}
	return lists
}

// ids lists the ids that name o's GPU.
func (o Offer) ids() []string {
	if o.whole != "" {
		return []string{o.UUID}
	}
	ids := make([]string, o.replicas.count)
	for i := range ids {
		ids[i] = o.UUID + replicaMark + strconv.Itoa(i)
	}
	return ids
}

func (n Node) device(id string) Device {
	device := Device{ID: id, Healthy: n.Status[GPUOf(id)].Fault == "", NUMA: -1}
	if o, ok := n.Plan.offer(GPUOf(id)); ok {
		device.NUMA = o.NUMA
	}
	return device
}

// tickets lists the held tickets, and free ones up to what the GPUs are good for.
func (n Node) tickets(resource string, held map[string]bool) []Device {
	var healthy, unhealthy int
	open := map[string]bool{}
	for _, o := range n.Plan.Offers {
		switch count := n.Plan.overbook * o.ticketCount(resource); {
		case count == 0 || n.Draining(o):
		case n.Status[o.UUID].Fault != "":
			unhealthy += count
		default:
			healthy += count
			open[o.UUID] = true
		}
	}
	// Tickets bound to other GPUs take nothing away from the open ones.
	stranded := 0
	for _, d := range n.Demands {
		ids := map[string]bool{}
		for _, b := range n.Ledger.Of(d.Pod.UID) {
			if c, ok := d.claim(b); ok && b.Resource == resource && !open[b.Grants[0].GPU] {
				for _, id := range c.IDs {
					ids[id] = true
				}
			}
		}
		stranded += len(ids)
	}

	var list []Device
	for id := range held {
		list = append(list, Device{ID: id, Healthy: true, NUMA: -1})
	}
	for next := 0; len(list) < healthy+max(unhealthy, stranded); next++ {
		if id := "t" + strconv.Itoa(next); !held[id] {
			list = append(list, Device{ID: id, Healthy: len(list) < healthy+stranded, NUMA: -1})
		}
	}
	return list
}

func (o Offer) ticketCount(resource string) int {
	switch {
	case !slices.Contains(o.tickets, resource):
		return 0
	case resource == Fraction:
		return 100
	default:
		return int(o.Memory / gib)
	}
}

// claim returns the claim that b binds.
func (d Demand) claim(b Binding) (Claim, bool) {
	for _, c := range d.Claims {
		if c.Container == b.Container && c.Resource == b.Resource {
			return c, true
		}
	}
	return Claim{}, false
}
