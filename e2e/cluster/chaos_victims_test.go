//go:build cluster

package cluster

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// These checks judge each pod that was evicted or paused.

// watchLag is how much later than the controller or a daemon the run may see a thing, or they than it.
const watchLag = time.Second

// evidence is all that a run has seen.
type evidence struct {
	histories []podHistory
	periods   []faultPeriod
	budgets   []budget
}

// A budget is in force from a time until the next one of its name.
type budget struct {
	name         string
	minAvailable int
	from         time.Time
}

// A finding is a harm done to a pod. The text of one that is excused names its cause, and the report counts those.
type finding struct {
	pod, text string
	excused   bool
}

func violated(l podHistory, format string, args ...any) []finding {
	return []finding{{pod: l.pod.Name, text: fmt.Sprintf(format, args...)}}
}

func excused(l podHistory, cause string) []finding {
	return []finding{{pod: l.pod.Name, text: cause, excused: true}}
}

func (e evidence) findings() (all []finding) {
	for _, l := range e.histories {
		if l.elastic() {
			continue
		}
		for container := range l.exits {
			if l.startedOnDamagedFiles(container, e.periods) {
				all = append(all, excused(l, "a container was already starting when its node's files were damaged")...)
			}
		}
		if l.gang() != "" {
			continue
		}
		for _, p := range l.pauses {
			all = slices.Concat(all, e.judgeRoom(l, "paused", p.preemptor, p.asked), e.judgeBudget(l, "paused", p.asked), e.judgeProtection(l, "paused", p.preemptor, p.asked))
		}
		if !l.evicted {
			continue
		}
		all = append(all, e.judgeBudget(l, "evicted", l.evictedAt)...)
		if l.pausable() {
			all = append(all, e.judgeLostWork(l)...)
		}
		if !l.byScheduler {
			preemptor := preemptorIn(l.statedReason)
			all = slices.Concat(all, e.judgeRoom(l, "evicted", preemptor, l.evictedAt), e.judgeProtection(l, "evicted", preemptor, l.evictedAt))
		}
	}
	for _, members := range byGang(e.histories) {
		all = append(all, e.judgeGang(members)...)
	}
	return all
}

// struck reports whether one of these faults bore on a pod's node at some time between from and to.
func (e evidence) struck(l podHistory, from, to time.Time, names ...string) bool {
	faults := inForce(e.periods, l.node(), from, to)
	return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(faults, name) })
}

// neighbour returns another pod of the same node that passes a test.
func (e evidence) neighbour(l podHistory, test func(podHistory) bool) (podHistory, bool) {
	for _, other := range e.histories {
		if other.pod != l.pod && other.node() == l.node() && test(other) {
			return other, true
		}
	}
	return podHistory{}, false
}

func inRange(at, from, to time.Time) bool { return !at.Before(from) && !at.After(to) }

// recordMayBeLost reports whether the controller may have been unable to store why it evicted a pod.
func (e evidence) recordMayBeLost(l podHistory) bool {
	return e.struck(l, l.evictedAt.Add(-watchLag), l.evictedAt.Add(watchLag), controllerKilled, controllerReplaced, apiKilled, apiPaused)
}

// judgeLostWork is for a pod that asked to be paused, and was evicted.
func (e evidence) judgeLostWork(l podHistory) []finding {
	if l.byScheduler {
		return e.judgeDeletion(l)
	}
	_, reason, _ := strings.Cut(l.statedReason, "not paused, because ")
	asked := l.evictedAt
	if !l.pauseAsked.IsZero() {
		asked = l.pauseAsked
	}
	switch {
	case l.seen.first.IsZero() || l.seen.first.After(asked.Add(-watchLag)):
		return excused(l, "a pausable pod was evicted before it had a process on its GPU")
	case l.hadRunItsTime(l.evictedAt.Add(watchLag)) && !l.seen.last.After(l.evictedAt) && strings.Contains(reason, "no process"):
		return excused(l, "a pausable pod was evicted after its program had ended")
	case reason == "" && l.statedReason == "" && e.recordMayBeLost(l):
		return excused(l, "a pausable pod was evicted, and a fault kept the controller from recording why")
	case reason == "":
		return violated(l, "asked to be paused, and was evicted with no reason for that: %q", l.statedReason)
	case strings.Contains(reason, "binding") && e.struck(l, l.created, l.evictedAt, stateDamaged):
		return excused(l, "a pausable pod was evicted, because its stored binding had been damaged")
	case !strings.Contains(reason, "no process") && e.struck(l, asked, l.evictedAt, gpuFaults):
		return excused(l, "a pausable pod was evicted, because its GPU had a fault")
	}
	held := asked.Sub(l.seen.first).Round(time.Second)
	return violated(l, "asked to be paused, had been on its GPU for %v, and was evicted for an untrue reason: %s", held, reason)
}

