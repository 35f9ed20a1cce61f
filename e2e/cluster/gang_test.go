//go:build cluster

package cluster

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpufrac/e2e/rig"
	v1 "gpufrac/sharing/api/v1"
)

// A gangCluster is a cluster whose Jobs are also removed afterwards.
type gangCluster struct{ cluster }

func withGangs(c cluster) gangCluster {
	c.t.Cleanup(func() { c.kubectl("delete jobs --all") })
	return gangCluster{c}
}

// forgivingJob returns a Job of copies of a pod, which forgives evictions.
func forgivingJob(size int32, pod *core.Pod) *batch.Job {
	return &batch.Job{
		TypeMeta:   meta.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
		ObjectMeta: meta.ObjectMeta{Name: pod.Name},
		Spec: batch.JobSpec{
			Parallelism: &size, Completions: &size, BackoffLimit: new(int32(0)),
			PodFailurePolicy: &batch.PodFailurePolicy{Rules: []batch.PodFailurePolicyRule{{
				Action: batch.PodFailurePolicyActionIgnore, OnPodConditions: []batch.PodFailurePolicyOnPodConditionsPattern{{Type: core.DisruptionTarget}},
			}}},
			Template: core.PodTemplateSpec{ObjectMeta: meta.ObjectMeta{Annotations: pod.Annotations}, Spec: pod.Spec},
		},
	}
}

// gang creates such a Job as a gang.
func (c gangCluster) gang(size int32, pod *core.Pod, labels ...string) {
	c.t.Helper()
	meta.SetMetaDataAnnotation(&pod.ObjectMeta, v1.AnnotationGang, "true")
	job := forgivingJob(size, pod)
	for pair := range slices.Chunk(labels, 2) {
		meta.SetMetaDataLabel(&job.ObjectMeta, pair[0], pair[1])
	}
	must(c.BatchV1().Jobs("default").Create(c.ctx, job, meta.CreateOptions{}))(c.t)
}

// members waits until a Job has just so many pods that suit and are not ending, and returns them.
func (c gangCluster) members(job string, count int, suits func(core.Pod) bool) (pods []core.Pod) {
	c.t.Helper()
	c.await(func() error {
		pods = slices.DeleteFunc(c.pods(batch.JobNameLabel+"="+job), func(p core.Pod) bool {
			return p.DeletionTimestamp != nil || p.Status.Phase == core.PodFailed || !suits(p)
		})
		return rig.Want(len(pods) == count, "%s has %d such pods, want %d", job, len(pods), count)
	})
	return pods
}

func anyMember(core.Pod) bool        { return true }
func memberOnNode(p core.Pod) bool   { return p.Spec.NodeName != "" }
func memberRuns(p core.Pod) bool     { return p.Status.Phase == core.PodRunning }
func memberHasGPUs(p core.Pod) bool  { return p.Annotations[v1.AnnotationBinding] != "" }
func memberIsHeld(p core.Pod) bool   { return memberSays(p, string(v1.ReasonWaitingForGang)) }
func memberIsPaused(p core.Pod) bool { return memberSays(p, `"phase":"Paused"`) }

func memberSays(p core.Pod, text string) bool {
	return strings.Contains(p.Annotations[v1.AnnotationStatus], text)
}

func (c gangCluster) noMemberHasGPUs(job string) {
	c.t.Helper()
	c.want(!slices.ContainsFunc(c.pods(batch.JobNameLabel+"="+job), memberHasGPUs), "%s has started in part", job)
}

// The node has the units for both members, but only one of its GPUs has the room.
func TestAGangStartsOnlyWhenEveryMemberHasRoom(t *testing.T) {
	c := withGangs(connect(t))
	c.run(rig.Fraction("tenant", 60, "gpuload"))
	c.gang(2, rig.Fraction("train", 60, "gpuload"))
	pods := c.members("train", 2, memberOnNode)
	slices.SortFunc(pods, func(a, b core.Pod) int { // as the node's queue does
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
	})
	held, last := pods[0], pods[1]
	c.must(c.says("why "+held.Name, "Its room is kept", "room for 1 of the 2 members", last.Name+" waits for room on node1"))
	c.must(c.says("top", "waiting with its gang"))
	c.noMemberHasGPUs("train")

	c.delete("tenant")
	c.prints(held.Name, "holds")
	c.prints(last.Name, "holds")
	c.event("train", v1.EventGangStarted, "2 members")
}

