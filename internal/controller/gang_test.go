package controller

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	core "k8s.io/api/core/v1"
	scheduling "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "gpufrac/sharing/api/v1"
)

func (c *gangCluster) share(name string, percent int, priority int32) *core.Pod {
	return c.pod(name, "gpu-fraction", percent, priority)
}

// alone starts a pod that is in no gang.
func (c *gangCluster) alone(p *core.Pod, node string) {
	c.store(p)
	c.put(p.Name, node)
	c.runDaemon(node)
}

func TestNoMemberStartsUntilAllHaveRoom(t *testing.T) {
	c := newGangCluster(t, 1, 2, "2xt4")
	c.alone(c.share("left", 60, 0), "node1")
	c.alone(c.share("right", 60, 0), "node1")
	c.job(c.share("a", 60, 0), 3)
	c.put("a-0", "node0")
	c.put("a-1", "node0")
	c.put("a-2", "node1")
	c.settle()
	c.want(c.running("a"), 0)
	c.says("a-0", v1.GangGathering, "room for 2 of the 3 members that it needs, and a-2 waits for room on node1")

	// A small pod fills in beside the room that is kept, and a larger one does not get that room.
	c.alone(c.share("small", 30, 0), "node0")
	c.alone(c.share("large", 50, 0), "node0")
	c.want([]bool{c.runs("small"), c.runs("large")}, "[true false]")

	c.remove("left")
	c.settle()
	c.want(c.running("a"), 3)
	c.says("a-2", v1.GangRunning, "")

	c.remove("a-0")
	c.remove("a-2")
	c.runJob("a")
	c.put("a-3", "node1")
	c.pods["a-4"].Spec.NodeSelector = map[string]string{"no": "node"}
	c.settle()
	c.want([]bool{c.runs("a-3"), c.runs("a-4")}, "[true false]") // replacements start alone
}

func TestTheLaterOfTwoGangsGivesBackItsUnits(t *testing.T) {
	c := newGangCluster(t, 1, 2, "2xt4")
	c.job(c.share("a", 100, 0), 4)
	c.job(c.share("b", 100, 0), 4)
	c.put("a-0", "node0")
	c.put("b-0", "node0")
	c.put("b-1", "node1")
	c.put("b-2", "node1")
	c.settle()
	c.want([]any{c.running("a"), c.running("b"), slices.Sorted(slices.Values(c.evicted))}, "[4 0 [b-0 b-1 b-2]]")
	c.finish("a")
	c.settle()
	c.want([]any{c.running("b"), len(c.evicted)}, "[4 3]")
}

func TestTheLaterOfTwoGangsGivesBackItsCPU(t *testing.T) {
	c := newGangCluster(t, 1, 2, "2xt4")
	for _, name := range []string{"a", "b"} {
		p := c.share(name, 10, 0)
		p.Spec.Containers[0].Resources.Requests["cpu"] = resource.MustParse("60")
		c.job(p, 2)
	}
	c.put("a-0", "node0")
	c.put("b-0", "node1")
	c.settle()
	c.want([]any{c.running("a"), c.running("b"), c.evicted}, "[2 0 [b-0]]")
}

func TestUnderTheExtenderALaterGangTakesNoNode(t *testing.T) {
	c := newGangCluster(t, 1, 2, "2xt4")
	c.extended = true
	c.alone(c.share("long", 100, 0), "node0")
	c.job(c.share("a", 100, 0), 4)
	c.job(c.share("b", 100, 0), 4)
	c.settle()
	c.says("a-0", v1.GangGathering, "room for 3 of the 4 members that it needs, and a-3 has no node")
	c.says("b-0", v1.GangWaiting, "holds no room while Job ns/a is ahead")
	c.remove("long")
	c.settle()
	c.want([]any{c.running("a"), c.running("b"), c.evicted}, "[4 0 []]")
}

func TestAGangLetsAPodStartThatHoldsItsUnits(t *testing.T) {
	c := newGangCluster(t, 1, 1, "2xt4")
	c.job(c.share("a", 45, 0), 4)
	for _, name := range c.members("a")[:3] {
		c.put(name, "node0")
	}
	c.alone(c.share("between", 60, 0), "node0")
	c.want(c.runs("between"), false)
	c.time.SetTime(c.pods["between"].CreationTimestamp.Time) // a gang that has waited long would get spare units
	c.settle()
	c.want(c.runs("between"), true)
	c.remove("between")
	c.settle()
	c.want([]any{c.running("a"), c.evicted}, "[4 []]")
}

