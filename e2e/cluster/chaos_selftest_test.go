//go:build cluster

package cluster

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"

	"gpufrac/e2e/rig"
)

// These show that each check of the chaos run can fail. They need no cluster.

func wantViolation(t *testing.T, name string, violations []string, want string) {
	t.Helper()
	if want == "" && violations != nil || want != "" && (len(violations) != 1 || !strings.Contains(violations[0], want)) {
		t.Errorf("%s: got %q, want %q", name, violations, want)
	}
}

func TestChaosDetectsOvercommitment(t *testing.T) {
	gpus := []rig.GPU{{Usable: h100}, {Index: 1, Minor: 1, Usable: h100}, {Index: 2, Minor: 2, Instances: []string{"3g.40gb@0", "1g.10gb@4"}}}
	on := func(resource string, amount int, sees ...int) gpuUser {
		return gpuUser{resource: resource, amount: amount, gpus: len(sees), sees: sees}
	}
	in := func(profile string, slice int) gpuUser {
		return gpuUser{resource: "mig-" + profile, gpus: 1, sees: []int{2}, slice: slice}
	}
	replica := on("gpu.mps", 1, 0)
	for name, test := range map[string]struct {
		users []gpuUser
		want  string
	}{
		"full":                  {[]gpuUser{on("gpu-fraction", 70, 0), on("gpu-fraction", 60, 0, 1), in("3g.40gb", 0), in("1g.10gb", 4)}, ""},
		"a percent too many":    {[]gpuUser{on("gpu-fraction", 70, 0), on("gpu-fraction", 31, 0)}, "GPU 0 is overcommitted"},
		"a GiB too many":        {[]gpuUser{on("gpu-fraction", 50, 0), on("gpu-memory-gib", 40, 0)}, "GPU 0 is overcommitted"},
		"a replica too many":    {[]gpuUser{replica, replica, replica, replica, replica}, "GPU 0 is overcommitted"},
		"beside a whole GPU":    {[]gpuUser{on("gpu", 2, 0, 1), on("gpu-fraction", 1, 1)}, "GPU 1 is overcommitted"},
		"beside an uncapped":    {[]gpuUser{on("gpu.shared", 1, 0), on("gpu-fraction", 1, 0)}, "GPU 0 is overcommitted"},
		"two in an instance":    {[]gpuUser{in("3g.40gb", 0), in("3g.40gb", 0)}, "no 3g.40gb of its own"},
		"in the wrong instance": {[]gpuUser{in("1g.10gb", 0)}, "no 1g.10gb of its own"},
		"sees another GPU":      {[]gpuUser{{resource: "gpu", amount: 1, gpus: 1, sees: []int{0, 1}}}, "sees 2"},
	} {
		wantViolation(t, name, overcommitted(gpus, test.users), test.want)
	}
}

func TestChaosDetectsARestoreWithNoRoom(t *testing.T) {
	wantViolation(t, "checkpointed", ruined([]gpuUser{{step: "checkpointed"}}), "")
	wantViolation(t, "failed", ruined([]gpuUser{{step: "failed"}}), "no room")
}

func second(n int64) time.Time { return time.Unix(n, 0) }

// history returns a pod that was created at second 10, started at 11 and ended at 20.
func history(node string, status int32, changes ...func(*podHistory)) podHistory {
	l := podHistory{pod: &core.Pod{Spec: core.PodSpec{NodeName: node}}, exits: map[string]int32{"main": status}}
	l.created = second(10)
	l.started = second(11)
	l.lastGood = second(19)
	l.ended = second(20)
	for _, change := range changes {
		change(&l)
	}
	return l
}

