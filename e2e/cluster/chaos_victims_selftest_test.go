//go:build cluster

package cluster

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"

	"gpufrac/e2e/rig"
	v1 "gpufrac/sharing/api/v1"
)

type change = func(*podHistory)

// ran returns a pod that had a GPU to itself between two seconds.
func ran(name string, gpu int, from, to int64, changes ...change) podHistory {
	l := podHistory{pod: rig.Fraction(name, 100, "gpuload")}
	l.created = second(from)
	l.scheduled = second(from)
	l.bound = second(from)
	l.started = second(from)
	l.ended = second(to)
	l.seen = sighting{first: second(from), last: second(to), gpus: []int{gpu}, share: 1}
	for _, change := range changes {
		change(&l)
	}
	return l
}

// preemptorOn returns the urgent pod u, which has waited since second 90.
func preemptorOn(gpu int, from int64, changes ...change) podHistory {
	return ran("u", gpu, from, from+5, append([]change{urgentSince(90)}, changes...)...)
}

// victim returns a pod that has run on GPU 0 since second 1, and is evicted at 100.
func victim(reason string, changes ...change) podHistory {
	evict := func(l *podHistory) {
		l.eviction = eviction{evicted: true, evictedAt: second(100), statedReason: reason}
	}
	return ran("v", 0, 1, 101, append([]change{evict}, changes...)...)
}

func urgentSince(at int64) change {
	return func(l *podHistory) {
		withUrgentPriority(l.pod)
		l.scheduled = second(at)
	}
}

func labelled(key, value string) change {
	return func(l *podHistory) { l.pod.Labels = map[string]string{key: value} }
}

func byScheduler(l *podHistory) { l.byScheduler = true }

const evictedForU = "evicted to make room on node1 for default/u, whose priority is higher"

// A victimCase wants one violation, one excuse, or no finding.
type victimCase struct {
	histories         []podHistory
	violation, excuse string
}

func checkVictims(t *testing.T, base evidence, cases map[string]victimCase) {
	t.Helper()
	for name, test := range cases {
		base.histories = test.histories
		texts := map[bool][]string{}
		for _, f := range base.findings() {
			texts[f.excused] = append(texts[f.excused], f.text)
		}
		wantViolation(t, name, texts[false], test.violation)
		wantViolation(t, name+" (excuses)", texts[true], test.excuse)
	}
}

func TestChaosDetectsLostWork(t *testing.T) {
	pausable := func(l *podHistory) { withAnnotation("preempt", "pause", l.pod) }
	young := func(l *podHistory) {
		l.bound = second(95)
		l.seen.first = second(100)
	}
	finished := func(l *podHistory) {
		l.pod.Spec.Containers[0].Command = strings.Fields("gpuload --for 98s")
		l.seen.last = second(99)
	}
	scripted := labelled(sceneLabel, "bursts")
	const noProcess = evictedForU + "; it is not paused, because it has no process on its GPU yet"
	const unreadable = evictedForU + "; it is not paused, because its binding cannot be read"
	u := preemptorOn(0, 102)
	late := preemptorOn(0, 102, urgentSince(102))
	checkVictims(t, evidence{}, map[string]victimCase{
		"it did not ask":            {[]podHistory{victim(evictedForU), u}, "", ""},
		"no reason":                 {[]podHistory{victim(evictedForU, pausable), u}, "no reason", ""},
		"it had a process":          {[]podHistory{victim(noProcess, pausable), u}, "untrue reason", ""},
		"it had none yet":           {[]podHistory{victim(noProcess, pausable, young), u}, "", "before it had a process"},
		"it had none any more":      {[]podHistory{victim(noProcess, pausable, finished), u}, "", "had ended"},
		"its binding was whole":     {[]podHistory{victim(unreadable, pausable), u}, "untrue reason", ""},
		"deleted":                   {[]podHistory{victim("", pausable, byScheduler), late}, "kube-scheduler deleted it", ""},
		"deleted early":             {[]podHistory{victim("", pausable, byScheduler, young), late}, "", "before the kubelet"},
		"deleted on a crowded node": {[]podHistory{victim("", pausable, byScheduler), u}, "", "waiting pods held"},
		"deleted in a script":       {[]podHistory{victim("", pausable, byScheduler, young, scripted), u}, "kube-scheduler deleted it", ""},
	})
	checkVictims(t, evidence{periods: []faultPeriod{{stateDamaged, "", second(50), second(60)}}}, map[string]victimCase{
		"its binding was damaged":     {[]podHistory{victim(unreadable, pausable), u}, "", "had been damaged"},
		"damage excuses nothing else": {[]podHistory{victim(noProcess, pausable), u}, "untrue reason", ""},
	})
}

