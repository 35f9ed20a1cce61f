package sharing

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const strategySingle = "single"

// asFound is the offer of a GPU that no section names.
func (p *planner) asFound(gpu GPU) Offer {
	o := Offer{GPU: gpu, split: gpu.MIG && p.strategy != "none"}
	if !o.split {
		o.whole = p.config.nameOf(gpu)
		return o
	}
	for _, instance := range gpu.Instances {
		if name := p.instanceName(o, instance.Profile); name != "" && instance.UUID != "" {
			o.parts = append(o.parts, part{instance, ways{whole: name}})
		}
	}
	return o
}

// instanceName is the resource that offers an instance whole, or "" if there is none.
func (p *planner) instanceName(o Offer, profile string) string {
	switch {
	case p.strategy == strategySingle && o.layout == nil:
		return matching(p.config.Resources.MIG, profile, p.config.nameOf(o.GPU))
	case isPartial(profile):
		return ""
	}
	return matching(p.config.Resources.MIG, profile, domain+"mig-"+dotted(profile))
}

// lay applies an entry of sharing.mig.
func (p *planner) lay(o *Offer, entry migEntry) (err error) {
	if o.layout != nil {
		return fmt.Errorf("GPU %d has a layout already; give each entry a devices list of its own", o.Index)
	}
	*o = Offer{GPU: o.GPU, layout: &entry.Layout, split: !entry.Layout.off, pending: o.MIG == entry.Layout.off}
	switch {
	case entry.Layout.off:
		o.whole = p.config.nameOf(o.GPU)
	case !o.MIGCapable:
		return fmt.Errorf("GPU %d (%s) has no MIG", o.Index, o.Name)
	case o.Profiles == nil && o.MIG:
		return errors.New("the driver tells no MIG profile; the daemon must be privileged")
	case entry.Layout.counts == nil:
		o.onDemand = map[string]Profile{}
		for _, profile := range o.Profiles {
			o.onDemand[p.instanceName(*o, profile.Name)] = profile
		}
	case o.Profiles != nil:
		o.target, err = o.arrange(entry.Layout.counts)
		for i, slot := range o.target {
			instance, stands := o.Instance(slot)
			if !stands {
				instance = Instance{Slot: slot, Index: i}
				instance.Shape, _ = o.profile(slot.Profile)
				instance.UUID = fmt.Sprintf("MIG-to-come-%d-%d", o.Index, i)
			}
			o.pending = o.pending || !stands || len(o.Instances) != len(o.target)
			o.parts = append(o.parts, part{instance, ways{whole: p.instanceName(*o, slot.Profile)}})
		}
	}
	return err
}

// settleMIG reports what is amiss with the GPUs that are left as found.
func (p *planner) settleMIG() {
	for _, o := range p.Offers {
		switch {
		case !o.MIG || o.layout != nil:
		case !o.split:
			p.warn("GPU %d is in MIG mode, but migStrategy is none, so its instances are not offered", o.Index)
		case len(o.Instances) == 0:
			p.warn("GPU %d is not offered: it is in MIG mode and has no instance", o.Index)
		case p.strategy != strategySingle:
			for _, i := range filter(o.Instances, func(i Instance) bool { return isPartial(i.Profile) }) {
				p.warn("GPU %d: %s is not offered: under migStrategy mixed a compute instance has no resource name", o.Index, i.Profile)
			}
		}
	}
	if p.strategy == strategySingle {
		p.keepOneShape()
	}
}

// keepOneShape makes each resource mean one thing under the single strategy: what most GPUs have, and instances at a tie.
func (p *planner) keepOneShape() {
	votes, winners := map[[2]string]int{}, map[string]string{}
	for _, split := range []bool{true, false} {
		for _, o := range filter(p.Offers, func(o Offer) bool { return o.split == split }) {
			name, shapes := p.config.nameOf(o.GPU), o.shapes()
			if len(shapes) != 1 {
				continue
			}
			if votes[[2]string{name, shapes[0]}]++; votes[[2]string{name, shapes[0]}] > votes[[2]string{name, winners[name]}] {
				winners[name] = shapes[0]
			}
		}
	}
	for i, o := range p.Offers {
		name, shapes := p.config.nameOf(o.GPU), o.shapes()
		switch {
		case len(shapes) > 1:
			p.warn("GPU %d is not offered: migStrategy single wants instances that are all alike, and it has %s", o.Index, strings.Join(shapes, " and "))
		case len(shapes) == 1 && shapes[0] != winners[name]:
			p.warn("GPU %d is not offered as %s: under migStrategy single that is %s on this node, and not %s", o.Index, name, winners[name], shapes[0])
		default:
			continue
		}
		p.Offers[i].ways, p.Offers[i].parts = ways{}, nil
	}
}

// shapes lists the different things that o offers under the single strategy's name.
func (o Offer) shapes() (shapes []string) {
	if o.resource() != "" {
		return []string{"a whole GPU"}
	}
	for _, part := range o.parts {
		if o.layout == nil && !slices.Contains(shapes, part.Profile) {
			shapes = append(shapes, part.Profile)
		}
	}
	return shapes
}
