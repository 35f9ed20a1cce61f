package watcher

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"gpufrac/sharing"
)

// HostMemory returns the bytes of the host's that a container's processes hold and the kernel cannot drop.
func (w *Watcher) HostMemory(owner sharing.Owner) (bytes int64) {
	entries, _ := os.ReadDir(w.procRoot) // what cannot be read holds nothing
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && w.ownerOf(pid) == owner {
			sizes := w.sizes(entry.Name() + "/status")
			bytes += sizes["RssAnon:"] + sizes["RssShmem:"]
		}
	}
	return bytes
}

// SpareMemory returns the bytes that the host could give without swapping, or a great many if it does not say.
func (w *Watcher) SpareMemory() int64 {
	if bytes, told := w.sizes("meminfo")["MemAvailable:"]; told {
		return bytes
	}
	return math.MaxInt64
}

func (w *Watcher) sizes(file string) map[string]int64 {
	text, _ := os.ReadFile(filepath.Join(w.procRoot, file))
	sizes := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) == 3 && words[2] == "kB" {
			kib, _ := strconv.ParseInt(words[1], 10, 64)
			sizes[words[0]] = kib << 10
		}
	}
	return sizes
}
