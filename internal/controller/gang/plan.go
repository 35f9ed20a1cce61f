package gang

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gpufrac/internal/cluster"
	"gpufrac/internal/controller/cache"
	"gpufrac/internal/disruption"
	v1 "gpufrac/sharing/api/v1"
)

// This file decides among the gangs that wait. They are taken in one order, each on the cluster as the earlier ones leave it.
//
//   - One that fits whole gathers its room. It may count on the units and CPU of the later ones' unstarted pods, which are then evicted.
//   - The first that does not fit gathers what comes free, so that nothing starves it.
//   - Any other that does not fit holds nothing, if it wants the nodes of one that gathers.
//
// So the first gang never waits for a later one that has not started, and no cycle can form.

const (
	// settleTime is how long a new gang has to make all its pods, before those can be evicted for lack of the rest.
	settleTime = 3 * time.Second
	// specTimeout is how long the pods of a group wait for its PodGroup to be readable.
	specTimeout = 15 * time.Second
	// A pass tries no more gangs in vain than minMisses, or than make missBudget looks at a node, since preemption waits for it.
	minMisses, missBudget = 16, 100_000
	// maxLonePods bounds the pods outside gangs for which one pass tries to free units.
	maxLonePods = 16
)

// tier is the first key of the order. A gang that cannot start, whatever room there is, goes after all that can.
func (g *gang) tier() int {
	switch {
	case g.problem != "" || g.absent() != "":
		return 2
	case g.passedOver:
		return 1
	}
	return 0
}

// order goes on by the rank of each gang's foremost member, and then by age.
func order(a, b *gang) int {
	return cmp.Or(a.tier()-b.tier(), a.members[0].Rank().Compare(b.members[0].Rank()), a.since().Compare(b.since()), cmp.Compare(a.id.String(), b.id.String()))
}

// absent says why the gang is not yet all there, or "" if it is.
func (g *gang) absent() string {
	gated := slices.DeleteFunc(slices.Clone(g.members), func(p *cluster.Pod) bool { return len(p.Object.Spec.SchedulingGates) == 0 })
	switch {
	case g.unread != nil:
		return fmt.Sprintf("%s cannot be read: %v", g.id, g.unread)
	case len(g.members) < g.size:
		return fmt.Sprintf("%s has only %d of the %d pods that it needs", g.id, len(g.members), g.size)
	case len(g.members)-len(gated) < g.size:
		return fmt.Sprintf("%s needs %s, which has the scheduling gate %s", g.id, gated[0].Name, gated[0].Object.Spec.SchedulingGates[0].Name)
	}
	return ""
}

// startsAlone reports whether there is nothing for the members to wait for. Those that never asked gpufrac for a gang do not wait for ever on a PodGroup.
func (g *gang) startsAlone(now time.Time) bool {
	if g.unread == nil {
		return g.problem == "" && g.size <= 1
	}
	asked := slices.ContainsFunc(g.members, func(p *cluster.Pod) bool { return p.Request.Gang.Asked })
	waited := slices.ContainsFunc(g.members, func(p *cluster.Pod) bool { return scheduled(p) && now.Sub(p.ScheduledAt()) > specTimeout })
	return !asked && (waited || apierrors.IsNotFound(g.unread) || apierrors.IsForbidden(g.unread))
}

// A planner makes one pass over the gangs that wait.
type planner struct {
	*world
	Options
	heads  []*gang // those that gather
	misses int     // how many have been tried, and wait for room
	stuck  []*gang // those that cannot start, whatever room comes free
}

// plan decides for gangs that have their specs, and have not started.
func plan(s cache.Snapshot, gangs []*gang, opts Options) (decisions []decision) {
	var waiting []*gang
	for _, g := range gangs {
		switch d, committed := g.committed(s); {
		case g.startsAlone(s.Now):
			decisions = append(decisions, g.start(s, 1, 0))
		case committed && g.tier() < 2:
			decisions = append(decisions, d)
		default:
			waiting = append(waiting, g)
		}
	}
	if waiting == nil {
		return decisions
	}
	slices.SortFunc(waiting, order)
	p := planner{world: newWorld(s, waiting, opts.TopologyLabel), Options: opts}
	withdrawn := p.countNominees()
	if len(withdrawn) > 0 {
		decisions = append(decisions, decision{gang: waiting[0], nominees: withdrawn})
	}
	for _, g := range waiting {
		p.settled(g)
		decisions = append(decisions, p.decide(g))
	}
	return append(decisions, p.serveLonePods()...)
}

