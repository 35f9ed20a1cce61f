package packing

// Whole is the share that takes all of a GPU.
const Whole = 1000

// maxGPUs is the most GPUs that a node has.
const maxGPUs = 64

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
	// Most nodes' GPUs fit in few, which spares a search over thousands of them a cache miss each.
	few  [8]int16
	many []int16
	gpus int
	// room is the sum of free, and idle counts the GPUs with nothing on them.
	room, idle int
}

// NewNode returns a node with cpu millicores, memory MiB and, on each GPU, free
// thousandths to give. What is overdrawn counts as nothing free.
func NewNode(cpu, memory int64, free []int) *Node {
	n := &Node{cpu: max(cpu, 0), memory: max(memory, 0), gpus: len(free)}
	if n.gpus > len(n.few) {
		n.many = make([]int16, n.gpus)
	}
	for i, room := range free {
		room = min(max(room, 0), Whole)
		n.free()[i] = int16(room)
		n.room += room
		n.idle += room / Whole
	}
	return n
}

func (n *Node) free() []int16 {
	if n.gpus > len(n.few) {
		return n.many
	}
	return n.few[:n.gpus]
}

// Fits reports whether n has room for p. A pod that asks for less than nothing fits nowhere.
func (n *Node) Fits(p Pod) bool {
	if !p.valid() || p.CPU > n.cpu || p.Memory > n.memory {
		return false
	}
	missing := p.GPUs
	for _, room := range n.free() {
		if int(room) >= p.Share {
			missing--
		}
	}
	return missing <= 0
}

func (p Pod) valid() bool {
	return p.CPU >= 0 && p.Memory >= 0 && p.GPUs >= 0 && p.Share >= 0
}

// demand is the pod's thousandths of a GPU in all.
func (p Pod) demand() float64 { return float64(p.GPUs) * float64(p.Share) }
