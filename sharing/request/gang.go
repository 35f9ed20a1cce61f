package request

import (
	"cmp"
	"fmt"
	"strconv"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "gpufrac/sharing/api/v1"
)

// How Kueue, Volcano and KAI mark the pods of a group.
const (
	kueueGroup   = "kueue.x-k8s.io/pod-group-name" // a label, or an annotation
	kueueCount   = "kueue.x-k8s.io/pod-group-total-count"
	kueueFast    = "kueue.x-k8s.io/pod-group-fast-admission"
	kueueServing = "kueue.x-k8s.io/pod-group-serving"
	volcanoGroup = "scheduling.k8s.io/group-name"
	kaiGroup     = "pod-group-name"
)

// A GangKind says what makes some pods a gang. Its value is what messages call that.
type GangKind string

// The kinds.
const (
	JobGang     GangKind = "Job"
	KueueGang   GangKind = "Kueue pod group"
	VolcanoGang GangKind = "Volcano PodGroup"
	KAIGang     GangKind = "KAI PodGroup"
	strayGang   GangKind = "pod"
)

// podGroups has where Volcano and KAI keep theirs.
var podGroups = map[GangKind]schema.GroupVersionResource{
	VolcanoGang: {Group: "scheduling.volcano.sh", Version: "v1beta1", Resource: "podgroups"},
	KAIGang:     {Group: "scheduling.run.ai", Version: "v2alpha2", Resource: "podgroups"},
}

// PodGroups returns the resource that has the gangs of Volcano's kind or of KAI's. It is zero for another kind.
func (k GangKind) PodGroups() schema.GroupVersionResource { return podGroups[k] }

// A GangID is the same for all members of one gang, and zero for a pod that is in none.
type GangID struct {
	Kind            GangKind
	Namespace, Name string
	UID             string // of a Job, whose name can come back
}

func (id GangID) String() string { return fmt.Sprintf("%s %s/%.253s", id.Kind, id.Namespace, id.Name) }

// OwnScheduler reports whether the gang's scheduler gives nodes to all of it or to none, and says for itself when.
func (id GangID) OwnScheduler() bool { return id.Kind == VolcanoGang || id.Kind == KAIGang }

// A Gang is what a pod says of the one that it belongs to.
type Gang struct {
	ID GangID
	// Size is 0 unless the pod itself states it.
	Size int
	// Asked says that the pod has v1.AnnotationGang, and so never starts without the controller's word.
	Asked bool
	// Problem says why it can never start.
	Problem string
	// Status is zero until the controller has answered.
	Status v1.GangStatus
}

// Member reports whether the pod is in a gang.
func (g Gang) Member() bool { return g.ID.Kind != "" }

// Waits reports whether the pod is in a gang that has not been let start.
func (g Gang) Waits() bool { return g.Member() && !g.Status.Step.Started() }

// A Hold is what a node's queue needs to know of a pod's gang. It is zero for a pod that is in none.
type Hold struct {
	Step    v1.GangStep
	Round   int64
	Message string
	// Unanswered says that the controller has yet to give the pod a status.
	Unanswered bool
}

// Hold returns the pod's. Until the controller has answered, a member has room kept for it.
func (g Gang) Hold() Hold {
	switch {
	case !g.Member():
		return Hold{}
	case g.Status.Step != "":
		return Hold{Step: g.Status.Step, Round: g.Status.Round, Message: g.Status.Message}
	case g.Problem != "":
		return Hold{Step: v1.GangMalformed, Message: g.Problem, Unanswered: true}
	}
	message := fmt.Sprintf("gpufrac's controller has yet to answer for %s; if that lasts, it is down or of an older release", g.ID)
	return Hold{Step: v1.GangGathering, Message: message, Unanswered: true}
}

func (r *reader) gang(pod *core.Pod) Gang {
	word := r.choice(v1.AnnotationGang, "true", "false")
	g := Gang{ID: GangID{Namespace: pod.Namespace}, Asked: word == "true"}
	owner := meta.GetControllerOfNoCopy(pod)
	// Kueue marks the replicas of a StatefulSet or a LeaderWorkerSet as a group too, and those may be made one after another.
	oneByOne := pod.Annotations[kueueFast] == "true" || pod.Annotations[kueueServing] == "true"
	kueue := cmp.Or(pod.Labels[kueueGroup], pod.Annotations[kueueGroup])
	switch {
	case word == "false":
		return Gang{}
	case g.Asked && owner != nil && owner.Kind == "Job" && owner.APIVersion == "batch/v1":
		g.ID.Kind, g.ID.Name, g.ID.UID = JobGang, owner.Name, string(owner.UID)
	case kueue != "" && (g.Asked || !oneByOne):
		g.ID.Kind, g.ID.Name = KueueGang, kueue
		size, err := strconv.Atoi(pod.Annotations[kueueCount])
		if err != nil || size < 1 {
			g.Problem = fmt.Sprintf("the annotation %s of %s is %.64q; write the number of the group's pods", kueueCount, pod.Name, pod.Annotations[kueueCount])
		} else {
			g.Size = size
		}
	case pod.Annotations[volcanoGroup] != "":
		g.ID.Kind, g.ID.Name = VolcanoGang, pod.Annotations[volcanoGroup]
	case pod.Annotations[kaiGroup] != "":
		g.ID.Kind, g.ID.Name = KAIGang, pod.Annotations[kaiGroup]
	case g.Asked:
		g.ID.Kind, g.ID.Name = strayGang, cmp.Or(pod.Name, pod.GenerateName)
		g.Problem = fmt.Sprintf("it has the annotation %s, but belongs to no Job and to no pod group; remove the annotation, or run it from a Job", v1.AnnotationGang)
	default:
		return Gang{}
	}

	var status v1.GangStatus
	text, written := pod.Annotations[v1.AnnotationGangStatus]
	if written && v1.Unmarshal([]byte(text), v1.GangStatusVersion, &status) == nil && status.UID == string(pod.UID) {
		g.Status = status
	}
	return g
}
