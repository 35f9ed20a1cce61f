package sharing

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	v1 "gpufrac/sharing/api/v1"
	"gpufrac/sharing/request"
)

func pausable(pod PodRequest) PodRequest {
	pod.Pause = true
	return pod
}

func TestSpareUnits(t *testing.T) {
	full := []PodRequest{pausable(fractions("a", 100)), fractions("b", 100)}
	for name, c := range map[string]struct {
		config string
		pods   []PodRequest
		want   map[string]int
	}{
		"none unless a pod may be paused": {"", []PodRequest{fractions("a", 100)}, map[string]int{"gpu": 2, "gpu-fraction": 200}},
		"all that is bound":               {"", full, map[string]int{"gpu": 2, "gpu-fraction": 400}},
		"and what outranks it":            {"", append(full, urgent(fractions("x", 30))), map[string]int{"gpu": 2, "gpu-fraction": 430}},
		"but not a backlog of its equals": {"", append(full[:2:2], pausable(fractions("y", 30))), map[string]int{"gpu": 2, "gpu-fraction": 400}},
		"overbooking covers them":         {"sharing: {fractions: {overbook: 3}}", full, map[string]int{"gpu-fraction": 600}},
		"whole GPUs too":                  {"", []PodRequest{pausable(named("a", uuidOf(0)))}, map[string]int{"gpu": 3, "gpu-fraction": 200}},
		"none under MPS":                  {"sharing: {fractions: {backend: mps}}", []PodRequest{pausable(fractions("a", 50))}, map[string]int{"gpu-fraction": 200}},
	} {
		n := nodeOf(t, "2xt4", c.config)
		n.arrive(c.pods...)
		if diff := cmp.Diff(c.want, n.counts()); diff != "" {
			t.Error(name, diff)
		}
	}
}

func TestSpareUnitsLeaveAGangWhatItNeeds(t *testing.T) {
	const replicas = "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 2}]}}"
	small := []PodRequest{fractions("a", 70), fractions("b", 70)}
	for name, c := range map[string]struct {
		config     string
		pods       []PodRequest
		free, want map[string]int
	}{
		"none while enough are free":    {"", small, map[string]int{Fraction: 60}, nil},
		"what is lacking":               {"", small, map[string]int{Fraction: 100}, map[string]int{Fraction: 40}},
		"no more than the GPUs hold":    {"", small, map[string]int{Fraction: 5000}, map[string]int{Fraction: 140}},
		"whole GPUs":                    {"", []PodRequest{named("a", uuidOf(0))}, map[string]int{WholeGPU: 2}, map[string]int{WholeGPU: 1}},
		"none of what is not offered":   {"", small, map[string]int{MemoryGiB: 10, "cpu": 1}, nil},
		"none whose IDs name their GPU": {replicas, []PodRequest{named("a", uuidOf(0)+"::0")}, map[string]int{WholeGPU: 4}, nil},
	} {
		n := nodeOf(t, "2xt4", c.config)
		n.arrive(c.pods...)
		if diff := cmp.Diff(c.want, n.SpareUnitsLeaving(c.free)); diff != "" {
			t.Error(name, diff)
		}
	}
}

func TestSpareUnitsStayForAsLongAsTheDaemonSays(t *testing.T) {
	n := nodeOf(t, "t4", "")
	n.Spare = map[string]int{Fraction: 80, WholeGPU: 1000, "nvidia.com/gone": 5}
	if diff := cmp.Diff(map[string]int{"gpu": 8, "gpu-fraction": 180}, n.counts()); diff != "" {
		t.Error(diff)
	}
}

func TestAWholeGPUIsPausedForAPodThatHasASpareID(t *testing.T) {
	n := nodeOf(t, "2xt4", "")
	n.arrive(urgent(named("keep", uuidOf(0))), pausable(named("victim", uuidOf(1))))
	x, admitted := n.Simulate(urgent(fractions("x")), []request.Container{{Name: "main", Resource: WholeGPU, Units: 1}})
	if pending := n.arrive(x); !admitted || !pending[0].NeedsRoom() || n.victims(nil) != "x: victim" {
		t.Fatalf("admitted %v, with %+v pending and the victims %q", admitted, pending, n.victims(nil))
	}
	n.Ledger = n.Ledger.WithPause("victim", &Pause{Step: Paused, For: x.Pod})
	n.Ledger, _ = n.Schedule()
	if n.seating() != "keep | victim x" || n.Ledger.Of("x")[0].Grants[0].Kind != Whole {
		t.Errorf("got %s, %+v", n.seating(), n.Ledger.Of("x"))
	}
	if diff := cmp.Diff(map[string]int{"gpu": 5, "gpu-fraction": 200}, n.counts()); diff != "" {
		t.Error(diff)
	}
}

func TestAPodThatIsPausedOnRequestKeepsNoRoomUntilItIsResumed(t *testing.T) {
	n := nodeOf(t, "t4", "")
	n.arrive(fractions("a", 60))
	n.Demands[0].StayPaused = true
	n.Ledger = n.Ledger.WithPause("a", &Pause{Step: Paused})
	pending := n.arrive(fractions("b", 70))
	if n.seating() != "a b" || !n.Ledger[0].Away() || pending[0].Code != v1.ReasonPausedOnRequest {
		t.Errorf("got %s, with %+v pending", n.seating(), pending)
	}
	n.Demands[0].StayPaused = false
	wantTexts(t, n.arrive(fractions("c", 1)), "paused on request; GPU 0 has 30%")
	n.leave("b")
	if n.Ledger[0].Pause.Step != Resuming {
		t.Errorf("got %+v", n.Ledger[0])
	}
}

func TestAPrivilegedPodIsConfinedWhereItHasNoCap(t *testing.T) {
	n := nodeOf(t, "2xt4", "")
	pod := fractions("a", 100, 50)
	pod.Interpose, pod.Privileged = true, true
	n.arrive(pod)
	if whole, half := n.Ledger[0], n.Ledger[1]; !whole.Confined || whole.Interposed || half.Confined || !half.Interposed {
		t.Errorf("got %+v", n.Ledger)
	}
}