func TestChaosDetectsHarmedPods(t *testing.T) {
	as := func(role string) func(*podHistory) { return func(l *podHistory) { withRole(role, l.pod) } }
	evicted := func(l *podHistory) { l.evicted = true }
	urgent := func(l *podHistory) { withUrgentPriority(l.pod) }
	unstarted := func(l *podHistory) { l.started = time.Time{} }
	endless := func(l *podHistory) { l.ended = time.Time{} }
	rejected := func(l *podHistory) {
		l.pod.Status = core.PodStatus{Phase: core.PodFailed, Reason: "UnexpectedAdmissionError"}
	}
	failsAt := func(at int64) func(*podHistory) {
		exit := &core.ContainerStateTerminated{ExitCode: 128}
		exit.FinishedAt.Time = second(at)
		return func(l *podHistory) {
			l.pod.Status.ContainerStatuses = []core.ContainerStatus{{Name: "main", State: core.ContainerState{Terminated: exit}}}
		}
	}
	inCUDA := func(l *podHistory) { l.pod.Status.ContainerStatuses[0].State.Terminated.ExitCode = 1 }
	onItsGPU := func(l *podHistory) { l.seen.first = second(11) }
	periods := []faultPeriod{
		{gpuFaults, "faulty", second(12), second(13)}, {rebooted, "rebooted", second(12), second(25)}, {stateDamaged, "damaged", second(12), second(15)},
	}
	for name, test := range map[string]struct {
		histories []podHistory
		want      string
	}{
		"all as planned": {[]podHistory{
			history("", 0, urgent), history("", 137, evicted), history("", 137, as(offender)), history("", 3, as(offender)),
			history("faulty", 1), history("", 2, evicted), history("", 0, rejected, unstarted),
			history("", 3, as(greedy)), history("rebooted", 255), history("rebooted", 0, rejected), history("damaged", 128, failsAt(14)),
		}, ""},
		"an innocent is killed":       {[]podHistory{history("", 137)}, "status 137"},
		"killed on a faulty node":     {[]podHistory{history("faulty", 137)}, "status 137"},
		"fails to start":              {[]podHistory{history("", 128)}, "status 128"},
		"refused its memory":          {[]podHistory{history("", 3)}, "status 3"},
		"the daemon admits to a kill": {[]podHistory{history("", 0, func(l *podHistory) { withAnnotation("killed", "why", l.pod) })}, "was killed"},
		"evicted with no urgent pod":  {[]podHistory{history("", 0, evicted), history("", 0)}, "evicted for nobody"},
		"rejected while it ran":       {[]podHistory{history("", 0, rejected)}, "ran until"},
		"its data has changed":        {[]podHistory{history("faulty", 4)}, "memory changed"},
		"CUDA meets the damage":       {[]podHistory{history("damaged", 1, failsAt(14), inCUDA)}, ""},
		"the damage ends a program":   {[]podHistory{history("damaged", 1, failsAt(14), inCUDA, onItsGPU)}, "status 1"},
		"fails after the repair":      {[]podHistory{history("damaged", 128, failsAt(16))}, "status 128"},
		"a cap is off":                {[]podHistory{history("", 0, as(greedy))}, "more than its cap"},
		"vanished with no reboot":     {[]podHistory{history("", 255)}, "status 255"},
		"evicted for an equal":        {[]podHistory{history("", 0, evicted, urgent), history("", 0, urgent)}, "evicted for nobody"},
		"a queued pod is stuck":       {[]podHistory{history("", 0, unstarted, endless)}, "never started"},
		"an offender is spared":       {[]podHistory{history("", 0, as(offender), endless)}, "never ended"},
		"an infeasible pod starts":    {[]podHistory{history("", 0, as(infeasible))}, "cannot fit"},
	} {
		wantViolation(t, name, podViolations(test.histories, periods), test.want)
	}
}

func TestChaosDetectsLeaks(t *testing.T) {
	const idle = "\ngo_goroutines 50\nprocess_open_fds 20\ngpufrac_config_valid 1\ngpufrac_waiting_containers{} 0\n"
	says := func(old, text string) func(*idleState) {
		return func(r *idleState) { r.scrape = rig.Scrape(strings.Replace(idle, old, text, 1)) }
	}
	for name, test := range map[string]struct {
		change func(*idleState)
		want   string
	}{
		"nothing":        {says("50", "52"), ""},
		"a binding":      {func(r *idleState) { r.files = append(r.files, "pod") }, "the file pod"},
		"an instance":    {func(r *idleState) { r.gpus[0].Instances = []string{"1g.10gb@0"} }, "1g.10gb@0"},
		"a compute mode": {func(r *idleState) { r.gpus[0].ComputeMode = 3 }, "mode 3"},
		"a series":       {says("config_valid", "container_info{}"), "container_info"},
		"a queued pod":   {says("{} 0", "{} 1"), "waiting_containers"},
		"a bad config":   {says("valid 1", "valid 0"), "config_valid"},
		"goroutines":     {says("50", "59"), "from 50 to 59"},
		"no count":       {says("go_goroutines", "other"), "from 50 to 0"},
		"open files":     {says("20", "30"), "from 20 to 30"},
	} {
		clean := func() idleState { return idleState{files: []string{"driver"}, gpus: make([]rig.GPU, 1), scrape: idle} }
		after := clean()
		test.change(&after)
		wantViolation(t, name, leaked(clean(), after), test.want)
	}
}

func TestChaosNamesTheCauseOfARejection(t *testing.T) {
	periods := []faultPeriod{{"a", "node1", second(18), second(30)}, {"b", "node1", second(1), second(20)}, {"c", "node2", second(1), second(15)}}
	for node, want := range map[string]string{"node1": "a + b", "node2": "after c", "node3": "no fault"} {
		if got := history(node, 0).cause(periods); got != want {
			t.Errorf("%s: got %q, want %q", node, got, want)
		}
	}
}

func TestChaosFollowsItsSeed(t *testing.T) {
	unfold := func(p plan) (steps []any) {
		for n := range 40 {
			steps = append(steps, p.pod(n))
		}
		for _, f := range append(p.faults(0)[0], p.overlappingFaults(0)[0]...) {
			steps = append(steps, fmt.Sprint(f.name, f.node, f.gpu, f.lasts, f.damage))
		}
		return steps
	}
	if first := unfold(1); !reflect.DeepEqual(first, unfold(1)) || reflect.DeepEqual(first, unfold(2)) {
		t.Error("a plan must depend on its seed, and on nothing else")
	}
}
