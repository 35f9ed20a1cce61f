// Package gang starts the members of a gang together, and keeps gangs from holding each other up.
//
// The controller's word to each member is its v1.GangStatus, and a node's answer is Kept in its ledger. Nothing else is stored.
//
//	Malformed, Waiting ◄──► Gathering ◄──► Committed ──► Starting ──► Running ──► Pausing ──► Gathering
//
// Once room is kept for enough members, they are Committed, and their nodes keep that room against every pod. Once the ledgers
// show that, they are Starting. One member that is Starting or Running proves the decision, so a write that is cut short is completed.
package gang

import (
	"fmt"
	"slices"
	"time"

	core "k8s.io/api/core/v1"

	"gpufrac/internal/cluster"
	"gpufrac/internal/controller/cache"
	"gpufrac/internal/disruption"
	"gpufrac/sharing"
	v1 "gpufrac/sharing/api/v1"
	"gpufrac/sharing/request"
)

// A gang is one as a snapshot has it.
type gang struct {
	id        request.GangID
	members   []*cluster.Pod // those that are neither finished nor ending, in the order of a queue
	ending    []*cluster.Pod
	succeeded int
	spec
	// passedOver says that it has long seemed to fit without starting, so that something which only its scheduler sees holds it back.
	passedOver bool
}

// gangsOf returns the gangs that have a member with GPUs, without their specs. One that its own scheduler still queues is left to that.
// Those that simply run are only counted: under Volcano and KAI every pod is in a group.
func gangsOf(s cache.Snapshot) (gangs []*gang, running int) {
	lives := func(p *cluster.Pod) bool { return hasGPUs(p) && !p.Finished }
	needsWord := func(p *cluster.Pod) bool {
		return lives(p) && (p.Deleting || p.Request.Gang.Status.Step != v1.GangRunning)
	}
	for id, pods := range s.Gangs {
		if slices.ContainsFunc(pods, lives) && !slices.ContainsFunc(pods, needsWord) {
			running++
			continue
		}
		g := &gang{id: id}
		for _, p := range pods {
			switch {
			case p.Finished:
				g.succeeded++
			case s.Ending(p):
				g.ending = append(g.ending, p)
			default:
				g.members = append(g.members, p)
			}
		}
		if !slices.ContainsFunc(g.members, hasGPUs) || id.OwnScheduler() && !slices.ContainsFunc(g.members, scheduled) {
			continue
		}
		slices.SortFunc(g.members, cluster.QueueOrder)
		gangs = append(gangs, g)
	}
	return gangs, running
}

func hasGPUs(p *cluster.Pod) bool           { return p.Request.Containers != nil }
func scheduled(p *cluster.Pod) bool         { return p.Object.Spec.NodeName != "" }
func statusOf(p *cluster.Pod) v1.GangStatus { return p.Request.Gang.Status }

// first returns the first member that is at one of some steps, or nil.
func (g *gang) first(steps ...v1.GangStep) *cluster.Pod {
	for _, p := range g.members {
		if slices.Contains(steps, statusOf(p).Step) {
			return p
		}
	}
	return nil
}

// A standing is how far a member has come.
type standing int

const (
	noRoom  standing = iota
	hasRoom          // its node keeps room for it
	present          // it needs no more from its node: it is on its GPUs, or asks for none
)

// standingOf believes no ledger that is in doubt.
func standingOf(s cache.Snapshot, p *cluster.Pod) standing {
	n := s.Node(p.Object.Spec.NodeName)
	switch {
	case !scheduled(p):
		return noRoom
	case !hasGPUs(p), n.Snapshot == nil && p.Object.Status.Phase == core.PodRunning && !p.InPause():
		return present
	case n.Doubt(s.Now) != "":
		return noRoom
	}
	if _, kept := n.Snapshot.Kept[p.UID]; kept {
		return hasRoom
	}
	bindings := n.Bound.Ledger.Of(p.UID)
	off := func(b sharing.Binding) bool { return b.Pause != nil && b.Pause.Step != sharing.Resuming }
	bound := bindings != nil && len(bindings) >= len(n.Snapshot.Claims[p.UID])
	if bound && (!slices.ContainsFunc(bindings, off) || n.Snapshot.Swap[p.UID].Asleep) {
		return present
	}
	return noRoom
}

// ready counts the members that have room or are present.
func (g *gang) ready(s cache.Snapshot) (count int) {
	for _, p := range g.members {
		if standingOf(s, p) != noRoom {
			count++
		}
	}
	return count
}

// holdUp says which member keeps the gang from starting.
func (g *gang) holdUp(s cache.Snapshot) string {
	at := slices.IndexFunc(g.members, func(p *cluster.Pod) bool { return standingOf(s, p) == noRoom })
	if at < 0 {
		return fmt.Sprintf("%s has room for all %d members", g.id, len(g.members))
	}
	p := g.members[at]
	n := s.Node(p.Object.Spec.NodeName)
	obstacle := "waits for room on " + n.Name
	switch doubt := n.Doubt(s.Now); {
	case !scheduled(p):
		obstacle = "has no node"
	case doubt != "":
		obstacle = fmt.Sprintf("is on %s, and %s", p.Object.Spec.NodeName, doubt)
	case p.Request.StayPaused:
		obstacle = "is paused on request"
	}
	return fmt.Sprintf("%s has room for %d of the %d members that it needs, and %s %s", g.id, g.ready(s), g.size, p.Name, obstacle)
}

// A decision is what is to be done about one gang.
type decision struct {
	gang *gang
	// statuses has the members with GPUs, which are those that a node holds.
	statuses  map[*cluster.Pod]v1.GangStatus
	evictions []disruption.Eviction
	// fits says that all of it has room, or will once the room that is being made is free.
	fits bool
	// nominees are the pods without a node for which the scheduler is to keep a node's units, or with "" no longer to.
	nominees map[*cluster.Pod]string
	// spare has what each node is to keep free for members, by its name.
	spare map[string]units
}

// tell returns the decision that gives every member one status.
func (g *gang) tell(status v1.GangStatus) decision {
	d := decision{gang: g, statuses: map[*cluster.Pod]v1.GangStatus{}}
	status.Version = v1.GangStatusVersion
	for _, p := range g.members {
		if hasGPUs(p) {
			status.UID = p.UID
			d.statuses[p] = status
		}
	}
	return d
}

// edit changes a member's status, if it is to have one.
func (d decision) edit(p *cluster.Pod, change func(*v1.GangStatus)) {
	if status, has := d.statuses[p]; has {
		change(&status)
		d.statuses[p] = status
	}
}

// since returns the age by which gangs are ordered. That of a Job or a PodGroup outlasts the eviction of its pods.
func (g *gang) since() time.Time {
	since := g.created
	for _, p := range g.members {
		if since.IsZero() || p.Created.Before(since) {
			since = p.Created
		}
	}
	return since
}
