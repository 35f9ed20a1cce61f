//go:build cluster

package cluster

import (
	"testing"
	"time"
)

func TestChaosDetectsBrokenGangs(t *testing.T) {
	member := labelled(gangLabel, "g")
	since := func(at int64) change { return func(l *podHistory) { l.scheduled = second(at) } }
	pausable := func(l *podHistory) { withAnnotation("preempt", "pause", l.pod) }
	paused := func(l *podHistory) {
		l.pauses = []pause{{preemptor: "u", asked: second(50), from: second(50), to: second(70)}}
	}
	unbound := func(l *podHistory) { l.bound, l.started = time.Time{}, time.Time{} }
	malformed := func(l *podHistory) {
		unbound(l)
		l.malformed = second(5)
	}
	fellow := func(reason string, changes ...change) podHistory {
		l := victim(reason, changes...)
		l.pod.Name = "w"
		return l
	}
	u := preemptorOn(0, 102)
	checkVictims(t, evidence{}, map[string]victimCase{
		"together":              {histories: []podHistory{ran("a", 0, 1, 9, member), ran("b", 1, 2, 9, member, since(1))}},
		"one has no node":       {histories: []podHistory{ran("a", 0, 1, 9, member), ran("b", 1, 4, 9, member)}, violation: "before b had a node"},
		"one has no room":       {histories: []podHistory{ran("a", 0, 1, 99, member), ran("b", 1, 40, 99, member, since(1))}, violation: "while b had no room"},
		"evicted whole":         {histories: []podHistory{victim(evictedForU, member), fellow(evictedForU, member), u}},
		"a fellow has the room": {histories: []podHistory{victim(evictedForU), preemptorOn(1, 102, member), ran("b", 0, 102, 107, member, urgentSince(90))}},
		"no fellow has it":      {histories: []podHistory{victim(evictedForU), preemptorOn(1, 102, member), ran("b", 2, 102, 107, member, urgentSince(90))}, violation: "which took GPU [1]"},
		"evicted in part":       {histories: []podHistory{victim(evictedForU, member), ran("b", 1, 1, 200, member), u}, violation: "evicted without b"},
		"paused in part":        {histories: []podHistory{ran("a", 0, 1, 99, member, paused), ran("b", 1, 1, 99, member)}, violation: "paused without b"},
		"evicted for nobody":    {histories: []podHistory{victim(evictedForU, member)}, violation: "no more important pod"},
		"not paused":            {histories: []podHistory{victim(evictedForU, member, pausable), u}, violation: "asked to be paused with its gang"},
		"gave way":              {histories: []podHistory{victim("evicted before it started", member, unbound)}},
		"gave way running":      {histories: []podHistory{victim("evicted before it started", member)}, violation: "no more important pod"},
		"wrongly malformed":     {histories: []podHistory{ran("a", 0, 1, 9, member, malformed)}, violation: "called malformed"},
	})
}

func TestChaosDetectsAMinimumRunTimeThatIsCutShort(t *testing.T) {
	until := func(at int64) change {
		return func(l *podHistory) { l.protections = []protection{{second(80), second(at)}} }
	}
	middling := func(l *podHistory) { l.pod.Spec.PriorityClassName = "chaos-200" }
	checkVictims(t, evidence{}, map[string]victimCase{
		"by an urgent pod": {histories: []podHistory{victim(evictedForU, until(110)), preemptorOn(0, 102)}},
		"once it is over":  {histories: []podHistory{victim(evictedForU, until(95)), preemptorOn(0, 102, middling)}},
		"by another":       {histories: []podHistory{victim(evictedForU, until(110)), preemptorOn(0, 102, middling)}, violation: "minimum run time"},
	})
}
