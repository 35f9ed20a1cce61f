//go:build cluster

package cluster

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"gpufrac/e2e/rig"
)

// A plan is a seed. It fixes the pods, the faults and their order, though not how the two interleave.
type plan uint64

const (
	chaosGPUs     = 4
	chaosReplicas = 4
	urgentClass   = "test-urgent"
	// bystanderClass neither preempts nor is preempted.
	bystanderClass = "chaos-bystander"
	// roleLabel marks the pods that are not meant to end by themselves.
	roleLabel  = "role"
	offender   = "offender"
	infeasible = "infeasible"
	abandoned  = "abandoned"
	greedy     = "greedy"
	// budgetLabel names a pod's disruption budget. The untouchable one asks for more pods than there ever are.
	budgetLabel       = "budget"
	untouchableBudget = "untouchable"
	untouchableCount  = 1000
	// leastUnitsLabel has the least to which a pod's request is lowered while it runs. The checks promise it no more.
	leastUnitsLabel = "least-units"
	// privilegedVariable marks the processes that have the device node of every GPU.
	privilegedVariable = "CHAOS_PRIVILEGED"
	// claimVariable lets a process be traced to its request without asking gpufrac.
	claimVariable = "CHAOS_CLAIM"
)

var priorities = map[string]int32{"chaos-100": 100, "chaos-200": 200, "chaos-300": 300, urgentClass: 1000, bystanderClass: 2000}

// profiles has each node's config, and a good edit of it that changes the mode of a GPU.
var profiles = map[string][2]string{
	"node1": {
		"sharing: {fractions: {offer: [fraction, gib, whole], overbook: 2}}",
		"sharing: {fractions: {offer: [fraction, gib, whole], overbook: 2, devices: [0, 1, 2], placement: spread, compute: strict}}",
	},
	"node2": {replicated("0"), replicated("0, 2")},
	"node3": {partitioned("3g.40gb: 2"), partitioned("3g.40gb: 1, 2g.20gb: 2")},
}

func replicated(sliced string) string {
	return fmt.Sprintf(`sharing:
  timeSlicing: {resources: [{name: gpu, devices: [%s], replicas: %d, rename: gpu.shared}]}
  mps: {resources: [{name: gpu, devices: [1], replicas: %[2]d, rename: gpu.mps}]}
  fractions: {}`, sliced, chaosReplicas)
}

func partitioned(layout string) string {
	return "sharing: {mig: [{devices: [0], layout: {" + layout + "}}, {devices: [1], layout: onDemand}], fractions: {devices: [2], backend: mps}}"
}

var badProfiles = []string{"sharing: {fraction: {}}", "sharing: [", "sharing: {fractions: {devices: [9]}}", "sharing: {mig: [{layout: {7g.80gb: 2}}]}"}

type dice struct{ *rand.Rand }

func (p plan) dice(stream, n int) dice {
	return dice{rand.New(rand.NewPCG(uint64(p), uint64(stream)<<32|uint64(n)))}
}

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) load(mib int) string {
	return fmt.Sprintf("gpuload --memory %dMi --for %ds", mib, 2+d.IntN(5))
}

// part takes three quarters of its cap, which leaves room for what offenders take beyond theirs.
func (d dice) part(name string, percent int) core.Container {
	return rig.Container(name, "gpu-fraction", percent, d.load(600*min(percent, 100)))
}

func (d dice) asking(resource string, amount, mib int) *core.Pod {
	return rig.Asking("", resource, amount, d.load(mib))
}

func (d dice) fraction(percents ...int) *core.Pod {
	return rig.Manifest("", d.part("main", oneOf(d, percents...)))
}

func withAnnotation(key, value string, pod *core.Pod) *core.Pod {
	pod.Annotations = map[string]string{"gpufrac/" + key: value}
	return pod
}

func withRole(role string, pod *core.Pod) *core.Pod {
	pod.Labels = map[string]string{roleLabel: role}
	return pod
}

func withBudget(name string, pod *core.Pod) *core.Pod {
	pod.Labels = map[string]string{budgetLabel: name}
	return pod
}

// privileged makes a pod privileged. That alone brings a real node's devices, but the simulator's are not in the node's /dev.
func privileged(pod *core.Pod) *core.Pod {
	main := &pod.Spec.Containers[0]
	main.SecurityContext = &core.SecurityContext{Privileged: new(true)}
	main.Env = []core.EnvVar{{Name: privilegedVariable, Value: "true"}}
	for minor := range chaosGPUs {
		name := fmt.Sprint("nvidia", minor)
		source := core.VolumeSource{HostPath: &core.HostPathVolumeSource{Path: "/run/nvidia/driver/dev/" + name}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, core.Volume{Name: name, VolumeSource: source})
		main.VolumeMounts = append(main.VolumeMounts, core.VolumeMount{Name: name, MountPath: "/dev/" + name})
	}
	return pod
}

