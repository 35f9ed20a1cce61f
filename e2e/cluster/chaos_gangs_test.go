//go:build cluster

package cluster

import (
	"slices"
	"strings"
	"time"
)

// These checks judge gangs, and minimum run times.

// gangLag is how long after one member another may be bound, paused or evicted, where no fault is in force.
const gangLag = 5 * time.Second

// faultless reports whether no fault bore on any member's node from a little before a time until gangLag after it.
func (e evidence) faultless(members []podHistory, at time.Time) bool {
	return !slices.ContainsFunc(members, func(l podHistory) bool {
		return inForce(e.periods, l.node(), at.Add(-statusLag), at.Add(gangLag)) != nil
	})
}

// judgeGang checks that its members started together, and were preempted together.
func (e evidence) judgeGang(members []podHistory) (all []finding) {
	for _, l := range members {
		all = append(all, e.judgeMember(l, members)...)
		for _, other := range members {
			leftBy := func(at time.Time) bool {
				return !other.ended.IsZero() && other.ended.Before(at.Add(gangLag)) || other.evicted && other.evictedAt.Before(at.Add(gangLag))
			}
			switch {
			case l.bound.IsZero():
			case other.scheduled.IsZero() || other.scheduled.After(l.bound.Add(watchLag)):
				all = append(all, violated(l, "got its GPU before %s had a node", other.pod.Name)...)
			case (other.bound.IsZero() || other.bound.After(l.bound.Add(gangLag))) && !leftBy(l.bound) && e.faultless(members, l.bound):
				all = append(all, violated(l, "got its GPU while %s had no room", other.pod.Name)...)
			case l.evicted && !leftBy(l.evictedAt) && e.faultless(members, l.evictedAt):
				all = append(all, violated(l, "was evicted without %s", other.pod.Name)...)
			}
			for _, p := range l.pauses {
				paused := slices.ContainsFunc(other.pauses, func(q pause) bool { return inRange(q.from, p.from.Add(-gangLag), p.from.Add(gangLag)) })
				resumed := !p.to.IsZero() && p.to.Before(p.from.Add(gangLag))
				if !paused && !resumed && !leftBy(p.from) && e.faultless(members, p.from) {
					all = append(all, violated(l, "was paused without %s", other.pod.Name)...)
				}
			}
		}
	}
	return all
}

// judgeMember is for what was done to one member.
func (e evidence) judgeMember(l podHistory, members []podHistory) []finding {
	some := func(test func(podHistory) bool) bool { return slices.ContainsFunc(members, test) }
	switch {
	case !l.malformed.IsZero() && l.role() != infeasible && l.started.IsZero():
		if strings.Contains(l.gangStatus().Message, "can never have room on") || !e.faultless(members, l.malformed) {
			return excused(l, "a gang was told that it could not fit the nodes that it had been given, or that a fault had left")
		}
		return violated(l, "was called malformed: %s", l.gangStatus().Message)
	case !l.evicted:
		return nil
	case some(func(m podHistory) bool { return m.byScheduler }):
		return excused(l, "kube-scheduler deleted a member of a gang")
	case l.statedReason == "" && e.recordMayBeLost(l):
		return excused(l, "a fault kept the controller from recording whom a pod was evicted for")
	case l.gaveWay() && l.bound.IsZero():
		return nil
	}
	name := preemptorIn(l.statedReason)
	if !slices.ContainsFunc(e.histories, func(u podHistory) bool { return u.pod.Name == name && u.priority() > l.priority() }) {
		return violated(l, "was evicted for no more important pod: %q", l.statedReason)
	}
	unpausable := func(m podHistory) bool {
		return m.seen.first.IsZero() || m.seen.first.After(l.evictedAt.Add(-gangLag)) || m.hadRunItsTime(l.evictedAt.Add(watchLag)) ||
			e.struck(m, m.created, l.evictedAt, gpuFaults, stateDamaged)
	}
	switch {
	case !l.pausable():
		return nil
	case some(unpausable):
		return excused(l, "a pausable gang was evicted, because a member had no process on its GPU, or a fault had struck it")
	}
	return violated(l, "asked to be paused with its gang, and was evicted: %s", l.statedReason)
}

func (l podHistory) gaveWay() bool {
	return strings.HasPrefix(l.statedReason, "evicted before it started")
}

// judgeProtection checks that only an urgent pod has cut a minimum run time short.
func (e evidence) judgeProtection(l podHistory, verb, preemptor string, at time.Time) []finding {
	protected := slices.ContainsFunc(l.protections, func(p protection) bool { return inRange(at, p.from.Add(watchLag), p.until.Add(-watchLag)) })
	lowly := slices.ContainsFunc(e.histories, func(u podHistory) bool { return u.pod.Name == preemptor && u.priority() < priorities[urgentClass] })
	if protected && lowly {
		return violated(l, "was %s in its minimum run time for %s, which is not urgent", verb, preemptor)
	}
	return nil
}
