package sharing

import (
	"fmt"
	"slices"
)

// A Node is everything that decisions about one node rest on.
type Node struct {
	Plan    Plan
	Ledger  Ledger
	Demands []Demand // of the pods that have not ended, bound or not
	// Status holds each GPU's condition, by UUID. An absent GPU is in order.
	Status map[string]Status
}

// Status is the present condition of a GPU.
type Status struct {
	Fault     string // why it is unhealthy
	Unsampled bool   // nothing is known about its processes yet
	Unclaimed int64  // bytes held by processes that have no binding on it
}

// Draining reports whether the GPU has tenants that its offer would not admit.
// It then takes no new ones, so that it gets to its new mode.
func (n Node) Draining(o Offer) bool {
	return slices.ContainsFunc(n.Ledger.On(o.UUID), func(b Binding) bool {
		grant, _ := b.Grant(o.UUID)
		switch {
		case isTicket(b.Resource):
			// Tickets of either kind and whole GPUs all go through the ledger.
			return o.tickets == nil
		case grant.Kind == Whole:
			return o.whole != b.Resource && o.tickets == nil
		default:
			return o.replicas.resource != b.Resource || (grant.Kind == Capped) != (o.replicas.memory > 0)
		}
	})
}

// closed says why a GPU takes no container now, or "" if it does.
func (n Node) closed(uuid string) string {
	switch status := n.Status[uuid]; {
	case status.Fault != "":
		return "is unhealthy: " + status.Fault
	case status.Unsampled:
		return "has not answered the driver's first query yet"
	}
	return ""
}

// Allocate decides how a container gets ids of a resource. With late true it
// gets a nonce and waits for its binding, whatever the device-list strategy.
func (n Node) Allocate(resource string, ids []string) (late bool, err error) {
	if isTicket(resource) {
		return true, nil
	}
	for _, id := range ids {
		o, known := n.Plan.offer(GPUOf(id))
		if o.replicas.onlyOne && o.replicas.resource == resource && len(ids) > 1 {
			return false, fmt.Errorf("the container asks for %d of %s, but failRequestsGreaterThanOne allows only 1", len(ids), resource)
		}
		late = late || !known || o.tickets != nil || o.replicas.memory > 0 || n.Draining(o) ||
			resource != o.whole && resource != o.replicas.resource || (id == o.UUID) != (o.whole != "") ||
			slices.ContainsFunc(n.Ledger.On(o.UUID), func(b Binding) bool { return b.Resource != resource })
	}
	return late, nil
}
