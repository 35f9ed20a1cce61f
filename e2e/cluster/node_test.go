//go:build cluster

package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpufrac/e2e/rig"
	v1 "gpufrac/sharing/api/v1"
)

// forgetSpareUnits restarts each daemon that has any without its record of them. It would offer them for minutes yet.
func (c cluster) forgetSpareUnits() {
	c.t.Helper()
	restarted := map[string]meta.ListOptions{}
	for _, node := range must(c.CoreV1().Nodes().List(c.ctx, meta.ListOptions{}))(c.t).Items {
		if _, err := scriptOn(node.Name, "run rm /run/gpufrac/spare.json", nil); err != nil {
			continue // it has none
		}
		daemons := meta.ListOptions{FieldSelector: "spec.nodeName=" + node.Name, LabelSelector: "app.kubernetes.io/component=daemon"}
		c.must(c.CoreV1().Pods("gpufrac").DeleteCollection(c.ctx, meta.DeleteOptions{}, daemons))
		restarted[node.Name] = daemons
	}
	for node, daemons := range restarted {
		c.await(func() error {
			pods := must(c.CoreV1().Pods("gpufrac").List(c.ctx, daemons))(c.t).Items
			ready := len(pods) == 1 && pods[0].DeletionTimestamp == nil && conditionOf(&pods[0], core.PodReady).Status == core.ConditionTrue
			return rig.Want(ready, "%s has no daemon that is ready", node)
		})
		// Until the kubelet reports that, the scheduler would send pods for units that have gone.
		c.allocatableOn(node, "gpu-fraction", 100*gpusPerNode(c.t))
	}
}

// conditionOf returns the zero condition if a pod has none of that type.
func conditionOf(pod *core.Pod, kind core.PodConditionType) core.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return core.PodCondition{}
}

// unreadyPods waits until that many of the pods with a label are not ready, and returns those.
func (c cluster) unreadyPods(label string, count int) (unready []core.Pod) {
	c.t.Helper()
	c.await(func() error {
		unready = slices.DeleteFunc(c.pods(label), func(p core.Pod) bool { return conditionOf(&p, core.PodReady).Status == core.ConditionTrue })
		return rig.Want(len(unready) == count, "%d pods are not ready, want %d", len(unready), count)
	})
	return unready
}

func TestWithNoConfigAPodIsPausedUnderEitherSchedulerAndLeavesItsServices(t *testing.T) {
	c := connect(t)
	var experiments []*core.Pod
	for _, name := range []string{"first", "second"} {
		pod := rig.Fraction(name, 100, "gpuload --memory 1Gi --verify")
		pod.Labels = map[string]string{"experiment": "true"}
		pod.Annotations = map[string]string{v1.AnnotationPreempt: "pause"}
		pod.Spec.ReadinessGates = []core.PodReadinessGate{{ConditionType: v1.ConditionGPUReady}}
		experiments = append(experiments, pod)
	}
	c.run(experiments...)
	c.unreadyPods("experiment", 0)
	c.allocatable("gpu-fraction", 400)

	for _, scheduler := range []string{core.DefaultSchedulerName, "gpufrac"} {
		urgent := c.urgent(rig.Fraction("under-"+scheduler, 100, "gpuload --memory 78Gi"))
		urgent.Spec.SchedulerName = scheduler
		c.run(urgent)
		paused := c.unreadyPods("experiment", 1)[0]
		condition := conditionOf(&paused, v1.ConditionGPUReady)
		c.want(condition.Status == core.ConditionFalse && condition.Reason == "Paused" && strings.Contains(condition.Message, urgent.Name),
			"%s has the condition %+v", paused.Name, condition)
		rounds := strings.Count(c.prints(paused.Name, "holds"), "intact")

		c.kubectl("delete pod " + urgent.Name)
		c.prints(paused.Name, fmt.Sprintf("intact, round %d", rounds+2))
		c.unreadyPods("experiment", 0)
	}
	c.want(len(c.pods("experiment")) == len(experiments), "a pod was deleted")
	c.undisturbed()
}

// withEveryGPU makes a pod privileged. On a real host that alone brings every GPU's device node, but the simulator's are not in /dev.
func withEveryGPU(pod *core.Pod) *core.Pod {
	container := &pod.Spec.Containers[0]
	container.SecurityContext = &core.SecurityContext{Privileged: new(true)}
	for _, name := range []string{"nvidia0", "nvidia1"} {
		source := core.VolumeSource{HostPath: &core.HostPathVolumeSource{Path: "/run/nvidia/driver/dev/" + name}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, core.Volume{Name: name, VolumeSource: source})
		container.VolumeMounts = append(container.VolumeMounts, core.VolumeMount{Name: name, MountPath: "/dev/" + name})
	}
	return pod
}

func TestAPrivilegedPodKeepsOffAnotherPodsGPU(t *testing.T) {
	c := connect(t)
	c.run(rig.Fraction("tenant", 90, "gpuload"))
	gpus := c.gpus()
	c.want(len(gpus[0].Processes) == 1, "the tenant is not on GPU 0: %+v", gpus)
	c.create(withEveryGPU(rig.Fraction("ordinary", 25, "gpuload --memory 30Gi")))
	c.create(withEveryGPU(rig.Fraction("around", 25, "gpuload --memory 30Gi --uncapped")))

	c.exits("ordinary", 3)
	log := c.prints("ordinary", gpus[1].UUID)
	c.want(!strings.Contains(log, gpus[0].UUID), "it sees the tenant's GPU: %s", log)
	c.exits("around", 137)
	c.event("around", v1.EventMemoryKill, "on GPU 0, which its pod was not given")
	c.want(c.pod("tenant").Status.Phase == core.PodRunning, "the tenant has ended")
}