func (c gangCluster) scaleController(replicas string) {
	c.t.Helper()
	c.kubectl("-n gpufrac scale deployment gpufrac-controller --replicas " + replicas)
	c.await(func() error {
		pods := must(c.CoreV1().Pods("gpufrac").List(c.ctx, meta.ListOptions{LabelSelector: "app.kubernetes.io/component=controller"}))(c.t).Items
		return rig.Want((len(pods) == 0) == (replicas == "0"), "the controller has %d pods", len(pods))
	})
	c.kubectl("-n gpufrac rollout status deployment gpufrac-controller")
}

// twoNodes leaves four GPUs open.
func twoNodes(t *testing.T) gangCluster {
	c := withGangs(connectAll(t))
	c.kubectl("cordon node3")
	t.Cleanup(func() { c.kubectl("uncordon node3") })
	return c
}

// Two Jobs of four workers each fit the four GPUs. While the controller is down, the earlier gets one of them and the later three.
func TestSlowTwoGangsThatEachFitAloneDoNotDeadlock(t *testing.T) {
	c := twoNodes(t)
	c.scaleController("0")
	t.Cleanup(func() { c.scaleController("1") })
	first := rig.Fraction("first", 100, "gpuload")
	first.Spec.SchedulingGates = []core.PodSchedulingGate{{Name: "example.com/test"}}
	c.gang(4, first)
	gated := c.members("first", 4, anyMember)
	const ungate = ` --type json -p [{"op":"remove","path":"/spec/schedulingGates"}]`
	c.kubectl("patch pod " + gated[0].Name + ungate)
	c.members("first", 1, memberIsHeld)
	c.gang(4, rig.Fraction("second", 100, "gpuload"))
	held := c.members("second", 3, memberIsHeld)[0]
	for _, p := range gated[1:] {
		c.kubectl("patch pod " + p.Name + ungate)
	}
	c.must(c.says("why "+held.Name, "controller has yet to answer"))
	c.noMemberHasGPUs("first")
	c.noMemberHasGPUs("second")

	c.scaleController("1")
	c.members("first", 4, memberRuns)
	c.event("second", v1.EventGangGaveWay, "they go to Job default/first")
	c.noMemberHasGPUs("second")
	c.kubectl("delete job first")
	c.members("second", 4, memberRuns)
}

func TestSlowTheExtenderKeepsAGangCloseAndALaterOneOffTheNodes(t *testing.T) {
	c := withGangs(connectAll(t))
	c.gang(4, extended(rig.Fraction("close", 50, "gpuload")))
	pods := c.members("close", 4, memberRuns)
	c.want(!slices.ContainsFunc(pods, func(p core.Pod) bool { return p.Spec.NodeName != pods[0].Spec.NodeName }), "the gang is on several nodes")

	c.gang(5, extended(rig.Asking("first", "gpu", 1, "gpuload")))
	c.members("first", 4, memberIsHeld)
	c.gang(4, extended(rig.Asking("second", "gpu", 1, "gpuload")))
	c.must(c.says("why job/second", "holds no room while Job default/first is ahead"))
	c.members("second", 0, memberOnNode)
	c.kubectl("delete job close")
	c.members("first", 5, memberRuns)
	c.kubectl("delete job first")
	c.members("second", 4, memberRuns)
	c.noEvent(v1.EventGangGaveWay)
}