func (p *planner) decide(g *gang) decision {
	holdNothing := func(step v1.GangStep, message string) decision {
		return g.tell(v1.GangStatus{Step: step, Size: g.size, Message: message})
	}
	if g.tier() == 2 {
		p.stuck = append(p.stuck, g)
		if g.problem != "" {
			return holdNothing(v1.GangMalformed, g.problem)
		}
		return holdNothing(v1.GangWaiting, g.absent())
	}

	if p.misses >= max(minMisses, missBudget/max(1, len(p.Nodes))) {
		return holdNothing(v1.GangWaiting, fmt.Sprintf("%s holds no room while %d gangs that do not fit are ahead of it", g.id, p.misses))
	}

	asItIs := p.trial(g)
	asItIs.place(intoFreeRoom)
	t := asItIs.clone()
	t.place(evictingLaterGangs)
	if p.Preempt {
		t.place(preempting)
	}
	if t.missing <= 0 {
		p.adopt(t)
		if g.ready(p.Snapshot) >= g.size {
			return g.commit(p.Snapshot)
		}
		p.heads = append(p.heads, g)
		d := p.gather(t)
		d.fits = true
		return d
	}

	if d, hopeless := p.hopeless(g); hopeless {
		// It would wait for ever, so it gives way to the later gangs too.
		for _, member := range g.members {
			p.later[member.UID] = g
		}
		return d
	}
	p.misses++
	nodes := slices.Concat(asItIs.nodes(), p.nearest(asItIs))
	for _, head := range p.heads {
		if slices.ContainsFunc(nodes, head.couldUse) {
			return holdNothing(v1.GangWaiting, fmt.Sprintf("%s does not fit yet, and holds no room while %s is ahead of it", g.id, head.id))
		}
	}
	if d, overtaken := p.overtaken(g); overtaken {
		p.heads = append(p.heads, g)
		return d
	}
	if blocker := p.blocker(asItIs); blocker != nil {
		return holdNothing(v1.GangWaiting, fmt.Sprintf("%s lets %s start first, since that pod holds what the gang needs of %s", g.id, blocker, blocker.Object.Spec.NodeName))
	}
	p.heads = append(p.heads, g)
	p.adopt(asItIs)
	d := p.gather(asItIs)
	// An autoscaler adds no node for a pod that is nominated.
	if nearest := p.nearest(asItIs); nearest != nil && !p.Autoscaled {
		d.send(asItIs.unplaced[0], nearest[0].Name)
		p.expect(asItIs.unplaced[0], nearest[0])
	}
	return d
}

// gather has the nodes keep the gang's room, and makes the rest of the room that a trial has counted on.
func (p *planner) gather(t *trial) decision {
	g := t.gang
	d := g.tell(v1.GangStatus{Step: v1.GangGathering, Size: g.size, Preempts: t.preempts, Message: g.holdUp(p.Snapshot)})
	d.nominees = map[*cluster.Pod]string{}
	for member, node := range t.sent {
		d.send(member, node)
	}
	if t.preempts { // whoever preempts for a member nominates it
		clear(d.nominees)
	}
	d.evictions = p.givingWay(t, g.id.String()+", which is ahead of it and then fits whole")
	return d
}

// send names the node that is meant for a member.
func (d decision) send(p *cluster.Pod, node string) {
	if d.gang.id.OwnScheduler() {
		return
	}
	d.edit(p, func(status *v1.GangStatus) { status.Node = node })
	if hasGPUs(p) && p.IsUnschedulable() && p.UncheckedConstraint() == "" {
		d.nominees[p] = node
	}
}

// givingWay returns a trial's evictions once they are due: the scheduler has found no node for a pod that is to gain, and each victim's node has been told to hold it.
func (p *planner) givingWay(t *trial, to string) (evictions []disruption.Eviction) {
	needed := false
	for member := range t.sent {
		needed = needed || member.IsUnschedulable()
	}
	for _, victim := range t.evicted {
		theirs := p.later[victim.UID]
		told := statusOf(victim).Step != "" && statusOf(victim).Step != v1.GangCommitted
		if !needed || !told || p.Now.Sub(victim.Created) < settleTime {
			return nil
		}
		message := fmt.Sprintf("evicted before it started, since it held units, CPU or memory of %s while it waited for %s; they go to %s%s",
			victim.Object.Spec.NodeName, theirs.id, to, theirs.costOfEviction(victim))
		evictions = append(evictions, disruption.Eviction{Pod: victim, Reason: v1.DisruptionGaveWay, Message: message})
	}
	return evictions
}

