//go:build cluster

package cluster

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpufrac/e2e/rig"
	v1 "gpufrac/sharing/api/v1"
)

// The scene teams adds gangs and pods of middling priority to the flow, with ageing and minimum run times on.
// Brief, small pods fill in around them as fast as the machine starts pods.

const (
	teamsScene = "teams"
	teamsFlags = "--set controller.urgentPriority=1000,controller.ageAfter=20s,controller.minRunTime=10s"
	// gangLabel names a pod's gang. Kueue's marks make one without a Job.
	gangLabel = "kueue.x-k8s.io/pod-group-name"
	gangSize  = "kueue.x-k8s.io/pod-group-total-count"
	// laneLabel has the node of a brief pod. Those have a limit of their own.
	laneLabel = "lane"
	briefKind = "brief"
	// calmGap is between two faults. A gang's checks are strictest while there is none.
	calmGap       = 25 * time.Second
	briefGap      = 400 * time.Millisecond
	briefsAtOnce  = 8 // on each node, so that one which is blocked holds up no other
	teamsGPUs     = 8
	gangGap       = 4 * time.Second
	membersAtOnce = 8
	// mostPasses is how often one round may repeat its faults, while the run lacks pods.
	mostPasses = 4
	// ownerLag is how long the run leaves a gang that has lost a member, before it deletes the rest as their owner would.
	ownerLag = 2 * gangLag
)

func (l podHistory) gang() string { return l.pod.Labels[gangLabel] }

func (l podHistory) inGangWith(other podHistory) bool {
	return l.gang() != "" && other.gang() == l.gang()
}

// gangOf returns the nth gang.
func (p plan) gangOf(n int) (members []*core.Pod) {
	d := p.dice(5, n)
	kind := oneOf(d, "plain", "plain", "pausable", "pausable", "urgent", "malformed")
	size := 2 + d.IntN(3)
	percent := oneOf(d, 20, 40, 60, 100)
	scheduler := d.scheduler()
	name := fmt.Sprint("gang-", kind, "-", n)
	for i := range size {
		pod := offNode3(rig.Fraction(fmt.Sprint(name, "-", i), percent, "gpuload --memory 64Mi --verify --for 10s"))
		pod.Labels = map[string]string{gangLabel: name}
		pod.Annotations = map[string]string{v1.AnnotationGang: "true", gangSize: strconv.Itoa(size)}
		pod.Spec.SchedulerName = scheduler
		switch kind {
		case "pausable":
			pod.Annotations[v1.AnnotationPreempt] = "pause"
		case "urgent":
			withUrgentPriority(pod)
		case "malformed":
			pod.Labels[roleLabel] = infeasible
			pod.Annotations[gangSize] = strconv.Itoa(size + i)
		}
		members = append(members, withClaims(pod))
	}
	return members
}

// brief returns the nth small pod. One in a hundred is a large one for node1, which outranks most and is not urgent.
func (p plan) brief(n int, node string) *core.Pod {
	d := p.dice(6, n)
	pod := rig.Fraction(fmt.Sprint(briefKind, "-", n), 2+d.IntN(8), "gpuload --memory 512Mi --for 1s")
	if n%100 == 99 {
		node = "node1"
		pod = d.fraction(80, 100, 300)
		pod.Name = fmt.Sprint("important-", n)
		pod.Spec.PriorityClassName = "chaos-200"
	}
	// These spare the machine a network and a token for each.
	pod.Spec.HostNetwork = true
	pod.Spec.AutomountServiceAccountToken = new(false)
	pod.Labels = map[string]string{laneLabel: node}
	pod.Spec.NodeSelector = map[string]string{core.LabelHostname: node}
	pod.Spec.SchedulerName = d.scheduler()
	return withClaims(pod)
}

func (c *chaos) playTeams(round int) {
	if c.t.Failed() || !chosen(teamsScene) {
		return
	}
	c.rebootAll(teamsGPUs, firstProfiles())
	before := c.awaitProfiles()
	defer c.judge(before)
	var lanes sync.WaitGroup
	ctx, cancel := context.WithCancel(c.ctx)
	running := func(test func(podHistory) bool) int {
		return len(c.selectPods(func(l podHistory) bool { return unfinished(l) && test(l) }))
	}
	lanes.Go(func() {
		every(ctx, briefGap, func() {
			for node := range profiles {
				if running(func(l podHistory) bool { return l.pod.Labels[laneLabel] == node }) < briefsAtOnce {
					c.launch(c.plan.brief(c.briefs, node))
					c.briefs++
				}
			}
		})
	})
	lanes.Go(func() {
		every(ctx, gangGap, func() {
			if running(func(l podHistory) bool { return l.gang() != "" }) < membersAtOnce {
				for _, pod := range c.plan.gangOf(c.gangs) {
					c.launch(pod)
				}
				c.gangs++
			}
		})
	})
	for pass := 0; pass == 0 || pass < mostPasses && c.admitted() < *chaosPods && !c.t.Failed(); pass++ {
		c.flowAmong(c.plan.faults(1000*(round+1)+5*pass), 3*podGap, calmGap)
	}
	cancel()
	lanes.Wait()

	histories := c.selectPods(nil)
	c.check(rig.Want(slices.ContainsFunc(histories, func(l podHistory) bool { return l.gang() != "" && !l.started.IsZero() }), "no gang has started"))
}

// ownGangs deletes a gang once all of it has ended, or it cannot go on. Until then its finished members stay, as under Kueue.
func (c *chaos) ownGangs() {
	present := map[string]bool{}
	for _, object := range c.listed.List() {
		present[object.(*core.Pod).Labels[gangLabel]] = true
	}
	for _, members := range byGang(c.selectPods(func(l podHistory) bool { return l.gang() != "" && present[l.gang()] })) {
		broken := slices.ContainsFunc(members, func(l podHistory) bool {
			lost := !unfinished(l) && (l.evicted || l.pod.Status.Phase != core.PodSucceeded)
			return lost && time.Since(l.ended) > ownerLag || !l.malformed.IsZero() && time.Since(l.malformed) > ownerLag
		})
		if broken || !slices.ContainsFunc(members, unfinished) {
			for _, l := range members {
				if c.exists(l) && l.pod.DeletionTimestamp == nil {
					_ = c.remove(l.pod.Name, meta.DeleteOptions{}) // what fails is tried again
				}
			}
		}
	}
}

func byGang(histories []podHistory) map[string][]podHistory {
	gangs := map[string][]podHistory{}
	for _, l := range histories {
		if l.gang() != "" {
			gangs[l.gang()] = append(gangs[l.gang()], l)
		}
	}
	return gangs
}
