package why

import (
	"encoding/json"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"

	v1 "gpufrac/sharing/api/v1"
)

func TestAMemberIsToldWhatItsGangWaitsFor(t *testing.T) {
	for name, c := range map[string]struct {
		step   v1.GangStep
		phase  v1.Phase // "" if it has no node
		reason v1.Reason
		state  State
		says   string
	}{
		"its room is kept":     {v1.GangGathering, v1.PhasePending, v1.ReasonWaitingForGang, waiting, "rest of its gang. The controller's words."},
		"it lacks room itself": {v1.GangGathering, v1.PhasePending, v1.ReasonNoRoom, waiting, "a gang: the controller's words. The daemon's words."},
		"it gives way":         {v1.GangWaiting, "", "", unscheduled, "waits for its gang. The controller's words."},
		"it is malformed":      {v1.GangMalformed, v1.PhasePending, v1.ReasonGangMalformed, blocked, "The controller's words. Waiting will not help."},
		"it is paused":         {v1.GangGathering, v1.PhasePaused, v1.ReasonPreempted, paused, "the whole gang resumes"},
		"nobody has answered":  {"", v1.PhasePending, v1.ReasonWaitingForGang, waiting, "controller is ready"},
	} {
		f := boundPod()
		f.Pod.Status = core.PodStatus{Phase: core.PodPending}
		status, _ := json.Marshal(v1.GangStatus{Version: 1, UID: string(f.Pod.UID), Step: c.step, Message: "the controller's words"})
		f.Pod.Annotations = map[string]string{"pod-group-name": "g", v1.AnnotationGangStatus: string(status)}
		if c.phase == "" {
			f.Pod.Spec.NodeName = ""
		} else {
			setStatus(&f, v1.PodStatus{Phase: c.phase, Reason: c.reason, Message: "the daemon's words"})
		}
		a := f.Explain()
		if text := strings.Join(append(a.Because, a.Do...), " "); a.State != c.state || !strings.Contains(text, c.says) {
			t.Errorf("%s: it is %s, want %s and %q in: %s", name, a.State, c.state, c.says, text)
		}
	}
}

func TestANominatedMemberIsToldThatPodsLeaveOnlyIfItsGangPreempts(t *testing.T) {
	for preempts, want := range map[bool]string{
		true:  "Nothing: other pods are leaving node1 for it.",
		false: waitForPods,
	} {
		f := boundPod()
		f.Pod.Spec.NodeName = ""
		f.Pod.Status = core.PodStatus{Phase: core.PodPending, NominatedNodeName: "node1", Conditions: []core.PodCondition{
			{Type: core.PodScheduled, Status: core.ConditionFalse, Reason: core.PodReasonUnschedulable, Message: "0/1 nodes are available"},
		}}
		status, _ := json.Marshal(v1.GangStatus{Version: 1, UID: string(f.Pod.UID), Step: v1.GangGathering, Node: "node1", Preempts: preempts})
		f.Pod.Annotations = map[string]string{"pod-group-name": "g", v1.AnnotationGangStatus: string(status)}
		if got := strings.Join(f.Explain().Do, " "); got != want {
			t.Errorf("with preempts %v: got %q, want %q", preempts, got, want)
		}
	}
}
