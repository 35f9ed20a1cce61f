package gang

import (
	"fmt"
	"slices"

	"gpufrac/internal/cluster"
	"gpufrac/internal/controller/cache"
	"gpufrac/internal/disruption"
	v1 "gpufrac/sharing/api/v1"
)

// This file has the steps that follow from a gang's own members and their ledgers, whatever other gangs there are.

// started decides for a gang that has been let start, or is being paused. It is false for any other, which needs its spec.
func (g *gang) started(s cache.Snapshot) (decision, bool) {
	if p := g.first(v1.GangPausing); p != nil {
		return g.pausing(s, statusOf(p))
	}
	p := g.first(v1.GangStarting, v1.GangRunning)
	if p == nil {
		return decision{}, false
	}
	d := g.start(s, statusOf(p).Size, statusOf(p).Round)
	d.evictions = g.orphans(s)
	return d, true
}

// start lets the committed members into their room, and any other start alone. They keep their place ahead of the queue until all are in.
func (g *gang) start(s cache.Snapshot, size int, round int64) decision {
	d := g.tell(v1.GangStatus{Step: v1.GangRunning, Size: size, Round: round})
	for _, p := range g.members {
		step := statusOf(p).Step
		if step == v1.GangCommitted || step == v1.GangStarting && standingOf(s, p) != present {
			d.edit(p, func(status *v1.GangStatus) { status.Step = v1.GangStarting })
		}
	}
	return d
}

// committed starts a gang once enough ledgers show firm room, and waits while they may yet. It is false if the gang has lost room, or is not committed.
func (g *gang) committed(s cache.Snapshot) (decision, bool) {
	first := g.first(v1.GangCommitted)
	if first == nil {
		return decision{}, false
	}
	round := statusOf(first).Round
	var firm, pending int
	for _, p := range g.members {
		status := statusOf(p)
		switch standing := standingOf(s, p); {
		case standing == present:
			firm++
		case standing == noRoom || status.Step != v1.GangCommitted || status.Round != round:
		case s.Node(p.Object.Spec.NodeName).Snapshot.Kept[p.UID] == round:
			firm++
		default:
			pending++
		}
	}
	if firm >= g.size {
		return g.start(s, g.size, round), true
	}
	return decision{gang: g, fits: true}, firm+pending >= g.size
}

// commit has the nodes keep for good the room that they keep now. Members that have been committed before keep their round, so that a write which failed costs no new one.
func (g *gang) commit(s cache.Snapshot) decision {
	round := s.Now.UnixMicro()
	if p := g.first(v1.GangCommitted); p != nil {
		round = statusOf(p).Round
	}
	if !slices.ContainsFunc(g.members, func(p *cluster.Pod) bool { return standingOf(s, p) == hasRoom }) {
		return g.start(s, g.size, round) // nothing held its members
	}
	d := g.tell(v1.GangStatus{Step: v1.GangGathering, Size: g.size, Message: fmt.Sprintf("%s has room, and is about to start", g.id)})
	d.fits = true
	for _, p := range g.members {
		if standingOf(s, p) == hasRoom {
			d.edit(p, func(status *v1.GangStatus) { status.Step, status.Round = v1.GangCommitted, round })
		}
	}
	return d
}

// pausing sees a pause through. It is false once that is done or has lost its cause, when the gang waits to resume like any other.
func (g *gang) pausing(s cache.Snapshot, status v1.GangStatus) (decision, bool) {
	preemptor := s.Node(status.Node).Pod(status.For.UID)
	unfinished := false
	for _, p := range g.members {
		step := statusOf(p).Step
		n := s.Node(p.Object.Spec.NodeName)
		if step != v1.GangPausing && !step.Started() || isAway(n, p) || isUnbound(n, p) {
			continue
		}
		unfinished = true
		if step != v1.GangPausing || preemptor == nil || s.Ending(preemptor) || n.Doubt(s.Now) != "" {
			continue
		}
		if refusal := n.Snapshot.Unpausable[p.UID]; refusal != "" {
			message := fmt.Sprintf("evicted with the rest of %s to make room for %s; it is not paused, because %s cannot be: %s", g.id, preemptor, p.Name, refusal)
			d := decision{gang: g}
			for _, member := range g.members {
				if hasGPUs(member) && scheduled(member) {
					d.evictions = append(d.evictions, disruption.Eviction{Pod: member, Reason: v1.DisruptionPreempted, Message: message, PauseRefused: true})
				}
			}
			return d, true
		}
	}
	// A member that is still Running would have the gang taken for one that has started.
	untold := g.first(v1.GangStarting, v1.GangRunning) != nil
	return g.tell(status), untold || unfinished && preemptor != nil && !s.Ending(preemptor)
}

func isUnbound(n *cache.Node, p *cluster.Pod) bool {
	return !scheduled(p) || n.Snapshot != nil && n.Bound.Ledger.Of(p.UID) == nil
}

func isAway(n *cache.Node, p *cluster.Pod) bool {
	bindings := n.Bound.Ledger.Of(p.UID)
	return bindings != nil && bindings[0].Away()
}

// orphans returns the members that are left of a gang of which a scheduler has preempted a part.
func (g *gang) orphans(s cache.Snapshot) (evictions []disruption.Eviction) {
	for _, victim := range g.ending {
		if record, _ := disruption.Of(victim.Object); record.Reason != v1.DisruptionPreemptedByScheduler {
			continue
		}
		message := fmt.Sprintf("evicted with the rest of %s, because a scheduler has preempted its member %s", g.id, victim.Name)
		for _, p := range s.Fellows(victim, s.Ending) {
			evictions = append(evictions, disruption.Eviction{Pod: p, Reason: v1.DisruptionPreemptedByScheduler, Message: message})
		}
		if evictions != nil {
			break
		}
	}
	return evictions
}
