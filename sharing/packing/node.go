package packing

import "slices"

// Whole is the share that takes all of a GPU.
const Whole = 1000

// A Pod is what one pod asks of a node.
type Pod struct {
	// CPU is in millicores and Memory in MiB.
	CPU, Memory int64
	// The pod takes Share thousandths of each of GPUs distinct GPUs.
	// GPUs is 0 for a pod with no GPU.
	GPUs, Share int
}

// A Node is what one node has free. A node that changes is replaced by a new one.
type Node struct {
	cpu, memory int64
	free        []int16
	// rooms is free in ascending order, so that the GPUs a share fits on are a suffix.
	rooms []int16
	// idle counts the GPUs with nothing on them.
	idle int
}

// NewNode returns a node with cpu millicores, memory MiB and, on each GPU, free
// thousandths to give. What is overdrawn counts as nothing free.
func NewNode(cpu, memory int64, free []int) *Node {
	// One allocation, because Best's time goes to fetching nodes from memory.
	both := make([]int16, 2*len(free))
	n := &Node{cpu: max(cpu, 0), memory: max(memory, 0), free: both[:len(free)], rooms: both[len(free):]}
	for i, room := range free {
		n.free[i] = int16(min(max(room, 0), Whole))
		if room >= Whole {
			n.idle++
		}
	}
	copy(n.rooms, n.free)
	slices.Sort(n.rooms)
	return n
}

// Fits reports whether n has room for p. A pod that asks for less than nothing fits nowhere.
func (n *Node) Fits(p Pod) bool {
	if !p.valid() || p.CPU > n.cpu || p.Memory > n.memory || p.GPUs > len(n.rooms) {
		return false
	}
	return p.GPUs == 0 || int(n.rooms[len(n.rooms)-p.GPUs]) >= p.Share
}

func (p Pod) valid() bool {
	return p.CPU >= 0 && p.Memory >= 0 && p.GPUs >= 0 && p.Share >= 0
}
