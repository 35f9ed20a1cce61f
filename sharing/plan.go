package sharing

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxIDs keeps one resource's device list within the kubelet's 4 MiB message limit.
const maxIDs = 60_000

// A Plan is a config applied to the GPUs of one node.
type Plan struct {
	Offers   []Offer // one per GPU, in the order given
	Warnings []string

	spread       bool // fractions go to the emptiest GPU
	packReplicas bool // replicas come from the fullest GPU
	overbook     int
	compute      string // of fractions
}

// An Offer is how one GPU is advertised. It may be not at all.
type Offer struct {
	GPU
	whole    string   // the resource that offers it whole
	tickets  []string // Fraction, MemoryGiB, or both
	replicas replicas
}

type replicas struct {
	resource, mode string
	count          int
	memory         int64 // the cap of each; 0 for none
	onlyOne        bool
}

// String describes the offer for people.
func (o Offer) String() string {
	var ways []string
	if o.whole != "" {
		ways = append(ways, "whole")
	}
	for _, resource := range o.tickets {
		ways = append(ways, map[string]string{Fraction: "fractions", MemoryGiB: "by the GiB"}[resource])
	}
	if r := o.replicas; r.memory > 0 {
		ways = append(ways, fmt.Sprintf("%d %s replicas of %s", r.count, r.mode, Size(r.memory)))
	} else if r.count > 0 {
		ways = append(ways, fmt.Sprintf("%d %s replicas, uncapped", r.count, r.mode))
	}
	return cmp.Or(strings.Join(ways, ", "), "not offered")
}

// NewPlan applies c to gpus. It fails if c does not suit them.
func NewPlan(c Config, gpus []GPU) (Plan, error) {
	p := planner{config: c, owners: make([]string, len(gpus))}
	p.packReplicas, p.overbook = c.Flags.Plugin.ReplicaPolicy == "packed", 1
	for _, gpu := range gpus {
		p.Offers = append(p.Offers, Offer{GPU: gpu, whole: c.nameOf(gpu)})
	}
	for i, o := range p.Offers {
		if o.MIG && c.Flags.MIGStrategy != "none" {
			p.Offers[i].whole = ""
			p.warn("GPU %d is not offered: it is in MIG mode, and migStrategy %s is not supported by this version", o.Index, c.Flags.MIGStrategy)
		}
	}
	if len(gpus) == 0 {
		return p.Plan, nil
	}
	for _, section := range p.sections() {
		picked, err := p.pick(section)
		if err == nil {
			err = section.apply(picked)
		}
		if err != nil {
			return Plan{}, fmt.Errorf("line %d: %s: %w", section.line, section.key, err)
		}
	}
	return p.Plan, p.checkNames()
}

// nameOf is the resource that offers gpu whole.
func (c Config) nameOf(gpu GPU) string {
	for _, n := range c.Resources.GPUs {
		pattern := strings.ReplaceAll(regexp.QuoteMeta(n.Pattern), `\*`, ".*")
		if matched, _ := regexp.MatchString("(?i)"+pattern, gpu.Name); matched {
			return string(n.Name)
		}
	}
	return wholeGPU
}

type planner struct {
	Plan
	config Config
	owners []string // by position: the section that took the GPU
}

func (p *planner) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// A section is a part of the config that names GPUs.
type section struct {
	key       string
	line      int
	devices   selector
	name      string // only GPUs of this resource; "" for any
	leftovers bool   // "all" means those that nobody else took
	apply     func([]*Offer) error
}

// sections lists them in the order in which they pick: lists, counts, "all", leftovers.
func (p *planner) sections() []section {
	s := p.config.Sharing
	if s == nil {
		s = &modes{Fractions: &fractionSection{Offer: []string{"fraction", "whole"}, Compute: ComputeFair, Overbook: 1}}
	}
	var all []section
	for _, entry := range s.MIG {
		all = append(all, section{key: "sharing.mig", line: entry.Line, devices: entry.Devices, apply: withhold})
	}
	for mode, parent := range s.replicaSections {
		for _, entry := range parent.Resources {
			all = append(all, section{
				key: "sharing." + mode + ".resources", line: entry.Line, devices: entry.Devices, name: string(entry.Name),
				apply: func(offers []*Offer) error { return p.replicate(offers, mode, parent, entry) },
			})
		}
	}
	if f := s.Fractions; f != nil {
		p.spread, p.overbook, p.compute = f.Placement == "spread", f.Overbook, f.Compute
		all = append(all, section{
			key: "sharing.fractions", line: f.Line, devices: f.Devices, leftovers: true,
			apply: func(offers []*Offer) error { p.divide(offers, f); return nil },
		})
	}
	rank := func(s section) int {
		return slices.Index([]bool{s.devices.list != nil, s.devices.count > 0, !s.leftovers, true}, true)
	}
	slices.SortStableFunc(all, func(a, b section) int { return rank(a) - rank(b) })
	return all
}