func TestSlowAGangIsPausedWholeAndResumesTogether(t *testing.T) {
	c := twoNodes(t)
	worker := extended(rig.Fraction("train", 100, "gpuload --memory 1Gi"))
	meta.SetMetaDataAnnotation(&worker.ObjectMeta, v1.AnnotationPreempt, "pause")
	c.gang(4, worker)
	pods := c.members("train", 4, memberRuns)
	for _, p := range pods {
		c.prints(p.Name, "holds")
	}
	c.kubectl("apply -f deployments/examples/priorities.yaml")
	t.Cleanup(func() { c.kubectl("delete -f deployments/examples/priorities.yaml") })
	urgent := extended(rig.Fraction("urgent", 60, "gpuload"))
	urgent.Spec.PriorityClassName = "urgent"
	c.run(urgent)
	c.members("train", 4, memberIsPaused)
	c.must(c.says("why "+pods[0].Name, "is paused", "room for 3 of the 4 members"))

	c.delete("urgent")
	for _, p := range pods {
		c.event(p.Name, v1.EventResumed, "for default/urgent")
	}
	c.undisturbed()
}

func TestSlowAGangPreemptsAnotherWhole(t *testing.T) {
	c := twoNodes(t)
	c.kubectl("apply -f deployments/examples/priorities.yaml")
	t.Cleanup(func() { c.kubectl("delete -f deployments/examples/priorities.yaml") })
	lowly := rig.Fraction("lowly", 200, "sh -c")
	// With a status of 0 the eviction would complete the Job.
	lowly.Spec.Containers[0].Args = []string{`trap "exit 143" TERM; gpuload & wait $!`}
	c.gang(2, lowly)
	victims := c.members("lowly", 2, memberRuns)
	urgent := rig.Fraction("urgent", 100, "gpuload")
	urgent.Spec.PriorityClassName = "urgent"
	c.gang(2, urgent)
	c.members("urgent", 2, memberRuns)
	for _, p := range victims {
		c.event(p.Name, v1.EventPreempted, "with the rest of Job default/lowly")
	}
	c.members("lowly", 0, memberHasGPUs)
	c.kubectl("delete job urgent")
	c.members("lowly", 2, memberRuns)
}

func TestSlowAGangThatIsTooLargeIsToldSoAndHoldsNothing(t *testing.T) {
	c := withGangs(connect(t))
	c.gang(3, rig.Fraction("huge", 100, "gpuload"))
	c.event("huge", v1.EventGangMalformed, "would hold only 2")
	c.members("huge", 2, memberOnNode)
	c.must(c.says("why job/huge", "Waiting will not help"))
	c.run(rig.Fraction("other", 100, "gpuload"))
	c.noMemberHasGPUs("huge")
}

func TestSlowTheExampleOfAGangRunsAndAJobThatCountsEvictionsIsWarned(t *testing.T) {
	c := withGangs(connect(t))
	c.want(!strings.Contains(c.kubectl("apply -f deployments/examples/gang.yaml"), "Warning"), "the example brings a warning")
	c.kubectl("wait job/gang --for condition=Complete --timeout 2m")

	pod := rig.Fraction("strict", 10, "gpuload")
	job := &batch.Job{TypeMeta: meta.TypeMeta{APIVersion: "batch/v1", Kind: "Job"}, ObjectMeta: pod.ObjectMeta}
	job.Spec.Template = core.PodTemplateSpec{ObjectMeta: meta.ObjectMeta{Annotations: map[string]string{v1.AnnotationGang: "true"}}, Spec: pod.Spec}
	output := must(script("run kubectl apply --dry-run=server -f -", job))(t)
	c.want(strings.Contains(output, "would count that against its backoffLimit"), "got %s", output)
}

// Kueue counts 120 of the 200 percent that the queue has, and admits a Job of which only one worker has room.
func TestKueueAdmitsAGangThatThenWaitsWhole(t *testing.T) {
	kueue := kueueConnect(t)
	kueue.start(nil)
	kueue.kubectl("apply -f deployments/examples/kueue/queues.yaml")
	kueue.kubectl("wait localqueues --all --for condition=Active --timeout 2m")
	c := gangCluster(kueue)
	c.kubectl("cordon node2 node3")
	t.Cleanup(func() { c.kubectl("uncordon node2 node3") })
	c.run(rig.Fraction("tenant", 60, "gpuload"))
	c.gang(2, rig.Fraction("train", 60, "gpuload"), kueueLabel, "speech")
	c.members("train", 1, memberIsHeld)
	c.noMemberHasGPUs("train")
	c.delete("tenant")
	c.members("train", 2, memberRuns)
	c.kubectl("delete job train")
}
