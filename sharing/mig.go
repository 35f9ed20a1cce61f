package sharing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// This file holds the geometry of MIG. A GPU's memory is a row of slices, of
// which each instance takes a run, at one of the places that its profile allows.

// A Profile is a shape of MIG instance.
type Profile struct {
	Name   string `json:"name"` // such as 3g.40gb or 1g.10gb+me; 1c.3g.40gb for a part of an instance's compute
	Memory int64  `json:"memory"`
	Slices int    `json:"slices"` // of compute
	Size   int    `json:"size"`   // slices of memory
	Starts []int  `json:"starts"`
	Most   int    `json:"most"` // on one GPU
	// Traits are its figures by the names that node labels give them.
	Traits map[string]int `json:"-"`
}

// A Slot is the place of an instance.
type Slot struct {
	Profile string `json:"profile"`
	Start   int    `json:"start"`
	Size    int    `json:"size"`
	// UUID is empty for one that is made on demand. The driver may reuse a UUID for another profile.
	UUID string `json:"uuid,omitempty"`
}

// An Instance is a MIG device that exists. Without a UUID it has no compute instance, and only takes up room.
type Instance struct {
	Slot
	Index int     `json:"index"` // among its GPU's MIG devices
	Shape Profile `json:"shape"`
}

// Is reports whether two slots mean the same instance.
func (s Slot) Is(t Slot) bool {
	return s.Profile == t.Profile && s.Start == t.Start && (s.UUID == t.UUID || s.UUID == "" || t.UUID == "")
}

// clashes is false for two compute instances that share their memory by design.
func (s Slot) clashes(t Slot) bool {
	if s.UUID != "" && t.UUID != "" {
		return s.UUID == t.UUID
	}
	return s.Start < t.Start+t.Size && t.Start < s.Start+s.Size
}

func (p Profile) at(start int) Slot { return Slot{Profile: p.Name, Start: start, Size: p.Size} }

func isPartial(profile string) bool { return strings.Contains(profile, "c.") }
func hasMedia(profile string) bool  { return strings.Contains(profile, "+me") }

// dotted is a profile's name as resources and labels spell it.
func dotted(profile string) string { return strings.ReplaceAll(profile, "+", ".") }

func (g GPU) profile(name string) (Profile, bool) {
	at := slices.IndexFunc(g.Profiles, func(p Profile) bool { return dotted(p.Name) == dotted(name) })
	if at < 0 {
		return Profile{}, false
	}
	return g.Profiles[at], true
}

// Instance finds the instance in a slot.
func (g GPU) Instance(s Slot) (Instance, bool) {
	at := slices.IndexFunc(g.Instances, func(i Instance) bool { return i.UUID != "" && i.Is(s) })
	if at < 0 {
		return Instance{}, false
	}
	return g.Instances[at], true
}

// share is the part of the GPU's compute that an instance has.
func (g GPU) share(p Profile) float64 {
	all := p.Slices
	for _, other := range g.Profiles {
		all = max(all, other.Slices)
	}
	return float64(p.Slices) / float64(max(1, all))
}

// places lists where an instance fits beside those taken, best first.
func (g GPU) places(p Profile, taken []Slot) []Slot {
	rivals := map[int]bool{}
	for _, t := range taken {
		if t.Profile == p.Name || hasMedia(t.Profile) && hasMedia(p.Name) {
			rivals[t.Start] = true
		}
	}
	if len(rivals) >= p.Most {
		return nil
	}
	var free []Slot
	futures := map[int][]int{}
	for _, start := range p.Starts {
		if s := p.at(start); !slices.ContainsFunc(taken, s.clashes) {
			free, futures[start] = append(free, s), g.futures(append(slices.Clip(taken), s))
		}
	}
	slices.SortFunc(free, func(a, b Slot) int {
		return cmp.Or(slices.Compare(futures[b.Start], futures[a.Start]), b.Start-a.Start)
	})
	return free
}

// futures counts, for each profile from the largest down, the places that the taken slots leave it.
func (g GPU) futures(taken []Slot) (counts []int) {
	for _, p := range slices.SortedStableFunc(slices.Values(g.Profiles), larger) {
		counts = append(counts, len(filter(p.Starts, func(start int) bool { return !slices.ContainsFunc(taken, p.at(start).clashes) })))
	}
	return counts
}

func larger(a, b Profile) int { return cmp.Or(b.Slices-a.Slices, b.Size-a.Size) }

// arrange finds slots for a count of each profile. It keeps the existing instances if it can keep them all.
func (g GPU) arrange(counts map[string]int) ([]Slot, error) {
	var wanted []Profile
	for _, name := range sortedKeys(counts) {
		p, known := g.profile(name)
		if !known {
			var names []string
			for _, p := range g.Profiles {
				names = append(names, p.Name)
			}
			return nil, fmt.Errorf("GPU %d (%s) has no profile %s; it has %s", g.Index, g.Name, name, strings.Join(names, ", "))
		}
		wanted = append(wanted, slices.Repeat([]Profile{p}, counts[name])...)
	}
	slices.SortStableFunc(wanted, larger)

	var kept []Slot
	rest := slices.Clone(wanted)
	for _, i := range g.Instances {
		if at := slices.IndexFunc(rest, func(p Profile) bool { return p.Name == i.Profile }); at >= 0 {
			kept, rest = append(kept, rest[at].at(i.Start)), slices.Delete(rest, at, at+1)
		}
	}
	if slots := g.complete(kept, rest); slots != nil && len(kept) == len(g.Instances) {
		return slots, nil
	}
	if slots := g.complete(nil, wanted); slots != nil {
		return slots, nil
	}
	return nil, fmt.Errorf("GPU %d (%s) cannot hold %s at once", g.Index, g.Name, describeCounts(counts))
}

func (g GPU) complete(taken []Slot, rest []Profile) []Slot {
	if len(rest) == 0 {
		return append([]Slot{}, taken...)
	}
	// Instances of one profile are interchangeable, so a place that has failed need not be tried for the next.
	p := rest[0]
	for _, s := range g.places(p, taken) {
		p.Starts = filter(p.Starts, func(start int) bool { return start != s.Start })
		next := slices.Clone(rest[1:])
		for i := range next {
			if next[i].Name == p.Name {
				next[i] = p
			}
		}
		if slots := g.complete(append(slices.Clip(taken), s), next); slots != nil {
			return slots
		}
	}
	return nil
}

func describeCounts(counts map[string]int) string {
	var parts []string
	for _, name := range sortedKeys(counts) {
		parts = append(parts, fmt.Sprintf("%d x %s", counts[name], name))
	}
	return strings.Join(parts, " + ")
}
