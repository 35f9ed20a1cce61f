//go:build cluster

package cluster

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "gpufrac/sharing/api/v1"
)

var (
	weekDay  = flag.Duration("teams.day", time.Minute, "how long a day of BenchmarkTeams lasts")
	weekSeed = flag.Uint64("teams.seed", 1, "fixes each team's jobs")
	weekPair = flag.Bool("teams.without", true, "also play the week without the features")
)

// weekTeams are those of fair-share.yaml. Each submits nothing on one day.
var weekTeams = []struct {
	name           string
	weight, dayOff int
}{{"audio", 1, 1}, {"search", 2, 3}, {"video", 3, 5}}

const (
	// For every so many GPUs, a team keeps one job waiting, and a day has one urgent job.
	gpusPerWaitingJob, gpusPerUrgentJob = 2, 3

	urgentKind = "urgent"
)

// BenchmarkTeams plays a week with fair share, gangs, ageing and minimum run times. It then plays it with none of them, under one
// queue that goes by priority and age, and in which Kueue preempts.
func BenchmarkTeams(b *testing.B) {
	c := kueueCluster{connectAll(b)}
	c.applyPriorities()
	hour := (*weekDay / 24).Round(time.Second) // the chart takes no finer time
	c.start(map[string]string{
		"usageHalfLifeTime: 24h": "usageHalfLifeTime: " + weekDay.String(), "usageSamplingInterval: 5m": "usageSamplingInterval: 1s",
		"timeout: 5m": "timeout: 30s", "backoffBaseSeconds: 60": "backoffBaseSeconds: 5",
	})
	b.Cleanup(func() {
		c.kubectl("delete jobs --all")
		c.kubectl("delete --ignore-not-found -f " + fairShareExample)
	})
	gpus := c.nodeCount() * int(gpusPerNode(b))
	c.kubectl("apply -f " + fairShareExample)
	c.kubectl(fmt.Sprintf(`patch clusterqueue teams --type json -p [{"op":"replace","path":"%s","value":%d}]`,
		"/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota", 100*gpus))
	c.upgrade(fmt.Sprintf("--set controller.urgentPriority=1000,controller.minRunTime=%v,controller.ageAfter=%v", 2*hour, 4*hour))
	c.awaitOneController()
	with := playWeek(c, gpus, true)
	if !*weekPair {
		c.must(weekReport(gpus, with))
		return
	}

	c.kubectl("delete jobs --all")
	c.clear()
	c.upgrade("--set controller.urgentPriority=null")
	c.awaitOneController()
	c.kubectl("patch clusterqueue teams --type merge -p " +
		`{"spec":{"admissionScope":null,"queueingStrategy":"BestEffortFIFO","preemption":{"withinClusterQueue":"LowerPriority"}}}`)
	c.manage("restart")
	c.must(weekReport(gpus, with, playWeek(c, gpus, false)))
}

// A week submits jobs, and has the account of what they get.
type week struct {
	kueueCluster
	*weekAccount
	features bool
	random   map[string]*rand.Rand // by team, so that both weeks have the same jobs in the same order
}

func playWeek(c kueueCluster, gpus int, features bool) *weekAccount {
	w := week{kueueCluster: c, weekAccount: newWeekAccount(), features: features, random: map[string]*rand.Rand{}}
	for i, team := range weekTeams {
		w.random[team.name] = rand.New(rand.NewPCG(*weekSeed, uint64(i)))
	}
	w.kubectl("wait localqueues --all --for condition=Active --timeout 2m")
	poll := time.NewTicker(500 * time.Millisecond)
	defer poll.Stop()
	for start, last, urgent := time.Now(), time.Now(), 0; ; {
		now := <-poll.C
		days := float64(now.Sub(start)) / float64(*weekDay)
		waiting := w.waitingByTeam()
		w.observe(w.pods(""), now, now.Sub(last), days < 7 && len(waiting) == len(weekTeams))
		last = now
		if days >= 7 {
			// The jobs that are left get three more days to start.
			if days >= 10 || len(w.waited) == len(w.submitted) {
				return w.weekAccount
			}
			continue
		}
		for _, team := range weekTeams {
			if int(days) != team.dayOff && waiting[team.name] < gpus/gpusPerWaitingJob {
				w.submitOrdinary(team.name)
			}
		}
		if days*float64(gpus)/gpusPerUrgentJob > float64(urgent)+0.5 {
			w.submitUrgent(weekTeams[urgent%len(weekTeams)].name)
			urgent++
		}
	}
}

func (w week) waitingByTeam() map[string]int {
	waiting := map[string]int{}
	for _, job := range must(w.BatchV1().Jobs("default").List(w.ctx, meta.ListOptions{}))(w.t).Items {
		if team, kind := teamAndKind(job.Name); *job.Spec.Suspend && kind != urgentKind {
			waiting[team]++
		}
	}
	return waiting
}

// pod returns one that repeats some steps of an hour each. A pause stops those, and SIGTERM fails the pod.
func (w week) pod(team, kind string, percent int, steps string, hours int) *core.Pod {
	pod := packed(fmt.Sprint(team, "-", kind, "-", len(w.submitted)), percent, "sh -c")
	hour := fmt.Sprintf(", %s %dms, verify", steps, weekDay.Milliseconds()/24)
	pod.Spec.Containers[0].Args = []string{`trap "exit 143" TERM; gpuload --kernel 100ms --steps "alloc 256Mi` + strings.Repeat(hour, hours) + `" & wait $!`}
	pod.Annotations = map[string]string{v1.AnnotationPreempt: "pause"}
	return pod
}

func (w week) submitOrdinary(team string) {
	kinds := []struct {
		name, step string
		pods       int32
		percent    int
	}{{"training", "work", 1, 100}, {"training", "work", 1, 100}, {"gang", "work", 2, 100}, {"gang", "work", 3, 50}, {"notebook", "idle", 1, 50}}
	kind := kinds[w.random[team].IntN(len(kinds))]
	pod := w.pod(team, kind.name, kind.percent, kind.step, 3+w.random[team].IntN(4))
	if w.features && kind.pods > 1 {
		pod.Annotations[v1.AnnotationGang] = "true"
	}
	w.queue(team, kind.pods, pod)
}

func (w week) submitUrgent(team string) {
	pod := w.pod(team, urgentKind, 100, "work", 2)
	pod.Spec.PriorityClassName = "urgent"
	if w.features {
		team += "-urgent"
	}
	w.queue(team, 1, pod)
}

func (w week) queue(queue string, pods int32, pod *core.Pod) {
	job := forgivingJob(pods, pod)
	job.Labels = map[string]string{kueueLabel: queue}
	job.Spec.TTLSecondsAfterFinished = new(int32(2))
	w.submitted[job.Name] = time.Now()
	must(w.BatchV1().Jobs("default").Create(w.ctx, job, meta.CreateOptions{}))(w.t)
}