// greedyPod is an ordinary program that asks for a little more than its cap, and must be refused.
func greedyPod() *core.Pod {
	return withRole(greedy, rig.Fraction("", 10, "gpuload --memory 9Gi --for 1s"))
}

func onNode1(pod *core.Pod) *core.Pod {
	pod.Spec.NodeSelector = map[string]string{core.LabelHostname: "node1"}
	return pod
}

// whereItCanFit keeps a pod of two GPUs off node3, which offers only one in fractions.
// While that node has spare units, the stock scheduler would send the pod there to wait for ever.
func whereItCanFit(pod *core.Pod) *core.Pod {
	if amount := pod.Spec.Containers[0].Resources.Limits["nvidia.com/gpu-fraction"]; amount.Value() <= 100 {
		return pod
	}
	return offNode3(pod)
}

func offNode3(pod *core.Pod) *core.Pod {
	elsewhere := core.NodeSelectorRequirement{Key: core.LabelHostname, Operator: core.NodeSelectorOpNotIn, Values: []string{"node3"}}
	pod.Spec.Affinity = &core.Affinity{NodeAffinity: &core.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &core.NodeSelector{
		NodeSelectorTerms: []core.NodeSelectorTerm{{MatchExpressions: []core.NodeSelectorRequirement{elsewhere}}},
	}}}
	return pod
}

func withUrgentPriority(pod *core.Pod) *core.Pod {
	pod.Spec.PriorityClassName = urgentClass
	return pod
}

var podKinds = []struct {
	name string
	make func(dice) *core.Pod
}{
	{"small", func(d dice) *core.Pod { return d.fraction(5, 10, 20, 25) }},
	{"large", func(d dice) *core.Pod { return d.fraction(40, 50, 60, 75) }},
	{"gib", func(d dice) *core.Pod {
		n := 4 + d.IntN(40)
		return d.asking("gpu-memory-gib", n, 750*n)
	}},
	{"named", func(d dice) *core.Pod { return d.asking("gpu", oneOf(d, 1, 1, 2), 70000) }},
	{"hundreds", func(d dice) *core.Pod { return whereItCanFit(d.fraction(100, 200)) }},
	{"halves", func(d dice) *core.Pod {
		return onNode1(withAnnotation("gpus", "2", d.asking("gpu-fraction", 60, 18000)))
	}},
	{"sliced", func(d dice) *core.Pod { return d.asking("gpu.shared", 1, 15000) }},
	{"mps", func(d dice) *core.Pod { return d.asking("gpu.mps", 1, 15000) }},
	{"standing", func(d dice) *core.Pod { return d.asking("mig-3g.40gb", 1, 30000) }},
	{"carved", func(d dice) *core.Pod { return d.asking(oneOf(d, "mig-1g.10gb", "mig-2g.20gb"), 1, 8000) }},
	{"carved-large", func(d dice) *core.Pod { return d.asking(oneOf(d, "mig-4g.40gb", "mig-7g.80gb"), 1, 30000) }},
	{"several", func(d dice) *core.Pod { return rig.Manifest("", d.part("a", 30), d.part("b", oneOf(d, 10, 30))) }},
	{"init", func(d dice) *core.Pod {
		pod := d.fraction(30)
		pod.Spec.InitContainers = []core.Container{
			rig.Container("init", "gpu-fraction", 50, "gpuload --memory 30Gi --for 1s"),
			rig.Sidecar(rig.Container("sidecar", "gpu-fraction", 10, "gpuload --memory 5Gi")),
		}
		return pod
	}},
	{"paced", func(d dice) *core.Pod {
		pod := rig.Fraction("", oneOf(d, 10, 25), d.load(1024)+" --busy 100 --kernel 20ms")
		terms := oneOf(d, [2]string{"compute-share", "5"}, [2]string{"compute-limit", "30"}, [2]string{"latency", "sensitive"})
		return onNode1(withAnnotation(terms[0], terms[1], pod))
	}},
	{"offender", func(dice) *core.Pod {
		return withRole(offender, rig.Fraction("", 10, "gpuload --uncapped --memory 9Gi"))
	}},
	{"greedy", func(dice) *core.Pod { return greedyPod() }},
	{"privileged", func(d dice) *core.Pod { return privileged(oneOf(d, d.fraction(25, 60), greedyPod())) }},
	{"guarded", func(d dice) *core.Pod { return withBudget(untouchableBudget, onNode1(d.fraction(30, 60))) }},
	{"pausable", func(dice) *core.Pod {
		return onNode1(withAnnotation("preempt", "pause", rig.Fraction("", 100, "gpuload --memory 64Mi --verify --for 12s")))
	}},
	{"urgent", func(d dice) *core.Pod {
		return withUrgentPriority(onNode1(oneOf(d, d.fraction(80, 300, 400), d.asking("gpu", 2, 70000))))
	}},
	{"abandoned", func(d dice) *core.Pod {
		// The shell ignores SIGTERM, so the process outlives the pod.
		pod := oneOf(d, d.fraction(60), d.asking("gpu", 1, 70000), d.asking("mig-3g.40gb", 1, 30000))
		main := &pod.Spec.Containers[0]
		main.Command = []string{"sh", "-c", strings.Join(main.Command[:3], " ") + "; true"}
		return withRole(abandoned, pod)
	}},
	{"infeasible", func(d dice) *core.Pod {
		return withRole(infeasible, oneOf(d, d.asking("gpu-memory-gib", 100, 1), withAnnotation("model", "T4", d.fraction(10))))
	}},
}

