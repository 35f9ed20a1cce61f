// Package sharing makes gpufrac's decisions: what a config means, what a node
// advertises, which GPU a container gets and who is over a cap. It does no I/O
// and reads no clock, and equal inputs give equal results.
package sharing

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The resources whose names no config can change.
const (
	Fraction  = "nvidia.com/gpu-fraction"
	MemoryGiB = "nvidia.com/gpu-memory-gib"
)

const (
	domain      = "nvidia.com/"
	wholeGPU    = domain + "gpu"
	mib, gib    = int64(1) << 20, int64(1) << 30
	replicaMark = "::"
)

// A GPU is what the driver says about one physical GPU.
type GPU struct {
	Index  int
	UUID   string
	Name   string
	Memory int64 // bytes that processes can use; 0 if the driver cannot say
	NUMA   int   // -1 if unknown
	MIG    bool  // MIG mode is on

	// Closeness scores the path to each other GPU, by UUID. Higher is closer.
	Closeness map[string]int
}

// capacity is Memory, but never 0, so that a whole GPU always takes up room.
func (g GPU) capacity() int64 { return max(g.Memory, 1) }

// Size formats a number of bytes for people.
func Size(bytes int64) string {
	if bytes < gib {
		return fmt.Sprintf("%d MiB", bytes/mib)
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/float64(gib))
}

// models are the GPUs that Models knows, with the MiB they leave to processes.
var models = map[string]struct {
	name string
	mib  int64
}{
	"t4":        {"Tesla T4", 14_912},
	"l4":        {"NVIDIA L4", 22_560},
	"a10":       {"NVIDIA A10", 22_592},
	"a30":       {"NVIDIA A30", 24_160},
	"l40s":      {"NVIDIA L40S", 45_456},
	"a100-40gb": {"NVIDIA A100-SXM4-40GB", 40_320},
	"a100-80gb": {"NVIDIA A100-SXM4-80GB", 81_040},
	"h100-80gb": {"NVIDIA H100 80GB HBM3", 81_008},
	"h200":      {"NVIDIA H200", 143_160},
	"gb10":      {"NVIDIA GB10", 0},
}

const maxGPUs = 64

// Models turns a description such as "8xh100-80gb" or "2xt4,a10" into GPUs.
// Their memory is approximate: the driver's own reservation varies by version.
func Models(description string) ([]GPU, error) {
	var gpus []GPU
	for group := range strings.SplitSeq(strings.ToLower(description), ",") {
		group = strings.TrimSpace(group)
		count := 1
		if before, after, found := strings.Cut(group, "x"); found {
			if n, err := strconv.Atoi(before); err == nil {
				count, group = n, after
			}
		}
		model, known := models[group]
		if !known {
			return nil, fmt.Errorf("unknown GPU model %.64q; write COUNTxMODEL with one of: %s", group, strings.Join(sortedKeys(models), ", "))
		}
		if count < 1 || count > maxGPUs-len(gpus) {
			return nil, fmt.Errorf("a node has 1 to %d GPUs", maxGPUs)
		}
		for range count {
			i := len(gpus)
			uuid := fmt.Sprintf("GPU-00000000-0000-0000-0000-%012d", i)
			gpus = append(gpus, GPU{Index: i, UUID: uuid, Name: model.name, Memory: model.mib * mib, NUMA: -1})
		}
	}
	return gpus, nil
}

func sortedKeys[V any](m map[string]V) []string {
	keys := make([]string, 0, len(m))
	for key := range m {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

// filter returns a new slice of the items that keep accepts.
func filter[S ~[]T, T any](items S, keep func(T) bool) S {
	var kept S
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
