package scenarios

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gpufrac/e2e/rig"
)

// These run on a T4, of whose memory 10% is about 1.5 GiB.
const elastic = "sharing: {fractions: {borrow: true, swap: true}}\n" + quick

// scripted returns a pod that takes gpuload's steps. A step "wait NAME" lasts until n.signal(NAME).
// The annotations are pairs of a key without its prefix, and a value.
func (n node) scripted(name string, percent int, steps string, annotations ...string) *core.Pod {
	pod := rig.Fraction(name, percent, "")
	pod.Spec.Containers[0].Command = []string{"gpuload", "--steps", strings.ReplaceAll(steps, "wait ", "wait "+n.Dir+"/signal-")}
	pod.Annotations = map[string]string{}
	for i := 0; i < len(annotations); i += 2 {
		pod.Annotations["gpufrac/"+annotations[i]] = annotations[i+1]
	}
	return pod
}

func (n node) signal(name string) {
	n.t.Helper()
	n.must(os.WriteFile(filepath.Join(n.Dir, "signal-"+name), nil, 0o600))
}

func (n node) says(pod *rig.Pod, text string) {
	n.t.Helper()
	n.prints(n.started(pod, "main").Process, text)
}

func (n node) hasNotSaid(pod *rig.Pod, text string) {
	n.t.Helper()
	main := pod.Container("main")
	n.want(main.Running() && !strings.Contains(main.Output(), text), "%s should be waiting before %q: %q", pod.Name, text, main.Output())
}

// borrowerBesideOwner returns a pod of 10% that holds 10 GiB, and one of 60% that takes 8 GiB on the signal grow.
func (n node) borrowerBesideOwner(change func(borrower *core.Pod)) (borrower, owner *rig.Pod) {
	n.t.Helper()
	owner = n.run(n.scripted("owner", 60, "alloc 100Mi, wait grow, alloc 8Gi, verify, wait shrink, free, hold"))
	manifest := n.scripted("borrower", 10, "alloc 10Gi, wait check, verify, hold", "memory-limit", "90%")
	change(manifest)
	return n.run(manifest), owner
}

func TestAContainerBorrowsUpToItsLimit(t *testing.T) {
	n := start(t, "t4", elastic)
	pod := n.run(n.scripted("pod", 10, "total, alloc 7Gi, try 2Gi, hold", "memory-limit", "8Gi"))
	n.says(pod, "total: 8.0 GiB")
	n.says(pod, "try 2Gi: out of memory")
	n.event("pod", "GPUBorrowing", "up to 8.0 GiB")
	n.metricWithin(5.5*gib, 6*gib, "container_memory_borrowed_bytes", "pod=pod")
	n.metric(8*gib, "container_memory_limit_bytes", "pod=pod")

	other := n.Run(n.scripted("other", 10, "try 9Gi, alloc 5Gi, hold", "memory-limit", "100%"))
	n.says(other, "try 9Gi: out of memory")
	n.says(other, "alloc 5Gi: holds")
	n.alive(pod)
}

func TestNothingIsLentUnlessTheConfigAllowsIt(t *testing.T) {
	n := start(t, "t4", quick)
	n.says(n.Run(n.scripted("pod", 10, "try 7Gi, hold", "memory-limit", "8Gi")), "out of memory")
}

func TestAnOwnerWaitsWhileABorrowerIsPaused(t *testing.T) {
	n := start(t, "t4", elastic)
	borrower, owner := n.borrowerBesideOwner(func(*core.Pod) {})
	n.signal("grow")
	n.says(owner, "verify: memory intact")
	n.event("borrower", "GPUMemoryTakenBack", "paused because default/owner needed")
	n.metricWithin(10*gib, 11*gib, "container_memory_swapped_bytes", "pod=borrower")

	n.signal("check")
	n.event("borrower", "WaitingToResume")
	n.hasNotSaid(borrower, "verify")
	n.signal("shrink")
	n.says(borrower, "verify: memory intact")
	n.metric(1, "container_take_backs_total", "pod=borrower")
}

