//go:build cluster

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	core "k8s.io/api/core/v1"

	"gpufrac/e2e/rig"
)

// within returns a path through which a node's file can be reached from outside.
func within(node, path string) string {
	holder, _ := os.ReadFile(rig.Path("build/cluster/" + node + "/pid")) // without it the path leads nowhere
	return "/proc/" + strings.TrimSpace(string(holder)) + "/root" + path
}

// driverOf returns a node's driver, which then reports PIDs as this process sees them.
func driverOf(node string) rig.Driver { return rig.Driver{Root: within(node, "/run/nvidia/driver")} }

// A gpuUser is a container that has a process on a GPU, according to the driver.
type gpuUser struct {
	name, resource string
	amount, gpus   int   // as asked for
	sees           []int // the minor numbers of its device nodes
	gpu, slice     int   // where this process is
	memory         int64
	pid            int
	step           string // of a checkpoint
}

// usersOf leaves out gpufrac's own processes, and those that have ended since the driver was asked.
func usersOf(gpus []rig.GPU) (users []gpuUser) {
	for _, gpu := range gpus {
		for _, p := range gpu.Processes {
			t := gpuUser{gpu: gpu.Index, slice: p.Slice, memory: p.Memory, pid: p.PID, step: p.Step}
			proc := fmt.Sprint("/proc/", p.PID)
			nodes, _ := filepath.Glob(proc + "/root/dev/nvidia[0-9]*")
			for _, node := range nodes {
				minor, _ := strconv.Atoi(strings.TrimPrefix(filepath.Base(node), "nvidia"))
				t.sees = append(t.sees, minor)
			}
			environment, _ := os.ReadFile(proc + "/environ") // last, to show that it lived meanwhile
			if strings.Contains(string(environment), privilegedVariable+"=") {
				t.sees = []int{gpu.Minor} // it has them all, so it counts where it runs
			}
			_, claim, _ := strings.Cut(string(environment), claimVariable+"=")
			if _, err := fmt.Sscan(claim, &t.name, &t.resource, &t.amount, &t.gpus); err == nil {
				users = append(users, t)
			}
		}
	}
	return users
}

// checkpointed returns the GPUs with the processes that are off them, in place of those that are on them.
func checkpointed(gpus []rig.GPU) []rig.GPU {
	gpus = slices.Clone(gpus)
	for i := range gpus {
		gpus[i].Processes = gpus[i].Checkpointed
	}
	return gpus
}

// ruined names those that were restored with no room, which the driver does not forgive.
func ruined(users []gpuUser) (violations []string) {
	for _, t := range users {
		if t.step == "failed" {
			violations = append(violations, fmt.Sprintf("%s was restored on GPU %d with no room for it", t.name, t.gpu))
		}
	}
	return violations
}

// promised is the memory that the container may count on, on each of its GPUs.
func (t gpuUser) promised(gpu rig.GPU) int64 {
	switch t.resource {
	case "gpu-fraction":
		return gpu.Usable * int64(t.amount/t.gpus) / 100
	case "gpu-memory-gib":
		return int64(t.amount) * gib
	case "gpu.shared", "gpu.mps":
		return gpu.Usable / chaosReplicas
	}
	return gpu.Usable
}

// overcommitted judges one reading of a node's GPUs.
func overcommitted(gpus []rig.GPU, users []gpuUser) (violations []string) {
	for _, t := range users {
		if len(t.sees) != t.gpus {
			violations = append(violations, fmt.Sprintf("%s asked for %d GPUs and sees %d", t.name, t.gpus, len(t.sees)))
		}
	}
	for _, gpu := range gpus {
		var names []string
		var promised int64
		uncapped := 0
		places := slices.Clone(gpu.Instances)
		for _, t := range users {
			if !slices.Contains(t.sees, gpu.Minor) {
				continue
			}
			if profile, ok := strings.CutPrefix(t.resource, "mig-"); ok {
				if at := slices.Index(places, fmt.Sprint(profile, "@", t.slice)); at >= 0 {
					places[at] = ""
				} else {
					violations = append(violations, fmt.Sprintf("%s has no %s of its own on GPU %d", t.name, profile, gpu.Index))
				}
				continue
			}
			names = append(names, t.name)
			promised = promised + t.promised(gpu)
			if t.resource == "gpu.shared" {
				uncapped++
			}
		}
		if promised > gpu.Usable || uncapped > 0 && uncapped < len(names) {
			violations = append(violations, fmt.Sprintf("GPU %d is overcommitted to %s", gpu.Index, strings.Join(names, ", ")))
		}
	}
	return violations
}

// podViolations checks the histories of pods that have ended, or have had their time to.
func podViolations(histories []podHistory, periods []faultPeriod) (violations []string) {
	for _, l := range histories {
		violation := func(format string, args ...any) {
			violations = append(violations, l.pod.Name+" "+fmt.Sprintf(format, args...))
		}
		faults := inForce(periods, l.pod.Spec.NodeName, l.created, l.ended)
		preemptor := func(u podHistory) bool {
			return u.priority() > l.priority() && u.created.Before(l.ended) && (u.started.IsZero() || u.started.After(l.created))
		}
		switch {
		case l.ended.IsZero() && l.started.IsZero():
			violation("never started: %s", l.statusText())
		case l.ended.IsZero():
			violation("never ended: %s", l.statusText())
		case l.role() == infeasible && !l.started.IsZero():
			violation("cannot fit, and started")
		case l.evicted && l.gang() == "" && !slices.ContainsFunc(histories, preemptor):
			violation("was evicted for nobody")
		case l.rejected() && !l.started.IsZero() && !kubeletLosesPods(faults):
			violation("ran until the kubelet rejected it, during %q: %s", faults, l.statusText())
		case l.role() != offender && l.pod.Annotations["gpufrac/killed"] != "":
			violation("was killed: %s", l.pod.Annotations["gpufrac/killed"])
		}
		for container, status := range l.exits {
			switch {
			case status == dataChanged:
				violation("found its GPU memory changed, after %d pauses", len(l.pauses))
			case status == 0 && l.role() == greedy && !l.evicted:
				violation("was given more than its cap, during %q", faults)
			case !l.expectsExit(status, faults) && !l.startedOnDamagedFiles(container, periods):
				violation("ended with status %d in container %s, during %q: %s", status, container, faults, l.statusText())
			}
		}
	}
	return violations
}

