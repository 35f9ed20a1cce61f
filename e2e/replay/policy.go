package main

import (
	"math/rand/v2"
	"slices"

	"gpufrac/sharing/packing"
)

// A chooser picks a node for a pod, as an index into fitting, and GPUs on it.
// It is called for every pod, even when fitting is empty, and then returns -1.
type chooser func(pod packing.Pod, fitting []*host) (node int, gpus []int)

// A policy starts afresh for each replay.
type policy struct {
	name  string
	start func(machines []machine, rng *rand.Rand) chooser
}

// policies ends with ours.
var policies = []policy{{"random", random}, {"best fit", bestFit}, {"gpufrac", learning}}

func random(_ []machine, rng *rand.Rand) chooser {
	return func(pod packing.Pod, fitting []*host) (int, []int) {
		if len(fitting) == 0 {
			return -1, nil
		}
		node := rng.IntN(len(fitting))
		gpus := fitting[node].gpusWith(pod.Share)
		rng.Shuffle(len(gpus), func(a, b int) { gpus[a], gpus[b] = gpus[b], gpus[a] })
		return node, gpus[:pod.GPUs]
	}
}

// bestFit takes the node with the least CPU and GPU left, each as a part of the
// largest node's, and the fullest GPUs on it.
func bestFit(machines []machine, _ *rand.Rand) chooser {
	mostCPU, mostRoom := 1.0, 1.0
	for _, m := range machines {
		mostCPU, mostRoom = max(mostCPU, float64(m.cpu)), max(mostRoom, float64(m.room()))
	}
	return func(pod packing.Pod, fitting []*host) (int, []int) {
		node, least := -1, 0.0
		for i, h := range fitting {
			if left := float64(h.cpu)/mostCPU + float64(h.room())/mostRoom; node < 0 || left < least {
				node, least = i, left
			}
		}
		if node < 0 {
			return -1, nil
		}
		h := fitting[node]
		gpus := h.gpusWith(pod.Share)
		slices.SortStableFunc(gpus, func(a, b int) int { return h.free[a] - h.free[b] })
		return node, gpus[:pod.GPUs]
	}
}

func learning([]machine, *rand.Rand) chooser {
	var packer packing.Packer
	var nodes []*packing.Node
	return func(pod packing.Pod, fitting []*host) (int, []int) {
		nodes = nodes[:0]
		for _, h := range fitting {
			nodes = append(nodes, h.node)
		}
		packer.Learn(pod)
		return packer.Best(pod, nodes)
	}
}
