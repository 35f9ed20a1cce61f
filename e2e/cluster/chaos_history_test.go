//go:build cluster

package cluster

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"gpufrac/e2e/rig"
	"gpufrac/internal/kube"
	v1 "gpufrac/sharing/api/v1"
)

// A podHistory is what the API server and the drivers have reported of one pod. Each time is when the run first saw the thing.
type podHistory struct {
	pod                                       *core.Pod // as last seen
	created, scheduled, bound, started, ended time.Time
	lastGood                                  time.Time // when it last changed without having been rejected
	deleted                                   bool      // by the plan
	exits                                     map[string]int32
	seen                                      sighting

	eviction
	pauseAsked time.Time // the last time that the controller asked
	pauses     []pause

	malformed   time.Time // since when its gang has been called that
	aged        bool
	protections []protection
}

// A protection is a minimum run time.
type protection struct{ from, until time.Time }

// An eviction is a deletion that the plan did not make.
type eviction struct {
	evicted      bool
	evictedAt    time.Time
	byScheduler  bool
	statedReason string // from gpufrac's record
}

type pause struct {
	preemptor       string
	asked, from, to time.Time
}

// A sighting is what the drivers have shown of a pod's processes.
type sighting struct {
	first, last time.Time
	gpus        []int   // all that they were given, in use or not
	share       float64 // the largest part of a GPU that one of them was promised
	memory      int64   // the most that one of them held
}

func (s sighting) adding(user gpuUser, gpus []rig.GPU, now time.Time) sighting {
	setOnce(&s.first, now)
	s.last = now
	for _, gpu := range gpus {
		if slices.Contains(user.sees, gpu.Minor) && !slices.Contains(s.gpus, gpu.Index) {
			s.gpus = append(slices.Clone(s.gpus), gpu.Index)
		}
	}
	gpu := gpus[user.gpu]
	s.share = max(s.share, float64(user.promised(gpu))/float64(gpu.Usable))
	s.memory = max(s.memory, user.memory)
	return s
}

func (s sighting) sharesGPU(other sighting) bool {
	return slices.ContainsFunc(s.gpus, func(gpu int) bool { return slices.Contains(other.gpus, gpu) })
}

func setOnce(at *time.Time, now time.Time) {
	if at.IsZero() {
		*at = now
	}
}

func (l podHistory) role() string { return l.pod.Labels[roleLabel] }

func (l podHistory) node() string { return l.pod.Spec.NodeName }

func (l podHistory) priority() int32 { return priorities[l.pod.Spec.PriorityClassName] }

func (l podHistory) pausable() bool { return l.pod.Annotations[v1.AnnotationPreempt] == "pause" }

func (l podHistory) paused() bool { return l.pauses != nil && l.pauses[len(l.pauses)-1].to.IsZero() }

// rejected reports whether the kubelet has failed the pod as a whole.
func (l podHistory) rejected() bool {
	return l.pod.Status.Phase == core.PodFailed && l.pod.Status.Reason != ""
}

func (l podHistory) admitted() bool { return l.node() != "" && !l.rejected() }

func (l *podHistory) record(pod *core.Pod, gone bool, now time.Time) {
	l.recordPause(pod.Annotations, now)
	l.pod = pod
	l.recordStanding(now)
	if pod.Spec.NodeName != "" {
		setOnce(&l.scheduled, now)
	}
	if !l.rejected() {
		l.lastGood = now
		l.recordContainers(now)
	}
	if pod.Annotations[v1.AnnotationBinding] != "" || !l.started.IsZero() {
		setOnce(&l.bound, now)
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == core.DisruptionTarget && condition.Reason == core.PodReasonPreemptionByScheduler {
			l.byScheduler = true
		}
	}
	l.evicted = !l.deleted && (gone || pod.DeletionTimestamp != nil)
	if l.evicted {
		setOnce(&l.evictedAt, now)
	}
	if gone || pod.Status.Phase == core.PodSucceeded || pod.Status.Phase == core.PodFailed {
		l.ended = now
	}
}

func (l podHistory) gangStatus() (status v1.GangStatus) {
	_ = json.Unmarshal([]byte(l.pod.Annotations[v1.AnnotationGangStatus]), &status) // most pods have none
	return status
}

// recordStanding notes what the controller says of the pod's gang, and of what the pod is owed.
func (l *podHistory) recordStanding(now time.Time) {
	if l.gangStatus().Step == v1.GangMalformed {
		setOnce(&l.malformed, now)
	} else {
		l.malformed = time.Time{}
	}
	owed := kube.PrecedenceOf(l.pod)
	l.aged = l.aged || owed.HasAged()
	known := func(p protection) bool { return p.until.Equal(owed.Until) }
	if owed != nil && !owed.Until.IsZero() && !slices.ContainsFunc(l.protections, known) {
		l.protections = append(slices.Clip(l.protections), protection{now, owed.Until})
	}
}

func (l *podHistory) recordContainers(now time.Time) {
	for _, s := range slices.Concat(l.pod.Status.InitContainerStatuses, l.pod.Status.ContainerStatuses) {
		if s.ContainerID == "" {
			continue // the kubelet makes up an exit for a container that it never made
		}
		setOnce(&l.started, now)
		if exit := s.State.Terminated; exit != nil {
			l.exits[s.Name] = exit.ExitCode
		}
	}
}

// recordPause compares a pod's new annotations with its last.
func (l *podHistory) recordPause(annotations map[string]string, now time.Time) {
	changed := func(key string) bool { return annotations[key] != "" && annotations[key] != l.pod.Annotations[key] }
	if changed(v1.AnnotationPauseFor) {
		l.pauseAsked = now
	}
	if !changed(v1.AnnotationPaused) {
		return
	}
	if l.paused() {
		l.pauses[len(l.pauses)-1].to = now
	}
	_, message, _ := v1.ParseTimed(annotations[v1.AnnotationPaused])
	if strings.HasPrefix(message, "paused") {
		l.pauses = append(l.pauses, pause{preemptor: preemptorIn(message), asked: l.pauseAsked, from: now})
	}
}

var forPod = regexp.MustCompile(`for default/([\w-]+)`)

// preemptorIn returns the pod for which a message says that another was paused or evicted.
func preemptorIn(message string) string {
	if match := forPod.FindStringSubmatch(message); match != nil {
		return match[1]
	}
	return ""
}