func polite(p *core.Pod) *core.Pod {
	p.Spec.PreemptionPolicy = new(core.PreemptNever)
	return p
}

func TestAWaitingGangIsNominatedAgainstSmallPods(t *testing.T) {
	c := newGangCluster(t, 1, 1, "2xt4")
	c.alone(c.share("first", 50, 0), "node0")
	c.alone(c.share("second", 50, 0), "node0")
	c.job(polite(c.share("z", 100, 0)), 2)
	c.settle()
	c.remove("first")
	c.store(c.share("later", 50, 0))
	c.settle()
	c.want(c.pods["later"].Spec.NodeName, "")
	c.remove("second")
	c.settle()
	c.want(c.running("z"), 2)
}

// overtake has a gang of two whole GPUs wait on a node of small pods. Each round the oldest ends, and another is made.
func overtake(t *testing.T, priority int32, extended bool) *gangCluster {
	c := newGangCluster(t, 1, 1, "2xt4")
	var small []string
	for i := range 8 {
		small = append(small, fmt.Sprint("first-", i))
		c.alone(c.share(small[i], 25, 0), "node0")
	}
	c.job(c.share("a", 100, 0), 2)
	for i := 0; i < 40 && c.running("a") == 0; i++ {
		small = append(small, fmt.Sprint("later-", i))
		c.store(c.share(small[len(small)-1], 25, priority))
		c.extended = false // the small pods have the stock scheduler
		for _, name := range small {
			c.runScheduler(name)
		}
		c.extended = extended
		c.round()
		if c.runs(small[0]) {
			c.remove(small[0])
			small = small[1:]
		}
	}
	return c
}

func TestTheStockSchedulersSmallPodsDoNotStarveAGang(t *testing.T) {
	for _, extended := range []bool{false, true} {
		c := overtake(t, 0, extended)
		c.want([]any{extended, c.running("a"), c.evicted}, fmt.Sprintf("[%t 2 []]", extended))
		c.want(c.truth.node("node0").Object.Annotations[v1.AnnotationGangUnits], "")
	}
}

func TestMoreImportantPodsMayOvertakeAGang(t *testing.T) {
	c := overtake(t, 10, false)
	c.want(c.running("a"), 0)
	c.want(c.truth.node("node0").Object.Annotations[v1.AnnotationGangUnits], "")
}

func (c *gangCluster) kueueGroup(counts ...string) {
	for i, count := range counts {
		p := annotated(c.share(fmt.Sprint("a-", i), 50, 0), "kueue.x-k8s.io/pod-group-total-count", count)
		p.Labels["kueue.x-k8s.io/pod-group-name"] = "a"
		c.store(p)
	}
}

func TestAMalformedGangIsToldSoAndHoldsNothing(t *testing.T) {
	for words, create := range map[string]func(*gangCluster){
		"disagree on its size: a-0 says 2, and a-1 says 3":                           func(c *gangCluster) { c.kueueGroup("2", "3") },
		`is "many"; write the number`:                                                func(c *gangCluster) { c.kueueGroup("many", "many") },
		"needs 5 members at once, but the nodes that they may use would hold only 4": func(c *gangCluster) { c.job(c.share("a", 50, 0), 5) },
		"belongs to no Job": func(c *gangCluster) { c.store(annotated(c.share("a-0", 50, 0), v1.AnnotationGang, "true")) },
	} {
		c := newGangCluster(t, 1, 1, "2xt4")
		create(c)
		c.settle()
		c.says("a-0", v1.GangMalformed, words)
		c.store(c.share("other", 200, 0))
		c.settle()
		if c.running("a") > 0 || !c.runs("other") {
			t.Errorf("with a gang that %s:%s", words, c.describe())
		}
	}
}

func TestMembersThatCannotShareTheirNodeAreScheduledAfresh(t *testing.T) {
	c := newGangCluster(t, 1, 2, "2xt4")
	c.job(c.share("a", 60, 0), 3)
	for _, name := range c.members("a") {
		c.put(name, "node0")
	}
	for range 3 {
		c.runDaemon("node0")
		c.sync()
		c.runController()
	}
	c.want(c.evicted, "[a-2]")
	c.runJob("a")
	c.put("a-3", "node1")
	c.settle()
	c.want(c.running("a"), 3)
}

