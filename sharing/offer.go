package sharing

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// An Offer is how one GPU is advertised. It may be not at all.
type Offer struct {
	GPU
	ways
	tickets []string // Fraction, MemoryGiB, or both
	mps     []string // the GPUs that share its MPS control daemon, if it has one

	split    bool               // what it offers is instances
	parts    []part             // those that stand, or will
	onDemand map[string]Profile // by resource
	layout   *layout            // nil: MIG is left as found
	target   []Slot             // the places for a layout of counts
	pending  bool               // MIG is not yet as the layout says, and nothing is advertised
}

// ways is how a GPU or an instance is offered under ids that name it: one way or neither.
type ways struct {
	whole    string // the resource
	replicas replicas
}

type replicas struct {
	resource, mode string
	count          int
	memory         int64 // the cap of each; 0 for none
	onlyOne        bool
}

type part struct {
	Instance
	ways
}

func (w ways) resource() string { return cmp.Or(w.whole, w.replicas.resource) }

func (w ways) ids(uuid string) []string {
	if w.whole != "" {
		return []string{uuid}
	}
	ids := make([]string, w.replicas.count)
	for i := range ids {
		ids[i] = uuid + replicaMark + strconv.Itoa(i)
	}
	return ids
}

// withhold leaves nothing on offer, and MIG as it is.
func (o *Offer) withhold() { *o = Offer{GPU: o.GPU, split: o.split} }

// String describes the offer for people.
func (o Offer) String() string {
	var ways []string
	if o.whole != "" {
		ways = append(ways, "whole")
	}
	for _, resource := range o.tickets {
		way := map[string]string{Fraction: "fractions", MemoryGiB: "by the GiB"}[resource]
		if o.mps != nil {
			way += " under MPS"
		}
		ways = append(ways, way)
	}
	if r := o.replicas; r.memory > 0 {
		ways = append(ways, fmt.Sprintf("%d %s replicas of %s", r.count, r.mode, Size(r.memory)))
	} else if r.count > 0 {
		ways = append(ways, fmt.Sprintf("%d %s replicas, uncapped", r.count, r.mode))
	}
	counts := map[string]int{}
	for _, p := range o.parts {
		if p.replicas.count > 0 {
			p.Profile += fmt.Sprintf(" in %d replicas", p.replicas.count)
		}
		counts[p.Profile]++
	}
	switch {
	case o.onDemand != nil:
		ways = append(ways, "MIG on demand")
	case len(counts) > 0:
		ways = append(ways, "MIG "+describeCounts(counts))
	case o.split && o.pending:
		ways = append(ways, "MIG "+describeCounts(o.layout.counts))
	}
	return cmp.Or(strings.Join(ways, ", "), "not offered")
}

// offer returns the zero Offer for a GPU that the node lacks.
func (p Plan) offer(uuid string) Offer {
	for _, o := range p.Offers {
		if o.UUID == uuid {
			return o
		}
	}
	return Offer{}
}

// A unit is the GPU or the instance that an id names.
type unit struct {
	Offer    Offer
	instance *Instance
	ways
}

func (p Plan) unit(id string) (unit, bool) {
	uuid := UUIDOf(id)
	for _, o := range p.Offers {
		if o.UUID == uuid {
			return unit{o, nil, o.ways}, true
		}
		for i, instance := range o.Instances {
			if instance.UUID != uuid {
				continue
			}
			u := unit{Offer: o, instance: &o.Instances[i]}
			if at := slices.IndexFunc(o.parts, func(p part) bool { return p.UUID == uuid }); at >= 0 {
				u.ways = o.parts[at].ways
			}
			return u, true
		}
	}
	return unit{}, false
}

// UUIDOf returns the UUID in the id of a GPU, an instance, or a replica of either.
func UUIDOf(id string) string {
	uuid, _, _ := strings.Cut(id, replicaMark)
	return uuid
}

// NamesHardware is false for a ticket.
func NamesHardware(id string) bool { return strings.HasPrefix(id, "GPU-") || isInstance(id) }

func isInstance(id string) bool { return strings.HasPrefix(id, "MIG-") }
func isReplica(id string) bool  { return strings.Contains(id, replicaMark) }