// pod returns the nth pod. The kinds are dealt like cards, so each comes once before any comes again.
func (p plan) pod(n int) *core.Pod {
	deck := p.dice(0, n/len(podKinds)).Perm(len(podKinds))
	kind := podKinds[deck[n%len(podKinds)]]
	d := p.dice(1, n)
	pod := kind.make(d)
	pod.Name = fmt.Sprint(kind.name, "-", n)
	pod.Spec.SchedulerName = d.scheduler()
	return withClaims(pod)
}

func (d dice) scheduler() string { return oneOf(d, core.DefaultSchedulerName, "gpufrac") }

// withClaims sets claimVariable in each container of a pod that has its name.
func withClaims(pod *core.Pod) *core.Pod {
	spread, _ := strconv.Atoi(pod.Annotations["gpufrac/gpus"])
	least, _ := strconv.Atoi(pod.Labels[leastUnitsLabel])
	for _, containers := range [][]core.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i, c := range containers {
			for name, quantity := range c.Resources.Limits {
				resource := strings.TrimPrefix(string(name), "nvidia.com/")
				amount := cmp.Or(least, int(quantity.Value()))
				gpus := cmp.Or(spread, map[string]int{"gpu": amount, "gpu-fraction": amount / 100}[resource], 1)
				claim := core.EnvVar{Name: claimVariable, Value: fmt.Sprintln(pod.Name+"/"+c.Name, resource, amount, gpus)}
				containers[i].Env = append(containers[i].Env, claim)
			}
		}
	}
	return pod
}

// A fault is one failure to inject, and what it strikes where there is a choice.
type fault struct {
	faultKind
	node       string // "" for all
	gpu        int
	badProfile string
	lasts      time.Duration
	damage     [len(stateFiles)]damage
	during     *fault // strikes the same node a second later
}

func (d dice) fault(kind faultKind) fault {
	f := fault{faultKind: kind, gpu: d.IntN(chaosGPUs), badProfile: oneOf(d, badProfiles...), lasts: time.Duration(3+d.IntN(5)) * time.Second}
	if !kind.everywhere {
		f.node = oneOf(d, strings.Fields(everywhere)...)
	}
	for i := range f.damage {
		f.damage[i] = oneOf(d, emptied, cutShort, removed)
	}
	return f
}

// faults returns a round's lanes, which run side by side. Each starts by replacing the programs
// that it strikes, so that these have served the whole round when their goroutines are counted.
func (p plan) faults(round int) (lanes [][]fault) {
	d := p.dice(2, round)
	for _, kinds := range [][]faultKind{nodeFaults(), clusterFaults()} {
		rest := kinds[1:]
		d.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
		var lane []fault
		for _, kind := range kinds {
			f := d.fault(kind)
			if kind.name == gpuHangs && round%5 == 1 {
				f.lasts += time.Minute // only then does the daemon give the GPU up
			}
			lane = append(lane, f)
		}
		lanes = append(lanes, lane)
	}
	return lanes
}

// overlappingFaults returns the lanes of the scene in which a node has two faults at once, or reboots.
func (p plan) overlappingFaults(round int) [][]fault {
	d := p.dice(3, round)
	var nodeLane, clusterLane []fault
	for _, pair := range faultPairs() {
		first := d.fault(pair[0])
		second := d.fault(pair[1])
		second.node = cmp.Or(first.node, second.node)
		first.during = &second
		nodeLane = append(nodeLane, first)
	}
	for _, kind := range rebootFaults() {
		nodeLane = append(nodeLane, d.fault(kind))
	}
	d.Shuffle(len(nodeLane), func(i, j int) { nodeLane[i], nodeLane[j] = nodeLane[j], nodeLane[i] })
	// A controller that is signalled could be on the node that reboots, and so would not be there to go on.
	for range 3 {
		for _, kind := range faultsNamed(apiKilled, configEdited, apiPaused, configSpoilt) {
			clusterLane = append(clusterLane, d.fault(kind))
		}
	}
	return [][]fault{nodeLane, clusterLane}
}
