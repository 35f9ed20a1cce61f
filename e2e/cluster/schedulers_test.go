//go:build cluster

package cluster

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpufrac/e2e/rig"
	v1 "gpufrac/sharing/api/v1"
)

// A batchScheduler is Volcano or KAI, with its example's queues: audio is due two GPUs and may have four, and video is due four.
type batchScheduler struct {
	name string // of its example's directory
	jobs string // the resource
	// job returns one of copies of a pod, of which so many are a gang.
	job func(queue string, copies, gang int32, pod *core.Pod) any
	// complete is the condition for kubectl wait.
	complete string
}

func volcanoJob(queue string, copies, gang int32, pod *core.Pod) any {
	template := core.PodTemplateSpec{ObjectMeta: meta.ObjectMeta{Annotations: pod.Annotations, Labels: map[string]string{batch.JobNameLabel: pod.Name}}, Spec: pod.Spec}
	spec := map[string]any{
		"schedulerName": "volcano", "queue": queue, "minAvailable": gang,
		"tasks": []any{map[string]any{"name": "worker", "replicas": copies, "minAvailable": gang, "template": template}},
	}
	if class := pod.Spec.PriorityClassName; class != "" {
		spec["priorityClassName"] = class
	}
	return map[string]any{"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": meta.ObjectMeta{Name: pod.Name}, "spec": spec}
}

func kaiJob(queue string, copies, gang int32, pod *core.Pod) any {
	pod.Spec.SchedulerName = "kai-scheduler"
	resources := &pod.Spec.Containers[0].Resources
	percent := resources.Limits[v1.ResourceFraction]
	resources.Requests = core.ResourceList{core.ResourceCPU: *resource.NewMilliQuantity(5*percent.Value(), resource.DecimalSI)}
	job := forgivingJob(copies, pod)
	job.Labels = map[string]string{"kai.scheduler/queue": queue}
	job.Annotations = map[string]string{"kai.scheduler/batch-min-member": fmt.Sprint(gang)}
	return job
}

func TestSchedulers(t *testing.T) {
	for _, s := range []batchScheduler{
		{"volcano", "jobs.batch.volcano.sh", volcanoJob, "jsonpath={.status.state.phase}=Completed"},
		{"kai", "jobs.batch", kaiJob, "condition=Complete"},
	} {
		t.Run(s.name, func(t *testing.T) {
			s.install(connectAll(t))
			for _, test := range []struct {
				name string
				run  func(scheduledCluster)
			}{
				{"TheExampleRuns", scheduledCluster.example},
				{"AQueueIsHeldToItsLimitAndGivesBackWhatItBorrowed", scheduledCluster.queues},
				{"AGangWaitsForRoomOnEachGPU", scheduledCluster.gangWaits},
				{"TheSchedulerPreempts", scheduledCluster.schedulerPreempts},
				{"AGangIsPausedForAnUrgentPod", scheduledCluster.gangIsPaused},
				{"NobodyIsPreemptedForAPodThatItsQueueHoldsBack", scheduledCluster.heldBack},
			} {
				t.Run(test.name, func(t *testing.T) {
					c := scheduledCluster{gangCluster{connectAll(t)}, s}
					t.Cleanup(func() { c.kubectl("delete " + s.jobs + " --all") })
					test.run(c)
				})
			}
		})
	}
}

func (s batchScheduler) install(c cluster) {
	manage := func(verb string) {
		output, err := exec.Command(rig.Path("e2e/cluster/schedulers.sh"), verb, s.name).CombinedOutput()
		c.want(err == nil, "schedulers.sh %s %s: %v: %s", verb, s.name, err, output)
	}
	c.t.Cleanup(func() { manage("down") })
	manage("up")
	files := " -f deployments/examples/priorities.yaml -f deployments/examples/" + s.name + "/queues.yaml"
	c.kubectl("apply" + files)
	c.kubectl("create priorityclass test-important --value 50")
	c.t.Cleanup(func() {
		c.kubectl("delete" + files)
		c.kubectl("delete priorityclass test-important")
	})
}

type scheduledCluster struct {
	gangCluster
	batchScheduler
}

func (c scheduledCluster) submit(queue string, copies, gang int32, pod *core.Pod) {
	c.t.Helper()
	must(script("run kubectl create -f -", c.job(queue, copies, gang, pod)))(c.t)
}

func (c scheduledCluster) cancel(job string) { c.kubectl("delete " + c.jobs + " " + job) }

// worker returns a pod that fails when it is stopped, so that its job makes another.
func worker(name string, percent int, class string) *core.Pod {
	pod := rig.Fraction(name, percent, "sh -c")
	pod.Spec.Containers[0].Args = []string{`trap "exit 143" TERM; gpuload --memory 256Mi --verify & wait $!`}
	pod.Spec.PriorityClassName = class
	return pod
}