func TestABorrowerThatCannotBePausedIsKilledAndToldWhy(t *testing.T) {
	for why, change := range map[string]func(*core.Pod){
		"under its memory limit": func(p *core.Pod) { p.Spec.Containers[0].Resources.Limits["memory"] = resource.MustParse("1Gi") },
		"managed memory":         func(p *core.Pod) { p.Spec.Containers[0].Command[2] = "alloc 10Gi, managed 2Mi, hold" },
	} {
		t.Run(why, func(t *testing.T) {
			n := start(t, "t4", elastic)
			borrower, owner := n.borrowerBesideOwner(change)
			n.signal("grow")
			n.says(owner, "verify: memory intact")
			n.exits(borrower.Container("main").Process, 137)
			n.event("borrower", "GPUMemoryTakenBack", "default/owner needed it", why, "killed")
		})
	}
}

func TestABorrowerWhosePauseHangsIsKilledAtTheDeadline(t *testing.T) {
	n := start(t, "t4", "sharing: {fractions: {borrow: true, reclaimTimeout: 2s}}\n"+quick)
	borrower, owner := n.borrowerBesideOwner(func(*core.Pod) {})
	n.must(n.Driver.Do("stall --gpu 0"))
	n.signal("grow")
	n.exits(borrower.Container("main").Process, 137)
	n.must(n.Driver.Do("stall --gpu 0 off"))
	n.says(owner, "verify: memory intact")
	n.event("borrower", "GPUMemoryTakenBack", "not paused within 2s")
}

func TestAPodWithoutTheInterposerStartsOnlyWithAllOfItsRequest(t *testing.T) {
	n := start(t, "t4", elastic)
	borrower := n.run(n.scripted("borrower", 10, "alloc 10Gi, wait check, verify, hold", "memory-limit", "90%"))
	plain := n.run(n.scripted("plain", 60, "alloc 8Gi, hold", "interposer", "off"))
	n.event("borrower", "GPUMemoryTakenBack", "default/plain")
	plain.Delete()
	n.signal("check")
	n.says(borrower, "verify: memory intact")
}

func TestLoansStandWhileTheDaemonIsDownAndWhoeverAsksWaits(t *testing.T) {
	n := start(t, "t4", elastic)
	borrower, owner := n.borrowerBesideOwner(func(*core.Pod) {})
	n.restartDaemon()
	n.metricWithin(8*gib, 9*gib, "container_memory_borrowed_bytes", "pod=borrower")

	n.Daemon.Kill()
	n.signal("grow")
	n.says(owner, "signal-grow")
	n.hasNotSaid(owner, "alloc 8Gi")
	n.must(n.Driver.Do("stall --gpu 0"))
	n.must(n.Daemon.Start())
	n.await(func() error {
		locked := false
		for _, p := range n.gpus()[0].Processes {
			locked = locked || p.Locked
		}
		return rig.Want(locked, "the borrower's pause has not begun")
	})
	n.restartDaemon()
	n.must(n.Driver.Do("stall --gpu 0 off"))
	n.says(owner, "verify: memory intact")

	n.restartDaemon()
	n.signal("check")
	n.signal("shrink")
	n.says(borrower, "verify: memory intact")
}

func TestANewDaemonLearnsPrioritiesBeforeItTakesMemoryBack(t *testing.T) {
	n := start(t, "t4", elastic)
	owner := n.run(n.scripted("owner", 60, "alloc 100Mi, wait grow, alloc 6Gi, hold"))
	n.run(n.scripted("experiment", 10, "alloc 3Gi, hold", "memory-limit", "90%"))
	important := n.scripted("important", 10, "alloc 6Gi, hold", "memory-limit", "90%")
	important.Spec.Priority = new(int32(1000))
	n.run(important)

	n.Daemon.Kill()
	n.signal("grow")
	n.says(owner, "signal-grow")
	n.API.SetDown(true)
	n.must(n.Daemon.Start())
	n.metricWithin(1, 15*gib, "container_memory_borrowed_bytes", "pod=experiment")
	n.metricWithin(1, math.Inf(1), "container_idle_seconds", "pod=experiment")
	n.API.SetDown(false)
	n.says(owner, "hold:")
	n.metric(1, "container_paused", "pod=experiment")
	n.metric(0, "container_paused", "pod=important")
}

