package v1

import "time"

const (
	// DisruptionsConfigMap is in each namespace that has lost a GPU pod. It holds a Disruption under each pod's name.
	DisruptionsConfigMap = "gpufrac-departures"
	// DisruptionVersion is the version of Disruption.
	DisruptionVersion = 1
	// EventMoved is the reason of the Event that kubectl gpufrac consolidate posts on a pod that it evicts.
	EventMoved = "GPUMoved"
)

// A Disruption records why a pod came to an end that it did not choose.
type Disruption struct {
	Version int       `json:"version"`
	UID     string    `json:"uid"`
	Time    time.Time `json:"time"`
	Cause   Cause     `json:"cause"`
	Message string    `json:"message"`
	// Reason says more than Cause. An older release's record has none, and a newer one's may have one that is not listed here.
	Reason DisruptionReason `json:"reason,omitempty"`
	// PauseRefused says that the pod asked to be paused, and was evicted because its node could not do that.
	PauseRefused bool `json:"pauseRefused,omitempty"`
	// Owner is the UID of the pod's controller, if the next pod of that is owed a Precedence. Since is from this pod's own, if it was waiting.
	Owner string    `json:"owner,omitempty"`
	Since time.Time `json:"since,omitzero"`
}

// A Cause is the kind of a disruption, in the words that kubectl gpufrac why shows as the pod's state.
type Cause string

// The causes.
const (
	CausePreempted  Cause = "preempted"
	CauseHandedBack Cause = "handed back"
	CauseEvicted    Cause = "evicted"
	CauseKilled     Cause = "killed"
)

// A DisruptionReason says who disrupted a pod, and why.
type DisruptionReason string

// The reasons for a disruption.
const (
	DisruptionPreempted            DisruptionReason = "Preempted"            // by gpufrac, for a more important pod
	DisruptionPreemptedByScheduler DisruptionReason = "PreemptedByScheduler" // by a scheduler, which never pauses
	DisruptionHandedBack           DisruptionReason = "HandedBack"           // it was waiting, and another node had room
	DisruptionGaveWay              DisruptionReason = "GaveWay"              // it was waiting for its gang, and held what a pod ahead of it lacked
	DisruptionResized              DisruptionReason = "Resized"              // by rightsizing, for a pod of the new size
	DisruptionRebalanced           DisruptionReason = "Rebalanced"           // off a GPU that stayed short, once its replacement was ready
	DisruptionConsolidated         DisruptionReason = "Consolidated"         // by kubectl gpufrac consolidate
	DisruptionResumeTimedOut       DisruptionReason = "ResumeTimedOut"       // it was paused, and the memory that it had borrowed did not come free in time
	DisruptionEvictedByOther       DisruptionReason = "EvictedByOther"       // by a drain, the kubelet or anyone else
	DisruptionKilledOverCap        DisruptionReason = "KilledOverCap"        // by the daemon
)

// Cause returns the one that is stored beside the reason, for readers that do not know the reason.
func (r DisruptionReason) Cause() Cause {
	switch r {
	case DisruptionPreempted, DisruptionPreemptedByScheduler:
		return CausePreempted
	case DisruptionHandedBack, DisruptionGaveWay:
		return CauseHandedBack
	case DisruptionKilledOverCap:
		return CauseKilled
	}
	return CauseEvicted
}
