//go:build cluster

package cluster

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"

	"gpufrac/e2e/rig"
	"gpufrac/internal/base/terminal"
	v1 "gpufrac/sharing/api/v1"
)

// A weekAccount has what the pods of a week have got. Work is in GPU-seconds, for which a pod has run and has not been paused.
type weekAccount struct {
	submitted map[string]time.Time     // by job
	waited    map[string]time.Duration // by job, once a pod of it has run
	work      map[string]*podWork      // by pod
	contested map[string]float64       // by team, while all had a job waiting
}

type podWork struct {
	done        float64
	beforePause float64 // what it had done when it was last paused
	pauses      int
	paused      bool
	end         podEnd
}

type podEnd int

const (
	notEnded podEnd = iota
	completed
	evictedByGpufrac
	deletedByKueue
	failedByItself
)

func newWeekAccount() *weekAccount {
	return &weekAccount{submitted: map[string]time.Time{}, waited: map[string]time.Duration{}, work: map[string]*podWork{}, contested: map[string]float64{}}
}

func teamAndKind(job string) (team, kind string) {
	parts := strings.Split(job, "-")
	return parts[0], parts[1]
}

// observe credits the pods that run with the time since the last look.
func (a *weekAccount) observe(pods []core.Pod, now time.Time, elapsed time.Duration, contested bool) {
	for _, pod := range pods {
		if a.work[pod.Name] == nil {
			a.work[pod.Name] = &podWork{}
		}
		work := a.work[pod.Name]
		job := pod.Labels[batch.JobNameLabel]
		if _, started := a.waited[job]; !started && (memberRuns(pod) || pod.Status.Phase == core.PodSucceeded) {
			a.waited[job] = now.Sub(a.submitted[job])
		}
		switch {
		case work.end != notEnded:
		case pod.Status.Phase == core.PodSucceeded:
			work.end = completed
		case conditionOf(&pod, core.DisruptionTarget).Status == core.ConditionTrue:
			work.end = evictedByGpufrac // nothing else evicts here
		case pod.DeletionTimestamp != nil:
			work.end = deletedByKueue
		case pod.Status.Phase == core.PodFailed:
			work.end = failedByItself
		case memberIsPaused(pod) && !work.paused:
			work.paused, work.beforePause = true, work.done
			work.pauses++
		case memberRuns(pod) && !memberIsPaused(pod):
			size := pod.Spec.Containers[0].Resources.Limits[v1.ResourceFraction]
			more := elapsed.Seconds() * size.AsApproximateFloat64() / 100
			work.paused = false
			work.done += more
			if team, kind := teamAndKind(job); contested && kind != urgentKind {
				a.contested[team] += more
			}
		}
	}
}

// figures returns the rows of the report, each with its name first.
func (a *weekAccount) figures() (rows [][2]string) {
	add := func(name, format string, args ...any) {
		rows = append(rows, [2]string{name, fmt.Sprintf(format, args...)})
	}
	var contested, weights float64
	for _, team := range weekTeams {
		contested += a.contested[team.name]
		weights += float64(team.weight)
	}
	add("GPU-seconds while all had jobs waiting", "%.0f", contested)
	for _, team := range weekTeams {
		add(fmt.Sprintf("  %s, which is due %.1f%%", team.name, 100*float64(team.weight)/weights), "%.1f%%", 100*a.contested[team.name]/contested)
	}

	var kept float64
	var pauses int
	done, count := map[podEnd]float64{}, map[podEnd]int{}
	for _, work := range a.work {
		done[work.end] += work.done
		count[work.end]++
		pauses += work.pauses
		if work.end == completed || work.end == notEnded {
			kept += work.beforePause
		}
	}
	lost := done[evictedByGpufrac]
	add("GPU-seconds in pods that completed", "%.0f", done[completed])
	add("pods that gpufrac paused, and evicted", "%d, %d", pauses, count[evictedByGpufrac])
	add("  their GPU-seconds that were lost", "%.1f of %.1f", lost, kept+lost)
	add("pods that Kueue deleted", "%d", count[deletedByKueue])
	add("  their GPU-seconds, all lost", "%.1f", done[deletedByKueue])
	add("pods that failed", "%d", count[failedByItself])

	waits := map[bool][]time.Duration{} // by whether the job is urgent
	for job, wait := range a.waited {
		_, kind := teamAndKind(job)
		waits[kind == urgentKind] = append(waits[kind == urgentKind], wait)
	}
	spread := func(all []time.Duration) string {
		if len(all) == 0 {
			return "none started"
		}
		slices.Sort(all)
		return fmt.Sprintf("%.1f s, %.1f s", all[len(all)/2].Seconds(), slices.Max(all).Seconds())
	}
	add("an urgent job's wait: median, longest", "%s", spread(waits[true]))
	add("another job's wait: median, longest", "%s", spread(waits[false]))
	add("jobs that never started", "%d of %d", len(a.submitted)-len(a.waited), len(a.submitted))
	return rows
}

// weekReport takes the week with the features, and then any without.
func weekReport(gpus int, weeks ...*weekAccount) error {
	table := terminal.Table{{fmt.Sprintf("A WEEK OF %v ON %d GPUS", 7**weekDay, gpus)}}
	for _, row := range weeks[0].figures() {
		table.Add(row[0])
	}
	for i, week := range weeks {
		table[0] = append(table[0], []string{"WITH THE FEATURES", "WITHOUT"}[i])
		for at, row := range week.figures() {
			table[at+1] = append(table[at+1], row[1])
		}
	}
	return table.Write(os.Stdout)
}

func TestTheAccountOfAWeekTellsKeptWorkFromLost(t *testing.T) {
	a := newWeekAccount()
	for _, job := range []string{"audio-training-0", "search-training-1", "video-training-2", "video-training-3"} {
		a.submitted[job] = second(0)
	}
	running := func(job string, change func(*core.Pod)) core.Pod {
		pod := rig.Fraction(job, 50, "gpuload")
		pod.Labels = map[string]string{batch.JobNameLabel: job}
		pod.Status.Phase = core.PodRunning
		change(pod)
		return *pod
	}
	asItIs := func(*core.Pod) {}
	a.observe([]core.Pod{running("audio-training-0", asItIs), running("search-training-1", asItIs), running("video-training-2", asItIs)}, second(4), 4*time.Second, true)
	a.observe([]core.Pod{
		running("audio-training-0", func(p *core.Pod) { withAnnotation("status", `{"phase":"Paused"}`, p) }),
		running("search-training-1", func(p *core.Pod) {
			p.Status.Conditions = []core.PodCondition{{Type: core.DisruptionTarget, Status: core.ConditionTrue}}
		}),
		running("video-training-2", asItIs),
	}, second(12), 8*time.Second, true)
	got := fmt.Sprint(a.figures())
	for _, want := range []string{"due 16.7% 20.0%", "due 50.0% 60.0%", "evicted 1, 1", "lost 2.0 of 4.0", "never started 1 of 4"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in %s", want, got)
		}
	}
}