func TestABorrowerOutlivesTheLossOfItsLimitsFile(t *testing.T) {
	n := start(t, "t4", elastic)
	pod := n.run(n.scripted("pod", 10, "alloc 5Gi, wait more, verify, idle 1s, alloc 5Gi, hold", "memory-limit", "90%"))
	n.Daemon.Kill()
	n.must(os.Truncate(filepath.Join(n.Dir, "run/pods", string(pod.Object().UID), "main/limits"), 1))
	n.must(n.Daemon.Start())
	n.metricWithin(3*gib, 4*gib, "container_memory_borrowed_bytes", "pod=pod")
	n.signal("more")
	n.says(pod, "holds 10.0 GiB")
}

func TestALimitAndARequestChangeOnARunningPod(t *testing.T) {
	n := start(t, "t4", elastic)
	pod := n.run(n.scripted("pod", 60, "alloc 4Gi, wait raised, alloc 8Gi, wait lowered, try 1Gi, verify, free, hold"))
	pod.Annotate("gpufrac/memory-limit", "13Gi")
	n.metric(13*gib, "container_memory_limit_bytes", "pod=pod")
	n.signal("raised")
	n.says(pod, "alloc 8Gi: holds 12.0 GiB")

	pod.Annotate("gpufrac/memory-limit", "lots")
	n.event("pod", "GPUAnnotationIgnored", "gpufrac/memory-limit", "40Gi")
	n.metric(13*gib, "container_memory_limit_bytes", "pod=pod")

	// Both go below what it holds. It goes on for as long as nobody needs the excess.
	pod.Annotate("gpufrac/memory-limit", "2Gi")
	pod.Annotate("gpufrac/request", "10")
	n.metric(0.1, "container_share_ratio", "pod=pod")
	n.metricWithin(10*gib, 11*gib, "container_memory_borrowed_bytes", "pod=pod")
	n.run(n.scripted("large", 80, "alloc 100Mi, hold"))
	n.signal("lowered")
	n.says(pod, "try 1Gi: out of memory")
	n.says(pod, "verify: memory intact")
}

func TestALoweredRequestKillsNothingWhereBorrowingIsOff(t *testing.T) {
	n := start(t, "t4", quick)
	pod := n.run(n.scripted("pod", 60, "alloc 4Gi, wait check, verify, hold"))
	pod.Annotate("gpufrac/request", "10")
	n.metricWithin(2*gib, 3*gib, "container_memory_borrowed_bytes", "pod=pod")
	n.restartDaemon()
	// By the time that this is killed, the first has outlasted the grace period too.
	offender := n.Run(rig.Fraction("offender", 10, "gpuload --uncapped --memory 2Gi"))
	n.exits(n.started(offender, "main").Process, 137)
	n.signal("check")
	n.says(pod, "verify: memory intact")
}

func TestABorrowerThatGoesAroundTheInterposerIsKilledAtItsCapAndNotItsLimit(t *testing.T) {
	n := start(t, "t4", elastic)
	manifest := rig.Fraction("pod", 10, "gpuload --uncapped --memory 5Gi")
	manifest.Annotations = map[string]string{"gpufrac/memory-limit": "90%"}
	n.exits(n.started(n.Run(manifest), "main").Process, 137)
	n.event("pod", "GPUMemoryKill")
}

func TestANotebookThatHasNotStartedCUDAMakesWayToo(t *testing.T) {
	n := start(t, "t4", elastic)
	manifest := n.scripted("notebook", 80, "", "swap-after", "1s")
	manifest.Spec.Containers[0].Command = []string{"sleep", "1000"}
	notebook := n.started(n.Run(manifest), "main")
	job := n.run(n.scripted("job", 80, "alloc 10Gi, hold"))
	kernel := n.exec(notebook, "gpuload --memory 10Gi")
	n.event("notebook", "WaitingToResume")
	job.Delete()
	n.prints(kernel, "holds")
}

func (n node) notebook(percent, gibs int) *rig.Pod {
	n.t.Helper()
	return n.run(n.scripted("notebook", percent, fmt.Sprintf("alloc %dGi, wait notebook, verify, hold", gibs), "swap-after", "1s"))
}