// pick takes the GPUs that s names. A section for a resource that the node lacks takes none.
func (p *planner) pick(s section) ([]*Offer, error) {
	var eligible []int
	for i, o := range p.Offers {
		offered := o.whole != "" || o.tickets != nil || o.replicas.count > 0
		if s.name == "" || offered && p.config.nameOf(o.GPU) == s.name {
			eligible = append(eligible, i)
		}
	}
	if len(eligible) == 0 {
		return nil, nil
	}
	chosen, free := eligible, filter(eligible, func(i int) bool { return p.owners[i] == "" })
	switch {
	case s.devices.list != nil:
		chosen = nil
		for _, id := range s.devices.list {
			at := slices.IndexFunc(eligible, func(i int) bool {
				return id == strconv.Itoa(p.Offers[i].Index) || strings.EqualFold(id, p.Offers[i].UUID)
			})
			if at < 0 {
				return nil, fmt.Errorf("devices names %s, which is not among this node's %d %s", id, len(eligible), cmp.Or(s.name, "GPUs"))
			}
			chosen = append(chosen, eligible[at])
		}
	case s.devices.count > len(free):
		return nil, fmt.Errorf("devices asks for %d GPUs, but %d are left on this node", s.devices.count, len(free))
	case s.devices.count > 0:
		chosen = free[:s.devices.count]
	case s.leftovers:
		chosen = free
	}
	var offers []*Offer
	for _, i := range chosen {
		if p.owners[i] != "" {
			return nil, fmt.Errorf("GPU %d is also named by %s; give each a devices list of its own", p.Offers[i].Index, p.owners[i])
		}
		p.owners[i] = fmt.Sprintf("%s on line %d", s.key, s.line)
		offers = append(offers, &p.Offers[i])
	}
	return offers, nil
}

func withhold(offers []*Offer) error {
	for _, o := range offers {
		o.whole = ""
	}
	return nil
}

func (p *planner) replicate(offers []*Offer, mode string, parent *replicaSection, entry replicaEntry) error {
	name := string(cmp.Or(entry.Rename, entry.Name))
	if entry.Rename == "" && parent.RenameByDefault && entry.Replicas > 1 {
		name += ".shared"
	}
	if len(offers) > 0 && (entry.Rename != "" || !entry.Devices.all()) {
		p.warn("line %d: rename and devices take effect, whereas NVIDIA's plugin ignores them", entry.Line)
	}
	if entry.Replicas == 1 {
		for _, o := range offers {
			o.whole = name
		}
		return nil
	}
	used := 0
	for _, o := range p.Offers {
		if o.replicas.resource == name {
			used += o.replicas.count
		}
	}
	if len(offers) > 0 && entry.Replicas > (maxIDs-used)/len(offers) {
		return fmt.Errorf("%d replicas of %d GPUs do not fit in the kubelet's device list; the largest workable value of replicas is %d",
			entry.Replicas, len(offers), (maxIDs-used)/len(offers))
	}
	mps := mode == modeMPS
	memory := *cmp.Or(entry.Memory, &replicaMemory{equal: mps})
	for _, o := range offers {
		r := replicas{resource: name, mode: mode, count: entry.Replicas, memory: memory.bytes, onlyOne: *cmp.Or(parent.OnlyOne, &mps)}
		if memory.equal {
			r.memory = o.Memory / int64(r.count)
		}
		switch {
		case memory != replicaMemory{} && (o.Memory == 0 || o.MIG):
			return fmt.Errorf("memory on GPU %d cannot be capped, because %s; set memory: none", o.Index, o.whyNoCaps())
		case r.memory > o.Memory/int64(r.count):
			return fmt.Errorf("%d replicas of %s are more than the %s of GPU %d; memory can be at most %dMi",
				r.count, Size(r.memory), Size(o.Memory), o.Index, o.Memory/int64(r.count)/mib)
		}
		o.whole, o.replicas = "", r
	}
	return nil
}

func (o Offer) whyNoCaps() string {
	if o.MIG {
		return "it is in MIG mode"
	}
	return "the driver reports no memory size for it"
}

func (p *planner) divide(offers []*Offer, f *fractionSection) {
	for _, o := range offers {
		if o.whole == "" {
			continue
		}
		if !slices.Contains(f.Offer, "whole") {
			o.whole = ""
		}
		if o.Memory == 0 || o.MIG {
			p.warn("GPU %d is not offered in fractions: %s", o.Index, o.whyNoCaps())
			continue
		}
		if slices.Contains(f.Offer, "fraction") {
			o.tickets = append(o.tickets, Fraction)
		}
		if slices.Contains(f.Offer, "gib") {
			o.tickets = append(o.tickets, MemoryGiB)
		}
	}
}

// checkNames refuses a resource name that would mean two things.
func (p *planner) checkNames() error {
	type use struct {
		mode string
		at   int
	}
	uses := map[string]use{}
	for i, o := range p.Offers {
		name, this := cmp.Or(o.whole, o.replicas.resource), use{"whole", i}
		if o.whole == "" {
			this.mode = "as " + o.replicas.mode + " replicas"
		}
		first, seen := uses[name]
		if seen && name != "" && first.mode != this.mode {
			culprit := p.owners[i]
			if o.whole != "" {
				culprit = p.owners[first.at]
			}
			return fmt.Errorf("%s would be GPU %d %s and GPU %d %s; set rename in %s",
				name, p.Offers[first.at].Index, first.mode, o.Index, this.mode, culprit)
		}
		uses[name] = this
	}
	return nil
}

// Compute returns how the time of a GPU is shared out. Capped replicas have equal shares, and lend what they do not use.
func (p Plan) Compute(uuid string) string {
	if o, _ := p.offer(uuid); o.tickets != nil {
		return p.compute
	}
	return ComputeFair
}

func (p Plan) offer(uuid string) (Offer, bool) {
	for _, o := range p.Offers {
		if o.UUID == uuid {
			return o, true
		}
	}
	return Offer{}, false
}