// startedOnDamagedFiles reports whether a container failed to start, or to start CUDA, before a daemon was back to mend its files.
// Such a container had its leave to start from before the damage.
func (l podHistory) startedOnDamagedFiles(container string, periods []faultPeriod) bool {
	for _, s := range slices.Concat(l.pod.Status.InitContainerStatuses, l.pod.Status.ContainerStatuses) {
		exit := s.State.Terminated
		if s.Name == container && exit != nil && (exit.ExitCode == notStarted || exit.ExitCode == cudaFailed && l.seen.first.IsZero()) {
			at := exit.FinishedAt.Time
			return slices.Contains(inForce(periods, l.node(), at, at), stateDamaged)
		}
	}
	return false
}

// kubeletLosesPods reports whether a kubelet started while it had no daemon. It then fails the GPU pods that it finds.
func kubeletLosesPods(faults []string) bool {
	return slices.Contains(faults, rebooted) || slices.Contains(faults, kubeletKilledAlone)
}

// The exit statuses of gpuload, of runc and of the kubelet.
const cudaFailed, runcSignalled, refused, dataChanged, notStarted, killed, vanished = 1, 2, 3, 4, 128, 137, 255

// expectsExit reports whether a container's exit status is as the plan or a fault would have it.
func (l podHistory) expectsExit(status int32, faults []string) bool {
	ended := l.deleted || l.evicted
	switch status {
	case 0:
		return true
	case cudaFailed:
		return slices.Contains(faults, gpuFaults)
	case runcSignalled: // before it had become the program
		return ended
	case refused: // an offender is refused by MPS, which has a limit of its own
		return l.role() == offender || l.role() == greedy
	case notStarted:
		return ended || slices.Contains(faults, kubeletKilled) || kubeletLosesPods(faults) || slices.Contains(faults, gpuFaults)
	case killed:
		return ended || l.role() == offender || kubeletLosesPods(faults)
	case vanished:
		return slices.Contains(faults, rebooted)
	}
	return false
}

func (l podHistory) statusText() string {
	words := []string{string(l.pod.Status.Phase), l.pod.Spec.NodeName, l.pod.Status.Message}
	for _, c := range l.pod.Status.Conditions {
		if c.Type == core.PodScheduled {
			words = append(words, c.Message)
		}
	}
	for _, s := range slices.Concat(l.pod.Status.InitContainerStatuses, l.pod.Status.ContainerStatuses) {
		if s.State.Waiting != nil {
			words = append(words, s.State.Waiting.Message)
		} else if s.State.Terminated != nil {
			words = append(words, s.State.Terminated.Message)
		}
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// undersized judges the size that rightsizing has given a workload, by the most that the driver has shown one of its pods to hold.
func undersized(workload string, percent, held int64) []string {
	if limit := h100 * percent / 100; limit < held {
		return []string{fmt.Sprintf("%s was shrunk to %d, or %.1f GiB, though one of its pods holds %.1f GiB", workload, percent, float64(limit)/gib, float64(held)/gib)}
	}
	return nil
}

// An idleState is what a node, or the controller, holds while there is no pod.
type idleState struct {
	files  []string // in the CDI directory, and the interposer's
	gpus   []rig.GPU
	scrape rig.Scrape
}

func (r idleState) count(series string) int {
	_, rest, _ := strings.Cut(string(r.scrape), "\n"+series+" ")
	var n float64
	_, _ = fmt.Sscan(rest, &n) // leaked takes 0 for a series that is missing
	return int(n)
}

// leaked compares an idleState with that from before the first pod.
func leaked(before, after idleState) (violations []string) {
	for _, file := range after.files {
		if !slices.Contains(before.files, file) {
			violations = append(violations, "the file "+file+" is left")
		}
	}
	for i, gpu := range after.gpus {
		if was := before.gpus[i]; !slices.Equal(gpu.Instances, was.Instances) || gpu.ComputeMode != was.ComputeMode {
			violations = append(violations, fmt.Sprintf("GPU %d has the instances %v and compute mode %d", i, gpu.Instances, gpu.ComputeMode))
		}
	}
	for line := range strings.Lines(string(after.scrape)) {
		starts := func(names ...string) bool {
			return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(line, "gpufrac_"+name) })
		}
		zero := strings.HasSuffix(line, " 0\n")
		stillInUse := starts("waiting_containers", "gpu_allocated_ratio") && !zero
		stillBroken := starts("gpu_healthy", "gpu_mps_up", "config_valid") && zero
		if starts("container_") || stillInUse || stillBroken {
			violations = append(violations, "the series "+strings.TrimSpace(line)+" is left")
		}
	}
	const slack = 8 // for connections that come and go
	for _, series := range []string{"go_goroutines", "process_open_fds"} {
		if was, is := before.count(series), after.count(series); is == 0 || is > was+slack {
			violations = append(violations, fmt.Sprintf("%s went from %d to %d", series, was, is))
		}
	}
	return violations
}