// hadRunItsTime reports whether a pod's gpuload may have ended by itself.
func (l podHistory) hadRunItsTime(at time.Time) bool {
	_, text, _ := strings.Cut(strings.Join(l.pod.Spec.Containers[0].Command, " "), "--for ")
	length, err := time.ParseDuration(text)
	return err == nil && at.After(l.seen.first.Add(length))
}

// judgeDeletion is for a pausable pod that kube-scheduler deleted, as it does when it sees too few units on a node.
// A scripted scene waits for the spare units and asks for no more than those, so nothing there is excused.
func (e evidence) judgeDeletion(l podHistory) []finding {
	const deleted = "kube-scheduler deleted a pausable pod "
	_, crowded := e.neighbour(l, func(other podHistory) bool {
		unbound := other.bound.IsZero() || other.bound.After(l.evictedAt)
		return unbound && inRange(l.evictedAt, other.scheduled, other.ended)
	})
	switch {
	case l.pod.Labels[sceneLabel] != "":
	case l.bound.IsZero() || l.bound.After(l.evictedAt.Add(-statusLag-watchLag)):
		return excused(l, deleted+"before the kubelet had reported its spare units")
	case crowded:
		return excused(l, deleted+"while waiting pods held the spare units")
	case e.struck(l, l.evictedAt.Add(-statusLag), l.evictedAt, gpuFaults, gpuHangs, configEdited):
		return excused(l, deleted+"while its node had fewer GPUs to offer")
	}
	return violated(l, "asked to be paused, and kube-scheduler deleted it after %v on %s", l.evictedAt.Sub(l.bound).Round(time.Second), l.node())
}

// judgeRoom checks that a victim's room went to the pod that it was made for.
func (e evidence) judgeRoom(victim podHistory, verb, name string, at time.Time) []finding {
	if name == "" && e.recordMayBeLost(victim) {
		return excused(victim, "a fault kept the controller from recording whom a pod was evicted for")
	}
	preemptor, found := e.neighbour(victim, func(other podHistory) bool { return other.pod.Name == name })
	if !found {
		return violated(victim, "was %s for no pod of %s: %q", verb, victim.node(), name)
	}
	if preemptor.priority() <= victim.priority() {
		return violated(victim, "was %s for %s, which is no more important", verb, name)
	}
	// A gang's members are alike, so their node may deal the GPUs among them afresh.
	if fellow, found := e.neighbour(victim, func(other podHistory) bool {
		return preemptor.inGangWith(other) && other.seen.sharesGPU(victim.seen)
	}); found {
		preemptor = fellow
	}
	const lost = "a victim's room was not used as planned, because "
	until := preemptor.bound
	if until.IsZero() {
		until = preemptor.ended
	}
	// The controller cannot know of a pod that has yet to reach the node, and that one may rightly go first.
	cameLater := func(other podHistory) bool {
		return other.priority() >= preemptor.priority() && other.pod != preemptor.pod && inRange(other.scheduled, at.Add(-watchLag), until)
	}
	taker, taken := e.neighbour(victim, func(other podHistory) bool {
		// A victim may have had more GPUs than the one that was needed.
		elsewhere := victim.seen.sharesGPU(preemptor.seen) && !other.seen.sharesGPU(preemptor.seen)
		inTheWay := other.seen.sharesGPU(victim.seen) && !elsewhere && other.seen.share+preemptor.seen.share > 1
		return inTheWay && inRange(other.bound, at.Add(watchLag/4), until.Add(-2*watchLag))
	})
	elsewhere := victim.seen.gpus != nil && preemptor.seen.gpus != nil && !victim.seen.sharesGPU(preemptor.seen)
	if !preemptor.bound.IsZero() && !taken && !elsewhere {
		return nil
	}

	_, overtaken := e.neighbour(victim, cameLater)
	switch {
	case e.struck(victim, at, until, gpuFaults, gpuHangs, configEdited, stateDamaged, rebooted, kubeletKilledAlone):
		return excused(victim, lost+"a fault changed what its node had")
	case preemptor.bound.IsZero() && preemptor.evicted && overtaken, taken && cameLater(taker):
		return excused(victim, lost+"a pod that goes first came later")
	case preemptor.bound.IsZero() && preemptor.gang() != "" && preemptor.deleted:
		return excused(victim, lost+"the gang that it was made for lost a member")
	case preemptor.bound.IsZero():
		return violated(victim, "was %s for %s, which never got a GPU", verb, name)
	case taken && elsewhere && e.roomOpened(preemptor, at, taker.bound, false), !taken && e.roomOpened(preemptor, at, until, true):
		return excused(victim, lost+"other room came free first")
	case taken:
		return violated(victim, "was %s for %s, but its room went to %s", verb, name, taker.pod.Name)
	}
	return violated(victim, "was %s from GPU %v for %s, which took GPU %v", verb, victim.seen.gpus, name, preemptor.seen.gpus)
}