func TestAnIdleNotebookMakesWayForANewPodAndWakesIntact(t *testing.T) {
	n := start(t, "t4", elastic)
	notebook := n.notebook(80, 10)
	job := n.run(n.scripted("job", 80, "alloc 10Gi, hold"))
	n.event("notebook", "GPUSwappedOut", "default/job")
	n.restartDaemon()
	n.metricWithin(10*gib, 11*gib, "container_memory_swapped_bytes", "pod=notebook")
	job.Delete()
	n.noMetric("container_share_ratio", "pod=job")
	n.want(len(n.gpus()[0].Processes) == 0, "it woke unasked: %+v", n.gpus()[0].Processes)

	n.signal("notebook")
	n.says(notebook, "verify: memory intact")
	n.event("notebook", "GPUWoken")
	n.metric(1, "container_wakes_total", "pod=notebook")
	n.metric(1, "wake_duration_seconds_count")
}

func TestAnIdleNotebookMakesWayForABorrower(t *testing.T) {
	n := start(t, "t4", elastic)
	notebook := n.notebook(60, 8)
	borrower := n.Run(n.scripted("borrower", 10, "try 10Gi, idle 200ms, repeat", "memory-limit", "100%"))
	n.event("notebook", "GPUSwappedOut", "default/borrower")
	n.says(borrower, "try 10Gi: holds")
	n.signal("notebook")
	n.says(notebook, "verify: memory intact")
	n.event("borrower", "GPUMemoryTakenBack", "default/notebook")
	n.alive(borrower)
}

func TestOverbookedPodsThatAllWakeTakeTurns(t *testing.T) {
	n := start(t, "t4", "sharing: {fractions: {swap: true, turn: 1s}}\n"+quick)
	steps := "alloc 8Gi, wait go" + strings.Repeat(", work 100ms, verify", 500)
	first := n.run(n.scripted("first", 60, steps, "swap-after", "1s"))
	second := n.run(n.scripted("second", 60, steps, "swap-after", "1s"))
	n.signal("go")
	n.metricWithin(2, 1000, "container_wakes_total", "pod=first")
	n.metricWithin(2, 1000, "container_wakes_total", "pod=second")
	n.goesOn(first)
	n.goesOn(second)
}

func TestWhatCannotBeCheckpointedIsNeverSwappedOut(t *testing.T) {
	n := start(t, "2xt4", elastic)
	managed := n.Run(n.scripted("managed", 80, "managed 1Gi, hold", "swap-after", "1s"))
	n.says(managed, "managed 1Gi")
	n.notebook(80, 1)
	n.run(n.scripted("job", 80, "alloc 1Gi, hold"))
	n.event("notebook", "GPUSwappedOut")
	n.want(n.API.Events("managed", "GPUSwappedOut") == nil, "the pod with managed memory was swapped out, though it had been idle for longer")
}

func TestANotebookWhoseCopyWouldNotFitIsToldAndAnotherGoes(t *testing.T) {
	n := start(t, "2xt4", elastic)
	tight := n.scripted("tight", 80, "alloc 4Gi, hold", "swap-after", "1s")
	tight.Spec.Containers[0].Resources.Limits["memory"] = resource.MustParse("1Gi")
	n.run(tight)
	job := n.Run(n.scripted("job", 80, "alloc 1Gi, hold", "swap-after", "1s"))
	n.holds(job)
	n.run(n.scripted("late", 80, "alloc 1Gi, hold"))
	n.event("tight", "GPUPauseRefused", "not swapped out for default/late", "under its memory limit")
	n.event("job", "GPUSwappedOut")
}

func TestASwappedPodIsWokenByTheTimerOrByTheConfig(t *testing.T) {
	for name, config := range map[string]string{"timer": "swap: true, wakeInterval: 1s", "config": "swap: false"} {
		t.Run(name, func(t *testing.T) {
			n := start(t, "t4", elastic)
			n.notebook(80, 1)
			n.run(n.scripted("job", 80, "alloc 1Gi, hold")).Delete()
			n.event("notebook", "GPUSwappedOut")
			n.must(n.Configure("sharing: {fractions: {" + config + "}}\n" + quick))
			n.event("notebook", "GPUWoken")
		})
	}
}