func TestGroupsOfOtherSchedulersStartAtTheirMinimum(t *testing.T) {
	for _, key := range []string{"scheduling.k8s.io/group-name", "pod-group-name"} {
		c := newGangCluster(t, 1, 1, "2xt4")
		c.api.lists["group"] = map[string]any{"spec": map[string]int{"minMember": 2}}
		c.alone(c.share("busy", 60, 0), "node0")
		for i := range 3 {
			c.alone(annotated(c.share(fmt.Sprint("a-", i), 60, 0), key, "group"), "node0")
		}
		c.settle()
		c.want(c.running("a"), 0)
		c.remove("busy")
		c.settle()
		c.want(c.running("a"), 2)
		c.says("a-2", v1.GangRunning, "")
	}
}

func TestNobodyIsPreemptedForAPodThatVolcanoOrKAIStillQueues(t *testing.T) {
	for key, want := range map[string]string{"scheduling.k8s.io/group-name": "[]", "pod-group-name": "[]", "example.com/other": "[lowly]"} {
		c := newGangCluster(t, 1, 1, "t4")
		c.class = &scheduling.PriorityClass{ObjectMeta: meta.ObjectMeta{Name: "urgent", Annotations: map[string]string{v1.AnnotationPreempts: "true"}}}
		c.restart()
		c.alone(c.share("lowly", 100, 0), "node0")
		urgent := annotated(polite(c.share("urgent", 100, 10)), key, "group")
		urgent.Spec.PriorityClassName = "urgent"
		c.store(urgent)
		c.settle()
		c.want(c.evicted, want)
	}
}

func TestAGroupWhosePodGroupCannotBeReadStartsAlone(t *testing.T) {
	c := newGangCluster(t, 1, 1, "2xt4")
	c.api.lists["group"] = "not a PodGroup"
	p := annotated(c.share("a-0", 60, 0), "pod-group-name", "group")
	p.CreationTimestamp = meta.NewTime(c.time.Now())
	c.alone(p, "node0")
	c.round()
	c.says("a-0", v1.GangWaiting, "KAI PodGroup ns/group cannot be read")
	c.settle()
	c.settle()
	c.want(c.running("a"), 1)
}

func TestAGroupCountsTheMembersThatHaveSucceeded(t *testing.T) {
	c := newGangCluster(t, 1, 1, "2xt4")
	c.kueueGroup("3", "3")
	c.settle()
	c.says("a-0", v1.GangWaiting, "has only 2 of the 3 pods")
	done := c.pods["a-0"].DeepCopy()
	done.Name, done.UID, done.Status.Phase = "done", "done", core.PodSucceeded
	c.cache.SetPod(done, false)
	c.settle()
	c.want(c.running("a"), 2)
}

func TestCommittedRoomIsKeptFromAnUrgentPod(t *testing.T) {
	c := newGangCluster(t, 1, 2, "t4", withoutPreemption)
	c.job(c.share("a", 60, 0), 2)
	c.put("a-0", "node0")
	c.put("a-1", "node1")
	c.round()
	c.says("a-1", v1.GangCommitted, "")
	c.runDaemon("node0")
	c.runDaemon("node1")
	c.alone(c.share("urgent", 60, 9), "node1")

	// The decision reaches one member only, and the controller that made it is gone.
	writes := 0
	c.failing = func() bool { writes++; return writes > 1 }
	c.round()
	c.want(slices.Sorted(slices.Values([]v1.GangStep{c.status("a-0").Step, c.status("a-1").Step})), "[Committed Starting]")
	c.failing = func() bool { return false }
	c.restart()
	c.settle()
	c.want([]any{c.running("a"), c.runs("urgent")}, "[2 false]")
}

func TestNoGangStartsOnALedgerThatIsInDoubt(t *testing.T) {
	c := newGangCluster(t, 1, 2, "t4")
	c.job(c.share("a", 60, 0), 2)
	node := c.node("node1").Object.DeepCopy()
	node.Status.Conditions = []core.NodeCondition{{Type: core.NodeReady, Status: core.ConditionUnknown}}
	c.cache.SetNode(node, false)
	c.settle()
	c.want(c.running("a"), 0)
	c.says("a-0", v1.GangGathering, "is on node1, and the node is not ready")
}

// runningGang returns a cluster whose two nodes each have a member of the Job a.
func runningGang(t *testing.T, edit func(*core.Pod) *core.Pod) *gangCluster {
	c := newGangCluster(t, 1, 2, "t4")
	c.job(edit(c.share("a", 60, 0)), 2)
	c.put("a-0", "node0")
	c.put("a-1", "node1")
	c.settle()
	c.want(c.running("a"), 2)
	return c
}