func memberIsRefused(p core.Pod) bool {
	return conditionOf(&p, core.PodScheduled).Reason == core.PodReasonUnschedulable
}

func (c scheduledCluster) why(pod string, texts ...string) {
	c.t.Helper()
	c.must(c.says("why "+pod, texts...))
	c.t.Log("\n", c.kubectl("gpufrac why "+pod))
}

func (c scheduledCluster) example() {
	c.want(!strings.Contains(c.kubectl("apply -f deployments/examples/"+c.name+"/gang.yaml"), "Warning"), "the example brings a warning")
	c.await(func() error {
		holding := 0
		for _, node := range strings.Fields(everywhere) {
			for _, gpu := range c.gpusOf(node) {
				holding += len(gpu.Processes)
			}
		}
		return rig.Want(holding == 2, "the GPUs have %d processes", holding)
	})
	c.kubectl("wait " + c.jobs + "/gang --timeout 2m --for " + c.complete)
}

func (c scheduledCluster) queues() {
	c.submit("audio", 9, 1, worker("borrower", 50, ""))
	c.members("borrower", 8, memberRuns)
	c.why(c.members("borrower", 1, memberIsRefused)[0].Name, "had room just now", "once its queue is under its limit")
	c.cancel("borrower")
	c.members("borrower", 0, anyMember)

	c.submit("audio", 4, 1, worker("lent", 100, ""))
	c.members("lent", 4, memberRuns)
	c.submit("video", 4, 4, worker("small", 50, ""))
	c.members("small", 4, memberRuns)
	c.submit("video", 2, 2, worker("owner", 100, ""))
	c.members("owner", 2, memberRuns)
	c.members("lent", 2, memberRuns)

	// Audio is down to its due, and gives no more.
	c.submit("video", 1, 1, worker("extra", 100, ""))
	c.why(c.members("extra", 1, memberIsRefused)[0].Name, "too little free")
	c.members("lent", 2, memberRuns)
}

// The node has the units for both members, but only one of its GPUs has the room.
func (c scheduledCluster) gangWaits() {
	c.submit("video", 1, 1, onNode1(worker("tenant", 60, "")))
	c.members("tenant", 1, memberRuns)
	c.submit("audio", 2, 2, onNode1(worker("train", 60, "")))
	c.members("train", 2, memberOnNode)
	c.why(c.members("train", 1, memberIsHeld)[0].Name, "Its room is kept", "PodGroup", "room for 1 of the 2 members")
	c.noMemberHasGPUs("train")
	c.cancel("tenant")
	c.members("train", 2, memberRuns)
}

func (c scheduledCluster) schedulerPreempts() {
	c.submit("video", 2, 1, onNode1(worker("trial", 100, "experiment")))
	before := c.members("trial", 2, memberRuns)
	c.submit("video", 1, 1, onNode1(worker("important", 60, "test-important")))
	c.members("important", 1, memberRuns)
	left := c.members("trial", 1, memberRuns)[0]
	victim := before[slices.IndexFunc(before, func(p core.Pod) bool { return p.UID != left.UID })]
	c.why(victim.Name, "preempted")
}

func (c scheduledCluster) gangIsPaused() {
	c.submit("audio", 2, 2, onNode1(withAnnotation("preempt", "pause", worker("train", 100, ""))))
	pods := c.members("train", 2, memberRuns)
	for _, p := range pods {
		c.prints(p.Name, "holds")
	}
	c.allocatable("gpu-fraction", 400) // its spare units
	c.submit("video", 1, 1, onNode1(worker("hotfix", 60, "urgent")))
	c.members("hotfix", 1, memberRuns)
	c.members("train", 2, memberIsPaused)
	c.cancel("hotfix")
	for _, p := range pods {
		c.event(p.Name, v1.EventResumed, "for default/hotfix")
		c.prints(p.Name, fmt.Sprintf("intact, round %d", strings.Count(c.prints(p.Name, "holds"), "intact")+1))
	}
}

// The nodes are full, and audio has all that it may have, in pods as urgent as its new one.
func (c scheduledCluster) heldBack() {
	c.submit("audio", 2, 1, worker("server", 100, "urgent"))
	c.members("server", 2, memberRuns)
	c.submit("video", 4, 1, worker("trial", 100, "experiment"))
	trials := c.members("trial", 4, memberRuns)
	c.submit("audio", 3, 3, worker("greedy", 100, "urgent"))
	c.why(c.members("greedy", 3, memberIsRefused)[0].Name, "gpufrac preempts nobody for it")
	// The controller would act within a second or two.
	c.create(rig.Fraction("marker", 0, "sleep 10"))
	c.kubectl("wait pod/marker --for jsonpath={.status.phase}=Succeeded --timeout 2m")
	c.want(slices.EqualFunc(trials, c.members("trial", 4, anyMember), func(a, b core.Pod) bool { return a.UID == b.UID }), "a pod was preempted in vain")
	c.noEvent(v1.EventPreempted)
}
