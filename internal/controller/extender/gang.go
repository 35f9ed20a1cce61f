package extender

import (
	"slices"

	scheduler "k8s.io/kube-scheduler/extender/v1"

	"gpufrac/internal/cluster"
	"gpufrac/sharing/request"
)

// This file is the extender's part in gangs. The leader plans for each gang as a whole, and the extender follows each member's status.
// A change of that annotation has the scheduler try the member again.

// staysOut reports whether a pod is a member that may take no node yet. Its units and CPU would only be in other gangs' way.
func staysOut(asked request.Pod) bool {
	gang := asked.Gang
	return asked.Containers != nil && gang.Waits() && !gang.ID.OwnScheduler() && !gang.Status.Step.KeepsRoom()
}

// refuseAll is Filter's answer for a pod that stays out.
func refuseAll(names []string) *scheduler.ExtenderFilterResult {
	failed := make(scheduler.FailedNodesMap, len(names))
	text := cluster.Refusal{Code: cluster.GangWaits}.String()
	for _, name := range names {
		failed[name] = text
	}
	return &scheduler.ExtenderFilterResult{NodeNames: &[]string{}, FailedAndUnresolvableNodes: failed}
}

// meantFor returns the node that the leader has chosen for a member, if the scheduler offers it, or else "".
func meantFor(asked request.Pod, offered []string) string {
	node := asked.Gang.Status.Node
	if node == "" || !asked.Gang.Waits() || asked.Placement == "spread" && !waitsOn(asked, node) || !slices.Contains(offered, node) {
		return ""
	}
	return node
}

// waitsOn reports whether a member is to go to a node that has no room for it yet, since only that node's queue can keep later pods out.
func waitsOn(asked request.Pod, node string) bool {
	return asked.Gang.Waits() && asked.Gang.Status.Overtaken && asked.Gang.Status.Node == node
}