func asItIs(p *core.Pod) *core.Pod { return p }

func TestAGangIsEvictedWhole(t *testing.T) {
	c := runningGang(t, asItIs)
	c.alone(c.share("urgent", 60, 9), "node0")
	c.settle()
	c.want([]any{c.runs("urgent"), c.running("a"), slices.Sorted(slices.Values(c.evicted))}, "[true 0 [a-0 a-1]]")
}

func TestAGangIsNoVictimUnlessItsBudgetAllowsAllOfIt(t *testing.T) {
	c := runningGang(t, asItIs)
	c.budget("b", map[string]string{"app": "a"}, 1)
	c.alone(c.share("urgent", 60, 9), "node0")
	c.settle()
	c.want([]any{c.runs("urgent"), c.evicted}, "[false []]")
}

func TestAGangIsPausedWholeAndResumesTogether(t *testing.T) {
	c := runningGang(t, pausable)
	c.alone(c.share("urgent", 60, 9), "node0")
	c.settle()
	c.want([]any{c.runs("urgent"), c.running("a"), c.evicted}, "[true 0 []]")
	c.says("a-1", v1.GangGathering, "a-0 waits for room on node0")
	c.remove("urgent")
	c.settle()
	c.want([]any{c.running("a"), c.evicted}, "[2 []]")
}

func TestAGangIsEvictedIfOneMemberCannotBePaused(t *testing.T) {
	c := runningGang(t, pausable)
	c.unpausable = "a-1"
	c.alone(c.share("urgent", 60, 9), "node0")
	c.settle()
	c.want([]any{c.runs("urgent"), slices.Sorted(slices.Values(c.evicted))}, "[true [a-0 a-1]]")
}

func TestTheRestOfAGangFollowsAVictimOfTheScheduler(t *testing.T) {
	c := runningGang(t, asItIs)
	victim := c.pods["a-0"].DeepCopy()
	victim.DeletionTimestamp = &meta.Time{}
	victim.Status.Conditions = []core.PodCondition{{Type: core.DisruptionTarget, Status: core.ConditionTrue, Reason: core.PodReasonPreemptionByScheduler}}
	c.store(victim)
	c.settle()
	c.want([]any{c.running("a"), c.evicted}, "[1 [a-1]]") // the victim has yet to end
}

func TestAGangPreemptsOnlyIfAllOfItThenFits(t *testing.T) {
	for _, extended := range []bool{false, true} {
		c := newGangCluster(t, 1, 2, "2xt4")
		c.extended = extended
		for i, priority := range []int32{0, 9, 9, 9} {
			c.alone(c.share(fmt.Sprint("tenant", i), 60, priority), c.names[i/2])
		}
		c.job(c.share("a", 60, 5), 2)
		c.settle()
		c.want([]any{c.running("a"), c.evicted}, "[0 []]")
		c.remove("tenant3")
		c.settle()
		c.want([]any{c.running("a"), c.evicted}, "[2 [tenant0]]")
	}
}

func TestAGangTakesTheFewestNodesAndThenOneDomain(t *testing.T) {
	for size, want := range map[int32]string{2: "[node1]", 4: "[node0]", 6: "[node2 node4]", 8: "[node0 node3]"} {
		c := newGangCluster(t, 1, 5, "4xt4", func(o *Options) { o.GangTopologyLabel = "rack" })
		c.extended = true
		for i, node := range []struct {
			rack string
			free int
		}{{"x", 4}, {"y", 2}, {"z", 3}, {"w", 4}, {"z", 3}} {
			object := c.node(c.names[i]).Object.DeepCopy()
			object.Labels["rack"] = node.rack
			c.cache.SetNode(object, false)
			if node.free < 4 {
				c.alone(c.share(fmt.Sprint("tenant", i), 100*(4-node.free), 0), c.names[i])
			}
		}
		c.job(c.share("a", 100, 0), size)
		c.settle()
		nodes := map[string]bool{}
		for _, name := range c.members("a") {
			nodes[c.pods[name].Spec.NodeName] = true
		}
		got := fmt.Sprint(slices.Sorted(maps.Keys(nodes)))
		if size == 4 && got == "[node3]" { // the two are alike
			got = want
		}
		c.want([]any{c.running("a"), got}, []any{size, want})
	}
}