// costOfEviction is "" if the gang loses nothing with a member that has not started.
func (g *gang) costOfEviction(p *cluster.Pod) string {
	switch {
	case g.job != nil && !cluster.Forgives(g.job):
		return ". The Job counts this against its backoffLimit; a podFailurePolicy that ignores the condition DisruptionTarget prevents that"
	case !p.Replaced():
		return ". Unless its owner makes another, create it again"
	}
	return ""
}

// hopeless decides for a gang that would not fit even if every other pod left.
func (p *planner) hopeless(g *gang) (decision, bool) {
	empty := p.emptied()
	pinned := empty.trial(g)
	pinned.place(intoFreeRoom)
	if pinned.missing <= 0 || p.awaitsLedger() {
		return decision{}, false
	}
	p.stuck = append(p.stuck, g)
	afresh := empty.trialAfresh(g)
	afresh.place(intoFreeRoom)
	status := v1.GangStatus{Step: v1.GangMalformed, Size: g.size}
	if afresh.missing > 0 || pinned.stranded == nil {
		status.Message = fmt.Sprintf("%s needs %d members at once, but the nodes that they may use would hold only %d even if they were empty; ask for fewer or smaller pods, or add nodes",
			g.id, g.size, g.size-cmp.Or(max(0, afresh.missing), pinned.missing))
		return g.tell(status), true
	}

	// kube-scheduler goes by a node's total, so it can put more members there than its GPUs hold.
	var evictions []disruption.Eviction
	for _, member := range pinned.stranded {
		status.Message = fmt.Sprintf("%s can never have room on %s beside the rest of %s", member.Name, member.Object.Spec.NodeName, g.id)
		if g.costOfEviction(member) != "" || !p.unstarted(member) {
			status.Message += "; delete that pod so that it is scheduled afresh, or use gpufrac's scheduler, which knows each GPU"
			return g.tell(status), true
		}
		if statusOf(member).Step == v1.GangWaiting {
			evictions = append(evictions, disruption.Eviction{Pod: member, Reason: v1.DisruptionHandedBack, Message: "evicted so that its replacement is scheduled afresh: " + status.Message})
		}
	}
	status.Step = v1.GangWaiting
	d := g.tell(status)
	d.evictions = evictions
	return d, true
}

// blocker returns a pod outside any gang that waits behind the gang's room, while it holds what the gang lacks to be whole. Neither would ever start.
func (p *planner) blocker(t *trial) *cluster.Pod {
	var waiters []*cluster.Pod
	for _, n := range t.nodes() {
		view := t.view(n)
		for _, pending := range view.Pending {
			waiter := n.Pod(pending.Pod.UID)
			if waiter == nil || !pending.NeedsRoom() || waiter.Request.Gang.Waits() {
				continue
			}
			if _, waitsAnyway := p.view(n).PendingPod(waiter.UID); !waitsAnyway {
				waiters = append(waiters, waiter)
			}
		}
	}
	if waiters == nil {
		return nil
	}
	without := t.clone()
	for _, waiter := range waiters {
		n := p.Node(waiter.Object.Spec.NodeName)
		without.views[n] = without.view(n).Without(waiter)
	}
	without.place(evictingLaterGangs)
	if without.missing > 0 {
		return nil
	}
	return waiters[0]
}

// serveLonePods frees, for pods outside gangs, the units that gangs hold which cannot start.
func (p *planner) serveLonePods() (decisions []decision) {
	clear(p.later)
	for _, g := range p.stuck {
		for _, member := range g.members {
			// A gang that lacks a pod for a moment, as after an eviction, is not stuck.
			if p.unstarted(member) && (statusOf(member).Step == v1.GangMalformed || p.Now.Sub(member.Created) > stallTimeout) {
				p.later[member.UID] = g
			}
		}
	}
	if len(p.later) == 0 {
		return nil
	}
	pods := slices.DeleteFunc(slices.Clone(p.Unscheduled), func(lone *cluster.Pod) bool {
		return lone.Request.Gang.Waits() || !lone.IsUnschedulable() || lone.UncheckedConstraint() != "" || lone.Object.Status.NominatedNodeName != ""
	})
	slices.SortFunc(pods, cluster.QueueOrder)
	for _, lone := range pods[:min(len(pods), maxLonePods)] {
		t := p.trial(&gang{members: []*cluster.Pod{lone}, spec: spec{size: 1}})
		t.place(evictingLaterGangs)
		if t.missing > 0 || t.evicted == nil {
			continue
		}
		p.adopt(t)
		d := decision{gang: p.later[t.evicted[0].UID], nominees: t.sent}
		d.evictions = p.givingWay(t, lone.String()+", which can start")
		if d.evictions != nil {
			decisions = append(decisions, d)
		}
	}
	return decisions
}