// roomOpened reports whether a pod left the GPUs on which a preemptor or its gang ran, between two times. With victims, it may have been made to.
func (e evidence) roomOpened(preemptor podHistory, from, to time.Time, victims bool) bool {
	// A daemon frees a pod's room a sample or two after the pod has ended.
	from = from.Add(-3 * watchLag)
	to = to.Add(watchLag)
	room := preemptor.seen
	for _, other := range e.histories {
		if preemptor.inGangWith(other) && other.node() == preemptor.node() {
			room.gpus = slices.Concat(room.gpus, other.seen.gpus)
		}
	}
	_, found := e.neighbour(preemptor, func(other podHistory) bool {
		if other.bound.IsZero() || other.seen.gpus != nil && !other.seen.sharesGPU(room) {
			return false
		}
		left := inRange(other.ended, from, to) || inRange(other.seen.last, from, to)
		paused := slices.ContainsFunc(other.pauses, func(p pause) bool { return inRange(p.from, from, to) })
		if victims {
			return left || paused
		}
		return left && !other.evicted && !paused
	})
	return found
}

// judgeBudget checks that enough of a budget's pods were left when one of them was evicted or asked to pause.
func (e evidence) judgeBudget(l podHistory, verb string, at time.Time) []finding {
	name := l.pod.Labels[budgetLabel]
	// The API server lets a pod go that it does not know to be running.
	if name == "" || l.started.IsZero() || l.started.After(at.Add(-watchLag)) {
		return nil
	}
	var want, left int
	for _, b := range e.budgets {
		if b.name == name && b.from.Before(at) {
			want = b.minAvailable
		}
	}
	for _, other := range e.histories {
		if other.pod != l.pod && other.pod.Labels[budgetLabel] == name && other.available(at) {
			left++
		}
	}
	switch {
	case left >= want:
		return nil
	case verb == "evicted" && l.byScheduler && l.pod.Labels[sceneLabel] == "":
		return excused(l, "kube-scheduler broke a disruption budget, which it takes only as a preference")
	}
	return violated(l, "was %s, which left %d pods of the budget %s, and that asks for %d", verb, left, name, want)
}

// available reports whether a pod ran, and was neither leaving nor paused, at a time.
func (l podHistory) available(at time.Time) bool {
	paused := slices.ContainsFunc(l.pauses, func(p pause) bool {
		return !p.asked.After(at) && (p.to.IsZero() || p.to.After(at.Add(watchLag)))
	})
	leaving := l.evicted && !l.evictedAt.After(at)
	return !l.started.IsZero() && l.started.Before(at) && (l.ended.IsZero() || l.ended.After(at)) && !paused && !leaving
}
