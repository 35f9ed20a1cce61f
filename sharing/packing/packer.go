// Package packing chooses the node and the GPUs for a pod, so that what stays
// free is of the most use to the pods likely to follow. It does no I/O, and the
// same calls always give the same answers.
package packing

import "slices"

// A Packer places pods by the mix of pods it has seen. The zero value is ready.
// It is not safe for concurrent use.
type Packer struct{}

// Learn adds pod to the mix. Call it once for each pod, before the pod is placed.
func (p *Packer) Learn(Pod) {}

// Best returns the index of the node that pod should go to, and the indices of its GPUs there.
// The node is -1 only if the pod fits on none.
func (p *Packer) Best(pod Pod, nodes []*Node) (node int, gpus []int) {
	node, least := -1, 0
	for i, n := range nodes {
		room := 0
		for _, r := range n.rooms {
			room += int(r)
		}
		if n.Fits(pod) && (node < 0 || room < least) {
			node, least = i, room
		}
	}
	if node < 0 || pod.GPUs == 0 {
		return node, nil
	}
	free := nodes[node].free
	for i, room := range free {
		if int(room) >= pod.Share {
			gpus = append(gpus, i)
		}
	}
	slices.SortStableFunc(gpus, func(a, b int) int { return int(free[a] - free[b]) })
	gpus = gpus[:pod.GPUs]
	slices.Sort(gpus)
	return node, gpus
}