func TestChaosDetectsRoomThatGoesAstray(t *testing.T) {
	v := victim(evictedForU)
	paused := ran("v", 0, 1, 200, func(l *podHistory) { l.pauses = []pause{{"u", second(100), second(101), second(120)}} })
	onTwo := victim(evictedForU, func(l *podHistory) { l.seen.gpus = []int{0, 1} })
	unbound := func(l *podHistory) { l.bound = time.Time{} }
	ordinary := func(l *podHistory) { l.pod.Spec.PriorityClassName = "" }
	checkVictims(t, evidence{}, map[string]victimCase{
		"as planned":             {[]podHistory{v, preemptorOn(0, 102), ran("next", 0, 108, 110)}, "", ""},
		"for nobody":             {[]podHistory{victim(""), preemptorOn(0, 102)}, "for no pod", ""},
		"for an equal":           {[]podHistory{v, preemptorOn(0, 102, ordinary)}, "no more important", ""},
		"it never starts":        {[]podHistory{v, preemptorOn(0, 102, unbound)}, "never got a GPU", ""},
		"it takes a free GPU":    {[]podHistory{v, preemptorOn(1, 102)}, "which took GPU [1]", ""},
		"another pod has ended":  {[]podHistory{v, preemptorOn(1, 102), ran("x", 1, 1, 101)}, "", "other room"},
		"an ordinary pod has it": {[]podHistory{v, preemptorOn(0, 110), ran("x", 0, 102, 109)}, "room went to x", ""},
		"its other GPU goes on":  {[]podHistory{onTwo, preemptorOn(0, 110), ran("x", 1, 102, 109)}, "", ""},
		"after a pause":          {[]podHistory{paused, preemptorOn(0, 110), ran("x", 0, 102, 109)}, "paused for u, but its room went to x", ""},
		"a known pod has it":     {[]podHistory{v, preemptorOn(0, 110), ran("x", 0, 102, 109, urgentSince(80))}, "room went to x", ""},
		"a later pod has it":     {[]podHistory{v, preemptorOn(0, 110), ran("x", 0, 102, 109, urgentSince(101))}, "", "came later"},
	})

	member := labelled(gangLabel, "g")
	gang := []podHistory{v, preemptorOn(1, 102, member), ran("fellow", 2, 102, 107, member)}
	checkVictims(t, evidence{}, map[string]victimCase{
		"a gang takes free GPUs":      {gang, "which took GPU [1]", ""},
		"a fellow's GPU comes free":   {append(gang, ran("x", 2, 1, 101)), "", "other room"},
		"a GPU comes free for nobody": {append(gang, ran("x", 3, 1, 101)), "which took GPU [1]", ""},
	})
}

func TestChaosDetectsBrokenBudgets(t *testing.T) {
	guarded := labelled(budgetLabel, "b")
	v := victim(evictedForU, guarded)
	u := preemptorOn(0, 102)
	pausedAt := func(at int64) change {
		return func(l *podHistory) { l.pauses = []pause{{"u", second(at), second(at + 1), second(120)}} }
	}
	both := func(l *podHistory) { l.seen.gpus = []int{0, 1} }
	budgets := []budget{{"b", 2, second(0)}, {"b", 1, second(50)}, {"b", 0, second(150)}}
	checkVictims(t, evidence{budgets: budgets}, map[string]victimCase{
		"one is left":         {[]podHistory{v, u, ran("x", 1, 1, 200, guarded)}, "", ""},
		"none is left":        {[]podHistory{v, u, ran("x", 1, 1, 90, guarded), ran("y", 2, 1, 200)}, "left 0 pods", ""},
		"the other is paused": {[]podHistory{v, preemptorOn(0, 102, both), ran("x", 1, 1, 200, guarded, pausedAt(95))}, "evicted, which left 0", ""},
		"a pause":             {[]podHistory{ran("v", 0, 1, 200, guarded, pausedAt(100)), u}, "paused, which left 0", ""},
		"by kube-scheduler":   {[]podHistory{victim("", guarded, byScheduler), u}, "", "only as a preference"},
	})
}

func TestChaosDetectsAShrinkBelowWhatIsHeld(t *testing.T) {
	wantViolation(t, "enough", undersized("web", 41, 32*gib), "")
	wantViolation(t, "too little", undersized("web", 40, 32*gib), "web was shrunk to 40")
}

func TestChaosRecordsPausesAndDeletions(t *testing.T) {
	l := podHistory{pod: &core.Pod{}}
	for i, annotations := range []map[string]string{
		{v1.AnnotationPauseFor: "uid"},
		{v1.AnnotationPauseFor: "uid", v1.AnnotationPaused: v1.FormatTimed(second(1), "paused for default/u, with its GPU memory in the host's")},
		{v1.AnnotationPaused: v1.FormatTimed(second(2), "resumed, after a pause for default/u")},
	} {
		pod := &core.Pod{}
		pod.Annotations = annotations
		l.record(pod, false, second(int64(i)))
	}
	if want := []pause{{"u", second(0), second(1), second(2)}}; !reflect.DeepEqual(l.pauses, want) {
		t.Errorf("got the pauses %v, want %v", l.pauses, want)
	}
	pod := &core.Pod{}
	pod.Status.Conditions = []core.PodCondition{{Type: core.DisruptionTarget, Reason: core.PodReasonPreemptionByScheduler}}
	l.record(pod, true, second(3))
	if want := (eviction{evicted: true, evictedAt: second(3), byScheduler: true}); l.eviction != want {
		t.Errorf("got the eviction %+v, want %+v", l.eviction, want)
	}
}

func TestChaosDamagesFiles(t *testing.T) {
	for how, want := range map[damage]string{emptied: "", cutShort: "ab", removed: ""} {
		path := filepath.Join(t.TempDir(), "state")
		must(0, os.WriteFile(path, []byte("abcd"), 0o600))(t)
		must(0, how.apply(path))(t)
		if got, err := os.ReadFile(path); string(got) != want || os.IsNotExist(err) != (how == removed) {
			t.Errorf("%s: got %q and %v, want %q", how, got, err, want)
		}
	}
}
