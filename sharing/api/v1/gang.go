package v1

// The annotations of gangs.
const (
	// AnnotationGang is true on the pods of a Job that are to start together, and false on a pod that is to start alone whatever its group.
	AnnotationGang = "gpufrac/gang"
	// AnnotationGangStatus holds a GangStatus, which the controller writes.
	AnnotationGangStatus = "gpufrac/gang-status"
	// AnnotationGangUnits is on a Node. It holds, as a JSON object, how many units of each resource the controller wants free there for members that have no node.
	AnnotationGangUnits = "gpufrac/gang-units"
)

// The reasons of the Events about gangs.
const (
	EventGangGaveWay   = "GPUGangGaveWay"
	EventGangIgnored   = "GPUGangIgnored"
	EventGangMalformed = "GPUGangMalformed"
	EventGangStarted   = "GPUGangStarted"
	EventGangWaiting   = "GPUGangWaiting"
)

// GangStatusVersion is the version of GangStatus.
const GangStatusVersion = 1

// A GangStatus is the controller's word to one member of a gang, which that member's daemon follows.
type GangStatus struct {
	Version int `json:"version"`
	// UID is the member's, so that the status means nothing on a copy of the pod.
	UID  string   `json:"uid"`
	Step GangStep `json:"step"`
	// Size is how many members must have room.
	Size int `json:"size,omitempty"`
	// Round is when the gang was last committed, in microseconds since 1970. A ledger repeats it for the room that it keeps firmly.
	Round int64 `json:"round,omitempty"`
	// Node is the one that is meant for a member without a node or, in GangPausing, the one on which the preemptor waits.
	Node string `json:"node,omitempty"`
	// Overtaken says that later pods have that node's room, and that the member is to wait for it there.
	Overtaken bool `json:"overtaken,omitempty"`
	// Preempts says that the whole gang fits once less important pods have made way.
	Preempts bool `json:"preempts,omitempty"`
	// For is the preemptor, in GangPausing.
	For     GangPreemptor `json:"for,omitzero"`
	Message string        `json:"message,omitempty"`
}

// A GangPreemptor is the pod for which a gang is paused.
type GangPreemptor struct {
	UID       string `json:"uid"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// A GangStep says what a node is to do with a member.
type GangStep string

// The steps.
const (
	GangMalformed GangStep = "Malformed" // keep no room: it cannot start as it is
	GangWaiting   GangStep = "Waiting"   // keep no room: it lacks members, or gives way to another gang
	GangGathering GangStep = "Gathering" // keep room at the member's place in the queue
	GangCommitted GangStep = "Committed" // keep room against every pod
	GangStarting  GangStep = "Starting"  // bind or resume the member in that room
	GangRunning   GangStep = "Running"   // treat it like any other pod
	GangPausing   GangStep = "Pausing"   // pause it, and keep no room
)

// Holds reports whether a member may neither start nor resume.
func (s GangStep) Holds() bool { return s != "" && s != GangStarting && s != GangRunning }

// KeepsRoom reports whether a member that is held has room kept for it.
func (s GangStep) KeepsRoom() bool { return s == GangGathering || s == GangCommitted }

// Started reports whether the gang has been let start.
func (s GangStep) Started() bool { return s == GangStarting || s == GangRunning }
